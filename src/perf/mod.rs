//! The kernel's ring buffers, and the records in them.

mod changes;
mod channel;
mod feed;
pub mod record;
pub mod refusal;
#[cfg(test)]
mod ring_tests;
mod tally;

pub use changes::Changes;
pub use channel::{Channel, OpenFault, Reach};
pub use feed::Feed;
pub use record::{Change, ChangeKind, RawSample};
pub use tally::{Gap, Tally};
