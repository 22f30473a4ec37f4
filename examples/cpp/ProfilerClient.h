#pragma once

#include <android/system/profiler/IProfilerService.h>
#include <binder/IBinder.h>

#include <chrono>
#include <condition_variable>
#include <deque>
#include <mutex>
#include <string>

namespace android {

// Asks profilerd for profiles on behalf of a native service such as SurfaceFlinger.
//
// Every binder call runs on a thread of this class, and every failure goes to the log. The process
// must run a binder thread pool, or it hears neither of finished captures nor of restarts.
class ProfilerClient final : public IBinder::DeathRecipient {
public:
    // The first call starts the thread, which lends this process's mappings whenever the daemon
    // starts. Make it during start-up, from a thread of ordinary priority.
    static ProfilerClient& get();

    // Queues a request and returns at once. The capture's id and path are logged when it is ready.
    void record(pid_t pid, std::chrono::milliseconds duration, const std::string& tag);

private:
    using Service = system::profiler::IProfilerService;
    using Config = system::profiler::SessionConfig;

    ProfilerClient() = default;

    void binderDied(const wp<IBinder>& daemon) override;
    [[noreturn]] void run();
    sp<Service> connect();

    // Never held across a binder call.
    std::mutex mMutex;
    std::condition_variable mChanged;
    std::deque<Config> mRequests;
    bool mDaemonDied = false;
};

} // namespace android
