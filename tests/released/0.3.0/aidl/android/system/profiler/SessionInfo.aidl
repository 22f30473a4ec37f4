package android.system.profiler;

/** A running session. New fields go at the end. */
parcelable SessionInfo {
    long id = 0;
    /** The target's pid, or 0 for the whole system. */
    int pid = 0;
    @utf8InCpp String processName = "";
    @utf8InCpp String tag = "";
    int callerUid = 0;
    @utf8InCpp String event = "";
    long elapsedMillis = 0;
    /** When it will end at the latest. */
    long durationMillis = 0;
    long samples = 0;
    long lostSamples = 0;
    long sizeBytes = 0;
    /** Its process has not started yet, so pid is 0 and no time has elapsed. */
    boolean isWaiting = false;
}
