//! Collects the history around a trigger from the watches and the system-wide rings.

use super::background::SnapshotReader;
use super::keeper::History;
use super::standstill::Standstill;
use super::watch::Watch;
use crate::image::Images;
use crate::model::proto::manifest::Manifest;
use crate::model::{
    Gate, IntMap, Keeper, Kept, Nanos, Result, Sleep, Span, Stack, Tick, WakerKind,
};
use crate::perf::Tally;
use crate::pmu::Event;
use crate::sampler::{HistoryEvent, Setup};
use crate::sched::Trace;
use crate::session::Requester;
use crate::sys::perf::Attr;
use std::sync::Arc;
use std::time::Duration;

pub(super) const WATCH_PATIENCE: Duration = Duration::from_secs(2);

/// What one automatic capture draws on, beside the standing history.
pub struct Sources {
    pub requester: Requester,
    pub gate: Option<Gate>,
    pub from: Nanos,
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
    sleeps: Vec<Sleep>,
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
        let trace = traced.recv_timeout(WATCH_PATIENCE).unwrap_or_default();
        let (own, others) = gathered.take_trace(trace, &mut audience);
        gathered.add(own, &mut audience);
        for excerpt in asked.iter().filter_map(|answer| answer.recv_timeout(WATCH_PATIENCE).ok()) {
            gathered.tally.absorb(excerpt.tally);
            gathered.add(excerpt.samples, &mut audience);
        }
        gathered.add_uncovered(others, &mut audience);
        for standstill in &self.standstills {
            gathered.add_standstill(standstill, from, &mut audience);
        }
        if hide_kernel {
            hide_kernel_frames(&mut gathered.samples);
        }
        for snapshot in snapshots {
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
        let Trace { samples, mut sleeps, mut threads, alerts, tally } = trace;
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
    pub fn write_sleeps_to(&self, manifest: &mut Manifest) {
        manifest.sleeps = self.sleeps.iter().map(Into::into).collect();
        manifest.traced_tids.clone_from(&self.traced_tids);
    }

    /// Keeps as many as fit, with room left for mappings and names. Says whether that is all.
    pub fn keep_newest(&mut self, max_file_bytes: u64) -> bool {
        const SLEEP_BYTES: u64 = 80;
        let most_sleeps = (max_file_bytes / 8 / SLEEP_BYTES) as usize;
        self.sleeps.drain(..self.sleeps.len().saturating_sub(most_sleeps));
        let mut room = max_file_bytes / 4 * 3 - SLEEP_BYTES * self.sleeps.len() as u64;
        let bytes = |kept: &Kept| 88 + 8 * (kept.stack.kernel.len() + kept.stack.user.len()) as u64;
        let fits = |kept: &Kept| room.checked_sub(bytes(kept)).map(|rest| room = rest);
        let surplus = self.samples.len() - self.samples.iter().rev().map_while(fits).count();
        self.samples.drain(..surplus);
        surplus == 0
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
