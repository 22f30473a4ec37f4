//! Reads one watched thread's log as it grows, and says when the thread stalls.

use super::grain::{Grain, Switches, Toll};
use super::habits::{Habits, SiteId};
use super::log::{Occasion, ThreadLog, Transition};
use crate::model::{Kept, Nanos, SleepState, Span, MILLISECOND, SECOND};
use crate::perf::tracepoints::Leaving;
use crate::sys::procfs;
use std::collections::VecDeque;

/// Two frames at 60 Hz.
pub const ALERT_AFTER: Nanos = 32 * MILLISECOND;
const MAX_ALERT: Nanos = 10 * SECOND;
/// For a thread whose usual sleep is not known yet, and which may well be in it.
const MAX_BLIND_ALERT: Nanos = SECOND;
/// A stall that lasts this long is reported without waiting for its end, which may never come.
const HANG: Nanos = 5 * SECOND;
const MAX_COARSE_TIMES: usize = 1024;

pub struct Stall {
    pub pid: u32,
    pub tid: u32,
    pub span: Span,
    /// Where it slept longest, if that was for most of the time.
    pub main_sleep: Option<Kept>,
}

pub enum Finding {
    Stall(Stall),
    /// A thread sleeps here. The tracer is to be told if that is a wait for work.
    NewSite(SiteId, Kept),
}

pub struct Watcher {
    pub pid: u32,
    tid: u32,
    /// It ends at `Nanos::MAX` while the thread is being watched.
    pub watched: Span,
    pub habits: Habits,
    read_until: Nanos,
    /// The call stack of the sleep that it is in.
    sleep: Option<Kept>,
    /// Since it was last in its usual sleep. The period is its length.
    longest_sleep: Option<Kept>,
    /// The start of the last stall that was reported before its end.
    hang_from: Nanos,
    pub has_exited: bool,
    pub grain: Grain,
    /// When it was followed at less than the full grain, oldest first. The last may not have ended.
    pub coarse_times: VecDeque<CoarseTime>,
    /// Since they were last charged.
    pub switches: Switches,
    toll: Toll,
    /// The scheduler's count, while no tracepoint counts.
    turns: Option<u64>,
}

#[derive(Clone, Copy)]
pub struct CoarseTime {
    pub grain: Grain,
    pub span: Span,
}

impl Watcher {
    pub fn new(pid: u32, tid: u32, now: Nanos) -> Self {
        Self {
            pid,
            tid,
            watched: Span { from: now, to: Nanos::MAX },
            habits: Habits::default(),
            read_until: now,
            sleep: None,
            longest_sleep: None,
            hang_from: 0,
            has_exited: false,
            grain: Grain::Full,
            coarse_times: VecDeque::new(),
            switches: Switches::default(),
            toll: Toll::new(now),
            turns: None,
        }
    }

    /// Charges its switches, and returns the grain that it can afford.
    pub fn affordable_grain(&mut self, now: Nanos) -> Grain {
        if self.grain == Grain::Timer {
            let turns = procfs::schedstat(self.pid, self.tid).ok().map(|it| it.turns);
            let before = std::mem::replace(&mut self.turns, turns);
            self.switches.sleeps =
                turns.zip(before).map_or(0, |(now, then)| now.saturating_sub(then));
        }
        self.toll.charge(now, self.grain, std::mem::take(&mut self.switches))
    }

    pub fn set_grain(&mut self, grain: Grain, now: Nanos) {
        if [self.grain, grain].contains(&Grain::Timer) {
            self.turns = procfs::schedstat(self.pid, self.tid).ok().map(|it| it.turns);
            self.lose_track(now);
        }
        self.grain = grain;
        self.coarse_times.back_mut().into_iter().for_each(|it| it.span.to = it.span.to.min(now));
        if self.coarse_times.len() == MAX_COARSE_TIMES {
            self.watched.from = self.coarse_times.pop_front().map_or(0, |first| first.span.to);
        }
        let span = Span { from: now, to: Nanos::MAX };
        self.coarse_times.extend((grain != Grain::Full).then_some(CoarseTime { grain, span }));
    }

    pub fn is_on(&self) -> bool {
        self.watched.to == Nanos::MAX
    }

    pub fn lose_track(&mut self, until: Nanos) {
        self.habits.lose_track(until);
        self.read_until = self.read_until.max(until);
    }

    /// The log must have every mark and call stack up to `now`.
    pub fn read(
        &mut self,
        log: &ThreadLog,
        now: Nanos,
        min_stall: Nanos,
        found: &mut Vec<Finding>,
    ) {
        for mark in log.marks_in(Span { from: self.read_until, to: now }) {
            match mark.transition {
                Transition::Off(Leaving::Asleep(state)) => {
                    self.sleep = log.shot_at(mark.time, Occasion::Leaving).cloned();
                    let site = self.sleep.as_ref().map(|shot| SiteId::of(&shot.stack));
                    // However short, it may be the usual one.
                    if self.grain >= Grain::States
                        && state == SleepState::Interruptible
                        && site.is_none()
                    {
                        self.habits.lose_track(mark.time);
                    }
                    let away = self.habits.fall_asleep(mark.time, state, site);
                    found.extend(
                        away.filter(|it| it.length() >= min_stall).map(|it| self.stall(it)),
                    );
                    self.longest_sleep.take_if(|_| away.is_some());
                }
                Transition::Off(Leaving::Exited) => {
                    self.has_exited = true;
                    self.habits.lose_track(Nanos::MAX);
                }
                Transition::Born | Transition::Off(Leaving::Preempted) => {}
                Transition::On | Transition::Woken(_) if self.habits.asleep_since().is_none() => {}
                Transition::On | Transition::Woken(_) => {
                    self.look_at_sleep(mark.time, found);
                    self.habits.wake(mark.time);
                }
            }
        }
        self.read_until = self.read_until.max(now);
        self.look_at_sleep(now, found);
        let is_hang = |&from: &Nanos| now >= from.saturating_add(HANG.max(min_stall));
        if let Some(from) = self.habits.away_since().filter(is_hang) {
            if std::mem::replace(&mut self.hang_from, from) != from {
                found.push(self.stall(Span { from, to: now }));
            }
        }
    }

    fn look_at_sleep(&mut self, now: Nanos, found: &mut Vec<Finding>) {
        let Some((since, sleep)) = self.habits.asleep_since().zip(self.sleep.as_mut()) else {
            return;
        };
        found.extend(self.habits.site_to_name(now).map(|it| Finding::NewSite(it, sleep.clone())));
        sleep.tick.period = now.saturating_sub(since);
        let is_longest =
            self.longest_sleep.as_ref().is_none_or(|it| it.tick.period < sleep.tick.period);
        if is_longest && self.habits.away_since().is_some() {
            self.longest_sleep = Some(sleep.clone());
        }
    }

    fn stall(&self, span: Span) -> Finding {
        let is_main = |it: &Kept| span.contains(it.tick.time) && 2 * it.tick.period > span.length();
        let main_sleep = self.longest_sleep.clone().filter(is_main);
        Finding::Stall(Stall { pid: self.pid, tid: self.tid, span, main_sleep })
    }

    /// When it will need an alert, if it stays as it is.
    pub fn alert(&self) -> Option<Span> {
        let (since, longest) =
            match self.habits.has_usual_sleep() && !self.habits.is_in_unknown_sleep() {
                true => (self.habits.away_since()?, MAX_ALERT),
                false => (self.habits.asleep_since()?, MAX_BLIND_ALERT),
            };
        Some(Span { from: since + ALERT_AFTER, to: since + longest })
    }
}
