package android.system.profiler;

import android.system.profiler.CaptureInfo;

/** Hears how a session ended. New methods go at the end. */
oneway interface IProfilerCallback {
    /** The session is over, and its capture can be opened unless info.error says otherwise. */
    void onFinished(in CaptureInfo info);
}
