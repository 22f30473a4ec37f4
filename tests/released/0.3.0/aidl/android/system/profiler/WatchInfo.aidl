package android.system.profiler;

/** A watch. New fields go at the end. */
parcelable WatchInfo {
    /** The process that is being sampled, or 0 if there is none now. */
    int pid = 0;
    /** Empty for a watch by pid. */
    @utf8InCpp String processName = "";
    /** "watching", "watching CPU-wide", or why it is not. */
    @utf8InCpp String state = "";
    int threads = 0;
    /** Its rings and its history. */
    long memoryBytes = 0;
    /** Whether it is watched because its activity is on top. */
    boolean isAppInFront = false;
}
