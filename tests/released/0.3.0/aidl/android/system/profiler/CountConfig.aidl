package android.system.profiler;

/** How to break counts down, beside their totals. New fields go at the end. */
parcelable CountConfig {
    boolean perThread = false;
    boolean perCore = false;
    /** Also gives the counts of each interval of this length: 0 for none, or at least 10. */
    int intervalMillis = 0;
}
