//! The one loop that runs every kind of work until it has a reason to stop.

use super::overhead::{CpuBudget, SESSION_WINDOW};
use super::Place;
use crate::model::{Nanos, Result, StopReason};
use crate::process::Target;
use crate::sys::clock;
use crate::sys::wait::Bell;
use std::ops::ControlFlow;
use std::os::fd::{AsFd, BorrowedFd};
use std::sync::OnceLock;

/// When the next step is due at the latest, or why there is to be none.
pub type NextStep = ControlFlow<StopReason, Nanos>;

pub trait Work {
    /// Does what there is to do. It must not wait, since ring buffers fill meanwhile.
    fn step(&mut self, now: Nanos) -> NextStep;

    /// Sleeps until there is more to do, the time is up, or one of `signs` is readable. Says
    /// whether one is.
    fn wait(&mut self, signs: &[BorrowedFd], timeout: Nanos) -> bool;

    /// All that the daemon has spent on it.
    fn cpu_time(&self) -> Nanos;
}

pub struct Bounds<'a> {
    pub began: Nanos,
    pub duration: Nanos,
    pub max_cpu_percent: u64,
    /// If there are any, the work ends when all have exited.
    pub targets: &'a [Target],
    /// None for work that looks after several places itself.
    pub place: Option<&'a Place>,
}

/// Stops work from another thread. The first reason counts.
pub struct StopSwitch {
    reason: OnceLock<StopReason>,
    bell: Bell,
}

impl StopSwitch {
    pub fn new() -> Result<Self> {
        Ok(Self { reason: OnceLock::new(), bell: Bell::new()? })
    }

    pub fn stop(&self, reason: StopReason) {
        self.reason.get_or_init(|| reason);
        self.bell.ring();
    }

    pub fn reason(&self) -> Option<StopReason> {
        self.reason.get().copied()
    }
}

impl AsFd for StopSwitch {
    fn as_fd(&self) -> BorrowedFd<'_> {
        self.bell.as_fd()
    }
}

pub fn run(work: &mut impl Work, bounds: &Bounds, switch: &StopSwitch) -> StopReason {
    let deadline = bounds.began.saturating_add(bounds.duration);
    let mut budget =
        CpuBudget::new(bounds.max_cpu_percent, SESSION_WINDOW, bounds.began, work.cpu_time());
    let mut living = bounds.targets;
    let mut now = clock::monotonic();
    loop {
        let due = match work.step(now) {
            NextStep::Continue(due) => due,
            NextStep::Break(reason) => return reason,
        };
        now = clock::monotonic();
        if !budget.allows(now, work.cpu_time()) {
            return StopReason::OverheadLimit;
        }
        if bounds.place.is_some_and(|place| place.is_shed(now)) {
            return StopReason::Shed;
        }
        let exit = living.first().map(|target| target.handle.as_fd());
        let signs: Vec<_> = exit.into_iter().chain([switch.as_fd()]).collect();
        if work.wait(&signs, deadline.min(due).saturating_sub(now)) {
            living = living.get(1..).unwrap_or_default();
            if let Some(reason) =
                switch.reason().or(living.is_empty().then_some(StopReason::TargetExited))
            {
                return reason;
            }
        }
        now = clock::monotonic();
        if now >= deadline {
            return StopReason::Duration;
        }
    }
}
