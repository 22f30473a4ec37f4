//! What the tracer has heard: the watched threads' logs, and those of all others during alerts.

use super::feeds::SWITCH_FEED;
use super::grain::Grain;
use super::habits::SiteId;
use super::log::{Logs, Occasion, SchedMark, Transition};
use super::skips::Skips;
use super::watcher::Watcher;
use crate::model::{IntMap, Nanos, Sample, SleepState, Span, Tick, Waker, WakerKind, MILLISECOND};
use crate::perf::tracepoints::{Leaving, Tracepoints};
use crate::perf::{Changes, RawSample};
use crate::sys::procfs::tasks;

/// The waker of a shorter sleep is not worth unwinding.
const MIN_FOLLOWED_SLEEP: Nanos = 2 * MILLISECOND;

pub struct Records {
    pub watchers: IntMap<u32, Watcher>,
    pub watched: Logs,
    pub others: Logs,
    pub skips: Skips,
}

impl Records {
    pub fn is_watched(&self, tid: u32) -> bool {
        self.watchers.get(&tid).is_some_and(Watcher::is_on)
    }

    pub fn shoot(&mut self, sample: &Sample) {
        match self.is_watched(sample.tick.tid) {
            true => self.watched.shoot(sample),
            false => self.others.shoot(sample),
        }
    }

    /// Each thread is marked by one set of events, though an alert's see them all.
    pub fn mark(&mut self, raw: &RawSample, is_calm: bool, since: Nanos, points: &Tracepoints) {
        let mut mark = |tid, transition| {
            let mark = SchedMark { time: raw.tick.time, cpu: raw.tick.cpu, transition };
            match (self.is_watched(tid), is_calm) {
                (true, true) => {
                    self.count_switch(tid, transition);
                    self.watched.mark(tid, mark)
                }
                (false, false) if tid != 0 => self.others.mark(tid, mark),
                _ => {}
            }
        };
        if raw.tick.event == SWITCH_FEED {
            let Some(switch) = points.context_switch(raw.payload) else { return };
            mark(switch.from_tid, Transition::Off(switch.leaving));
            mark(switch.to_tid, Transition::On);
            if !is_calm {
                self.skips.hear(raw.tick, &switch, since);
            }
        } else if let Some(wakeup) = points.wakeup(raw.payload) {
            let in_thread = |kind| Waker { kind, pid: raw.tick.pid, tid: raw.tick.tid };
            let waker = if wakeup.in_hard_interrupt || raw.tick.pid == 0 {
                WakerKind::Interrupt.into()
            } else if raw.is_of_kernel_thread() {
                WakerKind::KernelThread.into()
            } else if wakeup.in_soft_interrupt {
                in_thread(WakerKind::SoftInterrupt)
            } else {
                in_thread(WakerKind::Thread)
            };
            mark(wakeup.tid, Transition::Woken(waker));
        }
    }

    /// Of the threads that were started in this time.
    pub fn mark_births(&mut self, changes: &Changes, span: Span) {
        for birth in changes.pending_forks().filter(|fork| span.contains(fork.time)) {
            let mark = SchedMark { time: birth.time, cpu: 0, transition: Transition::Born };
            self.others.mark(birth.tid, mark);
        }
    }

    fn count_switch(&mut self, tid: u32, transition: Transition) {
        let Some(Watcher { switches, .. }) = self.watchers.get_mut(&tid) else { return };
        match transition {
            Transition::Off(Leaving::Asleep(SleepState::Interruptible)) => switches.sleeps += 1,
            Transition::Off(_) => switches.others += 1,
            Transition::Born | Transition::On | Transition::Woken(_) => {}
        }
    }

    pub fn is_only_sampled(&self, tid: u32) -> bool {
        self.watchers.get(&tid).is_some_and(|it| it.is_on() && it.grain == Grain::Timer)
    }

    /// From now on.
    pub fn set_grain(&mut self, tid: u32, grain: Grain, now: Nanos) {
        let Some(watcher) = self.watchers.get_mut(&tid).filter(|it| it.grain != grain) else {
            return;
        };
        // It may have stopped switching because it is blocked, and then no event will tell.
        let state = (watcher.grain == Grain::Timer).then(|| tasks::sleep_state(watcher.pid, tid));
        watcher.set_grain(grain, now);
        if let Some(state) = state.flatten() {
            let transition = Transition::Off(Leaving::Asleep(state));
            self.watched.mark(tid, SchedMark { time: now, cpu: 0, transition });
        }
    }

    pub fn mend_by_tick(&mut self, tick: Tick, is_calm: bool, since: Nanos) {
        match (self.is_watched(tick.tid), is_calm) {
            // Its marks are whole across a change of events.
            (true, true) if !self.is_only_sampled(tick.tid) => self.watched.mend_by_tick(tick, 0),
            (false, false) => self.others.mend_by_tick(tick, since),
            _ => {}
        }
    }

    /// When each watched thread will need an alert, if it stays as it is.
    pub fn alerts(&self) -> impl Iterator<Item = Span> + '_ {
        self.watchers.values().filter(|it| it.is_on()).filter_map(Watcher::alert)
    }

    /// Whether a wakeup of this watched thread ends a sleep that may be part of a stall.
    pub fn is_worth_following(&self, tid: u32, now: Nanos) -> Option<bool> {
        let log = self.watched.threads.get(&tid)?;
        let is_off =
            |mark: &&SchedMark| matches!(mark.transition, Transition::Off(Leaving::Asleep(_)));
        let off = log.marks.iter().rev().take(2).find(is_off)?;
        let site = log.shot_at(off.time, Occasion::Leaving).map(|shot| SiteId::of(&shot.stack));
        let habits = &self.watchers.get(&tid)?.habits;
        Some(now >= off.time + MIN_FOLLOWED_SLEEP && !site.is_some_and(|it| habits.is_usual(it)))
    }

    pub fn add_gap(&mut self, gap: Span, is_calm: bool) {
        if is_calm {
            self.watched.add_gap(gap);
            self.watchers.values_mut().for_each(|watcher| watcher.lose_track(gap.to));
        } else {
            self.others.add_gap(gap);
        }
    }
}
