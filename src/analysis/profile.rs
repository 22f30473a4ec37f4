//! The samples of one or more files, named through one catalog.

use std::path::PathBuf;

use super::calls::CountedCalls;
use super::catalog::{Catalog, CatalogFunction, Frame, FrameId, NameId, StackId};
use super::read::{EventLoss, FileSample, SampledThread};
use crate::explain::{length_of, main_trigger, reported_span, State};
use crate::model::proto::manifest::Manifest;
use crate::model::{Error, IntMap, Nanos, WAKEUP};

/// Stands for the events that together cover a thread's time, on a CPU and off.
pub const WALL_CLOCK: &str = "wall-clock";

pub fn is_timer(event: &str) -> bool {
    event.contains("-clock")
}

/// Whether a sample of it is a time off a CPU, which ends at the sample's own.
pub fn is_span(event: &str) -> bool {
    State::of_event(event).is_off_cpu()
}

/// The time that a sample's period covers.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Extent {
    /// None: the sample counts whole, or not at all.
    Instant,
    UpToSample,
    FromSample,
}

#[derive(Clone, Copy, Debug, Default, PartialEq)]
pub struct SampleSum {
    pub samples: u64,
    /// Summed periods.
    pub weight: u64,
    /// Their summed squares, which give the noise in `weight`.
    pub squares: f64,
    /// The part of those that is of random samples. A time off a CPU is a measurement.
    pub drawn_squares: f64,
}

impl SampleSum {
    pub fn of(period: u64, is_span: bool) -> Self {
        let squares = (period as f64).powi(2);
        Self {
            samples: 1,
            weight: period,
            squares,
            drawn_squares: if is_span { 0.0 } else { squares },
        }
    }

    pub fn add(&mut self, other: Self) {
        self.samples += other.samples;
        self.weight = self.weight.saturating_add(other.weight);
        self.squares += other.squares;
        self.drawn_squares += other.drawn_squares;
    }
}

impl std::iter::Sum for SampleSum {
    fn sum<I: Iterator<Item = Self>>(parts: I) -> Self {
        let mut all = Self::default();
        parts.for_each(|part| all.add(part));
        all
    }
}

/// One thread's samples with one stack.
#[derive(Clone, Copy)]
pub struct Sum {
    pub thread: SampledThread,
    pub stack: StackId,
    pub tally: SampleSum,
}

/// What one file gave.
pub struct Source {
    pub path: PathBuf,
    /// Only profilerd's captures have one.
    pub manifest: Option<Manifest>,
    pub is_summary: bool,
    /// The names that `Sample::event` indexes.
    pub events: Vec<String>,
    /// The index of the profile's event.
    pub event: usize,
    /// From simpleperf's `--trace-offcpu`: a sample weighs the time until its thread's next.
    pub is_wall_clock: bool,
    /// When recording began, on the samples' clock. In another recorder's file, its first sample.
    pub start: Nanos,
    /// Of the profile's event.
    pub sums: Vec<Sum>,
    /// Of every event, in time order. Empty unless they were asked for.
    pub samples: Vec<FileSample>,
    /// How long a span had lasted when recording began, by its thread's id and its time. Its period
    /// leaves that out.
    pub before_start: IntMap<(u32, Nanos), Nanos>,
}

impl Source {
    /// Whether each event's samples say what their thread did, and for how long. No moment may
    /// count twice: a session's events all sample the same time, whereas history's share it out.
    pub fn events_that_tell_time(&self) -> Vec<bool> {
        let manifest = self.manifest.as_ref();
        let is_history = manifest.is_some_and(|it| !it.triggers.is_empty());
        let has_rate = manifest.is_some_and(|it| it.settings.frequency_hz() > 0);
        let timer = self.events.iter().position(|it| is_timer(it));
        let cycles = self.events.iter().position(|it| has_rate && it.contains("cycles"));
        let running = timer.or(cycles).filter(|_| !self.is_wall_clock);
        let tells = |(index, name): (usize, &String)| {
            (is_history && name != WAKEUP) || running == Some(index) || is_span(name)
        };
        self.events.iter().enumerate().map(tells).collect()
    }

    /// By event.
    pub fn extents(&self) -> Vec<Extent> {
        let extent = |event: &String| match is_span(event) {
            _ if self.is_wall_clock => Extent::FromSample,
            true => Extent::UpToSample,
            false => Extent::Instant,
        };
        self.events.iter().map(extent).collect()
    }

    /// When the time that samples may stand for begins. A capture holds all of its stall.
    pub fn earliest(&self) -> Option<Nanos> {
        let manifest = self.manifest.as_ref().filter(|_| !self.is_summary)?;
        let stall =
            main_trigger(&manifest.triggers).map(reported_span).filter(|it| it.length() > 0);
        Some(manifest.start.monotonic_ns?.min(stall.map_or(Nanos::MAX, |it| it.from)))
    }

    /// The time that a sample of such an event stands for.
    pub fn length(&self, sample: &FileSample) -> Nanos {
        let event = &self.events[sample.event];
        self.manifest.as_ref().map_or(sample.period, |it| length_of(event, sample.period, it))
    }
    pub(super) fn translate(&mut self, name: impl Fn(NameId) -> NameId, stacks: &[StackId]) {
        let sums = self.sums.iter_mut().map(|it| (&mut it.thread, &mut it.stack));
        let samples = self.samples.iter_mut().map(|it| (&mut it.thread, &mut it.stack));
        for (thread, stack) in sums.chain(samples) {
            thread.name = name(thread.name);
            thread.process_name = name(thread.process_name);
            *stack = stacks[stack.index()];
        }
    }
}

#[derive(Default)]
pub struct Profile {
    pub catalog: Catalog,
    pub sources: Vec<Source>,
    /// The files that could not be read, and why.
    pub skipped: Vec<(PathBuf, Error)>,
    pub event: String,
    /// The files' other events that have samples.
    pub other_events: Vec<String>,
    /// Empty unless they were asked for.
    pub calls: Vec<CountedCalls>,
    /// Of `event`, after filters.
    pub total: SampleSum,
    /// The samples that filters left out.
    pub filtered_samples: u64,
    /// Of all the files' events.
    pub lost_samples: u64,
    /// Of `event`.
    pub loss: EventLoss,
    pub truncated_stacks: u64,
    /// Whether a vmlinux or a module from `--symbols` has named any frame.
    pub has_used_kernel_files: bool,
    pub notes: Vec<String>,
    /// Set when there are no samples.
    pub empty_reason: Option<String>,
}

impl Profile {
    /// Each file's threads and stacks, leaf first. One stack may come several times.
    pub fn stacks(&self) -> impl Iterator<Item = (SampledThread, &[FrameId], SampleSum)> {
        let sums = self.sources.iter().flat_map(|source| &source.sums);
        sums.map(|sum| (sum.thread, &self.catalog[sum.stack], sum.tally))
    }

    /// Each stack once, whichever threads and files had it.
    pub fn distinct_stacks(&self) -> impl Iterator<Item = (&[FrameId], SampleSum)> {
        let mut by_index = Vec::<Option<(StackId, SampleSum)>>::new();
        for sum in self.sources.iter().flat_map(|source| &source.sums) {
            by_index.resize(by_index.len().max(sum.stack.index() + 1), None);
            by_index[sum.stack.index()]
                .get_or_insert((sum.stack, SampleSum::default()))
                .1
                .add(sum.tally);
        }
        by_index.into_iter().flatten().map(|(stack, tally)| (&self.catalog[stack], tally))
    }

    /// Gives each function the name that `rename` has for it, if any.
    pub fn rename<'a>(&mut self, rename: impl Fn(&str) -> Option<&'a str>) {
        let catalog = &mut self.catalog;
        let mut frames: Vec<_> = catalog.frames().map(|frame| vec![frame]).collect();
        for frame in frames.iter_mut().flatten() {
            let function = catalog[catalog.function_of(*frame)];
            let Some(name) = rename(&catalog[function.symbol]) else { continue };
            let symbol = catalog.name(name);
            let function = catalog.function(CatalogFunction { symbol, ..function });
            *frame = catalog.frame(Frame { function, ..catalog[*frame] });
        }
        let stacks = catalog.replace_frames(&frames, None);
        self.sources.iter_mut().for_each(|source| source.translate(|name| name, &stacks));
    }

    /// Whether simpleperf's time off a CPU is in it, under the name of a timer.
    pub fn hides_sleep(&self) -> bool {
        self.event != WALL_CLOCK && self.sources.iter().any(|source| source.is_wall_clock)
    }

    pub fn percent(&self, part: SampleSum) -> f64 {
        100.0 * part.weight as f64 / self.total.weight.max(1) as f64
    }

    /// Whether weights are nanoseconds, and not counts of events.
    pub fn counts_time(&self) -> bool {
        is_timer(&self.event) || is_span(&self.event)
    }
}
