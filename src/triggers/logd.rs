//! Reads the log as `logcat` does, to hear of jank and ANRs with no change to the framework.

use super::log_entry::{self, LogReport, Now, SYSTEM_UID};
use super::{OnAppInFront, Outlet, SourceState};
use crate::model::{Nanos, Trigger, SECOND};
use crate::platform::screen::Screen;
use crate::sys::clock::changes::ClockLog;
use crate::sys::{clock, procfs, wait};
use nix::errno::Errno;
use nix::sys::socket::{self, AddressFamily, MsgFlags, SockFlag, SockType, UnixAddr};
use std::os::fd::{AsFd, AsRawFd, OwnedFd};
use std::path::{Path, PathBuf};
use std::sync::Arc;
use std::time::Duration;

pub(super) const MAX_PACKET_BYTES: usize = 5120;
/// Waking for each line would cost more than all the rest. logd waits for a slow reader.
const LONGEST_PAUSE: Duration = Duration::from_millis(250);
const SHORTEST_PAUSE: Duration = Duration::from_millis(1);
/// What a packet takes of the socket's buffer, beside its bytes.
const PACKET_OVERHEAD_BYTES: usize = 768;
/// About half of that buffer. After more than this, logd may have been waiting.
const FULL_BATCH_BYTES: usize = 100 << 10;
const MAX_RETRY: Duration = Duration::from_secs(4);
/// Looking through every process takes milliseconds, and any app can write the line that asks for it.
const SEARCH_PAUSE: Nanos = 5 * SECOND;

pub(super) struct LogReader {
    path: PathBuf,
    refresh_hz: u32,
    screen: Arc<Screen>,
    on_app_in_front: OnAppInFront,
    surface_flinger: Option<u32>,
    search_due: Nanos,
}

impl LogReader {
    pub fn new(
        path: PathBuf,
        refresh_hz: u32,
        screen: Arc<Screen>,
        on_app_in_front: OnAppInFront,
    ) -> Self {
        Self { path, refresh_hz, screen, on_app_in_front, surface_flinger: None, search_due: 0 }
    }

    pub fn run(mut self, outlet: &Outlet) {
        let mut retry = LONGEST_PAUSE;
        loop {
            let began = clock::monotonic();
            let cause = self.read(outlet).map_or_else(|errno| errno.desc(), |()| "It hung up");
            self.screen.set_logged(None);
            outlet.set_state(SourceState::Reconnecting { socket: self.path.clone(), cause });
            retry = if clock::monotonic() - began > SECOND {
                LONGEST_PAUSE
            } else {
                MAX_RETRY.min(2 * retry)
            };
            std::thread::sleep(retry);
        }
    }

    fn read(&mut self, outlet: &Outlet) -> nix::Result<()> {
        let logd = connect(&self.path)?;
        // Takes a reading, so that a later move of the wall clock has one to be told from.
        drop(ClockLog::current());
        // The main, events and system buffers, from now on.
        let now = clock::realtime();
        let request = format!("stream lids=0,2,3 start={}.{:09}", now / SECOND, now % SECOND);
        socket::send(logd.as_raw_fd(), request.as_bytes(), MsgFlags::MSG_NOSIGNAL)?;
        outlet.set_state(SourceState::Connected);
        let mut packet = [0; MAX_PACKET_BYTES];
        let mut batch_bytes = 0;
        let mut pause = LONGEST_PAUSE;
        loop {
            match socket::recv(logd.as_raw_fd(), &mut packet, MsgFlags::MSG_DONTWAIT) {
                // An empty packet reads as a hang-up does.
                Ok(0) if wait::has_hung_up(logd.as_fd()) => return Ok(()),
                Ok(length) => {
                    batch_bytes += length + PACKET_OVERHEAD_BYTES;
                    if let Some(report) = self.report_in(&packet[..length]) {
                        self.act_on(report, outlet);
                    }
                }
                Err(Errno::EAGAIN | Errno::EINTR) => match std::mem::take(&mut batch_bytes) {
                    0 => drop(wait::readable([logd.as_fd()], Nanos::MAX)),
                    bytes => {
                        pause = pause_after(bytes, pause);
                        std::thread::sleep(pause);
                    }
                },
                Err(errno) => return Err(errno),
            }
        }
    }

    /// An entry that was stamped just before a suspend or a step is read by the wall clock as it was.
    fn report_in(&self, packet: &[u8]) -> Option<LogReport> {
        let monotonic = clock::monotonic();
        let read_at =
            |realtime| log_entry::report_in(packet, Now { monotonic, realtime }, self.refresh_hz);
        let report = read_at(clock::realtime())?;
        let earlier =
            ClockLog::current().at(monotonic.saturating_sub(SECOND)).at(monotonic).realtime;
        Some(std::cmp::max_by_key(report, read_at(earlier)?, LogReport::stall_ended))
    }

    fn act_on(&mut self, report: LogReport, outlet: &Outlet) {
        match report {
            LogReport::Stall(trigger) => (outlet.submit)(trigger),
            LogReport::LateComposition(trigger) => {
                if let Some(pid) = self.find_surface_flinger() {
                    (outlet.submit)(Trigger { pid: Some(pid), ..trigger });
                }
            }
            LogReport::Screen(state) => self.screen.set_logged(Some(state)),
            // Any app can write the entry, but only the system lowers a process's score to zero.
            LogReport::InFront(pid)
                if procfs::oom_adjustment(pid).is_some_and(|score| score > 0) => {}
            LogReport::InFront(pid) => (self.on_app_in_front)(pid),
        }
    }

    fn find_surface_flinger(&mut self) -> Option<u32> {
        self.surface_flinger = self.surface_flinger.filter(is_surface_flinger);
        let now = clock::monotonic();
        if self.surface_flinger.is_none() && now >= self.search_due {
            self.search_due = now + SEARCH_PAUSE;
            self.surface_flinger = procfs::pids().ok()?.into_iter().find(is_surface_flinger);
        }
        self.surface_flinger
    }
}

/// As long as it can be without the socket filling.
fn pause_after(batch_bytes: usize, last: Duration) -> Duration {
    let pause = match batch_bytes {
        FULL_BATCH_BYTES.. => last / 8,
        bytes if bytes < FULL_BATCH_BYTES / 3 => last * 2,
        _ => last,
    };
    pause.clamp(SHORTEST_PAUSE, LONGEST_PAUSE)
}

pub(super) fn connect(path: &Path) -> nix::Result<OwnedFd> {
    let logd =
        socket::socket(AddressFamily::Unix, SockType::SeqPacket, SockFlag::SOCK_CLOEXEC, None)?;
    socket::connect(logd.as_raw_fd(), &UnixAddr::new(path)?)?;
    Ok(logd)
}

/// An app can take the name, but not the uid.
fn is_surface_flinger(&pid: &u32) -> bool {
    procfs::stat(pid).is_ok_and(|stat| stat.comm == b"surfaceflinger")
        && procfs::uid(pid).is_ok_and(|uid| uid == SYSTEM_UID)
}
