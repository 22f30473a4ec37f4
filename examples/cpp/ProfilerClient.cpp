#define LOG_TAG "ProfilerClient"

#include "ProfilerClient.h"

#include <android/system/profiler/BnProfilerCallback.h>
#include <binder/IServiceManager.h>
#include <fcntl.h>
#include <log/log.h>
#include <pthread.h>

#include <algorithm>
#include <cerrno>
#include <cinttypes>
#include <cstring>
#include <thread>
#include <utility>

namespace android {
namespace {

using system::profiler::CaptureInfo;

constexpr size_t kMaxQueued = 4;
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

void lendMappings(system::profiler::IProfilerService& service) {
    base::unique_fd maps(open("/proc/self/maps", O_RDONLY | O_CLOEXEC));
    if (maps.get() < 0) {
        ALOGW("Cannot open /proc/self/maps: %s", strerror(errno));
        return;
    }
    const binder::Status status = service.lendMappings(os::ParcelFileDescriptor(std::move(maps)));
    ALOGW_IF(!status.isOk(), "Cannot lend mappings: %s", status.toString8().c_str());
}

} // namespace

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
    Config config;
    config.pid = pid;
    config.durationMillis = duration.count();
    config.tag = tag;

    std::unique_lock lock(mMutex);
    if (mRequests.size() >= kMaxQueued) {
        lock.unlock();
        ALOGW("Dropped \"%s\": %zu requests are waiting", tag.c_str(), kMaxQueued);
        return;
    }
    mRequests.push_back(std::move(config));
    mChanged.notify_one();
}

void ProfilerClient::binderDied(const wp<IBinder>&) {
    const std::lock_guard lock(mMutex);
    mDaemonDied = true;
    mChanged.notify_one();
}

void ProfilerClient::run() {
    pthread_setname_np(pthread_self(), "ProfilerClient");
    const sp<LogEnding> callback = new LogEnding;
    const auto hasWork = [this] { return mDaemonDied || !mRequests.empty(); };
    sp<Service> service = connect();
    std::chrono::seconds retry = kFirstRetry;

    for (;;) {
        std::unique_lock lock(mMutex);
        if (service != nullptr) {
            mChanged.wait(lock, hasWork);
            retry = kFirstRetry;
        } else if (!mChanged.wait_for(lock, retry, hasWork)) {
            retry = std::min(retry * 2, kSlowestRetry);
        }
        const bool died = std::exchange(mDaemonDied, false);
        const std::deque<Config> requests = std::exchange(mRequests, {});
        lock.unlock();

        if (died || service == nullptr) service = connect();
        for (const Config& config : requests) {
            if (service == nullptr) {
                ALOGW("Dropped \"%s\": profilerd is not running", config.tag.c_str());
                continue;
            }
            int64_t id = 0;
            const binder::Status status = service->start(config, callback, &id);
            ALOGW_IF(!status.isOk(), "Cannot record \"%s\": %s", config.tag.c_str(),
                     status.toString8().c_str());
        }
    }
}

sp<ProfilerClient::Service> ProfilerClient::connect() {
    const sp<IBinder> daemon = defaultServiceManager()->checkService(String16("profiler"));
    if (daemon == nullptr || daemon->linkToDeath(this) != OK) return nullptr;
    const sp<Service> service = interface_cast<Service>(daemon);
    lendMappings(*service);
    return service;
}

} // namespace android
