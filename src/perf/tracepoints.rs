//! The scheduler's tracepoints: their ids, and the fields of their payloads, which differ from
//! kernel to kernel.

use super::Feed;
use crate::model::{printable_path, ErrorKind, Result, SleepState};
use crate::sys::perf::tracefs::PrivateTracefs;
use crate::sys::perf::{field, flag, Attr, TYPE_TRACEPOINT};
use crate::sys::procfs;
use std::fs::File;
use std::io::{self, Read};
use std::path::{Path, PathBuf};
use std::sync::OnceLock;

const MOUNTED: [&str; 2] = ["/sys/kernel/tracing/events", "/sys/kernel/debug/tracing/events"];
const MAX_FORMAT_BYTES: u64 = 64 << 10;

/// Bits of `common_flags`.
pub const IN_HARD_INTERRUPT: u64 = 0x08;
pub const IN_SOFT_INTERRUPT: u64 = 0x10;

/// A tracepoint's id.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub struct Tracepoint(u64);

impl Tracepoint {
    /// Samples each hit that passes the filter, with its payload and with what `like` samples.
    pub fn feed(self, like: Attr, filter: Option<String>) -> Feed {
        let attr = Attr {
            kind: TYPE_TRACEPOINT,
            config: self.0,
            period_or_frequency: 1,
            sample_type: like.sample_type | field::RAW,
            // An interrupt wakes threads from the idle task too.
            flags: like.flags & !flag::EXCLUDE_IDLE,
            ..like
        };
        Feed { filter, ..attr.into() }
    }
}

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
struct Field {
    offset: usize,
    size: usize,
}

impl Field {
    fn read(self, payload: &[u8]) -> Option<u64> {
        let mut word = [0; 8];
        word.get_mut(..self.size)?.copy_from_slice(payload.get(self.offset..)?.get(..self.size)?);
        Some(u64::from_le_bytes(word))
    }
}

/// The text of a `format` file.
struct FormatFile(String);

impl FormatFile {
    fn read(events: &Path, name: &str) -> io::Result<Self> {
        let file = File::open(events.join(name).join("format"))?;
        io::read_to_string(file.take(MAX_FORMAT_BYTES)).map(Self)
    }

    fn tracepoint(&self) -> Option<Tracepoint> {
        let id = self.0.lines().find_map(|line| line.strip_prefix("ID:"))?;
        id.trim().parse().ok().map(Tracepoint)
    }

    /// From a line such as `field:pid_t pid; offset:24; size:4; signed:1;`.
    fn field(&self, name: &str) -> Option<Field> {
        self.0.lines().find_map(|line| {
            let mut parts = line.split(';').map(str::trim);
            parts.next()?.strip_prefix("field:")?.strip_suffix(name)?.strip_suffix(' ')?;
            let mut number = |key| parts.next()?.strip_prefix(key)?.parse().ok();
            Some(Field { offset: number("offset:")?, size: number("size:")? })
        })
    }
}

/// Why a thread left its CPU.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Leaving {
    Preempted,
    Asleep(SleepState),
    Exited,
}

pub struct ContextSwitch {
    pub from_tid: u32,
    pub leaving: Leaving,
    pub to_tid: u32,
}

pub struct Wakeup {
    pub tid: u32,
    pub in_hard_interrupt: bool,
    pub in_soft_interrupt: bool,
}

/// Looks for the tracepoints when they are first needed.
#[derive(Default)]
pub struct TracepointSource {
    /// Laid out as tracefs's `events/`. With none, tracefs itself is read.
    copy: Option<PathBuf>,
    found: OnceLock<Result<Tracepoints>>,
}

impl TracepointSource {
    pub fn new(copy: Option<PathBuf>) -> Self {
        Self { copy, found: OnceLock::new() }
    }

    pub fn get(&self) -> Result<&Tracepoints> {
        self.found
            .get_or_init(|| Tracepoints::find(self.copy.as_deref()))
            .as_ref()
            .map_err(Clone::clone)
    }
}

#[derive(Clone, Debug)]
pub struct Tracepoints {
    pub switch: Tracepoint,
    pub waking: Tracepoint,
    pub runtime: Tracepoint,
    /// Not every kernel is built with it.
    pub syscall_exit: Option<Tracepoint>,
    /// A thread takes a new name, or runs a new program.
    pub rename: Option<Tracepoint>,
    flags: Field,
    from_tid: Field,
    from_state: Field,
    to_tid: Field,
    woken_tid: Field,
}

impl Tracepoints {
    fn find(copy: Option<&Path>) -> Result<Self> {
        if !procfs::has_kernel_pids() {
            return Err(ErrorKind::Unsupported.because(
                "tracepoints name threads as the host does; run the daemon outside this pid \
                 namespace",
            ));
        }
        match copy {
            Some(events) => Self::read(events).map_err(|error| {
                ErrorKind::NotFound.because(format!(
                    "cannot read the scheduler's tracepoints in {} ({error}); copy \
                     sched/*/format there from tracefs's events/",
                    printable_path(events)
                ))
            }),
            None => Self::of_tracefs().map_err(|error| {
                ErrorKind::PermissionDenied.because(format!(
                    "cannot read tracefs ({error}); run the daemon as root, or give it \
                     --trace-events DIR"
                ))
            }),
        }
    }

    fn of_tracefs() -> io::Result<Self> {
        let mounted = MOUNTED.iter().find_map(|events| Self::read(Path::new(events)).ok());
        mounted.map_or_else(|| Self::read(&PrivateTracefs::mount()?.root().join("events")), Ok)
    }

    fn read(events: &Path) -> io::Result<Self> {
        let switch = FormatFile::read(events, "sched/sched_switch")?;
        let waking = FormatFile::read(events, "sched/sched_waking")?;
        let runtime = FormatFile::read(events, "sched/sched_stat_runtime")?;
        let syscall_exit = FormatFile::read(events, "raw_syscalls/sys_exit").ok();
        let rename = FormatFile::read(events, "task/task_rename").ok();
        let parse = || {
            Some(Self {
                switch: switch.tracepoint()?,
                waking: waking.tracepoint()?,
                runtime: runtime.tracepoint()?,
                syscall_exit: syscall_exit.as_ref().and_then(FormatFile::tracepoint),
                rename: rename.as_ref().and_then(FormatFile::tracepoint),
                flags: waking.field("common_flags")?,
                from_tid: switch.field("prev_pid")?,
                from_state: switch.field("prev_state")?,
                to_tid: switch.field("next_pid")?,
                woken_tid: waking.field("pid")?,
            })
        };
        parse().ok_or(io::Error::other("a format lacks its id or a field"))
    }

    pub fn context_switch(&self, payload: &[u8]) -> Option<ContextSwitch> {
        // One bit for each of the letters that `ps` shows: S, D, T, t, X, Z, P and I.
        let leaving = match self.from_state.read(payload)? & 0xff {
            0 => Leaving::Preempted,
            0x02 => Leaving::Asleep(SleepState::Uninterruptible),
            0x04 | 0x08 => Leaving::Asleep(SleepState::Stopped),
            0x10 | 0x20 => Leaving::Exited,
            _ => Leaving::Asleep(SleepState::Interruptible),
        };
        let from_tid = self.from_tid.read(payload)? as u32;
        Some(ContextSwitch { from_tid, leaving, to_tid: self.to_tid.read(payload)? as u32 })
    }

    pub fn wakeup(&self, payload: &[u8]) -> Option<Wakeup> {
        let flags = self.flags.read(payload)?;
        Some(Wakeup {
            tid: self.woken_tid.read(payload)? as u32,
            in_hard_interrupt: flags & IN_HARD_INTERRUPT != 0,
            in_soft_interrupt: flags & IN_SOFT_INTERRUPT != 0,
        })
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_field_is_found_by_its_whole_name_and_never_read_past_the_payload() {
        let format = FormatFile(
            "name: x\r\nID: 91\r\n\tfield:int common_pid;\toffset:4;\tsize:4;\tsigned:1;\r\n\
             \tfield:pid_t pid;\toffset:8;\tsize:2;\tsigned:1;\r\n\
             \tfield:char wide;\toffset:0;\tsize:9;\tsigned:0;\r\n"
                .into(),
        );
        assert_eq!(format.tracepoint(), Some(Tracepoint(91)));
        let pid = format.field("pid").unwrap();
        assert_eq!(pid.read(&[0, 0, 0, 0, 9, 9, 9, 9, 1, 2, 9]), Some(0x201));
        assert_eq!(pid.read(&[0; 9]), None);
        assert_eq!(format.field("wide").unwrap().read(&[0; 16]), None);
        assert_eq!(format.field("id"), None);
    }
}
