//! The daemon's own signals. It never sends one.

use nix::sys::signal::{SigSet, Signal};
use std::io;

/// Interrupt, terminate and hang-up, held back until a thread asks for them.
pub struct StopSignals(SigSet);

impl StopSignals {
    /// Call before any thread starts, since threads inherit the mask.
    pub fn block() -> io::Result<Self> {
        let mut signals: SigSet = [Signal::SIGINT, Signal::SIGTERM].into_iter().collect();
        // A blocked signal is queued even if ignored, which would defeat nohup.
        if !is_ignored(libc::SIGHUP) {
            signals.add(Signal::SIGHUP);
        }
        signals.thread_block()?;
        Ok(Self(signals))
    }

    pub fn wait(&self) -> io::Result<()> {
        Ok(self.0.wait().map(drop)?)
    }

    /// As Ctrl-C would.
    #[cfg(feature = "host")]
    pub fn raise() {
        let _ = nix::sys::signal::kill(nix::unistd::getpid(), Signal::SIGINT);
    }
}

fn is_ignored(signal: libc::c_int) -> bool {
    // SAFETY: all zeroes is a valid `sigaction`, and with no new action the call only reads.
    unsafe {
        let mut action: libc::sigaction = std::mem::zeroed();
        libc::sigaction(signal, std::ptr::null(), &mut action) == 0
            && action.sa_sigaction == libc::SIG_IGN
    }
}
