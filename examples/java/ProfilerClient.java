package com.android.server.profiler;

import android.os.Binder;
import android.os.IBinder;
import android.os.IServiceCallback;
import android.os.ParcelFileDescriptor;
import android.os.Process;
import android.os.RemoteException;
import android.os.ServiceManager;
import android.system.profiler.Anomaly;
import android.system.profiler.CaptureInfo;
import android.system.profiler.ICaptureListener;
import android.system.profiler.IProfilerCallback;
import android.system.profiler.IProfilerService;
import android.system.profiler.Marker;
import android.system.profiler.SessionConfig;
import android.system.profiler.WatchConfig;
import android.util.Slog;

import java.io.File;
import java.io.IOException;
import java.util.HashMap;
import java.util.List;
import java.util.Map;
import java.util.concurrent.ArrayBlockingQueue;
import java.util.concurrent.CopyOnWriteArrayList;
import java.util.concurrent.Executor;
import java.util.concurrent.ThreadPoolExecutor;
import java.util.concurrent.TimeUnit;
import java.util.function.Consumer;

/**
 * Asks profilerd for profiles on behalf of system_server. Make one during start-up, and keep it.
 *
 * <p>Every binder call runs on a thread of this class, and every failure goes to the log, so it is
 * safe to call with a lock held.
 */
public final class ProfilerClient {
    private static final String TAG = "ProfilerClient";
    private static final String SERVICE = "profiler";
    private static final int MAX_QUEUED = 64;

    private final Executor mWorker = new ThreadPoolExecutor(1, 1, 0, TimeUnit.SECONDS,
            new ArrayBlockingQueue<>(MAX_QUEUED), task -> new Thread(task, TAG),
            (task, pool) -> Slog.w(TAG, "Dropped a request: " + MAX_QUEUED + " are waiting"));

    /** What each new daemon must be told. */
    private final List<Standing> mStanding = new CopyOnWriteArrayList<>();
    /** The daemon that was last told each. Only the worker uses it. */
    private final Map<Standing, IBinder> mToldTo = new HashMap<>();

    /** Takes the device's captures, one at a time and in order, on a binder thread. */
    public interface Uploader {
        /**
         * Fetch with {@code service.getSummary(info.id)} or {@code service.openCapture(info.id)}, and
         * store {@code info.sequence} together with the result. After an exception the same capture
         * is offered again later.
         */
        void onCapture(CaptureInfo info, IProfilerService service) throws IOException, RemoteException;
    }

    /** Lends this process's mappings now, and again whenever the daemon starts. */
    public ProfilerClient() {
        IServiceCallback onStart = new IServiceCallback.Stub() {
            @Override
            public void onRegistration(String name, IBinder daemon) {
                post("greet profilerd", () -> greet(daemon));
            }
        };
        mStanding.add(new Standing("lend mappings", service -> {
            try (ParcelFileDescriptor maps = open("/proc/self/maps")) {
                service.lendMappings(maps);
            }
        }));
        post("watch for profilerd",
                () -> ServiceManager.registerForNotifications(SERVICE, onStart));
    }

    /**
     * Lets the daemon name this process's JIT code on the stock tier. That opens all of the process's
     * memory to the daemon, for reading, so it is done only on request. It cannot be taken back.
     */
    public void lendMemory() {
        keepTelling("lend memory", service -> {
            try (ParcelFileDescriptor memory = open("/proc/self/mem")) {
                service.lendMemory(memory);
            }
        });
    }

    /**
     * Reports a stall that has just ended, or goes on.
     *
     * @param tid 0 if it is not known. So is lastedMillis.
     * @param labels each KEY=VALUE.
     */
    public void reportAnomaly(String kind, int pid, int tid, long lastedMillis, String tag, String... labels) {
        Anomaly anomaly = new Anomaly();
        anomaly.kind = kind;
        anomaly.pid = pid;
        anomaly.tid = tid;
        anomaly.lastedMillis = lastedMillis;
        // Taken here, since the call may wait in two queues.
        anomaly.endedMonotonicNanos = System.nanoTime();
        anomaly.tag = tag;
        anomaly.labels = labels.clone();
        call("report " + kind, service -> service.reportAnomaly(anomaly));
    }

    /** Names this thread's span from beganNanos, as System.nanoTime() gave it, until now. */
    public void mark(String name, long beganNanos) {
        Marker marker = new Marker();
        marker.name = name;
        marker.pid = Process.myPid();
        marker.tid = Process.myTid();
        marker.monotonicNanos = beganNanos;
        marker.durationNanos = System.nanoTime() - beganNanos;
        call("mark " + name, service -> service.mark(marker));
    }

    /** Keeps the last seconds of a process's main thread and of these others, whenever it runs. */
    public void watch(String processName, String... threadNames) {
        WatchConfig config = watchOf(processName, threadNames);
        keepTelling("watch " + processName, service -> service.watch(config));
    }

    /** Ends a watch. */
    public void unwatch(String processName) {
        mStanding.removeIf(standing -> standing.action.equals("watch " + processName));
        call("unwatch " + processName, service -> service.unwatch(watchOf(processName)));
    }

    /**
     * Gives the uploader each capture once, across restarts of the daemon.
     *
     * @param afterSequence that of the last capture which it has dealt with, or 0.
     */
    public void listen(String name, long afterSequence, Uploader uploader) {
        Cursor cursor = new Cursor(afterSequence, uploader);
        keepTelling("listen as " + name, service -> service.listen(name, new ICaptureListener.Stub() {
            @Override
            public boolean onCapture(CaptureInfo info) {
                return cursor.offer(info, service);
            }
        }, cursor.mLast));
    }

    /** A dead daemon's last call may overlap its successor's first, so it checks for itself. */
    private static final class Cursor {
        private final Uploader mUploader;
        private volatile long mLast;

        Cursor(long last, Uploader uploader) {
            mLast = last;
            mUploader = uploader;
        }

        synchronized boolean offer(CaptureInfo info, IProfilerService service) {
            try {
                if (info.sequence > mLast) {
                    mUploader.onCapture(info, service);
                    mLast = info.sequence;
                }
                return true;
            } catch (IOException | RemoteException | RuntimeException e) {
                Slog.w(TAG, "Cannot upload capture " + info.id, e);
                return false;
            }
        }
    }

    /**
     * Queues a request and returns at once.
     *
     * @param onFinished runs on a binder thread when the session ends. It does not run if the
     *     request is dropped or refused, or if the daemon is killed.
     */
    public void record(int pid, long durationMillis, String tag, Consumer<CaptureInfo> onFinished) {
        SessionConfig config = new SessionConfig();
        config.pid = pid;
        config.durationMillis = durationMillis;
        config.tag = tag;
        IProfilerCallback callback = new IProfilerCallback.Stub() {
            @Override
            public void onFinished(CaptureInfo info) {
                onFinished.accept(info);
            }
        };
        call("record \"" + tag + "\"", service -> service.start(config, callback));
    }

    private static WatchConfig watchOf(String processName, String... threadNames) {
        WatchConfig config = new WatchConfig();
        config.processName = processName;
        config.threadNames = threadNames.clone();
        return config;
    }

    private static ParcelFileDescriptor open(String path) throws IOException {
        return ParcelFileDescriptor.open(new File(path), ParcelFileDescriptor.MODE_READ_ONLY);
    }

    private void keepTelling(String action, Call call) {
        mStanding.removeIf(standing -> standing.action.equals(action));
        mStanding.add(new Standing(action, call));
        post(action, () -> greet(ServiceManager.checkService(SERVICE)));
    }

    private void call(String action, Call call) {
        post(action, () -> {
            IBinder daemon = ServiceManager.checkService(SERVICE);
            if (daemon == null) {
                Slog.w(TAG, "Cannot " + action + ": profilerd is not running");
                return;
            }
            // The daemon's start may have found the queue full.
            greet(daemon);
            call.run(asService(daemon));
        });
    }

    private void greet(IBinder daemon) {
        mToldTo.keySet().retainAll(mStanding);
        for (Standing standing : mStanding) {
            if (daemon != null && mToldTo.put(standing, daemon) != daemon) {
                attempt(standing.action, () -> standing.call.run(asService(daemon)));
            }
        }
    }

    private static IProfilerService asService(IBinder daemon) {
        // system_server warns of each blocking call to another process. The worker may block.
        return IProfilerService.Stub.asInterface(Binder.allowBlocking(daemon));
    }

    private void post(String action, Task task) {
        mWorker.execute(() -> attempt(action, task));
    }

    private static void attempt(String action, Task task) {
        try {
            task.run();
        } catch (IOException | RemoteException | RuntimeException e) {
            // A refusal is a ServiceSpecificException. Uncaught, it would restart the system.
            Slog.w(TAG, "Cannot " + action, e);
        }
    }

    private interface Task {
        void run() throws IOException, RemoteException;
    }

    private interface Call {
        void run(IProfilerService service) throws IOException, RemoteException;
    }

    private static final class Standing {
        final String action;
        final Call call;

        Standing(String action, Call call) {
            this.action = action;
            this.call = call;
        }
    }
}
