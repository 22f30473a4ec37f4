//! Sleeping until something happens.

use crate::model::{Error, Nanos, Result, MILLISECOND};
use nix::poll::{poll, PollFd, PollFlags, PollTimeout};
use nix::sys::eventfd::{EfdFlags, EventFd};
use std::io;
use std::os::fd::{AsFd, BorrowedFd, FromRawFd, OwnedFd, RawFd};
use std::sync::mpsc::{sync_channel, Receiver, SyncSender};
use std::sync::Arc;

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
    pub fn new() -> Result<Self> {
        let event = EventFd::from_flags(EfdFlags::EFD_CLOEXEC | EfdFlags::EFD_NONBLOCK);
        event.map(Self).map_err(|error| Error::exhausted("an eventfd", error))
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

/// A channel whose receiver can sleep on other descriptors too. It holds `capacity` messages.
pub fn mailbox<T>(capacity: usize) -> Result<(Address<T>, Mailbox<T>)> {
    let bell = Arc::new(Bell::new()?);
    let (sender, receiver) = sync_channel(capacity);
    Ok((Address { sender, bell: bell.clone() }, Mailbox { receiver, bell }))
}

pub struct Address<T> {
    sender: SyncSender<T>,
    bell: Arc<Bell>,
}

impl<T> Address<T> {
    /// Never waits. False if the mailbox is full or gone.
    pub fn send(&self, message: T) -> bool {
        let is_sent = self.sender.try_send(message).is_ok();
        self.bell.ring();
        is_sent
    }
}

impl<T> Clone for Address<T> {
    fn clone(&self) -> Self {
        Self { sender: self.sender.clone(), bell: self.bell.clone() }
    }
}

/// Readable while it has messages.
pub struct Mailbox<T> {
    receiver: Receiver<T>,
    bell: Arc<Bell>,
}

impl<T> Mailbox<T> {
    pub fn take(&self) -> Vec<T> {
        self.bell.silence();
        self.receiver.try_iter().collect()
    }
}

impl<T> AsFd for Mailbox<T> {
    fn as_fd(&self) -> BorrowedFd<'_> {
        self.bell.as_fd()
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
            fd => Ok(Self(unsafe { OwnedFd::from_raw_fd(fd as RawFd) })),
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
