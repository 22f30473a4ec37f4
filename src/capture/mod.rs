//! The capture file: one perf.data.

pub mod format;
