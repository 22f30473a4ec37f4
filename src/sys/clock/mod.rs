//! Clocks.

pub mod changes;

use crate::model::Nanos;
use nix::time::{clock_gettime, ClockId};
use std::time::Duration;

fn read(clock: ClockId) -> Nanos {
    clock_gettime(clock).map_or(0, |time| Duration::from(time).as_nanos() as Nanos)
}

/// The clock that stamps samples. It stops during suspend.
pub fn monotonic() -> Nanos {
    read(ClockId::CLOCK_MONOTONIC)
}

/// The clock of process start times. It runs during suspend.
pub fn boottime() -> Nanos {
    read(ClockId::CLOCK_BOOTTIME)
}

pub fn realtime() -> Nanos {
    read(ClockId::CLOCK_REALTIME)
}

/// A file's time, as `stat` gives it.
pub fn from_parts(seconds: i64, nanoseconds: i64) -> Nanos {
    seconds.saturating_mul(1_000_000_000).saturating_add(nanoseconds).max(0) as Nanos
}

pub fn thread_cpu_time() -> Nanos {
    read(ClockId::CLOCK_THREAD_CPUTIME_ID)
}

pub fn process_cpu_time() -> Nanos {
    read(ClockId::CLOCK_PROCESS_CPUTIME_ID)
}

/// Adds up the CPU time of the threads that work on one job.
#[derive(Clone, Default)]
pub struct CpuAccount(std::sync::Arc<std::sync::atomic::AtomicU64>);

impl CpuAccount {
    /// Charges what this thread has spent since it was last charged to any account.
    pub fn charge(&self) {
        thread_local!(static CHARGED: std::cell::Cell<Nanos> = Default::default());
        let now = thread_cpu_time();
        let spent = now.saturating_sub(CHARGED.replace(now));
        self.0.fetch_add(spent, std::sync::atomic::Ordering::Relaxed);
    }

    pub fn total(&self) -> Nanos {
        self.0.load(std::sync::atomic::Ordering::Relaxed)
    }
}
