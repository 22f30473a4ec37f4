//! Plain types that every floor shares.

mod code;
mod device;
mod error;
mod hash;
mod kept;
mod label;
pub mod proto;
mod sample;
mod spelled;
mod stop;
mod text;
mod time;
mod trigger;

pub use code::file::{Contents, MappedFile};
pub use code::space::{untagged, AddressSpace, ImageKey, Mapping};
pub use device::{Build, Tier};
pub use error::{Error, ErrorKind, Result};
pub use hash::{checksum, IntHasher, IntMap, IntSet};
pub use kept::{Keeper, Kept};
pub use label::Labels;
pub use sample::{Arch, CallGraph, Cut, Sample, Stack, Tick};
pub(crate) use spelled::spelled;
pub use stop::StopReason;
pub use text::{printable, printable_path};
pub use time::allowance::Allowance;
pub use time::sleep::{Sleep, SleepState, Waker, WakerKind};
pub use time::span::{GapCause, Span};
pub use trigger::{Length, Trigger, TriggerSource};

/// A time or a span, on the monotonic clock unless its name says otherwise.
pub type Nanos = u64;
pub const MILLISECOND: Nanos = 1_000_000;
pub const SECOND: Nanos = 1_000_000_000;

/// The events for time off a CPU. A sample's period is the length of the span that ends at its
/// time.
pub const ASLEEP: &str = "asleep";
pub const RUNNABLE: &str = "runnable";
/// The event for a thread's call stack as it ended another's sleep. Each sample counts one.
pub const WAKEUP: &str = "wakeup";
/// The event for counted calls. A sample has a function and its caller, and their number as its period.
pub const CALLS: &str = "calls";

pub const KB: u64 = 1 << 10;
pub const MB: u64 = 1 << 20;

/// One process. Its pid alone may come to name another.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash)]
pub struct ProcessId {
    pub pid: u32,
    pub started_boottime: Nanos,
}

/// Whether the process with this pid may be profiled now. None if that cannot be found out.
pub type Gate = std::sync::Arc<dyn Fn(u32) -> Option<bool> + Send + Sync>;

/// Locks a mutex. Devices abort on a panic, so only a failing test can have poisoned it.
pub fn lock<T>(mutex: &std::sync::Mutex<T>) -> std::sync::MutexGuard<'_, T> {
    mutex.lock().unwrap_or_else(std::sync::PoisonError::into_inner)
}
