//! What a sampler missed, and why.

use crate::model::{GapCause, Nanos, SECOND};
use std::collections::VecDeque;

const MAX_LISTED_GAPS: usize = 32;
const SHORTFALLS: usize = 5;

/// A time in which one CPU's samples or records were missed.
#[derive(Clone, Copy, Debug)]
pub struct Gap {
    pub cause: GapCause,
    pub cpu: u32,
    pub from: Nanos,
    pub to: Nanos,
}

#[derive(Clone, Debug, Default)]
pub struct Tally {
    pub lost_samples: u64,
    /// The part of those that each event lost, where the kernel tells.
    pub lost_by_event: Vec<u64>,
    /// Samples of history whose process there was no room to remember.
    pub forgotten_samples: u64,
    pub lost_records: u64,
    pub skipped_records: u64,
    pub withheld_samples: u64,
    pub throttles: u64,
    pub gap_count: u64,
    /// The last few.
    pub gaps: Vec<Gap>,
    /// Samples whose stacks left the known mappings of a process whose own list is closed to us.
    pub blind_samples: u64,
    /// Samples with Java frames that only their process's memory could have named.
    pub samples_without_memory: u64,
    pub joined_stacks: u64,
    pub table_bytes: u64,
    /// For each event, the share of the time that it had a counter, where that is known.
    pub shares_run: Vec<Option<f64>>,
    /// What a launcher went on to run.
    pub command_name: Option<Box<[u8]>>,
}

impl Tally {
    /// What a history keeps count of, second by second.
    fn shortfalls(&mut self) -> [&mut u64; SHORTFALLS] {
        let Self { lost_samples, lost_records, throttles, .. } = self;
        [
            lost_samples,
            lost_records,
            throttles,
            &mut self.blind_samples,
            &mut self.samples_without_memory,
        ]
    }

    pub fn absorb(&mut self, mut other: Self) {
        self.shortfalls().into_iter().zip(other.shortfalls()).for_each(|(own, more)| *own += *more);
        self.forgotten_samples += other.forgotten_samples;
        other.gaps.into_iter().for_each(|gap| self.add_gap(gap));
    }

    pub fn add_gap(&mut self, gap: Gap) {
        self.gap_count += 1;
        if self.gaps.len() == MAX_LISTED_GAPS {
            // Full rings have a count of their own. An offline CPU has no other trace.
            self.gaps.remove(
                self.gaps.iter().position(|gap| gap.cause == GapCause::RingFull).unwrap_or(0),
            );
        }
        self.gaps.push(gap);
    }
}

/// When a tally grew, and by how much, for a history. At most one entry a second.
#[derive(Default)]
pub struct TallyLog {
    entries: VecDeque<Growth>,
    /// As it was last seen.
    latest: Tally,
}

struct Growth {
    time: Nanos,
    counts: [u64; SHORTFALLS],
}

impl TallyLog {
    /// `tally` has all since its sampler started.
    pub fn note(&mut self, time: Nanos, mut tally: Tally) {
        let before = self.latest.shortfalls().map(|count| *count);
        let now = tally.shortfalls().map(|count| *count);
        let mut counts = std::array::from_fn(|index| now[index].saturating_sub(before[index]));
        self.latest = tally;
        if counts == [0; SHORTFALLS] {
            return;
        }
        if self.entries.back().is_some_and(|last| last.time / SECOND == time / SECOND) {
            let earlier = self.entries.pop_back().into_iter().flat_map(|last| last.counts);
            counts.iter_mut().zip(earlier).for_each(|(count, earlier)| *count += earlier);
        }
        self.entries.push_back(Growth { time, counts });
    }

    /// The next tally is another sampler's.
    pub fn start_afresh(&mut self) {
        self.latest = Tally::default();
    }

    pub fn since(&self, from: Nanos) -> Tally {
        let gaps: Vec<_> = self.latest.gaps.iter().filter(|gap| gap.to > from).copied().collect();
        let mut tally = Tally { gap_count: gaps.len() as u64, gaps, ..Tally::default() };
        for growth in self.entries.iter().filter(|growth| growth.time > from) {
            tally.shortfalls().into_iter().zip(growth.counts).for_each(|(all, more)| *all += more);
        }
        tally
    }

    pub fn forget_before(&mut self, horizon: Nanos) {
        self.entries.retain(|growth| growth.time >= horizon);
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn every_loss_in_the_window_counts_however_many_gaps_there_were() {
        let mut log = TallyLog::default();
        for step in 1..10_000 {
            let now = step * SECOND / 100;
            log.note(
                now,
                Tally { lost_samples: 3 * step, blind_samples: step, ..Tally::default() },
            );
            log.forget_before(now.saturating_sub(30 * SECOND));
        }
        let tally = log.since(90 * SECOND - 1);
        assert_eq!((tally.lost_samples, tally.blind_samples), (3000, 1000));
        assert!(log.entries.len() <= 31);
    }

    #[test]
    fn full_rings_do_not_crowd_an_offline_cpu_out_of_the_list() {
        let mut tally = Tally::default();
        for cause in
            [GapCause::RingFull; 40].into_iter().chain([GapCause::CpuOffline, GapCause::RingFull])
        {
            tally.add_gap(Gap { cause, cpu: 1, from: 0, to: 1 });
        }
        assert_eq!((tally.gap_count, tally.gaps.len()), (42, MAX_LISTED_GAPS));
        assert_eq!(tally.gaps[MAX_LISTED_GAPS - 2].cause, GapCause::CpuOffline);
    }
}
