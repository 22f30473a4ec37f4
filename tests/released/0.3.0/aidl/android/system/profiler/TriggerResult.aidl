package android.system.profiler;

/** What became of an anomaly. New fields go at the end. */
parcelable TriggerResult {
    /** The capture that will list it, in a few seconds; 0 if it was suppressed. */
    long captureId = 0;
    /**
     * Empty, or "no_rule", "too_short", "cooldown", "hourly_budget", "daily_budget", "app_share",
     * "not_allowed", "storage" or "shutting_down".
     */
    @utf8InCpp String suppressedBy = "";
}
