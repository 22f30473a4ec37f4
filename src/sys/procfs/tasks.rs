//! What /proc says of a thread that is off its CPU.

use crate::model::SleepState;
use std::fs;

fn read(pid: u32, tid: u32, file: &str) -> Option<Vec<u8>> {
    fs::read(format!("/proc/{pid}/task/{tid}/{file}")).ok()
}

/// None for a thread that runs, waits for a CPU, or is gone.
pub fn sleep_state(pid: u32, tid: u32) -> Option<SleepState> {
    // Only its kernel function tells a frozen thread from a sleeping one, and few may read that.
    let is_frozen = || {
        let function = read(pid, tid, "wchan").unwrap_or_default();
        [&b"do_freezer_trap"[..], b"get_signal", b"__refrigerator"].contains(&&*function)
    };
    match read(pid, tid, "stat")?.rsplit(|&byte| byte == b')').next()? {
        [b' ', b'S' | b'D', ..] if is_frozen() => Some(SleepState::Frozen),
        [b' ', b'S', ..] => Some(SleepState::Interruptible),
        [b' ', b'D', ..] => Some(SleepState::Uninterruptible),
        [b' ', b'T' | b't', ..] => Some(SleepState::Stopped),
        _ => None,
    }
}

/// Where a thread left user mode.
pub struct RestingPlace {
    pub sp: u64,
    pub pc: u64,
}

/// Needs the right to trace the process, though it does not.
pub fn resting_place(pid: u32, tid: u32) -> Option<RestingPlace> {
    let line = String::from_utf8(read(pid, tid, "syscall")?).ok()?;
    let mut words = line.split_whitespace().rev();
    let mut next = || u64::from_str_radix(words.next()?.strip_prefix("0x")?, 16).ok();
    let pc = next()?;
    Some(RestingPlace { pc, sp: next()? })
}
