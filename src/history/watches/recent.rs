//! The last seconds of a watch's samples, in bounded memory.

use crate::model::{Keeper, Kept, Nanos, Sample, MB, SECOND};
use crate::perf::TallyLog;
use std::collections::VecDeque;

const MAX_BYTES: usize = 8 * MB as usize;
/// Looking for stacks that are no longer used takes a pass over them all.
const SWEEP: Nanos = 5 * SECOND;

pub struct RecentSamples {
    length: Nanos,
    keeper: Keeper,
    samples: VecDeque<Kept>,
    pub tallies: TallyLog,
    /// The memory limit has cost all before this.
    pub crowded_out_until: Nanos,
    swept_at: Nanos,
}

impl RecentSamples {
    pub fn new(length: Nanos) -> Self {
        Self {
            length,
            keeper: Keeper::default(),
            samples: VecDeque::new(),
            tallies: TallyLog::default(),
            crowded_out_until: 0,
            swept_at: 0,
        }
    }

    pub fn push(&mut self, sample: &Sample) {
        // The memory limit shortens history, and never drops what is new.
        if self.memory_bytes() > MAX_BYTES {
            let dropped = self.samples.drain(..self.samples.len().div_ceil(8));
            self.crowded_out_until = dropped.map(|kept| kept.tick.time).max().unwrap_or(0);
            self.keeper.sweep();
        }
        self.samples.push_back(self.keeper.keep(sample));
    }

    pub fn age(&mut self, now: Nanos) {
        self.tallies.forget_before(now.saturating_sub(self.length));
        let old = self.samples.iter().take_while(|kept| kept.tick.time + self.length < now).count();
        self.samples.drain(..old);
        if now > self.swept_at + SWEEP {
            self.swept_at = now;
            self.keeper.sweep();
        }
    }

    pub fn is_empty(&self) -> bool {
        self.samples.is_empty()
    }

    /// A queue may have twice the room that it uses.
    pub fn memory_bytes(&self) -> usize {
        2 * self.samples.len() * size_of::<Kept>() + self.keeper.memory_bytes()
    }

    /// A copy, in which a span that began before `from` is cut to it.
    pub fn since(&self, from: Nanos) -> Vec<Kept> {
        let cut = |mut kept: Kept| {
            kept.tick.period = kept.tick.period.min(kept.tick.time - from);
            kept
        };
        self.samples.iter().filter(|kept| kept.tick.time > from).cloned().map(cut).collect()
    }
}

#[cfg(test)]
mod tests {
    use super::*;
    use crate::model::{AddressSpace, Stack, Tick};

    #[test]
    fn a_flood_of_new_stacks_costs_the_oldest_samples_and_no_more_memory() {
        let mut recent = RecentSamples::new(1000 * SECOND);
        let space = AddressSpace::default();
        for time in 1..=20_000 {
            let stack = &Stack { user: vec![time; 200], ..Stack::default() };
            let tick = Tick { time, period: 1, ..Tick::default() };
            recent.push(&Sample {
                tick,
                process_name: b"",
                thread_name: b"",
                space: &space,
                stack,
            });
            assert!(recent.memory_bytes() <= MAX_BYTES + 4096);
        }
        let kept = recent.since(0);
        assert!(kept.len() > 3000 && kept.last().is_some_and(|last| last.tick.time == 20_000));
        assert_eq!(recent.since(0).len(), kept.len());
    }
}
