//! The last seconds of what threads did, in bounded memory.

use crate::model::{IntMap, Keeper, Kept, Nanos, Sample, Span, Tick, Waker, MB, MILLISECOND};
use crate::perf::tracepoints::Leaving;
use std::collections::VecDeque;

const MAX_BYTES: usize = 12 * MB as usize;
const MAX_GAPS: usize = 64;
const USUAL_TICK: Nanos = 4 * MILLISECOND;
/// Two events that one tracepoint fired are at most this far apart.
pub const SAME_MOMENT: Nanos = MILLISECOND;

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Transition {
    /// No tracepoint of ours reports a new thread's first wakeup.
    Born,
    On,
    Off(Leaving),
    Woken(Waker),
}

#[derive(Clone, Copy, Debug)]
pub struct SchedMark {
    pub time: Nanos,
    pub cpu: u32,
    pub transition: Transition,
}

/// Why a thread's call stack was taken. It is the `Tick::event` of the logged sample.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Occasion {
    Leaving,
    /// It woke another thread.
    Waking,
    SchedulerTick,
    Timer,
    /// From a system call.
    Returning,
}

impl Occasion {
    /// Whether the call stack is taken because the thread is running.
    pub fn is_tick(self) -> bool {
        matches!(self, Self::SchedulerTick | Self::Timer)
    }

    pub fn is_of(self, shot: &Kept) -> bool {
        shot.tick.event == self as u8
    }
}

/// Both lists are in time order.
#[derive(Default)]
pub struct ThreadLog {
    pub marks: VecDeque<SchedMark>,
    pub shots: VecDeque<Kept>,
}

impl ThreadLog {
    pub fn marks_in(&self, span: Span) -> impl Iterator<Item = &SchedMark> + Clone {
        let first = self.marks.partition_point(|mark| mark.time < span.from);
        self.marks.range(first..).take_while(move |mark| mark.time < span.to)
    }

    pub fn shots_in(&self, span: Span) -> impl Iterator<Item = &Kept> {
        let first = self.shots.partition_point(|shot| shot.tick.time < span.from);
        self.shots.range(first..).take_while(move |shot| shot.tick.time < span.to)
    }

    /// Those that were taken because it was running.
    pub fn ticks_in(&self, span: Span) -> impl Iterator<Item = &Kept> {
        let is_tick =
            |shot: &&Kept| Occasion::SchedulerTick.is_of(shot) || Occasion::Timer.is_of(shot);
        self.shots_in(span).filter(is_tick)
    }

    /// The call stack that goes with a mark.
    pub fn shot_at(&self, time: Nanos, occasion: Occasion) -> Option<&Kept> {
        let near = Span { from: time.saturating_sub(SAME_MOMENT), to: time + SAME_MOMENT };
        let shots = self.shots_in(near).filter(|shot| occasion.is_of(shot));
        shots.min_by_key(|shot| shot.tick.time.abs_diff(time))
    }

    /// With `keeps_state`, how it stood at the horizon stays known: a thread may sleep for hours.
    fn forget_before(&mut self, horizon: Nanos, keeps_state: bool) {
        let old = self.marks.partition_point(|mark| mark.time < horizon);
        self.marks.drain(..old.saturating_sub(keeps_state.into()));
        let off = self.marks.front().filter(|it| matches!(it.transition, Transition::Off(_)));
        let off = off.and_then(|mark| self.shot_at(mark.time, Occasion::Leaving));
        let horizon = off.map_or(horizon, |shot| shot.tick.time.min(horizon));
        self.shots.drain(..self.shots.partition_point(|shot| shot.tick.time < horizon));
        self.marks.shrink_to(2 * self.marks.len());
        self.shots.shrink_to(2 * self.shots.len());
    }

    /// A queue may have twice the room that it uses.
    fn memory_bytes(&self) -> usize {
        2 * (self.marks.len() * size_of::<SchedMark>() + self.shots.len() * size_of::<Kept>())
    }
}

/// Times in which marks may have been missed.
#[derive(Default)]
pub struct Gaps(VecDeque<Span>);

impl Gaps {
    pub fn add(&mut self, gap: Span) {
        self.0.push_back(gap);
        if self.0.len() > MAX_GAPS {
            // The two oldest become one, with what lay between them.
            let joined = self.0.drain(..2).reduce(Span::joined);
            self.0.push_front(joined.unwrap_or(gap));
        }
    }

    pub fn iter(&self) -> impl Iterator<Item = Span> + '_ {
        self.0.iter().copied()
    }
}

#[derive(Default)]
pub struct Logs {
    pub threads: IntMap<u32, ThreadLog>,
    keeper: Keeper,
    entry_bytes: usize,
    /// Whether a thread's last mark outlives the rest.
    keeps_states: bool,
    /// All before it has been forgotten.
    pub horizon: Nanos,
    /// The horizon, as far as the memory limit has moved it.
    pub crowded_out_until: Nanos,
    gaps: Gaps,
}

impl Logs {
    pub fn keeping_states() -> Self {
        Self { keeps_states: true, ..Self::default() }
    }

    pub fn mark(&mut self, tid: u32, mark: SchedMark) {
        self.make_room(mark.time, size_of::<SchedMark>());
        let marks = &mut self.threads.entry(tid).or_default().marks;
        let later = marks.iter().rev().take_while(|it| it.time > mark.time).count();
        marks.insert(marks.len() - later, mark);
    }

    /// A kernel may skip a tracepoint and count no loss. A tick proves that the thread got a CPU,
    /// at most one tick earlier. Marks from before `since` prove nothing.
    pub fn mend_by_tick(&mut self, tick: Tick, since: Nanos) {
        let Some(log) = self.threads.get(&tick.tid) else { return };
        let mut switches =
            log.marks.iter().rev().filter(|it| !matches!(it.transition, Transition::Woken(_)));
        let Some((last, switch)) = log.marks.back().zip(switches.next()) else { return };
        if switch.transition != Transition::On && switch.time >= since && last.time < tick.time {
            let time = tick.time.saturating_sub(USUAL_TICK).max(last.time);
            self.mark(tick.tid, SchedMark { time, cpu: tick.cpu, transition: Transition::On });
        }
    }

    pub fn shoot(&mut self, sample: &Sample) {
        self.make_room(sample.tick.time, size_of::<Kept>());
        let shots = &mut self.threads.entry(sample.tick.tid).or_default().shots;
        let later = shots.iter().rev().take_while(|it| it.tick.time > sample.tick.time).count();
        shots.insert(shots.len() - later, self.keeper.keep(sample));
    }

    pub fn add_gap(&mut self, gap: Span) {
        self.gaps.add(gap);
    }

    /// The parts of a span in which every mark was seen.
    pub fn whole_parts(&self, span: Span) -> Vec<Span> {
        span.without(self.gaps.iter())
    }

    /// The memory limit shortens history, and never drops what is new.
    fn make_room(&mut self, now: Nanos, bytes: usize) {
        self.entry_bytes += 2 * bytes;
        while self.memory_bytes() > MAX_BYTES && self.horizon < now {
            self.forget_before(self.horizon + (now - self.horizon).div_ceil(8));
            self.crowded_out_until = self.horizon;
        }
    }

    pub fn forget_before(&mut self, horizon: Nanos) {
        self.horizon = self.horizon.max(horizon);
        self.threads.retain(|_, log| {
            log.forget_before(self.horizon, self.keeps_states);
            log.memory_bytes() > 0
        });
        self.entry_bytes = self.threads.values().map(ThreadLog::memory_bytes).sum();
        self.keeper.sweep();
    }

    pub fn memory_bytes(&self) -> usize {
        self.entry_bytes
            + self.keeper.memory_bytes()
            + 2 * self.threads.len() * size_of::<ThreadLog>()
    }
}

#[cfg(test)]
mod tests {
    use super::*;
    use crate::model::{AddressSpace, SleepState, Stack};

    fn shoot(logs: &mut Logs, tid: u32, time: Nanos) {
        logs.shoot(&Sample {
            tick: Tick { time, tid, event: Occasion::Leaving as u8, ..Tick::default() },
            process_name: b"",
            thread_name: b"",
            space: &AddressSpace::default(),
            stack: &Stack { user: vec![time; 200], ..Stack::default() },
        });
    }

    #[test]
    fn a_flood_costs_the_oldest_entries_but_not_where_a_quiet_thread_sleeps() {
        let mut logs = Logs::keeping_states();
        let transition = Transition::Off(Leaving::Asleep(SleepState::Interruptible));
        logs.mark(1, SchedMark { time: 5, cpu: 0, transition });
        shoot(&mut logs, 1, 6);
        for time in 10..30_000 {
            logs.mark(2, SchedMark { time, cpu: 0, transition: Transition::On });
            shoot(&mut logs, 2, time);
            assert!(logs.memory_bytes() <= MAX_BYTES + 4096);
        }
        assert!(logs.horizon > 20_000 && logs.threads[&2].shots.len() > 3000);
        assert!(logs.threads[&1].shot_at(5, Occasion::Leaving).is_some());
    }

    #[test]
    fn a_tick_stands_in_for_a_switch_that_the_kernel_did_not_report() {
        let mut logs = Logs::default();
        let off = Transition::Off(Leaving::Preempted);
        logs.mark(1, SchedMark { time: 10 * MILLISECOND, cpu: 0, transition: off });
        let tick_at = |millis| Tick { tid: 1, time: millis * MILLISECOND, ..Tick::default() };
        logs.mend_by_tick(tick_at(20), 11 * MILLISECOND);
        assert_eq!(logs.threads[&1].marks.len(), 1);
        logs.mend_by_tick(tick_at(30), 0);
        logs.mend_by_tick(tick_at(34), 0);
        let marks = logs.threads[&1].marks.iter();
        let marks: Vec<_> = marks.map(|it| (it.time / MILLISECOND, it.transition)).collect();
        assert_eq!(marks, [(10, off), (26, Transition::On)]);
    }

    #[test]
    fn no_gap_is_ever_taken_for_a_time_that_was_seen() {
        let mut logs = Logs::default();
        (0..500).for_each(|n| logs.add_gap(Span { from: 10 * n, to: 10 * n + 5 }));
        let parts = logs.whole_parts(Span { from: 0, to: 5000 });
        assert!(parts.len() == MAX_GAPS && parts.iter().all(|part| part.from % 10 == 5));
    }
}
