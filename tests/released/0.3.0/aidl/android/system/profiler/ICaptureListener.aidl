package android.system.profiler;

import android.system.profiler.CaptureInfo;

/** Hears of every finished capture. New methods go at the end. */
interface ICaptureListener {
    /**
     * The capture and its summary can be fetched. The next is offered only once this has returned.
     * A listener whose call fails is dropped.
     *
     * @return false to be offered the same capture again, in a minute or when another finishes.
     */
    boolean onCapture(in CaptureInfo info);
}
