//! Collects the history around a trigger from the watches and the system-wide rings.

use super::background::Reader;
use super::keeper::History;
use super::watch::Watch;
use crate::image::Images;
use crate::model::{Gate, IntMap, Keeper, Kept, Nanos, Result, Stack, Tick};
use crate::perf::Tally;
use crate::pmu::Event;
use crate::sampler::Setup;
use crate::session::Requester;
use crate::sys::perf::Attr;
use std::sync::Arc;
use std::time::Duration;

const WATCH_PATIENCE: Duration = Duration::from_secs(2);

/// The events' places while samples are gathered: those of `Setup::of_history`, then the counter
/// that system-wide history may use.
const TIMER: usize = 0;
const ASLEEP: usize = 1;
const RUNNABLE: usize = 2;
const COUNTER: usize = 3;

/// What one automatic capture draws on, beside the standing history.
pub struct Sources {
    pub requester: Requester,
    pub gate: Option<Gate>,
    pub from: Nanos,
    /// Started for its seconds after.
    pub recorded: Vec<Arc<Watch>>,
}

/// Samples from every source, in time order, none covering a moment that another covers.
#[derive(Default)]
pub struct Gathered {
    pub samples: Vec<Kept>,
    pub setup: Setup,
    pub tally: Tally,
    /// For each thread, the times that a better source already covers.
    covered: IntMap<u32, Vec<(Nanos, Nanos)>>,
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
        let snapshots = history.snapshots();
        let mut gathered = Gathered { setup: Setup::of_history(), ..Gathered::default() };
        let mut verdicts = IntMap::default();
        for mut excerpt in
            asked.iter().filter_map(|answer| answer.recv_timeout(WATCH_PATIENCE).ok())
        {
            // A watch has checked for its owner, who may be allowed more than this capture's.
            let allows = |pid| {
                self.gate
                    .as_ref()
                    .map_or(Some(true), |gate| gate(pid))
                    .unwrap_or(!self.requester.restricted)
            };
            let offered = excerpt.samples.len();
            excerpt.samples.retain(|kept| {
                *verdicts.entry(kept.tick.pid).or_insert_with(|| allows(kept.tick.pid))
            });
            gathered.tally.withheld_samples += (offered - excerpt.samples.len()) as u64;
            gathered.tally.absorb(excerpt.tally);
            if hide_kernel {
                hide_kernel_frames(&mut excerpt.samples);
            }
            gathered.add(excerpt.samples);
        }
        for snapshot in snapshots {
            let event = gathered.place_of(&snapshot.event, snapshot.attr);
            let Gathered { samples, covered, tally, .. } = &mut gathered;
            let sources = history.sources.clone();
            let reader =
                Reader { sources, images: images.clone(), gate: self.gate.clone(), hide_kernel };
            let mut keeper = Keeper::default();
            snapshot.replay(
                from,
                reader,
                |tick| !is_covered(covered, tick),
                tally,
                &mut |sample| {
                    samples
                        .push(Kept { tick: Tick { event, ..sample.tick }, ..keeper.keep(sample) });
                },
            )?;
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

    fn add(&mut self, mut samples: Vec<Kept>) {
        let mut spans = IntMap::<u32, (Nanos, Nanos)>::default();
        for Tick { tid, time, period, .. } in samples.iter().map(|kept| kept.tick) {
            let span = spans.entry(tid).or_insert((time, time));
            *span = (span.0.min(time.saturating_sub(period)), span.1.max(time));
        }
        samples.retain(|kept| !is_covered(&self.covered, kept.tick));
        spans.into_iter().for_each(|(tid, span)| self.covered.entry(tid).or_default().push(span));
        self.samples.extend(samples);
    }

    /// Keeps as many as fit, with room left for mappings and names. Says whether that is all.
    pub fn keep_newest(&mut self, max_file_bytes: u64) -> bool {
        let mut room = max_file_bytes / 4 * 3;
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

fn is_covered(covered: &IntMap<u32, Vec<(Nanos, Nanos)>>, tick: Tick) -> bool {
    covered
        .get(&tick.tid)
        .is_some_and(|spans| spans.iter().any(|&(from, to)| (from..=to).contains(&tick.time)))
}

/// The events to keep. Readers show a file's first, so it should have samples, and be of running.
pub fn by_preference(samples: &[Kept]) -> Vec<usize> {
    let has = |&event: &usize| samples.iter().any(|kept| usize::from(kept.tick.event) == event);
    let mut events: Vec<_> = [TIMER, COUNTER, ASLEEP, RUNNABLE].into_iter().filter(has).collect();
    if events.first().is_none_or(|first| [ASLEEP, RUNNABLE].contains(first)) {
        events.insert(0, TIMER);
    }
    events
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn two_snapshots_of_cycles_share_one_event() {
        let mut gathered = Gathered { setup: Setup::of_history(), ..Gathered::default() };
        let places = [Event::CYCLES, Event::CPU_CLOCK, Event::CYCLES]
            .map(|event| usize::from(gathered.place_of(&event, event.attr())));
        assert_eq!(places, [COUNTER, TIMER, COUNTER]);
    }
}
