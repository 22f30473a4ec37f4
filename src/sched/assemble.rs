//! Makes a capture's samples, and its list of sleeps, from the threads' logs.

use super::feeds::ALERT_PERIOD;
use super::grain::Grain;
use super::habits::SiteId;
use super::log::{Logs, Occasion, ThreadLog};
use super::records::Records;
use super::states::{shot_on_return, stretches, Phase, Stretch, MAX_TICK};
use super::watcher::Watcher;
use crate::model::{
    Cut, IntMap, IntSet, Keeper, Kept, Nanos, Sample, Sleep, Span, Stack, Tick, Waker, WakerKind,
    MILLISECOND,
};
use crate::perf::Tally;
use crate::process::{Scope, Subject};
use crate::sampler::HistoryEvent;
use std::cmp::Reverse;

const MAX_SLEEPS: usize = 8192;
const MAX_CHAIN_THREADS: usize = 32;
/// A waker joins the capture once threads have waited this long for it.
const MIN_WAITED: Nanos = 4 * MILLISECOND;
/// A usual sleep is listed only from this length on.
const LONG_SLEEP: Nanos = 24 * MILLISECOND;

#[derive(Default)]
pub struct Trace {
    /// Their events are `HistoryEvent`s.
    pub samples: Vec<Kept>,
    pub sleeps: Vec<Sleep>,
    /// The watched threads, each with its pid.
    pub threads: IntMap<u32, u32>,
    /// The times in which every thread that ran was sampled.
    pub alerts: Vec<Span>,
    pub tally: Tally,
    /// What the samples lack, each with the pid that it is about.
    pub notes: Vec<(u32, String)>,
}

pub struct Assembly<'a> {
    records: &'a Records,
    scope: &'a mut Scope,
    span: Span,
    keeper: Keeper,
    /// For each thread, a sample with its names and no call stack. None if it may not be seen.
    blanks: IntMap<u32, Option<Kept>>,
    trace: Trace,
}

/// The thread whose log is being read.
#[derive(Clone, Copy)]
struct LoggedThread<'a> {
    pid: u32,
    tid: u32,
    log: &'a ThreadLog,
}

impl<'a> Assembly<'a> {
    pub fn new(records: &'a Records, scope: &'a mut Scope, span: Span, alerts: Vec<Span>) -> Self {
        let remembered = span.within(Span { from: records.others.horizon, to: span.to });
        let whole = |alert: Span| records.others.whole_parts(alert.within(remembered));
        let trace =
            Trace { alerts: alerts.into_iter().flat_map(whole).collect(), ..Trace::default() };
        Self { records, scope, span, keeper: Keeper::default(), blanks: IntMap::default(), trace }
    }

    pub fn run(mut self) -> Trace {
        let Records { watchers, watched, others, skips } = self.records;
        for (&tid, watcher) in watchers {
            self.trace.threads.insert(tid, watcher.pid);
            let seen = Span { to: watcher.watched.to.min(self.span.to), ..watcher.watched };
            let untraced = watcher.coarse_times.iter().filter(|it| it.grain == Grain::Timer);
            let untraced = untraced.map(|it| it.span);
            let windows =
                watched.whole_parts(seen).into_iter().flat_map(|it| it.without(untraced.clone()));
            // Behind a watched thread's filter, no skip can be noticed.
            self.add_thread(watcher.pid, tid, watched, &Vec::from_iter(windows), &|time| time);
            if let Some(log) = watched.threads.get(&tid) {
                untraced.for_each(|span| self.add_ticks(log, span));
            }
            self.note_coarse_times(tid, watcher);
        }
        let mut done: IntSet<u32> = watchers.keys().copied().collect();
        let alerts = self.trace.alerts.clone();
        for _ in 0..MAX_CHAIN_THREADS {
            let Some(Waker { pid, tid, .. }) = self.most_awaited(&done) else { break };
            done.insert(tid);
            self.add_thread(pid, tid, others, &alerts, &|time| skips.whole_since(time));
        }
        // Any of the rest may have held a CPU that one of those waited for.
        for (_, log) in others.threads.iter().filter(|(tid, _)| !done.contains(tid)) {
            alerts.iter().for_each(|&alert| self.add_ticks(log, alert));
        }
        self.trace.sleeps.sort_by_key(|sleep| Reverse(sleep.span.length()));
        self.trace.sleeps.truncate(MAX_SLEEPS);
        self.trace.sleeps.sort_by_key(|sleep| sleep.span.to);
        self.add_wakeups();
        self.trace
    }

    /// For a time in which only a timer saw the thread, or two timers did.
    fn add_ticks(&mut self, log: &ThreadLog, span: Span) {
        let mut last = 0;
        for shot in log.ticks_in(span) {
            let Tick { time, cpu, .. } = shot.tick;
            let period = ALERT_PERIOD.min(time - std::mem::replace(&mut last, time));
            self.push(shot, HistoryEvent::Running, Span::ending_at(time, period), cpu);
        }
    }

    fn note_coarse_times(&mut self, tid: u32, watcher: &Watcher) {
        let whole = self.span.within(watcher.watched);
        for (grain, lack) in [
            (Grain::SleepStacks, "its waits for a disk or a CPU have no call stacks of their own"),
            (Grain::States, "its waits have no call stacks of their own"),
            (Grain::Timer, "it was only sampled while it ran"),
        ] {
            let times = watcher.coarse_times.iter().filter(|it| it.grain == grain);
            let millis = times.map(|it| it.span.overlap(whole)).sum::<Nanos>() / MILLISECOND;
            let note = format!(
                "Thread {tid} switched too often to be followed in full without slowing it: for {millis} ms {lack}."
            );
            self.trace.notes.extend((millis > 0).then_some((watcher.pid, note)));
        }
    }

    fn most_awaited(&self, done: &IntSet<u32>) -> Option<Waker> {
        let mut waited = IntMap::<u32, (Nanos, Waker)>::default();
        let is_new = |sleep: &&Sleep| sleep.waker.tid != 0 && !done.contains(&sleep.waker.tid);
        for sleep in self.trace.sleeps.iter().filter(is_new) {
            let in_alerts = self.trace.alerts.iter().map(|alert| alert.overlap(sleep.span));
            waited.entry(sleep.waker.tid).or_insert((0, sleep.waker)).0 += in_alerts.sum::<Nanos>();
        }
        let (time, waker) = waited.into_values().max()?;
        (time >= MIN_WAITED).then_some(waker)
    }

    /// The windows are the times in which all its marks were seen.
    fn add_thread(
        &mut self,
        pid: u32,
        tid: u32,
        logs: &'a Logs,
        windows: &[Span],
        whole_since: &dyn Fn(Nanos) -> Nanos,
    ) {
        let Some(log) = logs.threads.get(&tid) else { return };
        let thread = LoggedThread { pid, tid, log };
        for &window in windows {
            self.add_stretches(thread, &stretches(log, window, whole_since));
        }
    }

    fn add_stretches(&mut self, thread: LoggedThread<'a>, stretches: &[Stretch]) {
        let Some(blank) = self.blank(thread.pid, thread.tid) else { return };
        let mut unsampled = 0;
        let mut left_with = None;
        for (index, &Stretch { span, cpu, phase }) in stretches.iter().enumerate() {
            let own_shot = || thread.log.shot_at(span.from, Occasion::Leaving);
            match phase {
                Phase::Running => {
                    self.add_running(thread, &blank, Stretch { span, cpu, phase }, &mut unsampled);
                    left_with = None;
                }
                Phase::Runnable => {
                    let shot = left_with.or_else(own_shot).unwrap_or(&blank);
                    self.push(shot, HistoryEvent::Runnable, span, cpu);
                }
                Phase::Asleep(state, waker) => {
                    left_with =
                        own_shot().or_else(|| shot_on_return(thread.log, &stretches[index..]));
                    self.push(left_with.unwrap_or(&blank), HistoryEvent::Asleep, span, cpu);
                    let LoggedThread { pid, tid, .. } = thread;
                    self.list(
                        Sleep { pid, tid, span, state, waker, is_snapshot: false },
                        left_with,
                    );
                }
            }
        }
    }

    /// Each tick stands for the time that the thread has run since the last, so that the sum is true.
    fn add_running(
        &mut self,
        thread: LoggedThread,
        blank: &Kept,
        stretch: Stretch,
        unsampled: &mut Nanos,
    ) {
        let mut counted_until = stretch.span.from;
        for tick in thread.log.ticks_in(stretch.span) {
            let Tick { time, cpu, .. } = tick.tick;
            let ran =
                std::mem::take(unsampled) + time - std::mem::replace(&mut counted_until, time);
            let span = Span::ending_at(time, ran.min(MAX_TICK));
            self.push(
                blank,
                HistoryEvent::Running,
                Span::ending_at(span.from, ran - span.length()),
                cpu,
            );
            self.push(tick, HistoryEvent::Running, span, cpu);
        }
        *unsampled += stretch.span.to - counted_until;
        if *unsampled > MAX_TICK {
            let span = Span::ending_at(stretch.span.to, std::mem::take(unsampled));
            self.push(blank, HistoryEvent::Running, span, stretch.cpu);
        }
    }

    fn list(&mut self, mut sleep: Sleep, shot: Option<&Kept>) {
        let is_long = sleep.span.length() >= LONG_SLEEP || sleep.waker.kind == WakerKind::NotYet;
        let habits = self.records.watchers.get(&sleep.tid).map(|watcher| &watcher.habits);
        let is_usual =
            || habits.zip(shot).is_some_and(|(it, shot)| it.is_usual(SiteId::of(&shot.stack)));
        if sleep.span.to > self.span.from && (is_long || !is_usual()) {
            if sleep.waker.tid != 0 && self.blank(sleep.waker.pid, sleep.waker.tid).is_none() {
                sleep.waker = WakerKind::Hidden.into();
            }
            self.trace.sleeps.push(sleep);
        }
    }

    /// With no call stack, a wakeup still gives the waker its name.
    fn add_wakeups(&mut self) {
        let Records { watched, others, .. } = self.records;
        let mut named = IntSet::default();
        for Sleep { span, waker, .. } in self.trace.sleeps.clone() {
            let logs =
                [watched, others].into_iter().filter_map(|logs| logs.threads.get(&waker.tid));
            let shot = { logs }.find_map(|log| log.shot_at(span.to, Occasion::Waking)).cloned();
            let is_first = waker.tid != 0 && named.insert(waker.tid);
            if let Some(shot) =
                shot.or_else(|| is_first.then(|| self.blank(waker.pid, waker.tid))?)
            {
                self.push(&shot, HistoryEvent::Wakeup, Span::ending_at(span.to, 1), shot.tick.cpu);
            }
        }
    }

    fn push(&mut self, shot: &Kept, event: HistoryEvent, span: Span, cpu: u32) {
        let period = span.overlap(self.span);
        if period > 0 {
            let tick = Tick { time: span.to, cpu, period, event: event as u8, ..shot.tick };
            self.trace.samples.push(Kept { tick, ..shot.clone() });
        }
    }

    fn blank(&mut self, pid: u32, tid: u32) -> Option<Kept> {
        let Self { records, scope, keeper, blanks, .. } = self;
        let stack = &Stack { cut: Some(Cut::NoSwitchSample), ..Stack::default() };
        let tick = Tick { pid, tid, ..Tick::default() };
        let make = || {
            let logs = [&records.watched, &records.others];
            // A thread that has exited has its names only there.
            if let Some(shot) = logs.iter().find_map(|logs| logs.threads.get(&tid)?.shots.back()) {
                return Some(Kept { stack: keeper.share(stack), ..shot.clone() });
            }
            let subject = scope.subject(tick, &mut Tally::default())?;
            let Subject { space, process_name, thread_name, .. } = subject;
            Some(keeper.keep(&Sample { tick, process_name, thread_name, space, stack }))
        };
        blanks.entry(tid).or_insert_with(make).clone()
    }
}
