//! Sleeping until something happens.

use crate::model::{Nanos, MILLISECOND};
use nix::poll::{poll, PollFd, PollFlags, PollTimeout};
use nix::sys::eventfd::{EfdFlags, EventFd};
use std::io;
use std::os::fd::{AsFd, BorrowedFd, FromRawFd, OwnedFd};

/// Sleeps until a descriptor is readable or the time is up, and says whether one is.
pub fn readable<'a>(fds: impl IntoIterator<Item = BorrowedFd<'a>>, timeout: Nanos) -> bool {
    which_readable(fds, timeout).contains(&true)
}

/// The same, and says of each whether it is. One that has hung up counts.
pub fn which_readable<'a>(
    fds: impl IntoIterator<Item = BorrowedFd<'a>>,
    timeout: Nanos,
) -> Vec<bool> {
    let mut fds: Vec<_> = fds.into_iter().map(|fd| PollFd::new(fd, PollFlags::POLLIN)).collect();
    let timeout = PollTimeout::try_from(timeout.div_ceil(MILLISECOND)).unwrap_or(PollTimeout::MAX);
    let polled = poll(&mut fds, timeout).is_ok();
    fds.iter().map(|fd| polled && fd.any() != Some(false)).collect()
}

pub fn has_hung_up(fd: BorrowedFd) -> bool {
    let mut polled = [PollFd::new(fd, PollFlags::empty())];
    poll(&mut polled, PollTimeout::ZERO).is_ok_and(|ready| ready > 0)
}

/// Readable from when it is rung until it is silenced.
pub struct Bell(EventFd);

impl Bell {
    pub fn new() -> io::Result<Self> {
        Ok(Self(EventFd::from_flags(EfdFlags::EFD_CLOEXEC | EfdFlags::EFD_NONBLOCK)?))
    }

    pub fn ring(&self) {
        // Only a full counter can refuse, and that is readable too.
        let _ = self.0.write(1);
    }

    pub fn silence(&self) {
        // It fails only when silent already.
        let _ = self.0.read();
    }
}

impl AsFd for Bell {
    fn as_fd(&self) -> BorrowedFd<'_> {
        self.0.as_fd()
    }
}

/// Readable once a process's last thread has exited, whatever becomes of its pid.
pub struct PidFd(OwnedFd);

impl PidFd {
    pub fn open(pid: u32) -> io::Result<Self> {
        // SAFETY: no pointers are passed.
        match unsafe { libc::syscall(libc::SYS_pidfd_open, pid, 0) } {
            -1 => Err(io::Error::last_os_error()),
            // SAFETY: the descriptor is new, and nothing else owns it.
            fd => Ok(Self(unsafe { OwnedFd::from_raw_fd(fd as i32) })),
        }
    }

    pub fn has_exited(&self) -> bool {
        readable([self.as_fd()], 0)
    }
}

impl AsFd for PidFd {
    fn as_fd(&self) -> BorrowedFd<'_> {
        self.0.as_fd()
    }
}
