package android.system.profiler;

import android.system.profiler.CaptureInfo;
import android.system.profiler.SessionInfo;
import android.system.profiler.TriggerCount;
import android.system.profiler.WatchInfo;

/** The daemon's state, as far as the caller may see it. New fields go at the end. */
parcelable ServiceStatus {
    @utf8InCpp String version = "";
    int pid = 0;
    SessionInfo[] sessions = {};
    /** The last few sessions to end, newest first. */
    CaptureInfo[] recentEndings = {};

    int captureCount = 0;
    long storeBytes = 0;
    long quotaBytes = 0;
    /** Captures deleted to keep to the quota since the daemon started. */
    long evictedCaptures = 0;

    /** Processes whose mappings are followed through kernel records; -1 if none are to be. */
    int followedProcesses = 0;
    /** How often kernel records were missed: lost, an offline CPU, a suspend or a restart. */
    long followGaps = 0;
    /** Processes that have lent their mappings. */
    int lenders = 0;

    long uptimeMillis = 0;
    /** The daemon's own CPU time since it started. */
    long cpuMillis = 0;
    long residentBytes = 0;

    /** What is wrong with the daemon's set-up, and the remedy. */
    @utf8InCpp String[] warnings = {};

    /** "off", or how it samples, or why it cannot. */
    @utf8InCpp String systemHistory = "";
    WatchInfo[] watches = {};
    /** A line for each source of triggers, on how it is doing. */
    @utf8InCpp String[] triggerSources = {};
    /** Every trigger since the daemon started. */
    TriggerCount[] triggerCounts = {};
    /** Files that lendFile() has been given, and that are still held. */
    int lentFiles = 0;
    /** "on" if watches have the scheduler's tracepoints, else "off: " and why. */
    @utf8InCpp String tracepoints = "";

    /** What counts against the daemon's budget: its heap, its stacks and its ring buffers. */
    long memoryBytes = 0;
    long memoryBudgetBytes = 0;
    /** Its CPU time over the last seconds, as a share of one core. */
    double cpuPercent = 0.0;
    int cpuBudgetPercent = 0;
    /** Which work is being shed, and why; empty if none is. */
    @utf8InCpp String shedding = "";
    /** How often work has been shed since the daemon started. */
    long shedCount = 0;

    /** Whether a text from configure() is in force, on top of the config file. */
    boolean hasOverrides = false;
    /** That text, for the system and root. */
    @utf8InCpp String overrides = "";
}
