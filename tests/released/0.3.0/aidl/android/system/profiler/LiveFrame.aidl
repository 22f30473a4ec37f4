package android.system.profiler;

import android.system.profiler.LiveFunction;

/** The hottest functions of one interval of a live session. New fields go at the end. */
parcelable LiveFrame {
    /** From 1 up; 0 if there is no newer frame. */
    long number = 0;
    /** Set, with a number of 0, once the session has ended and has no newer frame. */
    @utf8InCpp String stopReason = "";
    @utf8InCpp String event = "";
    long durationMillis = 0;
    long samples = 0;
    long lostSamples = 0;
    /** The summed periods of all its samples. */
    long period = 0;
    /** At most 200, hottest first. */
    LiveFunction[] functions = {};
    /** With the stopReason: what the frames lacked, and the remedy. */
    @utf8InCpp String[] notes = {};
}
