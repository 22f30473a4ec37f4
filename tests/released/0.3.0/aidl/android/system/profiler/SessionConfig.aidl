package android.system.profiler;

/**
 * What to record. Name exactly one target: pid, processName or systemWide. Any other field left
 * at zero or empty takes the default from the daemon's config. New fields go at the end.
 */
parcelable SessionConfig {
    /** The process to profile, with the children that it has and those that it starts. */
    int pid = 0;
    /** The same for every process of this name, and for a package's ":service" processes. */
    @utf8InCpp String processName = "";
    /** Every process that the caller may profile. */
    boolean systemWide = false;

    /** How long to record. */
    long durationMillis = 0;
    /** With no duration, record until the target exits or the duration's ceiling is reached. */
    boolean untilExit = false;
    /** Keep no sample from before the target's next exec. For launchers. */
    boolean fromExec = false;

    /** Samples a second, for each running thread. */
    int frequencyHz = 0;
    /**
     * Events with commas between them, as listEvents() or perf spells them (docs/counters.md). By
     * default cycles where a counter is free, and else "cpu-clock".
     */
    @utf8InCpp String event = "";
    /** "dwarf" (the default), "fp" or "none". */
    @utf8InCpp String callGraph = "";
    /**
     * Bytes of stack to unwind for "dwarf": a multiple of 8, at most 65528. By default that much,
     * or less while the target's stacks are shallow.
     */
    int stackBytes = 0;

    /** The capture's greatest size. */
    long maxFileKb = 0;
    /** The most memory that the session may take, kernel rings included. */
    int maxMemoryMb = 0;
    /** The share of one core that the daemon may spend on the session. */
    int maxCpuPercent = 0;
    /**
     * Lets the session start while the default number is running, up to the ceiling. On a user
     * build only the system's can be.
     */
    boolean urgent = false;

    /** Free text of at most 128 bytes, kept with the capture. */
    @utf8InCpp String tag = "";

    /** A sample for every this many events, in place of frequencyHz. */
    long period = 0;
    /** When to borrow the kernel's own counters: "auto" (the default), "never" or "always". */
    @utf8InCpp String borrowCounters = "";

    /** Also records where threads wait, as the events "asleep" and "runnable". */
    boolean offCpu = false;

    /**
     * Whose process processName means, where an app runs under several Android users. With -1,
     * the one that is nearest to the front.
     */
    int androidUser = -1;

    /** As an Anomaly's. */
    @utf8InCpp String[] labels = {};

    /** Further processes to profile, beside pid. The session lasts until all have exited. */
    int[] morePids = {};
    /** Leaves out the children that the target already has. */
    boolean skipExistingChildren = false;

    /**
     * Records the next process to get processName, from its first instruction. The duration counts
     * from then. If none comes, the session ends with an error and no capture. Only for start().
     */
    boolean waitForStart = false;
    /** How long to wait. By default a minute; at most the duration's ceiling. */
    long waitMillis = 0;

    /**
     * Up to 16 native functions whose calls are counted exactly. Each call traps into the kernel, in
     * every process that runs the function's file. Never on a user build (docs/calls.md).
     */
    @utf8InCpp String[] countedFunctions = {};
    /** The files to look for them in, in order. By default those that the target has mapped. */
    @utf8InCpp String[] countedFiles = {};
    /** The session stops when they are called more often than this. */
    long maxCallsPerSecond = 0;
}
