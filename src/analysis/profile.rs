//! One event's samples from one or more files, summed by thread and stack.

use std::path::PathBuf;

use super::catalog::{Catalog, FrameId};
use super::read::{Recording, Sample, Thread};
use crate::model::{printable_path, IntMap, Result};

#[derive(Clone, Copy, Debug, Default, PartialEq, Eq)]
pub struct Tally {
    pub samples: u64,
    /// Summed periods.
    pub weight: u64,
}

impl Tally {
    pub fn add(&mut self, other: Self) {
        self.samples += other.samples;
        self.weight = self.weight.saturating_add(other.weight);
    }
}

#[derive(Default)]
pub struct Profile {
    pub catalog: Catalog,
    pub event: String,
    pub total: Tally,
    /// Of all the files' events, since a ring does not say whose samples it lost.
    pub lost_samples: u64,
    pub truncated_stacks: u64,
    pub notes: Vec<String>,
    /// Set when there are no samples.
    pub empty_reason: Option<String>,
    stack_numbers: IntMap<Box<[FrameId]>, usize>,
    tallies: IntMap<(Thread, usize), Tally>,
}

impl Profile {
    /// Without an `event`, takes the first file's first. Every file must have it: the periods of
    /// two events do not add up.
    pub fn load(paths: &[PathBuf], event: Option<&str>, shows_art_frames: bool) -> Result<Self> {
        let (mut profile, mut catalog) = (Self::default(), Catalog::default());
        let mut wanted = event.map(str::to_owned);
        let mut empty_reasons = Vec::new();
        for path in paths {
            let mut recording = Recording::open(path)?;
            recording.shows_art_frames = shows_art_frames;
            let event = wanted.as_deref().map_or(Ok(0), |name| recording.find_event(name))?;
            if profile.event.is_empty() {
                profile.event.clone_from(&recording.events()[event]);
                wanted = Some(profile.event.clone());
            }
            let summary = recording.read(&mut catalog, |sample| {
                if sample.event == event {
                    profile.add(sample);
                }
            })?;
            let attributed = |text: String| match paths {
                [_] => text,
                _ => format!("{}: {text}", printable_path(path)),
            };
            profile.lost_samples = profile.lost_samples.saturating_add(summary.lost_samples);
            empty_reasons.extend(summary.empty_reason(event).map(attributed));
            profile.notes.extend(summary.notes.into_iter().map(attributed));
        }
        if profile.total.samples == 0 {
            profile.empty_reason = Some(empty_reasons.join("; "));
        } else {
            profile.notes.extend(empty_reasons);
        }
        Ok(Self { catalog, ..profile })
    }

    fn add(&mut self, sample: &Sample) {
        let stack = self.stack_numbers.get(sample.frames).copied().unwrap_or_else(|| {
            let next = self.stack_numbers.len();
            self.stack_numbers.insert(sample.frames.into(), next);
            next
        });
        let tally = Tally { samples: 1, weight: sample.period };
        self.tallies.entry((sample.thread, stack)).or_default().add(tally);
        self.total.add(tally);
        self.truncated_stacks += u64::from(sample.is_truncated());
    }

    /// Each thread's distinct stacks, leaf first, in no particular order.
    pub fn stacks(&self) -> impl Iterator<Item = (Thread, &[FrameId], Tally)> {
        let mut stacks: Vec<&[FrameId]> = vec![&[]; self.stack_numbers.len()];
        for (frames, &number) in &self.stack_numbers {
            stacks[number] = frames;
        }
        self.tallies.iter().map(move |(&(thread, stack), &tally)| (thread, stacks[stack], tally))
    }
}
