package android.system.profiler;

import android.system.profiler.Ability;
import android.system.profiler.Anomaly;
import android.system.profiler.CaptureInfo;
import android.system.profiler.CountConfig;
import android.system.profiler.CountReport;
import android.system.profiler.EventList;
import android.system.profiler.Finding;
import android.system.profiler.ICaptureListener;
import android.system.profiler.IProfilerCallback;
import android.system.profiler.LiveFrame;
import android.system.profiler.Marker;
import android.system.profiler.ServiceStatus;
import android.system.profiler.SessionConfig;
import android.system.profiler.TriggerResult;
import android.system.profiler.WatchConfig;

/**
 * Takes bounded CPU profiles. Registered as "profiler".
 *
 * No call waits on a recording. A call fails with a service-specific error: one of the ERROR_
 * codes, and a message that says what to do. New methods go at the end.
 */
interface IProfilerService {
    /** A value is malformed, or past a ceiling in the daemon's config. */
    const int ERROR_INVALID_ARGUMENT = 1;
    /** The process to profile does not exist. */
    const int ERROR_NO_SUCH_TARGET = 2;
    /** The caller may not do this, or the kernel or SELinux refused the daemon. */
    const int ERROR_PERMISSION_DENIED = 3;
    /**
     * Sessions, watches or counters are all taken, or this capture is not finished or recovered
     * yet. Try again later.
     */
    const int ERROR_BUSY = 4;
    /** No session or capture has this id. */
    const int ERROR_NOT_FOUND = 5;
    /** This device cannot do it. */
    const int ERROR_UNSUPPORTED = 6;
    /** The data directory is full or cannot be written. */
    const int ERROR_STORAGE = 7;
    /** The daemon ran out of descriptors, threads or locked memory. */
    const int ERROR_RESOURCES = 8;

    /**
     * Starts profiling a process and its future children with the default settings.
     *
     * @return the session's id, which is also its capture's. Sampling has begun.
     */
    long record(int pid, int durationSeconds);

    /**
     * Starts a session. The callback is told exactly once, unless this call fails or the daemon
     * dies. The next daemon recovers the capture, and lists it as "interrupted".
     *
     * @return the session's id, which is also its capture's. Sampling has begun.
     */
    long start(in SessionConfig config, @nullable IProfilerCallback callback);

    /** Asks a session to end and keep what it has. Harmless if it has just ended. */
    void stop(long id);

    /** The finished captures that the caller may read, newest first, without their notes. */
    CaptureInfo[] listCaptures();

    /** Opens a finished capture, a perf.data file, for reading. */
    ParcelFileDescriptor openCapture(long id);

    /** Deletes a finished capture. */
    void deleteCapture(long id);

    /** Running sessions, recent endings, the store and the daemon's own cost. */
    ServiceStatus getStatus();

    /** Finds out afresh what the kernel and SELinux let the daemon do. */
    Ability[] getAbilities();

    /**
     * Lends the caller's own /proc/self/maps until the caller exits, so that its frames can be
     * named where the daemon may not open that file. Lend again after the daemon restarts.
     */
    void lendMappings(in ParcelFileDescriptor maps);

    /** Finds out afresh which events work, and how many hardware counters are free. */
    EventList listEvents();

    /**
     * Starts a session that counts events and makes no capture. The config's target, duration,
     * events, borrowing, CPU limit, urgency and tag apply. stop() and getStatus() know it too.
     *
     * @return the session's id. Counting has begun.
     */
    long startCounting(in SessionConfig config, in CountConfig breakdown);

    /**
     * A counting session's rows from firstRow on, as many as fit. Ask again until the report has a
     * stopReason. The last eight sessions' results are kept, in memory only.
     */
    CountReport getCounts(long id, long firstRow);

    /**
     * Lends the caller's own /proc/self/mem, opened for reading, until the caller exits. Sessions
     * read only ART's lists of JIT code and DEX files from it, but it opens all of the caller's
     * memory to the daemon. Lend again after the daemon restarts.
     */
    void lendMemory(in ParcelFileDescriptor memory);

    /**
     * Reports an anomaly, and never blocks. If the daemon's rules and budgets allow, a capture of
     * the seconds around it follows. A refusal is only logged.
     */
    oneway void reportAnomaly(in Anomaly anomaly);

    /** The same, and says what became of it. */
    TriggerResult trigger(in Anomaly anomaly);

    /**
     * Keeps the last seconds of a process's chosen threads, on and off CPU, for anomalies. The
     * watch outlives the daemon.
     */
    void watch(in WatchConfig config);

    /** Ends a watch, and drops its history. */
    void unwatch(in WatchConfig config);

    /**
     * Names a moment or a span on the timeline of the captures that cover it, and never blocks.
     * Another uid's capture gets it only if that may hold this uid's samples. A refusal is only
     * logged.
     */
    oneway void mark(in Marker marker);

    /**
     * Starts a session that gives its hottest functions for each interval (0 for a second), and
     * makes no capture. It samples one event, on CPU. stop() and getStatus() know it too. It ends
     * as "interrupted" once nobody has asked for its frames in five seconds.
     *
     * @return the session's id. Sampling has begun.
     */
    long startLive(in SessionConfig config, int intervalMillis);

    /**
     * A live session's first frame after the one with this number; its last four are kept. Ask
     * again until the answer has a stopReason.
     */
    LiveFrame getLiveFrame(long id, long afterNumber);

    /**
     * Lends a file of code that is closed to the daemon, such as an odex file that was compiled
     * with a profile. It serves every process that maps it, until the caller exits or the file is
     * deleted. A caller's newest 64 are kept. Lend again after the daemon restarts.
     */
    void lendFile(in ParcelFileDescriptor file);

    /**
     * Tries each part of the profiler on this device, and makes no capture. It is the one call
     * that waits: for a few seconds.
     */
    Finding[] diagnose();

    /**
     * Overrides the config file's trigger rules, watches and budget, at once and across restarts.
     * The text is in that file's format, has at most 16 KB, and replaces the last one; an empty text
     * puts the file alone in force. If any of it is wrong or past the file's ceilings, nothing
     * changes. Only for the system and root.
     */
    void configure(@utf8InCpp String overrides);

    /**
     * Offers the listener each capture whose sequence is above afterSequence, in order: first those
     * in the store, and then each as it finishes. Keep the sequence of the last one that was dealt
     * with, and listen again with it when either side restarts; 0 gives all. It replaces the
     * caller's listener of this name, and null only removes that. On a user build, only for the
     * system and root.
     */
    void listen(@utf8InCpp String name, @nullable ICaptureListener listener, long afterSequence);

    /**
     * A few kilobytes that `profiler` reads like the capture: its cause, its chain, the stall's
     * heaviest call stacks, and what a fleet is sliced by.
     */
    byte[] getSummary(long id);

    /** Gives later captures a new random device id. Only for the system and root. */
    void resetDeviceId();
}
