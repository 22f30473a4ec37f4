//! Starts a command to profile, held before its exec until sampling has begun.

use std::io::{self, Read, Write};
use std::os::fd::AsRawFd;
use std::os::unix::net::UnixStream;
use std::os::unix::process::CommandExt;
use std::process::{Child, Command};
use std::thread::JoinHandle;

/// A forked child that has not run its command, and never will if this is dropped.
pub struct HeldCommand {
    pid: u32,
    gate: UnixStream,
    spawner: JoinHandle<io::Result<Child>>,
}

impl HeldCommand {
    pub fn fork(mut command: Command) -> io::Result<Self> {
        let (mut gate, child_end) = UnixStream::pair()?;
        let parent_end = gate.as_raw_fd();
        let wait_at_gate = move || {
            nix::unistd::close(parent_end)?;
            nix::sys::signal::SigSet::empty().thread_set_mask()?;
            (&child_end).write_all(&std::process::id().to_ne_bytes())?;
            // An error would go to the parent, which has given up and may be gone.
            // SAFETY: no pointers are passed.
            (&child_end).read_exact(&mut [0]).map_err(|_| unsafe { libc::_exit(1) })
        };
        // SAFETY: the closure makes only async-signal-safe system calls, and allocates nothing.
        unsafe { command.pre_exec(wait_at_gate) };
        // `spawn` returns only after the exec.
        let spawner = std::thread::Builder::new().spawn(move || command.spawn())?;
        let mut pid = [0; 4];
        gate.read_exact(&mut pid)?;
        Ok(Self { pid: u32::from_ne_bytes(pid), gate, spawner })
    }

    pub fn pid(&self) -> u32 {
        self.pid
    }

    pub fn release(mut self) -> io::Result<Child> {
        self.gate.write_all(&[0])?;
        self.spawner.join().map_err(|_| io::Error::other("the launching thread failed"))?
    }
}
