package com.android.server.profiler;

import android.os.Binder;
import android.os.IBinder;
import android.os.IServiceCallback;
import android.os.ParcelFileDescriptor;
import android.os.RemoteException;
import android.os.ServiceManager;
import android.system.profiler.CaptureInfo;
import android.system.profiler.IProfilerCallback;
import android.system.profiler.IProfilerService;
import android.system.profiler.SessionConfig;
import android.util.Slog;

import java.io.File;
import java.io.IOException;
import java.util.concurrent.ArrayBlockingQueue;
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
    private static final int MAX_QUEUED = 4;

    private final Executor mWorker = new ThreadPoolExecutor(1, 1, 0, TimeUnit.SECONDS,
            new ArrayBlockingQueue<>(MAX_QUEUED), task -> new Thread(task, TAG),
            (task, pool) -> Slog.w(TAG, "Dropped a request: " + MAX_QUEUED + " are waiting"));

    /** The daemon that holds this process's mappings. Only the worker uses it. */
    private IBinder mLentTo;

    /** Lends this process's mappings now, and again whenever the daemon starts. */
    public ProfilerClient() {
        IServiceCallback onStart = new IServiceCallback.Stub() {
            @Override
            public void onRegistration(String name, IBinder daemon) {
                post("lend mappings", () -> lendMappings(daemon));
            }
        };
        post("watch for profilerd",
                () -> ServiceManager.registerForNotifications(SERVICE, onStart));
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
        post("record \"" + tag + "\"", () -> {
            IBinder daemon = ServiceManager.checkService(SERVICE);
            if (daemon == null) {
                Slog.w(TAG, "Dropped \"" + tag + "\": profilerd is not running");
                return;
            }
            // The daemon's start may have found the queue full.
            lendMappings(daemon);
            asService(daemon).start(config, callback);
        });
    }

    private void lendMappings(IBinder daemon) {
        if (daemon == mLentTo) {
            return;
        }
        try (ParcelFileDescriptor maps = ParcelFileDescriptor.open(
                new File("/proc/self/maps"), ParcelFileDescriptor.MODE_READ_ONLY)) {
            asService(daemon).lendMappings(maps);
            mLentTo = daemon;
        } catch (IOException | RemoteException | RuntimeException e) {
            Slog.w(TAG, "Cannot lend mappings", e);
        }
    }

    private static IProfilerService asService(IBinder daemon) {
        // system_server warns of each blocking call to another process. The worker may block.
        return IProfilerService.Stub.asInterface(Binder.allowBlocking(daemon));
    }

    private void post(String action, RemoteTask task) {
        mWorker.execute(() -> {
            try {
                task.run();
            } catch (RemoteException | RuntimeException e) {
                // A refusal is a ServiceSpecificException. Uncaught, it would restart the system.
                Slog.w(TAG, "Cannot " + action, e);
            }
        });
    }

    private interface RemoteTask {
        void run() throws RemoteException;
    }
}
