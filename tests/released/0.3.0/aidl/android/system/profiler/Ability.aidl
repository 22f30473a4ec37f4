package android.system.profiler;

/** Something that the daemon can use where the device allows it. New fields go at the end. */
parcelable Ability {
    /**
     * "cpu_wide_events", "per_thread_events", "hardware_counters", "kernel_frames",
     * "kernel_symbols", "proc_mappings", "target_memory" or "vendor_files".
     */
    @utf8InCpp String name = "";
    boolean available = false;
    /** What would give it; empty if it is available. */
    @utf8InCpp String remedy = "";
}
