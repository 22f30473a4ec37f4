package android.system.profiler;

/** One function's part of a LiveFrame. New fields go at the end. */
parcelable LiveFunction {
    /** As its file spells it, so not demangled. Empty if it has no name. */
    @utf8InCpp String symbol = "";
    /** The path of its file. */
    @utf8InCpp String image = "";
    /** The summed periods of the samples in it. */
    long selfPeriod = 0;
    /** The same, with those in the functions that it called. */
    long totalPeriod = 0;
}
