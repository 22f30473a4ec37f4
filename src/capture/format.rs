//! The numbers and names that writers and readers of a capture agree on.

pub const MAGIC: &[u8; 8] = b"PERFILE2";
/// A summary is this, and then a manifest.
pub const SUMMARY_MAGIC: &[u8; 8] = b"PROFSUM1";
pub const HEADER_BYTES: u64 = 104;

/// Raised only when an older reader would misread a capture.
pub const VERSION: u32 = 1;

/// Bits of the header's feature mask.
pub mod feature {
    pub const BUILD_IDS: u32 = 2;
    pub const KERNEL_RELEASE: u32 = 4;
    pub const ARCHITECTURE: u32 = 6;
    pub const COMMAND_LINE: u32 = 11;
    pub const EVENT_NAMES: u32 = 12;
    pub const METADATA: u32 = 129;
    pub const SYMBOLS: u32 = 132;
    pub const MANIFEST: u32 = 200;
}

/// The mapping, and its one symbol, in which a stack that stops short of its root ends.
pub const TRUNCATED: &str = "[truncated]";
/// Below `vm.mmap_min_addr`, so that no real code can be there.
pub const TRUNCATED_ADDRESS: u64 = 0x800;

pub use crate::symbolize::KERNEL_IMAGE;

/// `asleep`, `runnable`, `wakeup` and `calls` borrow four numbers from that of `context-switches` on:
/// simpleperf tells events apart by number, and other readers refuse one that they do not know.
pub const OFF_CPU_CONFIG: u64 = 3;

pub const MAX_TIMELINE_BYTES: u64 = 512 << 10;

/// How much of a capture of this size its samples must leave for its timeline.
pub fn timeline_share(file_bytes: u64) -> u64 {
    (file_bytes / 32).min(MAX_TIMELINE_BYTES)
}
