//! Which CPUs there are, and when that may have changed.

use super::clock::changes::ClockLog;
use super::{clock, wait};
use crate::model::Nanos;
use nix::sched::{sched_setaffinity, CpuSet};
use nix::sys::socket::{self, AddressFamily, MsgFlags, SockFlag, SockProtocol, SockType};
use nix::sys::time::TimeSpec;
use nix::sys::timerfd::{ClockId, Expiration, TimerFd, TimerFlags, TimerSetTimeFlags};
use nix::unistd::Pid;
use std::io;
use std::os::fd::{AsFd, AsRawFd, BorrowedFd, OwnedFd};

/// More than any kernel is built for.
const MAX_CPUS: u32 = 8192;

/// The numbers may have gaps.
pub fn online() -> io::Result<Vec<u32>> {
    read_list("/sys/devices/system/cpu/online")
}

/// Those that are online or could come online.
pub fn present() -> io::Result<Vec<u32>> {
    read_list("/sys/devices/system/cpu/present")
}

/// The size of one CPU's ring buffer, where all of them together are to take about `total`.
pub fn share_of(total: u64, range: std::ops::RangeInclusive<u64>) -> u64 {
    let cpus = present().map_or(1, |cpus| cpus.len().max(1) as u64);
    (total / cpus.next_power_of_two()).clamp(*range.start(), *range.end())
}

pub fn read_list(path: impl AsRef<std::path::Path>) -> io::Result<Vec<u32>> {
    let path = path.as_ref();
    parse_list(&std::fs::read_to_string(path)?)
        .ok_or_else(|| io::Error::other(format!("{} is not a list of CPUs", path.display())))
}

fn parse_list(text: &str) -> Option<Vec<u32>> {
    let mut cpus = Vec::new();
    for range in text.trim().split(',') {
        let (first, last) = range.split_once('-').unwrap_or((range, range));
        cpus.extend(first.parse::<u32>().ok()?..=last.parse::<u32>().ok()?.min(MAX_CPUS));
    }
    Some(cpus)
}

/// Moves this thread to one CPU, for good.
pub fn run_only_on(cpu: u32) -> io::Result<()> {
    let mut cpus = CpuSet::new();
    cpus.set(cpu as usize)?;
    Ok(sched_setaffinity(Pid::from_raw(0), &cpus)?)
}

/// Makes this thread give way to others. Linux keeps a priority for each thread.
pub fn run_in_background() {
    // SAFETY: no pointers are passed.
    unsafe { libc::setpriority(libc::PRIO_PROCESS, 0, 10) };
}

/// The bits of a return address that are not its pointer authentication code.
pub fn code_address_mask() -> u64 {
    #[cfg(target_arch = "aarch64")]
    {
        // Bit 55 is clear, as in any user address, so stripping clears the code's bits.
        let mut pointer: u64 = (1 << 55) - 1;
        // SAFETY: XPACLRI touches only x30, and is a no-op without pointer authentication.
        unsafe { std::arch::asm!("hint #7", inout("x30") pointer, options(nomem, nostack)) };
        pointer
    }
    #[cfg(not(target_arch = "aarch64"))]
    u64::MAX
}

/// The signs that CPUs have gone down or come back, which kills their events. Either may be
/// refused, and an aborted suspend gives neither, so whoever waits on these also polls.
pub struct CpuChanges {
    uevents: Option<Uevents>,
    resumes: Option<Resumes>,
}

impl CpuChanges {
    pub fn open() -> Self {
        Self { uevents: Uevents::open().ok(), ..Self::of_resumes() }
    }

    /// Quicker to open and to close.
    pub fn of_resumes() -> Self {
        // Notes how the clocks stand, before the next resume moves them.
        drop(ClockLog::current());
        Self { uevents: None, resumes: Resumes::open().ok() }
    }

    /// One is readable when there may be something to take.
    pub fn signs(&self) -> impl Iterator<Item = BorrowedFd<'_>> {
        let uevents = self.uevents.iter().map(|it| it.0.as_fd());
        uevents.chain(self.resumes.iter().map(|it| it.0.as_fd()))
    }

    /// Whether there was a change since the last call.
    pub fn take(&self) -> bool {
        let has_resumed = self.resumes.as_ref().is_some_and(Resumes::take);
        if has_resumed {
            drop(ClockLog::current());
        }
        self.uevents.as_ref().is_some_and(Uevents::take_cpu_change) || has_resumed
    }
}

/// When a thread that keeps events on every CPU is to check that they still live.
pub struct Upkeep {
    changes: CpuChanges,
    poll: Nanos,
    due: Nanos,
}

impl Upkeep {
    /// An aborted suspend kills the events with no uevent and no resume, so it also polls.
    pub fn every(poll: Nanos) -> Self {
        Self { changes: CpuChanges::open(), poll, due: 0 }
    }

    /// Sleeps until it may be time, or one of `others` is readable.
    pub fn wait<'a>(&'a self, others: impl IntoIterator<Item = BorrowedFd<'a>>) {
        let signs = others.into_iter().chain(self.changes.signs());
        wait::readable(signs, self.due.saturating_sub(clock::monotonic()));
    }

    /// Whether it is time.
    pub fn take_turn(&mut self) -> bool {
        let is_time = self.changes.take() || clock::monotonic() >= self.due;
        if is_time {
            self.next_turn_in(self.poll);
        }
        is_time
    }

    pub fn next_turn_in(&mut self, pause: Nanos) {
        self.due = clock::monotonic() + pause;
    }
}

/// Readable when the kernel announces a device change, a CPU's among them.
struct Uevents(OwnedFd);

impl Uevents {
    fn open() -> io::Result<Self> {
        let flags = SockFlag::SOCK_CLOEXEC | SockFlag::SOCK_NONBLOCK;
        let protocol = SockProtocol::NetlinkKObjectUEvent;
        let fd = socket::socket(AddressFamily::Netlink, SockType::Datagram, flags, protocol)?;
        socket::bind(fd.as_raw_fd(), &socket::NetlinkAddr::new(0, 1))?;
        Ok(Self(fd))
    }

    /// Discards what is queued, and says whether any of it was about a CPU.
    fn take_cpu_change(&self) -> bool {
        const CPU: &[u8] = b"@/devices/system/cpu/";
        let mut head = [0; 64];
        let mut changed = false;
        loop {
            match socket::recv(self.0.as_raw_fd(), &mut head, MsgFlags::empty()) {
                Ok(length) => changed |= head[..length].windows(CPU.len()).any(|part| part == CPU),
                Err(errno) => return changed || errno == nix::errno::Errno::ENOBUFS,
            }
        }
    }
}

/// Readable after a resume from suspend, which takes CPUs down and back with no uevent.
struct Resumes(TimerFd);

impl Resumes {
    fn open() -> io::Result<Self> {
        let flags = TimerFlags::TFD_CLOEXEC | TimerFlags::TFD_NONBLOCK;
        let timer = TimerFd::new(ClockId::CLOCK_REALTIME, flags)?;
        let never = Expiration::OneShot(TimeSpec::new(libc::time_t::MAX, 0));
        // A resume moves the wall clock against the monotonic one, which cancels this timer.
        let how = TimerSetTimeFlags::TFD_TIMER_ABSTIME | TimerSetTimeFlags::TFD_TIMER_CANCEL_ON_SET;
        timer.set(never, how)?;
        Ok(Self(timer))
    }

    /// Whether there was a resume, or a step of the wall clock, since the last call.
    fn take(&self) -> bool {
        self.0.wait().is_ok()
    }
}

#[cfg(test)]
mod tests {
    use super::parse_list;

    #[test]
    fn cpu_numbers_may_have_gaps() {
        assert_eq!(parse_list("0,2-4,7\n"), Some(vec![0, 2, 3, 4, 7]));
        assert_eq!(parse_list("0-x"), None);
    }
}
