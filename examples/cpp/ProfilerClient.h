#pragma once

#include <android/system/profiler/IProfilerService.h>
#include <binder/IBinder.h>

#include <chrono>
#include <condition_variable>
#include <deque>
#include <functional>
#include <map>
#include <mutex>
#include <string>
#include <utility>
#include <vector>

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

    using Service = system::profiler::IProfilerService;
    // Takes one capture, on a binder thread: fetch it with getSummary() or openCapture(), and store its
    // sequence together with the result. False has it offered again later.
    using Uploader = std::function<bool(const system::profiler::CaptureInfo&, Service&)>;

    // Each of these queues a request and returns at once.

    // The capture's id and path are logged when it is ready.
    void record(pid_t pid, std::chrono::milliseconds duration, const std::string& tag);
    // For a stall that has just ended, or goes on. The tid and the length may be 0, and each label is KEY=VALUE.
    void reportAnomaly(const std::string& kind, pid_t pid, pid_t tid, std::chrono::milliseconds lasted,
                       const std::string& tag, const std::vector<std::string>& labels = {});
    // Names this thread's span from `began` until now.
    void mark(const std::string& name, std::chrono::steady_clock::time_point began);
    // Keeps the last seconds of a process's main thread and of these others, whenever it runs.
    void watch(const std::string& processName, const std::vector<std::string>& threadNames = {});
    void unwatch(const std::string& processName);
    // Gives the uploader each capture after that sequence once, across restarts of the daemon.
    void listen(const std::string& name, int64_t afterSequence, Uploader uploader);
    // Opens all of this process's memory to the daemon, for reading, so that it can name ART's JIT code.
    // It cannot be taken back.
    void lendMemory();

private:
    using Call = std::function<binder::Status(const sp<Service>&)>;
    using Requests = std::deque<std::pair<std::string, Call>>;

    ProfilerClient();

    void call(const std::string& action, Call call);
    void keepTelling(const std::string& action, Call call);
    void binderDied(const wp<IBinder>& daemon) override;
    [[noreturn]] void run();
    sp<Service> connect();

    // Never held across a binder call.
    std::mutex mMutex;
    std::condition_variable mChanged;
    Requests mRequests;
    // What each new daemon must be told, by the words for it.
    std::map<std::string, Call> mStanding;
    bool mStandingChanged = false;
    bool mDaemonDied = false;
};

} // namespace android
