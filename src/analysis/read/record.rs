//! Decodes the records that analysis needs. `linux-perf-data`'s own decoders panic on a long call
//! chain or build id, and misread samples that carry counter values.

use linux_perf_data::linux_perf_event_reader::constants::{
    PERF_RECORD_MISC_COMM_EXEC, PERF_RECORD_MISC_MMAP_BUILD_ID,
};
use linux_perf_data::linux_perf_event_reader::{
    CpuMode, PerfEventAttr, ReadFormat, RecordType, SampleFormat, SamplingPolicy,
};

use super::SampleFields;
use crate::model::Nanos;

/// simpleperf's protection bit for JIT code, whose symbols have run-time addresses.
const PROT_JIT_SYMBOLS: u32 = 0x4000;
/// The crate does not know this one.
const PERF_FORMAT_LOST: u64 = 1 << 4;

/// Which fields an event's samples have.
pub struct Encoding {
    pub attribute: PerfEventAttr,
    pub read_format: u64,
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
    /// Addresses and context markers, 8 bytes each.
    pub chain: &'a [u8],
    /// The user's callers are still in a copy of the stack, which nobody has unwound.
    pub has_stack_copy: bool,
}

pub struct RawMapping<'a> {
    pub pid: u32,
    pub in_kernel: bool,
    pub start: u64,
    pub length: u64,
    pub offset: u64,
    pub path: &'a [u8],
    pub build_id: Option<&'a [u8]>,
    pub is_jit: bool,
}

/// `None` if the record is too short for its fields.
pub fn decode<'a>(
    kind: RecordType,
    misc: u16,
    body: &'a [u8],
    encoding: &Encoding,
) -> Option<Record<'a>> {
    let mut fields = SampleFields(body);
    Some(match kind {
        RecordType::SAMPLE => Record::Sample(sample(fields, misc, encoding)?),
        RecordType::MMAP | RecordType::MMAP2 => Record::Map(mapping(fields, kind, misc)?),
        RecordType::COMM => Record::Name {
            pid: fields.u32()?,
            tid: fields.u32()?,
            name: fields.string(),
            is_exec: misc & PERF_RECORD_MISC_COMM_EXEC != 0,
        },
        RecordType::FORK => Record::Fork {
            pid: fields.u32()?,
            parent_pid: fields.u32()?,
            tid: fields.u32()?,
            parent_tid: fields.u32()?,
        },
        RecordType::LOST => {
            let _id = fields.u64()?;
            Record::Lost(fields.u64()?)
        }
        RecordType::LOST_SAMPLES => Record::LostInAll(fields.u64()?),
        _ => Record::Other,
    })
}

fn in_kernel(misc: u16) -> bool {
    CpuMode::from_misc(misc) == CpuMode::Kernel
}

fn mapping(mut fields: SampleFields<'_>, kind: RecordType, misc: u16) -> Option<RawMapping<'_>> {
    let pid = fields.u32()?;
    let _tid = fields.u32()?;
    let start = fields.u64()?;
    let length = fields.u64()?;
    let offset = fields.u64()?;
    let mut build_id = None;
    let mut is_jit = false;
    if kind == RecordType::MMAP2 {
        let identity = fields.bytes(24)?;
        if misc & PERF_RECORD_MISC_MMAP_BUILD_ID != 0 {
            build_id = Some(identity[4..].get(..identity[0].into())?);
        }
        let protection = fields.u32()?;
        let _flags = fields.u32()?;
        is_jit = protection & PROT_JIT_SYMBOLS != 0;
    }
    let in_kernel = in_kernel(misc);
    let path = fields.string();
    Some(RawMapping { pid, in_kernel, start, length, offset, path, build_id, is_jit })
}

fn sample<'a>(
    mut fields: SampleFields<'a>,
    misc: u16,
    encoding: &Encoding,
) -> Option<StoredSample<'a>> {
    let Encoding { attribute, read_format } = encoding;
    let has = |field| attribute.sample_format.contains(field);
    let mut word = |field| if has(field) { fields.u64().map(Some) } else { Some(None) };
    word(SampleFormat::IDENTIFIER)?;
    let address = word(SampleFormat::IP)?;
    let task = word(SampleFormat::TID)?.unwrap_or(u64::MAX);
    let time = word(SampleFormat::TIME)?;
    word(SampleFormat::ADDR)?;
    word(SampleFormat::ID)?;
    word(SampleFormat::STREAM_ID)?;
    let cpu = word(SampleFormat::CPU)?.map(|cpu| cpu as u32);
    let period = word(SampleFormat::PERIOD)?.unwrap_or(match attribute.sampling_policy {
        SamplingPolicy::Period(period) => period.get(),
        _ => 1,
    });
    if has(SampleFormat::READ) {
        skip_counter_values(&mut fields, *read_format)?;
    }
    let chain_length = if has(SampleFormat::CALLCHAIN) { fields.u64()? } else { 0 };
    let chain = fields.bytes(chain_length.checked_mul(8)?)?;
    if has(SampleFormat::RAW) {
        let length = fields.u32()?;
        fields.bytes(length.into())?;
    }
    // simpleperf keeps the format after unwinding, and zeroes the registers' ABI.
    let has_stack_copy = has(SampleFormat::REGS_USER | SampleFormat::STACK_USER)
        && (has(SampleFormat::BRANCH_STACK) || fields.u64()? != 0);
    let pid = task as u32;
    let tid = (task >> 32) as u32;
    let in_kernel = in_kernel(misc);
    Some(StoredSample { address, in_kernel, pid, tid, time, cpu, period, chain, has_stack_copy })
}

fn skip_counter_values(fields: &mut SampleFields, format: u64) -> Option<()> {
    let words = |mask: u64| u64::from((format & mask).count_ones());
    let counters = if words(ReadFormat::GROUP.bits()) == 1 { fields.u64()? } else { 1 };
    let times = words((ReadFormat::TOTAL_TIME_ENABLED | ReadFormat::TOTAL_TIME_RUNNING).bits());
    let each = 1 + words(ReadFormat::ID.bits() | PERF_FORMAT_LOST);
    fields.bytes(counters.checked_mul(each * 8)?.checked_add(times * 8)?).map(drop)
}
