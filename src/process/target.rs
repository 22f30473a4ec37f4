//! A process that a session is about.

use crate::model::{Error, ErrorKind, Nanos, ProcessId, Result};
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
        let stat = procfs::stat(pid);
        let uid = procfs::uid(pid).ok();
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

    /// The CPU time that it has used since it was chosen, to about 10 ms.
    pub fn cpu_time_since(&self) -> Option<Nanos> {
        let stat = procfs::stat(self.id.pid).ok().filter(|stat| stat.id == self.id)?;
        Some(stat.cpu_time.saturating_sub(self.first_cpu_time))
    }
}
