package android.system.profiler;

/** Something that went wrong. New fields go at the end. */
parcelable Anomaly {
    /** "jank", "anr", "watchdog", or a word of the caller's own. */
    @utf8InCpp String kind = "";
    /** The process that it happened to, or 0 for the whole system. It may have exited. */
    int pid = 0;
    /** The thread that stalled, or 0 if that is not known. */
    int tid = 0;
    /** How long the stall was, or 0 if that is not known. */
    long lastedMillis = 0;
    /** How long before this call it ended; 0 if it has just ended, or goes on. */
    long endedMillisAgo = 0;
    /** Free text, of which 128 bytes are kept with the capture. */
    @utf8InCpp String tag = "";
    /**
     * When it ended, as System.nanoTime() or CLOCK_MONOTONIC gives it, in place of endedMillisAgo.
     * Unlike that, it does not drift while a one-way call waits. 0 for none.
     */
    long endedMonotonicNanos = 0;
    /** Up to eight of KEY=VALUE, such as "interaction=SHADE_EXPAND", to slice a fleet's captures by. */
    @utf8InCpp String[] labels = {};
}
