//! What a sampler missed, and why.

use crate::model::{GapCause, Nanos, SECOND};
use std::collections::VecDeque;

const MAX_LISTED_GAPS: usize = 32;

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
    pub fn gaps_since(&self, from: Nanos) -> Self {
        let gaps: Vec<_> = self.gaps.iter().filter(|gap| gap.to > from).copied().collect();
        Self { gap_count: gaps.len() as u64, gaps, ..Self::default() }
    }

    pub fn absorb(&mut self, other: Self) {
        self.lost_samples += other.lost_samples;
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

/// When samples were found to be lost, and how many, for a history. At most one entry a second.
#[derive(Default)]
pub struct Losses(VecDeque<Loss>);

struct Loss {
    time: Nanos,
    samples: u64,
}

impl Losses {
    pub fn add(&mut self, time: Nanos, samples: u64) {
        match self.0.back_mut() {
            _ if samples == 0 => {}
            Some(last) if last.time / SECOND == time / SECOND => {
                *last = Loss { time, samples: last.samples.saturating_add(samples) }
            }
            _ => self.0.push_back(Loss { time, samples }),
        }
    }

    pub fn since(&self, from: Nanos) -> u64 {
        self.0.iter().filter(|loss| loss.time > from).map(|loss| loss.samples).sum()
    }

    pub fn forget_before(&mut self, horizon: Nanos) {
        self.0.retain(|loss| loss.time >= horizon);
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn every_loss_in_the_window_counts_however_many_gaps_there_were() {
        let mut losses = Losses::default();
        for now in (1..10_000).map(|step| step * SECOND / 100) {
            losses.add(now, 3);
            losses.forget_before(now.saturating_sub(30 * SECOND));
        }
        assert_eq!(losses.since(90 * SECOND - 1), 3000);
        assert!(losses.0.len() <= 31);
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
