//! The process that a session is about.

use super::namesakes::Namesake;
use crate::model::{printable, Error, ErrorKind, Nanos, ProcessId, Result};
use crate::sys::procfs;
use crate::sys::wait::PidFd;

pub struct Target {
    pub id: ProcessId,
    pub name: Vec<u8>,
    pub uid: Option<u32>,
    /// Says when this very process has exited.
    pub handle: PidFd,
    /// A note on why this process was taken, if its name fits others too.
    pub choice: Option<String>,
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
        Ok(Self { id: stat.id, name, uid, handle, choice: None, first_cpu_time: stat.cpu_time })
    }

    /// Of one app under several Android users, the one that is asked for or nearest the front.
    pub fn with_name(name: &str, android_user: Option<u32>) -> Result<Self> {
        let mut namesakes = Namesake::all_called(name)?;
        let others = namesakes.len().saturating_sub(1);
        namesakes.retain(|it| android_user.is_none_or(|user| user == it.android_user()));
        let nearest = namesakes.iter().min_by_key(|it| (procfs::oom_adjustment(it.pid), it.uid));
        let chosen = nearest.ok_or_else(|| {
            let whose = android_user.map(|user| format!(" under user {user}")).unwrap_or_default();
            ErrorKind::NoSuchTarget.because(format!(
                "no process is named \"{}\"{whose}; check the name with ps",
                printable(name)
            ))
        })?;
        let choice = (android_user.is_none() && others > 0).then(|| {
            format!(
                "The app runs under {} Android users. This is user {}, whose process was nearest \
                 the front; --user chooses another.",
                others + 1,
                chosen.android_user()
            )
        });
        Ok(Self { choice, ..Self::with_pid(chosen.pid)? })
    }

    /// The CPU time that it has used since it was chosen, to about 10 ms.
    pub fn cpu_time_since(&self) -> Option<Nanos> {
        let stat = procfs::stat(self.id.pid).ok().filter(|stat| stat.id == self.id)?;
        Some(stat.cpu_time.saturating_sub(self.first_cpu_time))
    }
}
