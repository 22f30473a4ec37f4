package android.system.profiler;

/** An event that this device supports. */
parcelable EventInfo {
    /** As SessionConfig.event takes it. */
    @utf8InCpp String name = "";
    /** "hardware", "cache", "software", "pmu", "arm", or with sysfs closed, "arm-unconfirmed". */
    @utf8InCpp String kind = "";
    @utf8InCpp String description = "";
}
