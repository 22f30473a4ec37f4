package android.system.profiler;

import android.system.profiler.CallCount;
import android.system.profiler.CountRow;

/** A page of a counting session's results. New fields go at the end. */
parcelable CountReport {
    @utf8InCpp String[] events;
    /** Intervals in order; then, once it has ended, the whole session. Totals lead each span. */
    CountRow[] rows;
    /** The number of rows[0]. It is past the one asked for if the daemon had no room for those. */
    long firstRow = 0;
    /** Empty until the session has ended and this page holds its last row. */
    @utf8InCpp String stopReason = "";
    long durationMillis = 0;
    /** "fits", "borrowed" or "multiplexed", and why. */
    @utf8InCpp String plan = "";
    @utf8InCpp String planReason = "";
    /** The nodes that lent counters meanwhile, which changes memory timing. Set with stopReason. */
    @utf8InCpp String[] lenders;
    /** Times that a CPU went uncounted. Set with stopReason. */
    int gaps = 0;
    /** What the counts lack, and the remedy. Set with stopReason. */
    @utf8InCpp String[] notes;
    /** Of SessionConfig.countedFunctions. Set with stopReason. */
    CallCount[] calls;
    /** Calls that found the ring buffer full, and may be missing from those counts. */
    long lostCalls = 0;
}
