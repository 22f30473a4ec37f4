//! A copy of an automatic capture, kept on disk while the capture itself waits for its seconds
//! after. Those are when a watchdog resets the device. Only recovery ever publishes it.

use crate::history::{by_preference, Gathered, History, Sources};
use crate::image::Images;
use crate::model::proto::manifest::{Clocks, Manifest};
use crate::model::{IntMap, Kept, Nanos, Result, Sample, StopReason, Tick};
use crate::perf::Tally;
use crate::sampler::Setup;
use crate::session::manifest::{self, SessionOutcome};
use crate::store::{Draft, Writer, WriterLimits};
use crate::sys::clock::{self, CpuAccount};
use crate::timeline::Parts;
use std::sync::Arc;

pub struct EarlyCopy {
    writer: Writer,
    images: Arc<Images>,
    kernel_text: Option<u64>,
    setup: Setup,
    start: Clocks,
    pub timeline: Option<Parts>,
    tally: Tally,
    /// When history was last asked, and the time of each thread's last sample in the copy.
    asked: Nanos,
    written: IntMap<u32, Nanos>,
}

impl EarlyCopy {
    /// Writes the history so far.
    pub fn start(
        draft: Draft,
        sources: &Sources,
        mut manifest: Manifest,
        history: &History,
        max_file_bytes: u64,
        account: CpuAccount,
    ) -> Result<Self> {
        let images = history.sources.images();
        let asked = clock::monotonic();
        let kernel_text = history.kernel_text();
        let mut gathered = sources.gather(sources.from, history, &images, kernel_text)?;
        gathered.trim(max_file_bytes, sources.focus, kernel_text);
        gathered.write_to(&mut manifest);
        let Gathered { samples, setup: all, .. } = &gathered;
        // Unlike the capture's, its events are chosen before all its samples are known.
        let mut order = by_preference(samples);
        let rest: Vec<_> = (0..all.events.len()).filter(|it| !order.contains(it)).collect();
        order.extend(rest);
        let events = order.into_iter().filter_map(|index| all.events.get(index).cloned());
        let setup = Setup { events: events.collect(), ..all.clone() };

        manifest::of_history(
            &mut manifest,
            samples,
            &setup,
            history.config.system_wide_hz,
            max_file_bytes,
        );
        // The rest comes with each progress, since triggers may yet be merged.
        manifest.triggers.clear();
        let start = manifest.start.get_or_default().clone();
        let limits = WriterLimits { file_bytes: max_file_bytes, queue_bytes: max_file_bytes };
        let layout = setup.layout();
        let writer = Writer::start(
            draft.into(),
            layout,
            manifest,
            kernel_text,
            images.clone(),
            limits,
            account,
        )?;
        let mut copy = Self {
            writer,
            images,
            kernel_text,
            setup,
            start,
            timeline: None,
            tally: Tally::default(),
            asked,
            written: IntMap::default(),
        };
        copy.append(gathered);
        Ok(copy)
    }

    /// Adds what has been sampled since.
    pub fn extend(&mut self, sources: &Sources, history: &History) -> Result<()> {
        let from = std::mem::replace(&mut self.asked, clock::monotonic());
        sources
            .gather(from, history, &self.images, self.kernel_text)
            .map(|gathered| self.append(gathered))
    }

    fn append(&mut self, Gathered { samples, setup, tally, .. }: Gathered) {
        self.tally.withheld_samples += tally.withheld_samples;
        self.tally.absorb(tally);
        let own = |(event, _): &(crate::pmu::Event, _)| {
            self.setup.events.iter().position(|(own, _)| own.name == event.name)
        };
        let own_events: Vec<_> = setup.events.iter().map(own).collect();
        let earlier = self.written.clone();
        let is_new =
            |kept: &&Kept| earlier.get(&kept.tick.tid).is_none_or(|&last| kept.tick.time > last);
        for kept in samples.iter().filter(is_new) {
            self.written.insert(kept.tick.tid, kept.tick.time);
            match own_events.get(usize::from(kept.tick.event)) {
                Some(&Some(event)) => {
                    let tick = Tick { event: event as u8, ..kept.tick };
                    self.writer.push(&Sample { tick, ..kept.sample() });
                }
                _ => self.tally.lost_samples += 1,
            }
        }
    }

    /// Puts it all on the disk. `progress` has the triggers so far.
    pub fn save(&mut self, mut progress: Manifest) {
        progress.start = Some(self.start.clone()).into();
        progress.timeline = self.timeline.as_mut().and_then(Parts::take).into();
        let Self { setup, tally, .. } = &*self;
        let counts = &self.writer.counts();
        SessionOutcome { reason: StopReason::Interrupted, setup, tally, counts, targets: &[] }
            .write_to(&mut progress);

        progress.clear_empty_reason();
        self.writer.save(progress);
    }

    /// Its files are gone when this returns.
    pub fn discard(self) {
        drop(self.writer.finish());
    }
}
