//! Collects the history around a trigger from the watches and the system-wide rings.

use super::background::SnapshotReader;
use super::keeper::History;
use super::standstill::Standstill;
use super::trimming::Focus;
use super::watches::{Watch, WatchState};
use crate::image::Images;
use crate::model::proto::manifest::Manifest;
use crate::model::{
    ErrorKind, Gate, IntMap, Keeper, Kept, Nanos, Result, Sleep, Span, Stack, Tick, WakerKind,
    MILLISECOND,
};
use crate::perf::Tally;
use crate::pmu::Event;
use crate::sampler::{HistoryEvent, Setup};
use crate::sched::Trace;
use crate::session::Requester;
use crate::sys::clock;
use crate::sys::perf::Attr;
use std::sync::mpsc::{Receiver, RecvTimeoutError};
use std::sync::Arc;
use std::time::{Duration, Instant};

pub(super) const WATCH_PATIENCE: Duration = Duration::from_secs(4);

/// What one automatic capture draws on, beside the standing history.
pub struct Sources {
    pub requester: Requester,
    pub gate: Option<Gate>,
    pub from: Nanos,
    pub focus: Focus,
    /// Started for its seconds after.
    pub recorded: Vec<Arc<Watch>>,
    /// Of the processes that have hung.
    pub standstills: Vec<Arc<Standstill>>,
}

/// Samples from every source, in time order, none covering a moment that another covers.
#[derive(Default)]
pub struct Gathered {
    pub samples: Vec<Kept>,
    pub setup: Setup,
    pub tally: Tally,
    /// What the samples lack, beside what the tally counts.
    notes: Vec<String>,
    pub(super) sleeps: Vec<Sleep>,
    traced_tids: Vec<u32>,
    covered: Coverage,
}

/// The times that a better source already covers.
#[derive(Default)]
struct Coverage {
    threads: IntMap<u32, Vec<Span>>,
    everyone: Vec<Span>,
}

impl Coverage {
    fn has_own(&self, tick: Tick) -> bool {
        self.threads
            .get(&tick.tid)
            .is_some_and(|spans| spans.iter().any(|it| it.contains(tick.time)))
    }

    fn has(&self, tick: Tick) -> bool {
        self.has_own(tick) || self.everyone.iter().any(|span| span.contains(tick.time))
    }
}

/// Whether the capture's reader may see a process. A watch has checked for its owner, who may be
/// allowed more.
struct Clearance<'a> {
    sources: &'a Sources,
    verdicts: IntMap<u32, bool>,
}

impl Clearance<'_> {
    fn may_see(&mut self, pid: u32) -> bool {
        let Sources { gate, requester, .. } = self.sources;
        let ask =
            || gate.as_ref().map_or(Some(true), |gate| gate(pid)).unwrap_or(!requester.restricted);
        *self.verdicts.entry(pid).or_insert_with(ask)
    }
}

impl Sources {
    /// With no `kernel_text`, the kernel's frames are hidden.
    pub fn gather(
        &self,
        from: Nanos,
        history: &History,
        images: &Arc<Images>,
        kernel_text: Option<u64>,
    ) -> Result<Gathered> {
        let hide_kernel = kernel_text.is_none();
        let asked: Vec<_> =
            history.watches().iter().chain(&self.recorded).map(|watch| watch.ask(from)).collect();
        let traced = history.tracing.ask(from);
        let snapshots = history.snapshots();
        let mut gathered = Gathered { setup: Setup::of_history(), ..Gathered::default() };
        let mut audience = Clearance { sources: self, verdicts: IntMap::default() };
        let deadline = Instant::now() + WATCH_PATIENCE;
        let trace = gathered.receive(&traced, deadline).unwrap_or_default();
        let (own, others) = gathered.take_trace(trace, &mut audience);
        gathered.add(own, &mut audience);
        for answer in &asked {
            let Some(excerpt) = gathered.receive(answer, deadline) else { continue };
            if excerpt.samples.first().is_some_and(|kept| audience.may_see(kept.tick.pid)) {
                excerpt.notes.into_iter().for_each(|note| gathered.note(note));
            }
            gathered.tally.absorb(excerpt.tally);
            gathered.add(excerpt.samples, &mut audience);
        }
        gathered.add_uncovered(others, &mut audience);
        for row in history.watchlist.rows().iter().filter(|row| self.requester.may_see(row.owner)) {
            let state = &row.status.state;
            let is_held_back =
                matches!(state, WatchState::Refused(it) if it.kind == ErrorKind::Busy);
            if is_held_back || *state == WatchState::Paused {
                gathered.note(format!("A watch was not sampling: {state}."));
            }
        }
        for standstill in &self.standstills {
            gathered.add_standstill(standstill, from, &mut audience);
        }
        if hide_kernel {
            hide_kernel_frames(&mut gathered.samples);
        }
        for snapshot in snapshots {
            if let Some(whole_from) = snapshot.whole_from().filter(|&time| time > from) {
                gathered.note(format!(
                    "A CPU was so busy that its system-wide history reaches back only {} ms.",
                    clock::monotonic().saturating_sub(whole_from) / MILLISECOND
                ));
            }
            let event = gathered.place_of(&snapshot.event, snapshot.attr);
            let Gathered { samples, covered, tally, .. } = &mut gathered;
            let sources = history.sources.clone();
            let reader = SnapshotReader {
                sources,
                images: images.clone(),
                gate: self.gate.clone(),
                hide_kernel,
            };
            let mut keeper = Keeper::default();
            snapshot.replay(from, reader, |tick| !covered.has(tick), tally, &mut |sample| {
                samples.push(Kept { tick: Tick { event, ..sample.tick }, ..keeper.keep(sample) });
            })?;
        }
        gathered.samples.sort_by_key(|kept| kept.tick.time);
        Ok(gathered)
    }
}

impl Gathered {
    fn note(&mut self, note: String) {
        if !self.notes.contains(&note) {
            self.notes.push(note);
        }
    }

    /// None if the watch has no history, or is too slow.
    fn receive<T>(&mut self, answer: &Receiver<T>, deadline: Instant) -> Option<T> {
        let received = answer.recv_timeout(deadline.saturating_duration_since(Instant::now()));
        if matches!(received, Err(RecvTimeoutError::Timeout)) {
            let seconds = WATCH_PATIENCE.as_secs();
            self.note(format!(
                "A watch did not answer within {seconds} s, so its history is missing."
            ));
        }
        received.ok()
    }

    /// Adds the event if it is new. Two snapshots may be of the same one.
    fn place_of(&mut self, event: &Event, attr: Attr) -> u8 {
        let events = &mut self.setup.events;
        let known = events.iter().position(|(known, _)| known.name == event.name);
        known.unwrap_or_else(|| {
            events.push((event.clone(), attr));
            events.len() - 1
        }) as u8
    }

    /// Returns the samples of the watched threads, and those of the others.
    fn take_trace(&mut self, trace: Trace, audience: &mut Clearance) -> (Vec<Kept>, Vec<Kept>) {
        let Trace { samples, mut sleeps, mut threads, alerts, tally, notes } = trace;
        notes
            .into_iter()
            .filter(|(pid, _)| audience.may_see(*pid))
            .for_each(|(_, it)| self.note(it));
        sleeps.retain(|sleep| audience.may_see(sleep.pid));
        for Sleep { waker, .. } in &mut sleeps {
            if waker.pid != 0 && !audience.may_see(waker.pid) {
                *waker = WakerKind::Hidden.into();
            }
        }
        threads.retain(|_, pid| audience.may_see(*pid));
        self.sleeps = sleeps;
        self.traced_tids = threads.keys().copied().collect();
        self.traced_tids.sort_unstable();
        self.covered.everyone = alerts;
        self.tally.absorb(tally);
        samples.into_iter().partition(|kept| threads.contains_key(&kept.tick.tid))
    }

    /// From a source that has all of its threads' time, from their first samples to their last.
    fn add(&mut self, samples: Vec<Kept>, audience: &mut Clearance) {
        let mut spans = IntMap::<u32, Span>::default();
        for Tick { tid, time, period, .. } in samples.iter().map(|kept| kept.tick) {
            let span = Span::ending_at(time, period);
            spans.entry(tid).and_modify(|all| *all = all.joined(span)).or_insert(span);
        }
        self.add_uncovered(samples, audience);
        spans
            .into_iter()
            .for_each(|(tid, span)| self.covered.threads.entry(tid).or_default().push(span));
    }

    fn add_uncovered(&mut self, mut samples: Vec<Kept>, audience: &mut Clearance) {
        let offered = samples.len();
        samples.retain(|kept| audience.may_see(kept.tick.pid));
        self.tally.withheld_samples += (offered - samples.len()) as u64;
        samples.retain(|kept| !self.covered.has_own(kept.tick));
        self.samples.extend(samples);
    }

    fn add_standstill(&mut self, standstill: &Standstill, from: Nanos, audience: &mut Clearance) {
        let is_new =
            |tid, time| time > from && !self.covered.has_own(Tick { tid, time, ..Tick::default() });
        let sleeps = standstill
            .sleeps
            .iter()
            .filter(|it| is_new(it.tid, it.span.to) && audience.may_see(it.pid));
        self.sleeps.extend(sleeps);
        let samples = standstill.samples.iter().filter(|kept| kept.tick.time > from);
        self.add_uncovered(samples.cloned().collect(), audience);
    }

    /// What the samples alone do not say.
    pub fn write_to(&self, manifest: &mut Manifest) {
        manifest.notes.extend(self.notes.iter().cloned());
        manifest.sleeps = self.sleeps.iter().map(Into::into).collect();
        manifest.traced_tids.clone_from(&self.traced_tids);
    }

    pub fn keep_sampled_events(&mut self) {
        let kept_events = by_preference(&self.samples);
        for Kept { tick, .. } in &mut self.samples {
            let index = kept_events.iter().position(|&event| event == usize::from(tick.event));
            tick.event = index.unwrap_or(0) as u8;
        }
        let events = kept_events.into_iter().filter_map(|event| self.setup.events.get(event));
        self.setup.events = events.cloned().collect();
    }
}

/// A watch keeps them, since init may open or close the kernel's symbols while it runs.
fn hide_kernel_frames(samples: &mut [Kept]) {
    let mut keeper = Keeper::default();
    for kept in samples.iter_mut().filter(|kept| !kept.stack.kernel.is_empty()) {
        let hidden = Stack { kernel: vec![Stack::HIDDEN_KERNEL], ..Stack::clone(&kept.stack) };
        kept.stack = keeper.share(&hidden);
    }
}

/// The events to keep. Readers show a file's first, so it should have samples, and be of running.
pub fn by_preference(samples: &[Kept]) -> Vec<usize> {
    use HistoryEvent::*;
    let has = |&event: &usize| samples.iter().any(|kept| usize::from(kept.tick.event) == event);
    let sampled =
        |events: &[HistoryEvent]| events.iter().map(|&it| it as usize).filter(has).collect();
    let mut events: Vec<_> = sampled(&[Running, Counter]);
    // System-wide history is on the timer until it has its counter, and that moment says little.
    let count =
        |event: HistoryEvent| samples.iter().filter(|kept| kept.tick.event == event as u8).count();
    if events.is_empty() {
        events.push(Running as usize);
    } else if count(Asleep) == 0 && count(Running) < count(Counter) / 10 {
        events.reverse();
    }
    [events, sampled(&[Asleep, Runnable, Wakeup])].concat()
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_watch_that_is_too_slow_gets_a_note_and_one_with_no_history_none() {
        let mut gathered = Gathered::default();
        let (watch, answer) = std::sync::mpsc::channel::<()>();
        assert!(gathered.receive(&answer, Instant::now()).is_none());
        assert!(gathered.notes.pop().is_some_and(|note| note.contains("did not answer")));
        drop(watch);
        assert!(gathered.receive(&answer, Instant::now()).is_none() && gathered.notes.is_empty());
    }

    #[test]
    fn two_snapshots_of_cycles_share_one_event() {
        let mut gathered = Gathered { setup: Setup::of_history(), ..Gathered::default() };
        let places = [Event::CYCLES, Event::CPU_CLOCK, Event::CYCLES]
            .map(|event| usize::from(gathered.place_of(&event, event.attr())));
        assert_eq!(
            places,
            [HistoryEvent::Counter, HistoryEvent::Running, HistoryEvent::Counter]
                .map(|it| it as usize)
        );
    }
}
