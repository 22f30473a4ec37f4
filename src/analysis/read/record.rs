//! Decodes the records that analysis needs.

use std::sync::Arc;

use super::file::{field, kind, Attribute, RawRecord};
use super::SampleFields;
use crate::model::{MappedFile, Mapping, Nanos};

const MISC_MODE: u16 = 7;
const MISC_KERNEL: u16 = 1;
/// On a mapping of data, and on a name that an exec gave.
const MISC_DATA_OR_EXEC: u16 = 1 << 13;
const MISC_HAS_BUILD_ID: u16 = 1 << 14;
/// simpleperf's protection bit for JIT code, whose symbols have run-time addresses.
const PROT_JIT_SYMBOLS: u32 = 0x4000;
const MAP_SHARED: u32 = 1;

/// The bits of `read_format`.
mod read {
    pub const TIMES: u64 = 0b11;
    pub const ID: u64 = 1 << 2;
    pub const GROUP: u64 = 1 << 3;
    pub const LOST: u64 = 1 << 4;
}

pub enum Record<'a> {
    Sample(StoredSample<'a>),
    Map(RawMapping<'a>),
    Name {
        pid: u32,
        tid: u32,
        name: &'a [u8],
        is_exec: bool,
    },
    Fork {
        pid: u32,
        parent_pid: u32,
        tid: u32,
        parent_tid: u32,
    },
    /// The kernel's count for one overflow of a ring.
    Lost(u64),
    /// perf's total for an event, which repeats those counts.
    LostInAll(u64),
    Other,
}

pub struct StoredSample<'a> {
    pub address: Option<u64>,
    pub in_kernel: bool,
    pub pid: u32,
    pub tid: u32,
    pub time: Option<Nanos>,
    pub cpu: Option<u32>,
    pub period: u64,
    /// In leader sampling, what each event of the group has counted so far.
    pub counters: Option<CounterValues<'a>>,
    /// Addresses and context markers, 8 bytes each.
    pub chain: &'a [u8],
    /// The user's callers are still in this, which nobody has unwound.
    pub copy: Option<UserCopy<'a>>,
}

#[derive(Clone, Copy)]
pub struct UserCopy<'a> {
    pub is_64_bit: bool,
    pub register_mask: u64,
    pub registers: &'a [u8],
    pub stack: &'a [u8],
}

#[derive(Clone, Copy)]
pub struct CounterValues<'a> {
    bytes: &'a [u8],
    each_bytes: usize,
    id_at: usize,
}

pub struct CounterValue {
    pub id: u64,
    pub value: u64,
}

impl<'a> CounterValues<'a> {
    pub fn iter(self) -> impl Iterator<Item = CounterValue> + 'a {
        self.bytes.chunks_exact(self.each_bytes).filter_map(move |entry| {
            let id = SampleFields(&entry[self.id_at..]).u64()?;
            Some(CounterValue { id, value: SampleFields(entry).u64()? })
        })
    }
}

pub struct RawMapping<'a> {
    pub pid: u32,
    pub in_kernel: bool,
    pub start: u64,
    pub length: u64,
    pub offset: u64,
    pub path: &'a [u8],
    pub build_id: Option<&'a [u8]>,
    /// Zero if the record has none.
    pub inode: u64,
    pub is_data: bool,
    pub is_shared: bool,
    pub is_jit: bool,
}

impl RawMapping<'_> {
    pub fn mapping(&self) -> Mapping {
        let file = Arc::new(MappedFile { inode: self.inode, ..MappedFile::named(self.path) });
        Mapping {
            start: self.start,
            end: self.start.saturating_add(self.length),
            offset: self.offset,
            file,
        }
    }
}

/// `None` if the record is too short for its fields.
pub fn decode<'a>(record: RawRecord<'a>, attribute: &Attribute) -> Option<Record<'a>> {
    let mut fields = SampleFields(record.body);
    Some(match record.kind {
        kind::SAMPLE => Record::Sample(sample(fields, record.misc, attribute)?),
        kind::MMAP | kind::MMAP2 => Record::Map(mapping(record)?),
        kind::COMM => Record::Name {
            pid: fields.u32()?,
            tid: fields.u32()?,
            name: fields.string(),
            is_exec: record.misc & MISC_DATA_OR_EXEC != 0,
        },
        kind::FORK => Record::Fork {
            pid: fields.u32()?,
            parent_pid: fields.u32()?,
            tid: fields.u32()?,
            parent_tid: fields.u32()?,
        },
        kind::LOST => {
            let _id = fields.u64()?;
            Record::Lost(fields.u64()?)
        }
        kind::LOST_SAMPLES => Record::LostInAll(fields.u64()?),
        _ => Record::Other,
    })
}

/// All of a file's events keep it in one place, so any of their attributes will do.
pub fn id_of(record: RawRecord, attribute: &Attribute) -> Option<u64> {
    use field::*;
    match attribute.has(IDENTIFIER) {
        true => word_of(record, attribute, 0, 0),
        false if attribute.has(ID) => {
            word_of(record, attribute, IP | TID | TIME | ADDR, STREAM_ID | CPU)
        }
        false => None,
    }
}

pub fn time_of(record: RawRecord, attribute: &Attribute) -> Option<Nanos> {
    use field::*;
    // Without trailers only samples have times, and the stored order is all that relates the rest.
    (attribute.has(TIME) && attribute.has_trailers).then_some(())?;
    let time = word_of(record, attribute, IDENTIFIER | IP | TID, ID | STREAM_ID | CPU | IDENTIFIER);
    time.filter(|&time| time != 0 && time != Nanos::MAX)
}

/// The word that comes after the fields `before` in a sample, and before those `after` in a trailer.
fn word_of(record: RawRecord, attribute: &Attribute, before: u64, after: u64) -> Option<u64> {
    let at = match record.kind {
        kind::SAMPLE => attribute.bytes_of(before),
        kind::ATTRIBUTE.. => return None,
        _ if attribute.has_trailers => {
            record.body.len().checked_sub(attribute.bytes_of(after) + 8)?
        }
        _ => return None,
    };
    SampleFields(record.body.get(at..)?).u64()
}

fn mapping(RawRecord { kind, misc, body }: RawRecord<'_>) -> Option<RawMapping<'_>> {
    let mut fields = SampleFields(body);
    let pid = fields.u32()?;
    let _tid = fields.u32()?;
    let mut mapping = RawMapping {
        pid,
        in_kernel: misc & MISC_MODE == MISC_KERNEL,
        start: fields.u64()?,
        length: fields.u64()?,
        offset: fields.u64()?,
        path: fields.string(),
        build_id: None,
        inode: 0,
        is_data: misc & MISC_DATA_OR_EXEC != 0,
        is_shared: false,
        is_jit: false,
    };
    if kind == kind::MMAP2 {
        let identity = fields.bytes(24)?;
        match misc & MISC_HAS_BUILD_ID {
            0 => mapping.inode = SampleFields(&identity[8..]).u64()?,
            _ => mapping.build_id = Some(identity[4..].get(..identity[0].into())?),
        }
        mapping.is_jit = fields.u32()? & PROT_JIT_SYMBOLS != 0;
        mapping.is_shared = fields.u32()? & MAP_SHARED != 0;
        mapping.path = fields.string();
    }
    Some(mapping)
}

fn sample<'a>(
    mut fields: SampleFields<'a>,
    misc: u16,
    attribute: &Attribute,
) -> Option<StoredSample<'a>> {
    let mut word = |field| if attribute.has(field) { fields.u64().map(Some) } else { Some(None) };
    word(field::IDENTIFIER)?;
    let address = word(field::IP)?;
    let task = word(field::TID)?.unwrap_or(u64::MAX);
    let time = word(field::TIME)?;
    word(field::ADDR)?;
    word(field::ID)?;
    word(field::STREAM_ID)?;
    let cpu = word(field::CPU)?.map(|cpu| cpu as u32);
    let period = word(field::PERIOD)?.or(attribute.period).unwrap_or(1);
    let counters = match attribute.has(field::READ) {
        true => Some(counter_values(&mut fields, attribute.read_format)?),
        false => None,
    };
    let counters = counters.filter(|_| attribute.read_format & read::ID != 0);
    let chain_length = if attribute.has(field::CALLCHAIN) { fields.u64()? } else { 0 };
    let chain = fields.bytes(chain_length.checked_mul(8)?)?;
    let copy = match attribute.has(field::REGS_USER | field::STACK_USER) {
        true => user_copy(fields, attribute)?,
        false => None,
    };
    let pid = task as u32;
    let tid = (task >> 32) as u32;
    let in_kernel = misc & MISC_MODE == MISC_KERNEL;
    Some(StoredSample { address, in_kernel, pid, tid, time, cpu, period, counters, chain, copy })
}

fn counter_values<'a>(fields: &mut SampleFields<'a>, format: u64) -> Option<CounterValues<'a>> {
    let bytes_of = |mask: u64| 8 * (format & mask).count_ones() as usize;
    let mut count = 1;
    // A group has its times once, and a single event has them between its value and its id.
    let mut id_at = 8 + bytes_of(read::TIMES);
    if format & read::GROUP != 0 {
        count = fields.u64()?;
        fields.bytes(bytes_of(read::TIMES) as u64)?;
        id_at = 8;
    }
    let each_bytes = id_at + bytes_of(read::ID | read::LOST);
    Some(CounterValues {
        bytes: fields.bytes(count.checked_mul(each_bytes as u64)?)?,
        each_bytes,
        id_at,
    })
}

/// The inner `None` is for a sample without one.
fn user_copy<'a>(
    mut fields: SampleFields<'a>,
    attribute: &Attribute,
) -> Option<Option<UserCopy<'a>>> {
    const ABI_64: u64 = 2;
    if attribute.has(field::RAW) {
        let length = fields.u32()?;
        fields.bytes(length.into())?;
    }
    if attribute.has(field::BRANCH_STACK) {
        let has = |bit: u32| (attribute.branch_sample_type >> bit) & 1;
        let branches = fields.u64()?;
        // An index may come first, and each branch may have a word of counts.
        fields.bytes(branches.checked_mul(24 + 8 * has(19))?.checked_add(8 * has(17))?)?;
    }
    // simpleperf keeps the format after unwinding, and zeroes the registers' ABI.
    let abi = fields.u64()?;
    if abi == 0 {
        return Some(None);
    }
    let register_mask = attribute.user_registers;
    let registers = fields.bytes(8 * u64::from(register_mask.count_ones()))?;
    let room = fields.u64()?;
    let stack = fields.bytes(room)?;
    let used = if room == 0 { 0 } else { fields.u64()?.min(room) };
    let stack = &stack[..used as usize];
    Some(Some(UserCopy { is_64_bit: abi == ABI_64, register_mask, registers, stack }))
}
