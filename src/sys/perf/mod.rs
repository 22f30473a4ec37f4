//! `perf_event_open`, and the numbers of its interface.

pub mod ring;
pub mod tracefs;

use super::clock;
use crate::model::Nanos;
use std::ffi::CString;
use std::fs::File;
use std::io::{self, Read};
use std::os::fd::{AsFd, AsRawFd, BorrowedFd, FromRawFd, RawFd};

pub const TYPE_HARDWARE: u32 = 0;
pub const TYPE_SOFTWARE: u32 = 1;
pub const TYPE_TRACEPOINT: u32 = 2;
pub const TYPE_CACHE: u32 = 3;
pub const TYPE_RAW: u32 = 4;
pub const SOFTWARE_CPU_CLOCK: u64 = 0;
pub const SOFTWARE_TASK_CLOCK: u64 = 1;
pub const SOFTWARE_SWITCHES: u64 = 3;
pub const SOFTWARE_MIGRATIONS: u64 = 4;
pub const SOFTWARE_DUMMY: u64 = 9;

/// Bits of `Attr::sample_type`.
pub mod field {
    pub const IP: u64 = 1 << 0;
    pub const TID: u64 = 1 << 1;
    pub const TIME: u64 = 1 << 2;
    pub const CALLCHAIN: u64 = 1 << 5;
    pub const CPU: u64 = 1 << 7;
    pub const PERIOD: u64 = 1 << 8;
    pub const RAW: u64 = 1 << 10;
    pub const REGS_USER: u64 = 1 << 12;
    pub const STACK_USER: u64 = 1 << 13;
    pub const IDENTIFIER: u64 = 1 << 16;
    /// What every ring and every capture has.
    pub const COMMON: u64 = IDENTIFIER | IP | TID | TIME | CPU | PERIOD | CALLCHAIN;
}

/// Bits of `Attr::flags`.
pub mod flag {
    pub const DISABLED: u64 = 1 << 0;
    pub const INHERIT: u64 = 1 << 1;
    pub const PINNED: u64 = 1 << 2;
    pub const EXCLUDE_USER: u64 = 1 << 4;
    pub const EXCLUDE_KERNEL: u64 = 1 << 5;
    pub const EXCLUDE_IDLE: u64 = 1 << 7;
    pub const MMAP: u64 = 1 << 8;
    pub const COMM: u64 = 1 << 9;
    pub const FREQ: u64 = 1 << 10;
    pub const ENABLE_ON_EXEC: u64 = 1 << 12;
    pub const TASK: u64 = 1 << 13;
    pub const WATERMARK: u64 = 1 << 14;
    pub const MMAP_DATA: u64 = 1 << 17;
    pub const SAMPLE_ID_ALL: u64 = 1 << 18;
    pub const EXCLUDE_CALLCHAIN_KERNEL: u64 = 1 << 21;
    pub const EXCLUDE_CALLCHAIN_USER: u64 = 1 << 22;
    pub const MMAP2: u64 = 1 << 23;
    pub const COMM_EXEC: u64 = 1 << 24;
    pub const USE_CLOCKID: u64 = 1 << 25;
    pub const CONTEXT_SWITCH: u64 = 1 << 26;
    pub const WRITE_BACKWARD: u64 = 1 << 27;
    /// Asks for fork, exec, mmap and exit records. Bytecode is mapped as data.
    pub const CHANGES: u64 = MMAP | MMAP_DATA | MMAP2 | COMM | COMM_EXEC | TASK;
}

/// Record types, and bits of a record's `misc`.
pub mod record {
    pub const MMAP: u32 = 1;
    pub const LOST: u32 = 2;
    pub const COMM: u32 = 3;
    pub const EXIT: u32 = 4;
    pub const THROTTLE: u32 = 5;
    pub const UNTHROTTLE: u32 = 6;
    pub const FORK: u32 = 7;
    pub const SAMPLE: u32 = 9;
    pub const MMAP2: u32 = 10;
    pub const SWITCH: u32 = 14;
    pub const SWITCH_CPU_WIDE: u32 = 15;
    pub const FINISHED_ROUND: u32 = 68;

    pub const MISC_MODE: u16 = 7;
    pub const MISC_KERNEL: u16 = 1;
    pub const MISC_USER: u16 = 2;
    pub const MISC_MMAP_DATA: u16 = 1 << 13;
    pub const MISC_COMM_EXEC: u16 = 1 << 13;
    pub const MISC_SWITCH_OUT: u16 = 1 << 13;
    pub const MISC_PREEMPTED: u16 = 1 << 14;

    /// Markers in a call chain. Anything from `CONTEXT_LOWEST` up is one.
    pub const CONTEXT_KERNEL: u64 = -128i64 as u64;
    pub const CONTEXT_USER: u64 = -512i64 as u64;
    pub const CONTEXT_LOWEST: u64 = -4095i64 as u64;
}

const READ_TIMES: u64 = 0b11;
const READ_LOST: u64 = 1 << 4;

const IOCTL_ENABLE: u16 = 0x2400;
const IOCTL_DISABLE: u16 = 0x2401;
const IOCTL_SET_OUTPUT: u16 = 0x2405;
/// These two have the size of a pointer in their numbers.
const IOCTL_SET_FILTER: u32 = 0x4000_2406 | ((usize::BITS / 8) << 16);
const IOCTL_ID: u32 = 0x8000_2407 | ((usize::BITS / 8) << 16);

/// The parts of `perf_event_attr` in use. Times are always on the monotonic clock.
#[derive(Clone, Copy, Debug, Default)]
pub struct Attr {
    pub kind: u32,
    pub config: u64,
    /// `config1` and `config2`.
    pub more_config: [u64; 2],
    pub period_or_frequency: u64,
    pub sample_type: u64,
    pub flags: u64,
    pub wakeup_bytes: u32,
    pub user_registers: u64,
    pub stack_bytes: u32,
}

impl Attr {
    /// Linux perf refuses a file with more.
    pub const BYTES: usize = 128;

    /// An event that never fires, for its ring or its change records.
    pub fn dummy(flags: u64) -> Self {
        Self {
            kind: TYPE_SOFTWARE,
            config: SOFTWARE_DUMMY,
            sample_type: field::COMMON & !field::CALLCHAIN,
            flags: flags | flag::EXCLUDE_KERNEL,
            ..Self::default()
        }
    }

    pub fn to_bytes(self, read_format: u64) -> [u8; Self::BYTES] {
        let mut bytes = [0; Self::BYTES];
        let mut put = |at: usize, value: &[u8]| bytes[at..at + value.len()].copy_from_slice(value);
        put(0, &self.kind.to_le_bytes());
        put(4, &(Self::BYTES as u32).to_le_bytes());
        put(8, &self.config.to_le_bytes());
        put(16, &self.period_or_frequency.to_le_bytes());
        put(24, &self.sample_type.to_le_bytes());
        put(32, &read_format.to_le_bytes());
        put(40, &(self.flags | flag::USE_CLOCKID | flag::SAMPLE_ID_ALL).to_le_bytes());
        put(48, &self.wakeup_bytes.to_le_bytes());
        put(56, &self.more_config[0].to_le_bytes());
        put(64, &self.more_config[1].to_le_bytes());
        put(80, &self.user_registers.to_le_bytes());
        put(88, &self.stack_bytes.to_le_bytes());
        put(92, &libc::CLOCK_MONOTONIC.to_le_bytes());
        bytes
    }
}

pub struct CounterReading {
    pub count: u64,
    pub enabled: u64,
    pub running: u64,
    /// Records that found the ring full. Zero before Linux 6.0.
    pub lost: u64,
}

pub struct PerfEvent(File);

#[cfg(test)]
impl From<File> for PerfEvent {
    fn from(stand_in: File) -> Self {
        Self(stand_in)
    }
}

impl PerfEvent {
    /// Opens an event on one CPU, for one thread or for all.
    pub fn open(attr: Attr, tid: Option<u32>, cpu: u32) -> io::Result<Self> {
        Self::open_in(None, attr, tid, Some(cpu))
    }

    /// A group is on the counters all at once or not at all. With no CPU, the event follows its
    /// thread.
    pub fn open_in(
        leader: Option<&Self>,
        attr: Attr,
        tid: Option<u32>,
        cpu: Option<u32>,
    ) -> io::Result<Self> {
        let [pid, cpu] = [tid, cpu].map(|number| number.map_or(-1, |number| number as libc::c_int));
        let group = leader.map_or(-1, |leader| leader.0.as_raw_fd());
        let open = |read_format| {
            const FD_CLOEXEC: libc::c_ulong = 1 << 3;
            let mut attr = attr.to_bytes(read_format);
            let call = libc::SYS_perf_event_open;
            let attr = attr.as_mut_ptr();
            // SAFETY: `attr` is as long as its size field says, and outlives the call.
            match unsafe { libc::syscall(call, attr, pid, cpu, group, FD_CLOEXEC) } {
                -1 => Err(io::Error::last_os_error()),
                // SAFETY: the descriptor is new, and nothing else owns it.
                fd => Ok(Self(unsafe { File::from_raw_fd(fd as RawFd) })),
            }
        };
        match open(READ_TIMES | READ_LOST) {
            Err(error) if error.raw_os_error() == Some(libc::EINVAL) => open(READ_TIMES),
            opened => opened,
        }
    }

    pub fn enable(&self) -> io::Result<()> {
        self.control(IOCTL_ENABLE, 0)
    }

    pub fn disable(&self) -> io::Result<()> {
        self.control(IOCTL_DISABLE, 0)
    }

    /// Sends this event's records to the ring of another on the same CPU.
    pub fn write_to(&self, ring_owner: &Self) -> io::Result<()> {
        self.control(IOCTL_SET_OUTPUT, ring_owner.0.as_raw_fd())
    }

    /// For a tracepoint, in the language of tracefs's `filter` files. It can be set only once.
    pub fn set_filter(&self, filter: &str) -> io::Result<()> {
        let filter = CString::new(filter)?;
        // SAFETY: the request reads a string, which ends in a zero and outlives the call.
        match unsafe { libc::ioctl(self.0.as_raw_fd(), IOCTL_SET_FILTER as _, filter.as_ptr()) } {
            -1 => Err(io::Error::last_os_error()),
            _ => Ok(()),
        }
    }

    /// What its samples carry as their identifier.
    pub fn id(&self) -> io::Result<u64> {
        let mut id = 0u64;
        // SAFETY: the request writes eight bytes, and `id` outlives the call.
        match unsafe { libc::ioctl(self.0.as_raw_fd(), IOCTL_ID as _, &mut id) } {
            -1 => Err(io::Error::last_os_error()),
            _ => Ok(id),
        }
    }

    fn control(&self, request: u16, argument: libc::c_int) -> io::Result<()> {
        // SAFETY: these requests take an integer, not a pointer.
        match unsafe { libc::ioctl(self.0.as_raw_fd(), request.into(), argument as libc::c_long) } {
            -1 => Err(io::Error::last_os_error()),
            _ => Ok(()),
        }
    }

    pub fn read(&self) -> io::Result<CounterReading> {
        let mut bytes = [0; 32];
        if (&self.0).read(&mut bytes)? < 24 {
            return Err(io::ErrorKind::UnexpectedEof.into());
        }
        let word =
            |at: usize| bytes[at..].first_chunk().map_or(0, |&word| u64::from_ne_bytes(word));
        Ok(CounterReading { count: word(0), enabled: word(8), running: word(16), lost: word(24) })
    }

    /// When a CPU-wide event died, if it has. The only sign is that its clock stands still.
    pub fn died_at(&self, enabled_at: Nanos) -> Option<Nanos> {
        let first = self.read().ok()?.enabled;
        let second = self.read().ok()?.enabled;
        (first == second).then(|| enabled_at.saturating_add(first).min(clock::monotonic()))
    }
}

impl AsFd for PerfEvent {
    fn as_fd(&self) -> BorrowedFd<'_> {
        self.0.as_fd()
    }
}
