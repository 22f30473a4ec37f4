package android.system.profiler;

/** CPUs that have the same PMU and the same counters to spare. The numbers are for each CPU. */
parcelable CounterCluster {
    /** Empty where sysfs is closed to the daemon. */
    @utf8InCpp String pmu = "";
    int[] cpus;
    int total = 0;
    /** Pinned by the kernel or by another program. */
    int held = 0;
    /** Used by the daemon's sessions and history. */
    int inUse = 0;
    int available = 0;
}
