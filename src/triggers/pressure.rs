//! Pressure stall information: the share of time that tasks wait for a CPU, for I/O or for memory.

use super::{Outlet, SourceState};
use crate::config::{Extent, Pressure, Resource};
use crate::model::{Length, Nanos, Trigger, TriggerSource, MILLISECOND, SECOND};
use crate::sys::clock;
use nix::poll::{poll, PollFd, PollFlags, PollTimeout};
use std::collections::VecDeque;
use std::fs::File;
use std::io::{self, Write};
use std::os::fd::AsFd;
use std::time::Duration;

const MICROSECOND: Nanos = 1000;
const POLLS_A_WINDOW: u64 = 4;
/// How many windows are polled before the kernel's own trigger is asked for again.
const WINDOWS_BETWEEN_TRIES: u64 = 30;
/// Without CAP_SYS_RESOURCE, the kernel takes only a window that is a multiple of this.
const COARSE_PERIOD: Nanos = 2 * SECOND;

pub(super) fn run(threshold: &Pressure, outlet: &Outlet, on_short_memory: &dyn Fn()) {
    let path = format!("/proc/pressure/{}", threshold.resource);
    let fire = || {
        let Pressure { resource, extent, stall, window } = threshold;
        if *resource == Resource::Memory {
            on_short_memory();
        }
        let tag = format!(
            "{resource} {extent}: over {} ms in {} ms",
            stall / MILLISECOND,
            window / MILLISECOND
        );
        let uid = nix::unistd::geteuid().as_raw();
        let ended = clock::monotonic();
        (outlet.submit)(Trigger {
            kind: Trigger::PRESSURE.into(),
            source: TriggerSource::Psi,
            uid,
            lasted: Length::Measured(*window),
            ended,
            tag,
            ..Trigger::default()
        });
    };
    let mut readings = Readings::default();
    loop {
        let Err(refusal) = listen(&path, threshold, outlet, fire);
        outlet.set_state(match stalled(&path, threshold.extent) {
            Ok(_) => SourceState::Polling { refusal: refusal.to_string() },
            Err(error) => {
                SourceState::NoPressureFile { path: path.clone(), cause: error.to_string() }
            }
        });
        for _ in 0..WINDOWS_BETWEEN_TRIES * POLLS_A_WINDOW {
            let total = stalled(&path, threshold.extent);
            if total.is_ok_and(|total| readings.cross(threshold, clock::monotonic(), total)) {
                fire();
            }
            std::thread::sleep(Duration::from_nanos(threshold.window / POLLS_A_WINDOW));
        }
    }
}

/// The times and totals of the last window's polls, oldest first.
#[derive(Default)]
struct Readings(VecDeque<(Nanos, Nanos)>);

impl Readings {
    /// Whether the window that ends now is over the threshold. No stall is reported twice.
    fn cross(&mut self, threshold: &Pressure, now: Nanos, total: Nanos) -> bool {
        let is_a_window_old = |(then, _): &(Nanos, Nanos)| now - then >= threshold.window;
        while self.0.get(1).is_some_and(is_a_window_old) {
            self.0.pop_front();
        }
        // Shares are compared, since a poll comes late under the very pressure that it measures.
        let is_over =
            self.0.front().copied().filter(is_a_window_old).is_some_and(|(then, before)| {
                u128::from(total.saturating_sub(before)) * u128::from(threshold.window)
                    >= u128::from(threshold.stall) * u128::from(now - then)
            });
        if is_over {
            self.0.clear();
        }
        self.0.push_back((now, total));
        is_over
    }
}

/// A request that the kernel refuses if it has only its coarse trigger to give. That one fires on
/// the stalls since boot, and then on those of up to two windows.
fn exact_request(threshold: &Pressure) -> String {
    let nudge = if threshold.window % COARSE_PERIOD == 0 { MICROSECOND } else { 0 };
    let window = threshold.window - nudge;
    let stall = threshold.stall.min(window);
    format!("{} {} {}\0", threshold.extent, stall / MICROSECOND, window / MICROSECOND)
}

fn listen(
    path: &str,
    threshold: &Pressure,
    outlet: &Outlet,
    fire: impl Fn(),
) -> io::Result<std::convert::Infallible> {
    let mut file = File::options().read(true).write(true).open(path)?;
    let mut reported = stalled(path, threshold.extent)?;
    file.write_all(exact_request(threshold).as_bytes())?;
    outlet.set_state(SourceState::Listening);
    loop {
        let mut polled = [PollFd::new(file.as_fd(), PollFlags::POLLPRI)];
        poll(&mut polled, PollTimeout::NONE)?;
        if polled[0].revents() != Some(PollFlags::POLLPRI) {
            return Err(io::ErrorKind::BrokenPipe.into());
        }
        // The kernel estimates, and older ones start even an exact trigger from a total of zero.
        let total = stalled(path, threshold.extent)?;
        if total.saturating_sub(reported) >= threshold.stall {
            reported = total;
            fire();
        }
    }
}

/// The time stalled since boot.
pub(super) fn stalled(path: &str, extent: Extent) -> io::Result<Nanos> {
    let total = |line: &str| {
        line.strip_prefix(extent.name())?
            .rsplit_once("total=")?
            .1
            .parse::<u64>()
            .ok()?
            .checked_mul(MICROSECOND)
    };
    std::fs::read_to_string(path)?.lines().find_map(total).ok_or(io::ErrorKind::InvalidData.into())
}

#[cfg(test)]
mod tests {
    use super::*;

    fn threshold(stall_ms: u64, window_ms: u64) -> Pressure {
        let stall = stall_ms * MILLISECOND;
        let window = window_ms * MILLISECOND;
        Pressure { resource: Resource::Cpu, extent: Extent::Some, stall, window }
    }

    /// When half of two seconds is crossed, given a total for each time. All are in milliseconds.
    fn crossings(times: impl IntoIterator<Item = u64>, total: impl Fn(u64) -> u64) -> Vec<u64> {
        let mut readings = Readings::default();
        let half = threshold(1000, 2000);
        let since_boot = 3600 * SECOND;
        let crosses = |&time: &u64| {
            assert!(readings.0.len() as u64 <= POLLS_A_WINDOW + 1);
            readings.cross(&half, time * MILLISECOND, since_boot + total(time) * MILLISECOND)
        };
        times.into_iter().filter(crosses).collect()
    }

    fn on_time() -> impl Iterator<Item = u64> {
        (0..=8000).step_by(500)
    }

    #[test]
    fn steady_pressure_crosses_once_a_window_or_never() {
        assert_eq!(crossings(on_time(), |time| time), [2000, 4000, 6000, 8000]);
        assert_eq!(crossings(on_time(), |time| time * 49 / 100), [0; 0]);
    }

    #[test]
    fn a_burst_is_seen_once_wherever_it_falls() {
        for start in (0..5000).step_by(100) {
            let burst = |time: u64| time.clamp(start, start + 1000) - start;
            assert_eq!(crossings(on_time(), burst).len(), 1, "from {start}");
        }
    }

    #[test]
    fn a_late_poll_neither_adds_to_the_share_nor_hides_it() {
        assert_eq!(crossings([0, 500, 9000], |time| time * 30 / 100), [0; 0]);
        assert_eq!(crossings([0, 500, 9000], |time| time * 60 / 100), [9000]);
    }

    #[test]
    fn no_request_fits_the_coarse_trigger() {
        assert_eq!(exact_request(&threshold(250, 500)), "some 250000 500000\0");
        assert_eq!(exact_request(&threshold(1000, 2000)), "some 1000000 1999999\0");
        assert_eq!(exact_request(&threshold(10_000, 10_000)), "some 9999999 9999999\0");
    }
}
