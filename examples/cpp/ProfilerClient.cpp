#define LOG_TAG "ProfilerClient"

#include "ProfilerClient.h"

#include <android/system/profiler/BnCaptureListener.h>
#include <android/system/profiler/BnProfilerCallback.h>
#include <binder/IServiceManager.h>
#include <fcntl.h>
#include <log/log.h>
#include <pthread.h>
#include <unistd.h>

#include <algorithm>
#include <atomic>
#include <cerrno>
#include <cinttypes>
#include <memory>
#include <thread>
#include <utility>

namespace android {
namespace {

using system::profiler::CaptureInfo;

constexpr size_t kMaxQueued = 64;
// SurfaceFlinger may start before the daemon, and the daemon may be turned off for good.
constexpr std::chrono::seconds kFirstRetry{1};
constexpr std::chrono::seconds kSlowestRetry{64};

class LogEnding final : public system::profiler::BnProfilerCallback {
    binder::Status onFinished(const CaptureInfo& info) override {
        if (info.error.empty()) {
            ALOGI("Capture %" PRId64 " has %" PRId64 " samples: %s", info.id, info.samples,
                  info.path.c_str());
        } else {
            ALOGW("Capture %" PRId64 " was not kept: %s", info.id, info.error.c_str());
        }
        return binder::Status::ok();
    }
};

// A dead daemon's last call may overlap its successor's first, so it checks for itself.
struct Cursor {
    ProfilerClient::Uploader uploader;
    std::atomic<int64_t> last{0};
    std::mutex turn;
};

class Listener final : public system::profiler::BnCaptureListener {
public:
    Listener(std::shared_ptr<Cursor> cursor, sp<ProfilerClient::Service> service)
          : mCursor(std::move(cursor)), mService(std::move(service)) {}

private:
    binder::Status onCapture(const CaptureInfo& info, bool* isTaken) override {
        const std::lock_guard turn(mCursor->turn);
        *isTaken = info.sequence <= mCursor->last || mCursor->uploader(info, *mService);
        if (*isTaken) mCursor->last = std::max(mCursor->last.load(), info.sequence);
        return binder::Status::ok();
    }

    const std::shared_ptr<Cursor> mCursor;
    const sp<ProfilerClient::Service> mService;
};

using Lend = binder::Status (ProfilerClient::Service::*)(const os::ParcelFileDescriptor&);

auto lending(const char* path, Lend lend) {
    return [path, lend](const sp<ProfilerClient::Service>& service) {
        base::unique_fd file(open(path, O_RDONLY | O_CLOEXEC));
        if (file.get() < 0) return binder::Status::fromStatusT(-errno);
        return (service.get()->*lend)(os::ParcelFileDescriptor(std::move(file)));
    };
}

// steady_clock is CLOCK_MONOTONIC.
int64_t nanos(std::chrono::steady_clock::duration time) {
    return std::chrono::nanoseconds(time).count();
}

system::profiler::WatchConfig watchOf(const std::string& processName, const std::vector<std::string>& threadNames) {
    system::profiler::WatchConfig config;
    config.processName = processName;
    config.threadNames = threadNames;
    return config;
}

} // namespace

ProfilerClient::ProfilerClient() : mStanding{{"lend mappings", lending("/proc/self/maps", &Service::lendMappings)}} {}

ProfilerClient& ProfilerClient::get() {
    static ProfilerClient& instance = *[] {
        const sp<ProfilerClient> client = new ProfilerClient;
        // The thread never ends, so its reference keeps the client alive, even during exit.
        std::thread([client] { client->run(); }).detach();
        return client.get();
    }();
    return instance;
}

void ProfilerClient::record(pid_t pid, std::chrono::milliseconds duration, const std::string& tag) {
    system::profiler::SessionConfig config;
    config.pid = pid;
    config.durationMillis = duration.count();
    config.tag = tag;
    call("record " + tag, [config](const sp<Service>& service) {
        int64_t id = 0;
        return service->start(config, new LogEnding, &id);
    });
}

void ProfilerClient::reportAnomaly(const std::string& kind, pid_t pid, pid_t tid, std::chrono::milliseconds lasted,
                                   const std::string& tag, const std::vector<std::string>& labels) {
    system::profiler::Anomaly anomaly;
    anomaly.kind = kind;
    anomaly.pid = pid;
    anomaly.tid = tid;
    anomaly.lastedMillis = lasted.count();
    // Taken here, since the call may wait in two queues.
    anomaly.endedMonotonicNanos = nanos(std::chrono::steady_clock::now().time_since_epoch());
    anomaly.tag = tag;
    anomaly.labels = labels;
    call("report " + kind, [anomaly](const sp<Service>& service) { return service->reportAnomaly(anomaly); });
}

void ProfilerClient::mark(const std::string& name, std::chrono::steady_clock::time_point began) {
    system::profiler::Marker marker;
    marker.name = name;
    marker.pid = getpid();
    marker.tid = gettid();
    marker.monotonicNanos = nanos(began.time_since_epoch());
    marker.durationNanos = nanos(std::chrono::steady_clock::now() - began);
    call("mark " + name, [marker](const sp<Service>& service) { return service->mark(marker); });
}

void ProfilerClient::watch(const std::string& processName, const std::vector<std::string>& threadNames) {
    const auto config = watchOf(processName, threadNames);
    const Call request = [config](const sp<Service>& service) { return service->watch(config); };
    keepTelling("watch " + processName, request);
    // It must also come after any unwatch that is still queued.
    call("watch " + processName, request);
}

void ProfilerClient::unwatch(const std::string& processName) {
    {
        const std::lock_guard lock(mMutex);
        mStanding.erase("watch " + processName);
    }
    const auto config = watchOf(processName, {});
    call("unwatch " + processName, [config](const sp<Service>& service) { return service->unwatch(config); });
}

void ProfilerClient::listen(const std::string& name, int64_t afterSequence, Uploader uploader) {
    const auto cursor = std::make_shared<Cursor>();
    cursor->uploader = std::move(uploader);
    cursor->last = afterSequence;
    keepTelling("listen as " + name, [name, cursor](const sp<Service>& service) {
        return service->listen(name, new Listener(cursor, service), cursor->last);
    });
}

void ProfilerClient::lendMemory() {
    keepTelling("lend memory", lending("/proc/self/mem", &Service::lendMemory));
}

void ProfilerClient::call(const std::string& action, Call call) {
    std::unique_lock lock(mMutex);
    if (mRequests.size() >= kMaxQueued) {
        lock.unlock();
        ALOGW("Cannot %s: %zu requests are waiting", action.c_str(), kMaxQueued);
        return;
    }
    mRequests.emplace_back(action, std::move(call));
    mChanged.notify_one();
}

void ProfilerClient::keepTelling(const std::string& action, Call call) {
    const std::lock_guard lock(mMutex);
    mStanding[action] = std::move(call);
    mStandingChanged = true;
    mChanged.notify_one();
}

void ProfilerClient::binderDied(const wp<IBinder>&) {
    const std::lock_guard lock(mMutex);
    mDaemonDied = true;
    mChanged.notify_one();
}

void ProfilerClient::run() {
    pthread_setname_np(pthread_self(), "ProfilerClient");
    const auto hasWork = [this] { return mDaemonDied || mStandingChanged || !mRequests.empty(); };
    sp<Service> service;
    std::chrono::seconds retry{0};

    for (;;) {
        std::unique_lock lock(mMutex);
        if (service != nullptr) {
            mChanged.wait(lock, hasWork);
            retry = kFirstRetry;
        } else if (!mChanged.wait_for(lock, retry, hasWork)) {
            retry = std::clamp(retry * 2, kFirstRetry, kSlowestRetry);
        }
        const bool isNew = std::exchange(mDaemonDied, false) || service == nullptr;
        // Saying any of them twice does no harm.
        Requests standing;
        if (std::exchange(mStandingChanged, false) || isNew) standing.assign(mStanding.begin(), mStanding.end());
        Requests requests = std::exchange(mRequests, {});
        lock.unlock();

        if (isNew) service = connect();
        if (service != nullptr) requests.insert(requests.begin(), standing.begin(), standing.end());
        for (const auto& [action, request] : requests) {
            const binder::Status status = service != nullptr ? request(service) : binder::Status::fromStatusT(DEAD_OBJECT);
            ALOGW_IF(!status.isOk(), "Cannot %s: %s", action.c_str(), status.toString8().c_str());
        }
    }
}

sp<ProfilerClient::Service> ProfilerClient::connect() {
    const sp<IBinder> daemon = defaultServiceManager()->checkService(String16("profiler"));
    if (daemon == nullptr || daemon->linkToDeath(this) != OK) return nullptr;
    return interface_cast<Service>(daemon);
}

} // namespace android
