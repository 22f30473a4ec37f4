package android.system.profiler;

/** A moment or a span, to show on the timeline of captures. New fields go at the end. */
parcelable Marker {
    /** Free text, of which 128 bytes are kept. */
    @utf8InCpp String name = "";
    /** The process that it is about, or 0. Only root, system and shell may name another uid's. */
    int pid = 0;
    /** The thread that it is about, or 0. */
    int tid = 0;
    /** When it began, on CLOCK_MONOTONIC as System.nanoTime() reads it; 0 if it ends now. */
    long monotonicNanos = 0;
    /** How long it lasted, or 0 for a moment. It must have ended. */
    long durationNanos = 0;
}
