package android.system.profiler;

/** How one part of the profiler does on this device. New fields go at the end. */
parcelable Finding {
    /** The part, such as "store" or "log". docs/doctor.md lists them. */
    @utf8InCpp String check = "";
    /**
     * "ok"; "warning" if it works with a limit; "failed" if it is broken; or "skipped" if it could
     * not be tried.
     */
    @utf8InCpp String status = "";
    /** What was seen. */
    @utf8InCpp String detail = "";
    /** What to change; empty if there is nothing. */
    @utf8InCpp String remedy = "";
}
