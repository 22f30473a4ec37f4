//! What the names in a call stack tell: whose code a frame is, and what the thread waits for.

use crate::model::SleepState;
use std::sync::Arc;

#[derive(Clone, Debug, PartialEq, Eq, Hash)]
pub struct Function {
    /// Demangled.
    pub name: Arc<str>,
    /// The path of its image.
    pub image: Arc<str>,
}

#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash)]
pub enum Wait {
    Sleep,
    Lock,
    /// On a condition variable, a semaphore or a bare futex, which nobody holds.
    Signal,
    Io,
    Binder,
    /// On a pipe, a socket or a set of descriptors.
    Poll,
    GarbageCollection,
    Stopped,
    Frozen,
    PageFault,
    Other,
}

/// Parts of the names of files that every program goes through.
const SYSTEM_FILES: &[&str] = &[
    "[kernel",
    "[vdso]",
    "libc.so",
    "libc-",
    "libc++",
    "libstdc++",
    "libpthread",
    "ld-linux",
    "ld-musl",
    "libart.so",
    "libartbase",
    "libopenjdk",
    "libjavacore",
    "libjvm.so",
    "libbinder",
    "libhwbinder",
    "libhidlbase",
];

/// How the names of runtimes' functions start. These may be linked into the program itself.
const SYSTEM_NAMES: &[&str] = &[
    "java.",
    "jdk.",
    "sun.",
    "libcore.",
    "dalvik.system.",
    "kotlin.",
    "android.system.",
    "android.os.BinderProxy.",
    "android_os_BinderProxy_",
    "android::android_os_BinderProxy_",
    "art_",
    "art::",
    "nterp_",
    "std::",
    "core::",
    "alloc::",
    "parking_lot",
    "nix::",
    "rustix::",
    "binder::",
    "rsbinder::",
    "android::IPCThreadState::",
    "android::BpBinder::",
    "android::Mutex::",
    "android::Condition::",
    "runtime.",
    "syscall.",
    "sync.",
    "__",
    "_IO_",
    "pthread_",
    "futex_",
];

/// What a statically linked C library has beside those.
const SYSTEM_CALLS: &[&str] = &[
    "syscall",
    "read",
    "write",
    "pread",
    "pread64",
    "pwrite",
    "pwrite64",
    "fsync",
    "fdatasync",
    "ioctl",
    "poll",
    "ppoll",
    "select",
    "epoll_wait",
    "epoll_pwait",
    "recv",
    "recvmsg",
    "recvfrom",
    "send",
    "sendmsg",
    "sendto",
    "sleep",
    "usleep",
    "nanosleep",
    "clock_nanosleep",
    "clock_gettime",
    "sem_wait",
    "memcpy",
    "memset",
    "memmove",
];

/// Generated code that only passes a binder call on.
const PROXIES: &[&str] = &["$Stub$Proxy.", "$Stub.onTransact"];

/// The first that any system frame at the leaf shows counts.
const SIGNS: &[(Wait, &[&str])] = &[
    (Wait::Stopped, &["do_signal_stop", "ptrace_stop"]),
    // The freezer's own function is often inlined.
    (Wait::Frozen, &["do_freezer_trap", "refrigerator", "get_signal"]),
    (Wait::GarbageCollection, &["art::gc::", "WaitForGcToComplete", "CollectGarbage"]),
    (Wait::PageFault, &["page_fault", "handle_mm_fault", "do_mem_abort"]),
    (Wait::Binder, &["binder_", "IPCThreadState", "BinderProxy", "BpBinder", "binder::"]),
    (Wait::Sleep, &["nanosleep", "usleep", "Thread.sleep", "Thread_sleep", "Monitor::Sleep"]),
    (Wait::Poll, &["poll", "select", "pipe_", "sock_", "recv", "unix_stream", "eventfd_"]),
    (
        Wait::Lock,
        &["Monitor::Lock", "MonitorEnter", "LockObject", "lock_object", "ReentrantLock.lock"],
    ),
    (
        Wait::Signal,
        &["cond_wait", "cond_timedwait", "cond_clockwait", "Condvar", "Condition", "Monitor::Wait"],
    ),
    (
        Wait::Lock,
        &[
            "mutex_lock",
            "mutex_timedlock",
            "_lock_wait",
            "rwlock",
            "RwLock",
            "Monitor",
            "Mutex",
            "flock",
            "setlk",
        ],
    ),
    (Wait::Signal, &["futex", "sem_wait", "sem_timedwait", "pthread_join", "park"]),
    (Wait::Io, &["io_schedule", "vfs_", "filemap_", "fsync", "fdatasync", "pread", "pwrite"]),
];

impl Function {
    pub fn is_kernel(&self) -> bool {
        self.image.starts_with("[kernel")
    }

    /// `[truncated]` or `[unknown]`.
    pub fn is_marker(&self) -> bool {
        self.name.starts_with('[')
    }

    fn file(&self) -> &str {
        self.image.rsplit('/').next().unwrap_or_default()
    }

    /// A frame with no symbol is called after its file, on the host with an offset.
    pub(super) fn is_named(&self) -> bool {
        let after_file = self.name.strip_prefix(self.file());
        !self.is_marker()
            && !after_file.is_some_and(|rest| rest.is_empty() || rest.starts_with("[+"))
    }

    /// Whether it is code that every program goes through, and so tells little of this one.
    pub fn is_system(&self) -> bool {
        let name = self.name.trim_start_matches(['<', '&']);
        // A C++ template's name starts with what it returns.
        let name = ["void ", "bool "].iter().find_map(|it| name.strip_prefix(it)).unwrap_or(name);
        self.is_marker()
            || SYSTEM_FILES.iter().any(|start| self.file().starts_with(start))
            || SYSTEM_NAMES.iter().any(|start| name.starts_with(start))
            || SYSTEM_CALLS.contains(&name)
            || PROXIES.iter().any(|part| name.contains(part))
            || is_native_proxy(name)
    }
}

/// Such as `android::gui::BpSurfaceComposer::createLayer`.
fn is_native_proxy(name: &str) -> bool {
    let mut parts = name.split('(').next().unwrap_or_default().split("::");
    name.contains("::")
        && parts
            .any(|it| it.strip_prefix("Bp").is_some_and(|it| it.starts_with(char::is_uppercase)))
}

/// The index of the function to name: the deepest that is the program's own and has a name.
pub fn own_function(stack: &[Function]) -> Option<usize> {
    let deepest = |wanted: &dyn Fn(&Function) -> bool| stack.iter().rposition(wanted);
    // Every thread starts in one of these, so they say less than an offset does.
    let is_entry = |it: &Function| &*it.name == "_start";
    deepest(&|it| !it.is_system() && it.is_named() && !is_entry(it))
        .or_else(|| deepest(&|it| !it.is_system() && !is_entry(it)))
        .or_else(|| deepest(&|it| !it.is_kernel() && !it.is_marker()))
}

/// The system's frames at the leaf, from the leaf.
fn system_leaf(stack: &[Function]) -> impl Iterator<Item = &Function> + Clone {
    stack.iter().rev().take_while(|function| function.is_system())
}

fn is_call(function: &Function, calls: &[&str]) -> bool {
    let name =
        function.name.trim_start_matches('_').trim_start_matches("GI_").trim_start_matches('_');
    calls.contains(&name.trim_start_matches("libc_"))
}

/// What a stack waits for. Where the kernel's frames are hidden, the kind of sleep stands in for them.
pub fn wait_of(stack: &[Function], state: SleepState) -> Wait {
    let system = system_leaf(stack);
    let shows = |wait: Wait, sign: &str, function: &Function| {
        // The kernel takes its own locks on the way to a disk.
        let is_kernels_own = wait == Wait::Lock && function.is_kernel() && !sign.ends_with("lk");
        function.name.contains(sign) && !is_kernels_own
    };
    let found = SIGNS.iter().find(|(wait, signs)| {
        system.clone().any(|function| signs.iter().any(|sign| shows(*wait, sign, function)))
    });
    let is_transfer =
        || system.clone().any(|it| is_call(it, &["read", "write", "readv", "writev"]));
    // No system call is made from these, so only a fault can have put it to sleep.
    let is_touching_memory = || {
        let leaf = stack.iter().rfind(|it| !it.is_kernel()).filter(|it| it.is_named());
        let is_copy = |it: &Function| {
            ["mem", "str"].iter().any(|start| it.name.trim_start_matches('_').starts_with(start))
        };
        let sees_kernel = stack.iter().any(|it| it.is_kernel() && it.is_named());
        !sees_kernel && leaf.is_some_and(|it| !it.is_system() || is_copy(it))
    };
    match (state, found) {
        (SleepState::Stopped, _) => Wait::Stopped,
        (SleepState::Frozen, _) => Wait::Frozen,
        (SleepState::Interruptible, Some((Wait::Io, _)) | None) if is_transfer() => Wait::Poll,
        (_, Some((wait, _))) => *wait,
        (_, None) if is_transfer() => Wait::Io,
        (SleepState::Uninterruptible, None) if is_touching_memory() => Wait::PageFault,
        _ => Wait::Other,
    }
}

/// Whether a thread that sleeps here waits for its next piece of work, as an event loop does.
pub fn waits_for_work(stack: &[Function]) -> bool {
    const CALLS: &[&str] = &[
        "epoll_wait",
        "epoll_pwait",
        "epoll_pwait2",
        "accept",
        "accept4",
        "pause",
        "sigsuspend",
        "sigwait",
        "sigtimedwait",
    ];
    is_in_looper(stack)
        || stack.iter().rev().filter(|it| !it.is_kernel()).take(4).any(|it| is_call(it, CALLS))
}

/// Android's own loops, in which a thread is idle for certain.
pub fn is_in_looper(stack: &[Function]) -> bool {
    const LOOPS: [&str; 2] = ["Looper::pollInner", "Looper::pollOnce"];
    let leaf = stack.iter().rev().filter(|it| !it.is_kernel()).take(4);
    let is_polling = leaf.clone().any(|it| it.name.contains("epoll"));
    is_polling && { leaf }.any(|it| LOOPS.iter().any(|name| it.name.contains(name)))
}

/// Whether a thread here is giving data to a socket, which wakes the reader from a soft interrupt.
pub fn is_sending(stack: &[Function]) -> bool {
    const CALLS: &[&str] = &[
        "send", "sendto", "sendmsg", "sendmmsg", "sendfile", "write", "writev", "shutdown", "close",
    ];
    system_leaf(stack).any(|function| is_call(function, CALLS))
}

impl Wait {
    /// The spelling in JSON.
    pub fn name(self) -> &'static str {
        match self {
            Self::Sleep => "sleep",
            Self::Lock | Self::Signal => "lock",
            Self::Io => "io",
            Self::Binder => "binder",
            Self::Poll => "poll",
            Self::GarbageCollection => "gc",
            Self::Stopped => "stopped",
            Self::Frozen => "frozen",
            Self::PageFault => "page_fault",
            Self::Other => "other",
        }
    }

    /// Whether the thread that ends such a wait is the one that it was for.
    pub fn is_for_a_thread(self) -> bool {
        matches!(
            self,
            Self::Lock
                | Self::Signal
                | Self::Binder
                | Self::Poll
                | Self::GarbageCollection
                | Self::Other
        )
    }
}
