//! The kernel's ring buffers, and the records in them.

mod changes;
mod channel;
mod feed;
mod merge;
pub mod record;
pub mod refusal;
#[cfg(test)]
mod ring_tests;
mod tally;
pub mod tracepoints;

pub use changes::Changes;
pub use channel::{Channel, OpenFault, Reach};
pub use feed::Feed;
pub use merge::{read_in_order, RingEntry};
pub use record::{Change, ChangeKind, RawSample};
pub use tally::{Gap, Tally, TallyLog};
