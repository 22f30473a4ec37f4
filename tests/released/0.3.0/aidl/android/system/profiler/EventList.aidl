package android.system.profiler;

import android.system.profiler.CounterCluster;
import android.system.profiler.EventInfo;

/** What can be sampled and counted. New fields go at the end. */
parcelable EventList {
    EventInfo[] events;
    /** As "system:name". Empty unless the daemon can read tracefs. */
    @utf8InCpp String[] tracepoints;
    /** Empty where there is no PMU. */
    CounterCluster[] clusters;
    /** The nodes of drivers that could lend counters, and of those that have. */
    @utf8InCpp String[] lenders;
    @utf8InCpp String[] onLoan;
}
