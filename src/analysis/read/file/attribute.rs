//! The parts of a `perf_event_attr` that say what an event is, and what its records hold.

use crate::analysis::read::SampleFields;

/// The bits of `sample_type`.
pub mod field {
    pub const IP: u64 = 1 << 0;
    pub const TID: u64 = 1 << 1;
    pub const TIME: u64 = 1 << 2;
    pub const ADDR: u64 = 1 << 3;
    pub const READ: u64 = 1 << 4;
    pub const CALLCHAIN: u64 = 1 << 5;
    pub const ID: u64 = 1 << 6;
    pub const CPU: u64 = 1 << 7;
    pub const PERIOD: u64 = 1 << 8;
    pub const STREAM_ID: u64 = 1 << 9;
    pub const RAW: u64 = 1 << 10;
    pub const BRANCH_STACK: u64 = 1 << 11;
    pub const REGS_USER: u64 = 1 << 12;
    pub const STACK_USER: u64 = 1 << 13;
    pub const IDENTIFIER: u64 = 1 << 16;
}

#[derive(Clone, Copy)]
pub struct Attribute {
    pub kind: u32,
    pub config: u64,
    /// None if it samples at a frequency.
    pub period: Option<u64>,
    pub sample_type: u64,
    pub read_format: u64,
    pub branch_sample_type: u64,
    pub user_registers: u64,
    pub is_inherited: bool,
    pub excludes_user: bool,
    pub excludes_kernel: bool,
    /// Whether records other than samples end with a sample's time and ids.
    pub has_trailers: bool,
}

impl Attribute {
    /// The first version's size. Later ones only add fields, for which zero means none.
    pub const SMALLEST_BYTES: u64 = 64;

    pub fn parse(bytes: &[u8]) -> Self {
        let word = |at: usize| SampleFields(bytes.get(at..).unwrap_or_default()).u64().unwrap_or(0);
        let flag = |bit: u32| (word(40) >> bit) & 1 == 1;
        Self {
            kind: word(0) as u32,
            config: word(8),
            period: Some(word(16)).filter(|&period| period > 0 && !flag(10)),
            sample_type: word(24),
            read_format: word(32),
            branch_sample_type: word(72),
            user_registers: word(80),
            is_inherited: flag(1),
            excludes_user: flag(4),
            excludes_kernel: flag(5),
            has_trailers: flag(18),
        }
    }

    pub fn has(&self, fields: u64) -> bool {
        self.sample_type & fields == fields
    }

    /// The bytes that those of these one-word fields take which it has.
    pub fn bytes_of(&self, fields: u64) -> usize {
        8 * (self.sample_type & fields).count_ones() as usize
    }
}
