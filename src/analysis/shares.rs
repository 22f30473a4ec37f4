//! Self and total time, for whatever the frames of a stack are grouped by.

use std::hash::Hash;

use super::catalog::FunctionId;
use super::profile::{Profile, SampleSum};
use crate::model::IntMap;

#[derive(Clone, Copy, Default)]
pub struct Shares {
    /// Samples whose leaf is here.
    pub own: SampleSum,
    /// Samples with any frame here.
    pub total: SampleSum,
    /// The most frames that it was ever above a leaf.
    pub height: usize,
    /// The last stack added to `total`, which recursion must not add twice.
    last_stack: Option<usize>,
}

impl Shares {
    /// Each stack gives its frames' subjects, leaf first.
    pub fn of<K: Eq + Hash>(
        stacks: impl Iterator<Item = (impl Iterator<Item = K>, SampleSum)>,
    ) -> IntMap<K, Self> {
        let mut all = IntMap::<K, Self>::default();
        for (stack, (subjects, tally)) in stacks.enumerate() {
            for (depth, subject) in subjects.enumerate() {
                let shares = all.entry(subject).or_default();
                shares.height = shares.height.max(depth);
                if depth == 0 {
                    shares.own.add(tally);
                }
                if shares.last_stack.replace(stack) != Some(stack) {
                    shares.total.add(tally);
                }
            }
        }
        all
    }

    pub fn of_functions(profile: &Profile) -> IntMap<FunctionId, Self> {
        Self::of(profile.distinct_stacks().map(|(frames, tally)| {
            (frames.iter().map(|&frame| profile.catalog.function_of(frame)), tally)
        }))
    }

    /// The order of a report's rows, from last to first.
    pub fn heat(&self) -> (u64, u64) {
        (self.own.weight, self.total.weight)
    }
}
