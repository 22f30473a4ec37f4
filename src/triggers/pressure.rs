//! Pressure stall information: the share of time that tasks wait for a CPU, for I/O or for memory.

use super::Outlet;
use crate::config::Pressure;
use crate::model::{Nanos, Trigger, MILLISECOND};
use crate::sys::clock;
use nix::poll::{poll, PollFd, PollFlags, PollTimeout};
use std::fs::File;
use std::io::{self, Write};
use std::os::fd::AsFd;
use std::time::Duration;

const MICROSECOND: Nanos = 1000;
/// How many windows are polled before the kernel's own trigger is asked for again.
const POLLS_BETWEEN_TRIES: usize = 30;

pub(super) fn run(threshold: &Pressure, outlet: &Outlet) {
    let path = format!("/proc/pressure/{}", threshold.resource);
    let fire = || {
        let Pressure { resource, extent, stall, window } = threshold;
        let tag = format!(
            "{resource} {extent}: over {} ms in {} ms",
            stall / MILLISECOND,
            window / MILLISECOND
        );
        let (uid, ended) = (nix::unistd::geteuid().as_raw(), clock::monotonic());
        (outlet.submit)(Trigger {
            kind: "pressure".into(),
            source: "psi",
            uid,
            lasted: *window,
            ended,
            tag,
            ..Trigger::default()
        });
    };
    loop {
        let Err(refusal) = listen(&path, threshold, outlet, fire);
        let mut last = stalled(&path, threshold.extent);
        outlet.set_state(match &last {
            Ok(_) => format!("polling, since the kernel refused a trigger: {refusal}"),
            Err(error) => format!("cannot read {path}: {error}; the kernel needs CONFIG_PSI"),
        });
        for _ in 0..POLLS_BETWEEN_TRIES {
            std::thread::sleep(Duration::from_nanos(threshold.window));
            let before = std::mem::replace(&mut last, stalled(&path, threshold.extent));
            let totals = last.as_ref().ok().zip(before.ok());
            if totals.is_some_and(|(now, before)| now.saturating_sub(before) >= threshold.stall) {
                fire();
            }
        }
    }
}

fn listen(
    path: &str,
    threshold: &Pressure,
    outlet: &Outlet,
    fire: impl Fn(),
) -> io::Result<std::convert::Infallible> {
    let mut file = File::options().read(true).write(true).open(path)?;
    let request = format!(
        "{} {} {}\0",
        threshold.extent,
        threshold.stall / MICROSECOND,
        threshold.window / MICROSECOND
    );
    file.write_all(request.as_bytes())?;
    outlet.set_state("listening to the kernel's trigger");
    loop {
        let mut polled = [PollFd::new(file.as_fd(), PollFlags::POLLPRI)];
        poll(&mut polled, PollTimeout::NONE)?;
        match polled[0].revents() {
            Some(PollFlags::POLLPRI) => fire(),
            _ => return Err(io::ErrorKind::BrokenPipe.into()),
        }
    }
}

/// The time stalled since boot.
pub(super) fn stalled(path: &str, extent: &str) -> io::Result<Nanos> {
    let total = |line: &str| {
        line.strip_prefix(extent)?
            .rsplit_once("total=")?
            .1
            .parse::<u64>()
            .ok()?
            .checked_mul(MICROSECOND)
    };
    std::fs::read_to_string(path)?.lines().find_map(total).ok_or(io::ErrorKind::InvalidData.into())
}
