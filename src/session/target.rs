//! The process that a session is about.

use crate::model::{printable, Error, ErrorKind, Nanos, ProcessId, Result};
use crate::sys::procfs;
use crate::sys::wait::PidFd;

pub struct Target {
    pub id: ProcessId,
    pub name: Vec<u8>,
    pub uid: Option<u32>,
    /// Says when this very process has exited.
    pub handle: PidFd,
    first_cpu_time: Nanos,
}

impl Target {
    pub fn with_pid(pid: u32) -> Result<Self> {
        let missing = |cause: &str| {
            ErrorKind::NoSuchTarget.because(format!("process {pid} {cause}; check the pid with ps"))
        };
        let handle =
            PidFd::open(pid).map_err(|error| match procfs::status_number(pid, "Tgid") {
                Ok(process) if process != u64::from(pid) => ErrorKind::InvalidArgument
                    .because(format!("{pid} is a thread; give the pid of its process, {process}")),
                _ if matches!(
                    error.raw_os_error(),
                    Some(libc::ESRCH | libc::EINVAL | libc::ENOENT)
                ) =>
                {
                    missing("does not exist")
                }
                _ => Error::exhausted("a pidfd", error),
            })?;
        let (stat, uid) = (procfs::stat(pid), procfs::uid(pid).ok());
        // Checked last: while the process lives, /proc/PID can be no other's.
        if handle.has_exited() {
            return Err(missing("has exited"));
        }
        let stat = stat.map_err(|error| {
            ErrorKind::PermissionDenied.because(format!(
                "cannot read /proc/{pid}/stat: {error}; the daemon needs the readproc group, and \
                 SELinux must let it read the target's files"
            ))
        })?;
        let name = procfs::full_name(pid, &stat.comm);
        Ok(Self { id: stat.id, name, uid, handle, first_cpu_time: stat.cpu_time })
    }

    /// By its program's name, which for an Android app is its process name, or its main thread's.
    pub fn with_name(name: &str) -> Result<Self> {
        let wanted = name.trim().rsplit('/').next().unwrap_or_default().as_bytes();
        let is_named = |&pid: &u32| {
            // A kernel thread or a zombie has no program.
            let program = procfs::command_name(pid).unwrap_or_default();
            !program.is_empty()
                && (program == wanted
                    || procfs::thread_name(pid, pid).is_ok_and(|comm| comm == wanted))
        };
        let name = printable(name);
        let mut pids = procfs::pids().unwrap_or_default();
        pids.retain(is_named);
        match pids[..] {
            [pid] => Self::with_pid(pid),
            [] => Err(ErrorKind::NoSuchTarget
                .because(format!("no process is named \"{name}\"; check the name with ps"))),
            _ => Err(ErrorKind::InvalidArgument.because(format!(
                "{} processes are named \"{name}\"; give one of their pids, such as {:?}",
                pids.len(),
                &pids[..pids.len().min(8)]
            ))),
        }
    }

    /// The CPU time that it has used since it was chosen, to about 10 ms.
    pub fn cpu_time_since(&self) -> Option<Nanos> {
        let stat = procfs::stat(self.id.pid).ok().filter(|stat| stat.id == self.id)?;
        Some(stat.cpu_time.saturating_sub(self.first_cpu_time))
    }
}
