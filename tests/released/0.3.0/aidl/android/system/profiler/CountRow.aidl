package android.system.profiler;

/** The counts of one span and place. Each array follows CountReport.events. */
parcelable CountRow {
    /** When the interval ended, from the session's start, or -1 for the whole session. */
    long intervalEndMillis = 0;
    /** The CPU, or -1 for all of them. */
    int cpu = 0;
    /** The thread and its process, or 0 for all of them. */
    int tid = 0;
    int pid = 0;
    @utf8InCpp String threadName = "";
    /** Scaled up to the whole time where an event ran for only part of it; -1 if it never ran. */
    long[] counts;
    /** As the counters read. */
    long[] rawCounts;
    /** How long each event wanted a counter, and how long it had one. */
    long[] enabledNanos;
    long[] runningNanos;
}
