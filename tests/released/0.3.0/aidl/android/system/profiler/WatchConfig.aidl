package android.system.profiler;

/** A process to keep history of. Give a pid or a name. New fields go at the end. */
parcelable WatchConfig {
    int pid = 0;
    /** A watch by name waits for the process, and survives its restart. */
    @utf8InCpp String processName = "";
    /** Threads to watch beside the main thread and those that the daemon's config names. */
    @utf8InCpp String[] threadNames = {};
}
