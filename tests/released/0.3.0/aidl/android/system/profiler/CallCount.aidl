package android.system.profiler;

/** How often the target called one function. New fields go at the end. */
parcelable CallCount {
    @utf8InCpp String symbol = "";
    /** The path of its file. */
    @utf8InCpp String image = "";
    long count = 0;
}
