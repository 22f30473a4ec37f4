//! One sleep of one thread, and what ended it.

use crate::model::proto::manifest as proto;
use crate::model::{spelled, Span};

spelled! {
    #[derive(Default)]
    pub enum SleepState {
        /// `S`: for a lock, a timer, a message or a binder call.
        Interruptible = "interruptible",
        /// `D`: for the disk, or for one of the kernel's own locks.
        Uninterruptible = "uninterruptible",
        /// `T`: by a signal or a debugger.
        Stopped = "stopped",
        /// By its cgroup's freezer.
        Frozen = "frozen",
        /// It began before anyone looked.
        #[default]
        Unknown = "unknown",
    }
}

spelled! {
    #[derive(Default)]
    pub enum WakerKind {
        Thread = "thread",
        /// It ran in this thread, which may have caused it, or only have been interrupted by it.
        SoftInterrupt = "softirq",
        KernelThread = "kernel_thread",
        /// A timer's or a device's.
        Interrupt = "interrupt",
        /// A thread of a process that the capture's reader may not see.
        Hidden = "hidden",
        #[default]
        Unknown = "unknown",
        /// The thread was still asleep.
        NotYet = "not_yet",
    }
}

/// The ids are zero unless it was a thread or a soft interrupt.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq, PartialOrd, Ord, Hash)]
pub struct Waker {
    pub kind: WakerKind,
    pub pid: u32,
    pub tid: u32,
}

impl From<WakerKind> for Waker {
    fn from(kind: WakerKind) -> Self {
        Self { kind, pid: 0, tid: 0 }
    }
}

#[derive(Clone, Copy, Debug, Default, PartialEq, Eq)]
pub struct Sleep {
    pub pid: u32,
    pub tid: u32,
    pub span: Span,
    pub state: SleepState,
    pub waker: Waker,
    /// The thread was only found to stand still for the span. The sleep may be far longer.
    pub is_snapshot: bool,
}

impl From<&Sleep> for proto::Sleep {
    fn from(sleep: &Sleep) -> Self {
        let known = |id| Some(id).filter(|&id| id != 0);
        Self {
            pid: Some(sleep.pid),
            tid: Some(sleep.tid),
            from_monotonic_ns: Some(sleep.span.from),
            to_monotonic_ns: Some(sleep.span.to),
            state: Some(sleep.state.to_string()),
            waker: Some(sleep.waker.kind.to_string()),
            waker_pid: known(sleep.waker.pid),
            waker_tid: known(sleep.waker.tid),
            is_snapshot: sleep.is_snapshot.then_some(true),
            ..Self::default()
        }
    }
}

impl From<&proto::Sleep> for Sleep {
    fn from(stored: &proto::Sleep) -> Self {
        let kind = WakerKind::named(stored.waker()).unwrap_or_default();
        Self {
            pid: stored.pid(),
            tid: stored.tid(),
            span: Span { from: stored.from_monotonic_ns(), to: stored.to_monotonic_ns() },
            state: SleepState::named(stored.state()).unwrap_or_default(),
            waker: Waker { kind, pid: stored.waker_pid(), tid: stored.waker_tid() },
            is_snapshot: stored.is_snapshot(),
        }
    }
}
