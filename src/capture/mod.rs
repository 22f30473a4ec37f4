//! The capture file: one perf.data that perf and simpleperf both read.

mod encoder;
mod features;
mod file;
pub mod format;
mod inventory;
mod journal;
mod names;
mod records;
mod summary;

pub use encoder::{Chunk, Counts, Encoder};
pub use file::{read_manifest, EventInfo, Layout};
pub use inventory::Inventory;
#[cfg(all(feature = "internals", feature = "host"))]
pub use journal::fuzz;
pub use journal::{count_attempt, Journal, Salvage};
pub use names::Names;
pub use summary::summary;
