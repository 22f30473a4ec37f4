//! The exact counts of `record --calls`, beside the samples of another event.

use super::catalog::FrameId;
use super::profile::Profile;
use crate::model::CALLS;

pub struct CountedCalls {
    pub callee: FrameId,
    /// None where the return address was in no known code.
    pub caller: Option<FrameId>,
    pub count: u64,
}

impl Profile {
    pub fn has_calls_to_read(&self) -> bool {
        self.event == CALLS || self.other_events.iter().any(|event| event == CALLS)
    }

    /// From the same files' profile of that event.
    pub fn add_calls(&mut self, calls: Profile) {
        let stacks = self.catalog.absorb(calls.catalog).stacks;
        for sum in calls.sources.iter().flat_map(|source| &source.sums) {
            // Other functions may be inlined at its first instruction.
            let frames = self.catalog[stacks[sum.stack.index()]].iter().copied();
            let mut frames = frames.skip_while(|&frame| self.catalog[frame].is_inlined);
            let Some(callee) = frames.next() else { continue };
            self.calls.push(CountedCalls {
                callee,
                caller: frames.next(),
                count: sum.tally.weight,
            });
        }
    }
}
