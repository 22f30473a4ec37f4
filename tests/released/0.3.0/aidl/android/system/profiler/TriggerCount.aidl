package android.system.profiler;

/** How many triggers of one kind came to one end. New fields go at the end. */
parcelable TriggerCount {
    /** "other" for the kinds that have no rule of their own. */
    @utf8InCpp String kind = "";
    /** "captured", "merged", or a value of TriggerResult.suppressedBy. */
    @utf8InCpp String outcome = "";
    long count = 0;
}
