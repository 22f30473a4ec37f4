//! Reads the log as `logcat` does, to hear of jank and ANRs with no change to the framework.

use super::{log_entry, Outlet};
use crate::model::{printable_path, Nanos, Trigger, SECOND};
use crate::sys::clock_log::ClockLog;
use crate::sys::{clock, wait};
use nix::errno::Errno;
use nix::sys::socket::{self, AddressFamily, MsgFlags, SockFlag, SockType, UnixAddr};
use std::os::fd::{AsFd, AsRawFd, OwnedFd};
use std::path::Path;
use std::time::Duration;

pub(super) const MAX_PACKET_BYTES: usize = 5120;
/// Waking for each line would cost more than all the rest. logd waits for a slow reader.
const BATCH: Duration = Duration::from_millis(250);
/// About half of what the socket holds. After more than this, logd is probably waiting.
const FULL_BATCH: usize = 100;
const MAX_RETRY: Duration = Duration::from_secs(4);

pub(super) fn run(path: &Path, outlet: &Outlet) {
    let mut retry = BATCH;
    loop {
        let began = clock::monotonic();
        let cause = read(path, outlet).map_or_else(|errno| errno.desc(), |()| "It hung up");
        outlet.set_state(format!("reconnecting to {} ({cause})", printable_path(path)));
        retry = if clock::monotonic() - began > SECOND { BATCH } else { MAX_RETRY.min(2 * retry) };
        std::thread::sleep(retry);
    }
}

pub(super) fn connect(path: &Path) -> nix::Result<OwnedFd> {
    let logd =
        socket::socket(AddressFamily::Unix, SockType::SeqPacket, SockFlag::SOCK_CLOEXEC, None)?;
    socket::connect(logd.as_raw_fd(), &UnixAddr::new(path)?)?;
    Ok(logd)
}

fn read(path: &Path, outlet: &Outlet) -> nix::Result<()> {
    let logd = connect(path)?;
    // Takes a reading, so that a later move of the wall clock has one to be told from.
    drop(ClockLog::current());
    // The main, events and system buffers, from now on.
    let now = clock::realtime();
    let request = format!("stream lids=0,2,3 start={}.{:09}", now / SECOND, now % SECOND);
    socket::send(logd.as_raw_fd(), request.as_bytes(), MsgFlags::MSG_NOSIGNAL)?;
    outlet.set_state("connected");
    let (mut packet, mut batch) = ([0; MAX_PACKET_BYTES], 0);
    loop {
        match socket::recv(logd.as_raw_fd(), &mut packet, MsgFlags::MSG_DONTWAIT) {
            // An empty packet reads as a hang-up does.
            Ok(0) if wait::has_hung_up(logd.as_fd()) => return Ok(()),
            Ok(length) => {
                batch += 1;
                let trigger = trigger_in(&packet[..length]);
                trigger.into_iter().for_each(|trigger| (outlet.submit)(trigger));
            }
            Err(Errno::EAGAIN | Errno::EINTR) => match std::mem::take(&mut batch) {
                1..FULL_BATCH => std::thread::sleep(BATCH),
                _ => drop(wait::readable([logd.as_fd()], Nanos::MAX)),
            },
            Err(errno) => return Err(errno),
        }
    }
}

/// An entry that was stamped just before a suspend or a step is read by the wall clock as it was.
fn trigger_in(packet: &[u8]) -> Option<Trigger> {
    let now = clock::monotonic();
    let trigger = log_entry::trigger_in(packet, (now, clock::realtime()))?;
    let earlier = ClockLog::current().at(now.saturating_sub(SECOND)).at(now).realtime;
    let by_earlier_clock = log_entry::trigger_in(packet, (now, earlier))?;
    Some(Trigger { ended: trigger.ended.max(by_earlier_clock.ended), ..trigger })
}
