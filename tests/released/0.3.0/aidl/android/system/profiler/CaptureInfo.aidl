package android.system.profiler;

/** A session that has ended, and its capture. New fields go at the end. */
parcelable CaptureInfo {
    long id = 0;
    /** Where the daemon keeps the file. Empty if error is set. */
    @utf8InCpp String path = "";
    /** "request" for an ordinary session, else the kind of its gravest trigger. */
    @utf8InCpp String trigger = "";
    /**
     * "duration", "requested", "target_exited", "size_limit", "overhead_limit", "storage_full",
     * "interrupted" or "shed". "preempted" is reserved, and never given.
     */
    @utf8InCpp String stopReason = "";
    /** The target's pid, or 0 for the whole system. */
    int pid = 0;
    @utf8InCpp String processName = "";
    @utf8InCpp String tag = "";
    int callerUid = 0;
    /** The events that were sampled; for an automatic capture, the first. */
    @utf8InCpp String event = "";
    long startUnixMillis = 0;
    long durationMillis = 0;
    long sizeBytes = 0;
    long samples = 0;
    long lostSamples = 0;
    long truncatedStacks = 0;
    /** Why there are no samples; empty if there are some. */
    @utf8InCpp String emptyReason = "";
    /** Why no file could be kept; empty if one was. */
    @utf8InCpp String error = "";
    /** What the capture lacks, and the remedy. */
    @utf8InCpp String[] notes = {};
    /** For an automatic capture, one line on the cause of the stall. */
    @utf8InCpp String verdict = "";
    /**
     * What the thread at the end of the verdict's chain did: "running", "blocked", "starved" or
     * "unseen". Empty, as are the fields below, where no cause was found.
     */
    @utf8InCpp String rootKind = "";
    /** For "blocked": "sleep", "lock", "io", "binder", "poll", "gc" and others. */
    @utf8InCpp String rootWait = "";
    /** 0 for a process that the capture's reader may not see. */
    int rootPid = 0;
    int rootTid = 0;
    @utf8InCpp String rootProcessName = "";
    @utf8InCpp String rootThreadName = "";
    @utf8InCpp String rootFunction = "";
    long rootMillis = 0;
    /** The file is no whole capture. Only its id, path, size and time of change are known. */
    boolean isDamaged = false;
    /** Rises in the order in which captures finish, which is not that of their ids. */
    long sequence = 0;
    /** How long the stall was, or 0 if that is not known. */
    long stallMillis = 0;
    /** Of the target's package, or 0 if it has none. */
    long appVersionCode = 0;
    /** KEY=VALUE, from the config and from the caller. Left out of a list, as the notes are. */
    @utf8InCpp String[] labels = {};
}
