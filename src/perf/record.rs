//! The kernel's ring records, parsed. Anything malformed is None.

use super::feed::Origin;
use crate::model::{Arch, Contents, MappedFile, Nanos, Tick};
use crate::sys::perf::record::*;
use crate::unwind::Registers;

pub const HEADER_BYTES: usize = 8;
/// Every record but a sample ends with its thread, time, CPU and event id.
const TRAILER_BYTES: usize = 32;

#[derive(Clone, Copy)]
pub struct Header {
    pub kind: u32,
    pub misc: u16,
    /// The whole record's.
    pub bytes: usize,
}

impl Header {
    pub fn parse(bytes: &[u8]) -> Option<Self> {
        let mut fields = RecordFields(bytes);
        let kind = fields.u32()?;
        let rest = fields.u32()?;
        let header = Self { kind, misc: rest as u16, bytes: (rest >> 16) as usize };
        (header.bytes >= HEADER_BYTES).then_some(header)
    }
}

/// Each whole record's header and body, until one is cut or malformed.
pub fn split(mut bytes: &[u8]) -> impl Iterator<Item = (Header, &[u8])> {
    std::iter::from_fn(move || {
        let header = Header::parse(bytes)?;
        let (record, rest) = bytes.split_at_checked(header.bytes)?;
        bytes = rest;
        Some((header, &record[HEADER_BYTES..]))
    })
}

struct RecordFields<'a>(&'a [u8]);

impl<'a> RecordFields<'a> {
    fn take(&mut self, length: u64) -> Option<&'a [u8]> {
        let (taken, rest) = self.0.split_at_checked(usize::try_from(length).ok()?)?;
        self.0 = rest;
        Some(taken)
    }

    fn u32(&mut self) -> Option<u32> {
        self.take(4)?.first_chunk().copied().map(u32::from_ne_bytes)
    }

    fn u64(&mut self) -> Option<u64> {
        self.take(8)?.first_chunk().copied().map(u64::from_ne_bytes)
    }

    fn string(self) -> &'a [u8] {
        self.0.split(|&byte| byte == 0).next().unwrap_or_default()
    }
}

/// How much of a sample's body `sample_time` needs.
pub const SAMPLE_TIME_END: usize = 32;

pub fn sample_time(body: &[u8]) -> Option<Nanos> {
    RecordFields(body.get(SAMPLE_TIME_END - 8..)?).u64()
}

/// The time of any record but a sample.
pub fn trailer_time(body: &[u8]) -> Option<Nanos> {
    RecordFields(body.get(body.len().checked_sub(TRAILER_BYTES - 8)?..)?).u64()
}

/// Whose switch it was, and when and where.
pub fn trailer_tick(body: &[u8]) -> Option<Tick> {
    let mut fields = RecordFields(body.get(body.len().checked_sub(TRAILER_BYTES)?..)?);
    let pid = fields.u32()?;
    let tid = fields.u32()?;
    let time = fields.u64()?;
    let cpu = fields.u32()?;
    Some(Tick { time, cpu, pid, tid, ..Tick::default() })
}

pub fn lost_count(body: &[u8]) -> Option<u64> {
    RecordFields(body.get(8..)?).u64()
}

pub struct RawSample<'a> {
    pub tick: Tick,
    /// The id of the event that was opened, even where a new thread's copy of it fired.
    pub event_id: u64,
    pub address: u64,
    pub in_user_mode: bool,
    /// A tracepoint's fields.
    pub payload: &'a [u8],
    chain: &'a [u8],
    /// The registers and stack, unread.
    rest: &'a [u8],
}

/// A thread's state in user mode.
pub struct UserState<'a> {
    /// False for a process of a width whose registers the daemon does not get, or does not know.
    pub can_be_walked: bool,
    pub registers: Registers,
    pub stack: &'a [u8],
}

impl<'a> RawSample<'a> {
    pub fn parse(misc: u16, body: &'a [u8], origin: impl FnOnce(u64) -> Origin) -> Option<Self> {
        let mut fields = RecordFields(body);
        let event_id = fields.u64()?;
        let address = fields.u64()?;
        let pid = fields.u32()?;
        let tid = fields.u32()?;
        let time = fields.u64()?;
        let Origin { event, period, has_payload } = origin(event_id);
        let cpu = fields.u64()? as u32;
        let period = period.or_else(|| fields.u64())?;
        let frames = fields.u64()?;
        let chain = fields.take(frames.checked_mul(8)?)?;
        let payload_bytes = if has_payload { fields.u32()? } else { 0 };
        let payload = fields.take(payload_bytes.into())?;
        let tick = Tick { time, cpu, pid, tid, period, event };
        let in_user_mode = misc & MISC_MODE == MISC_USER;
        Some(Self { tick, event_id, address, in_user_mode, payload, chain, rest: fields.0 })
    }

    /// The part of the kernel's own walk that follows a context marker.
    pub fn chain(&self, context: u64) -> impl Iterator<Item = u64> + 'a {
        let words = self.chain.chunks_exact(8).filter_map(|word| RecordFields(word).u64());
        let part = words.skip_while(move |&word| word != context).skip(1);
        part.take_while(|&word| word < CONTEXT_LOWEST)
    }

    /// For an event that samples one user register, or else one word of the stack.
    pub fn only_word(&self) -> Option<u64> {
        let mut fields = RecordFields(self.rest);
        fields.u64().filter(|&abi_or_size| abi_or_size != 0)?;
        fields.u64()
    }

    /// For an event that samples any user register.
    pub fn is_of_kernel_thread(&self) -> bool {
        RecordFields(self.rest).u64() == Some(0)
    }

    /// None for a kernel thread, and for an event that copies no stacks.
    pub fn user_state(&self, arch: Arch) -> Option<UserState<'a>> {
        const ABI_64: u64 = 2;
        let mut fields = RecordFields(self.rest);
        let abi = fields.u64().filter(|&abi| abi != 0)?;
        let registers = fields.take(8 * u64::from(Registers::sample_mask(arch).count_ones()))?;
        let mut stack = || {
            let room = fields.u64()?;
            let copy = fields.take(room)?;
            copy.get(..usize::try_from(fields.u64()?).ok()?)
        };
        let registers = Registers::from_sample(arch, registers);
        let walkable = if abi == ABI_64 {
            (arch != Arch::Arm).then_some(registers)
        } else {
            registers.narrowed()
        };
        let can_be_walked = walkable.is_some();
        Some(UserState {
            can_be_walked,
            registers: walkable.unwrap_or(registers),
            stack: stack().unwrap_or_default(),
        })
    }
}

/// Something that happened to a thread or its process.
#[derive(Clone, Debug, PartialEq, Eq)]
pub struct Change {
    pub time: Nanos,
    pub pid: u32,
    pub tid: u32,
    pub kind: ChangeKind,
}

#[derive(Clone, Debug, PartialEq, Eq)]
pub enum ChangeKind {
    /// A new thread, or a new process if `parent_pid` is another.
    Fork {
        parent_pid: u32,
        parent_tid: u32,
    },
    Exec(Box<[u8]>),
    Rename(Box<[u8]>),
    Map {
        start: u64,
        end: u64,
        offset: u64,
        file: MappedFile,
    },
    Exit,
}

impl Change {
    /// Whether a record maps data that holds no bytecode. Most do, and are dropped unparsed.
    pub fn is_plain_data(header: Header, body: &[u8]) -> bool {
        const PATH_AT: usize = 64;
        let path = || RecordFields(body.get(PATH_AT..).unwrap_or_default()).string();
        header.kind == MMAP2
            && header.misc & MISC_MMAP_DATA != 0
            && !MappedFile::may_hold_dex(path())
    }

    pub fn parse(header: Header, body: &[u8]) -> Option<Self> {
        let mut fields = RecordFields(body.get(..body.len().checked_sub(TRAILER_BYTES)?)?);
        let pid = fields.u32()?;
        let mut tid = fields.u32()?;
        let kind = match header.kind {
            FORK | EXIT => {
                let parent_pid = std::mem::replace(&mut tid, fields.u32()?);
                match header.kind {
                    FORK => ChangeKind::Fork { parent_pid, parent_tid: fields.u32()? },
                    _ => ChangeKind::Exit,
                }
            }
            COMM if header.misc & MISC_COMM_EXEC != 0 => ChangeKind::Exec(fields.string().into()),
            COMM => ChangeKind::Rename(fields.string().into()),
            MMAP2 => {
                let start = fields.u64()?;
                let length = fields.u64()?;
                let offset = fields.u64()?;
                let device = (u64::from(fields.u32()?) << 32) | u64::from(fields.u32()?);
                let inode = fields.u64()?;
                // The inode's generation, and the protection.
                fields.take(12)?;
                let is_shared = fields.u32()? & libc::MAP_SHARED as u32 != 0;
                let is_code = header.misc & MISC_MMAP_DATA == 0;
                let contents = if is_code { Contents::Code } else { Contents::Bytecode };
                let file = MappedFile { path: fields.string().into(), device, inode, contents };
                let file = file.or_anonymous(is_shared);
                let offset = file.mapped_offset(start, offset);
                ChangeKind::Map { start, end: start.checked_add(length)?, offset, file }
            }
            _ => return None,
        };
        Some(Self { time: trailer_time(body)?, pid, tid, kind })
    }

    /// Whether the pid has a new address space from here on.
    pub fn replaces_space(&self) -> bool {
        match self.kind {
            ChangeKind::Fork { parent_pid, .. } => parent_pid != self.pid,
            ChangeKind::Exec(_) => true,
            _ => false,
        }
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn random_records_never_panic_and_never_reach_past_their_end() {
        let mut random = fastrand::Rng::with_seed(7);
        let mut samples = 0;
        let mut changes = 0;
        for _ in 0..20_000 {
            let words = (0..random.usize(..60))
                .map(|_| random.u64(..) >> random.choice([0, 32, 60, 63]).unwrap());
            let body: Vec<u8> =
                words.collect::<Vec<_>>().into_iter().flat_map(u64::to_ne_bytes).collect();
            let header = Header { kind: random.u32(..12), misc: random.u16(..), bytes: 0 };
            changes += u32::from(Change::parse(header, &body).is_some());
            if let Some(sample) = RawSample::parse(header.misc, &body, |_| Origin::default()) {
                samples += 1;
                let stack = sample.user_state(Arch::X86_64).map_or(0, |user| user.stack.len());
                assert!(8 * sample.chain(CONTEXT_USER).count() + stack < body.len());
            }
        }
        assert!(samples > 1000 && changes > 1000, "{samples} samples, {changes} changes");
    }
}
