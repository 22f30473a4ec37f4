//! Sets up a helper program, so that the terminal's Ctrl-C does not reach it.

use std::process::Command;

/// On Linux it also ends if the thread that spawns it ends.
#[cfg(unix)]
pub fn as_helper(command: &mut Command) {
    use std::os::unix::process::CommandExt;
    let prepare = || {
        #[cfg(not(analysis_only))]
        nix::sys::prctl::set_pdeathsig(nix::sys::signal::Signal::SIGKILL)?;
        Ok(nix::sys::signal::SigSet::empty().thread_set_mask()?)
    };
    // SAFETY: the closure makes only async-signal-safe system calls, and allocates nothing.
    unsafe { command.process_group(0).pre_exec(prepare) };
}

#[cfg(windows)]
pub fn as_helper(command: &mut Command) {
    const CREATE_NEW_PROCESS_GROUP: u32 = 0x200;
    std::os::windows::process::CommandExt::creation_flags(command, CREATE_NEW_PROCESS_GROUP);
}
