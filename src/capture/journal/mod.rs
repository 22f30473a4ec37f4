//! The journal beside a capture that is being written: all that the file lacks until its end.
//!
//! Neither file is synced before the other. Each step carries a checksum of itself and one of its
//! data, so after a power cut the capture ends at the last step for which both reached the disk.

#[cfg(all(feature = "internals", feature = "host"))]
pub mod fuzz;
mod read;
mod timeline;
mod write;

pub use read::{count_attempt, Salvage};
pub use write::Journal;

/// The count of attempts at recovery comes before the entries.
const FIRST_ENTRY: u64 = 1;
/// An entry's length and checksum.
const ENTRY_HEAD_BYTES: usize = 12;
