//! Holds samples in memory until it is known whose they are. Only the awaited process's reach a file.

use crate::model::{Keeper, Kept, Sample, MB};
use crate::process::Launched;
use crate::store::Writer;

const MAX_HELD_BYTES: usize = 4 * MB as usize;

pub enum Intake {
    Open,
    Awaiting(Held),
    Launched(Launched),
}

#[derive(Default)]
pub struct Held {
    keeper: Keeper,
    samples: Vec<Kept>,
    /// Of any candidate.
    dropped: u64,
}

impl Intake {
    pub fn pass(&mut self, sample: &Sample, writer: &mut Writer) {
        match self {
            Self::Open => writer.push(sample),
            Self::Launched(launched) if launched.owns(sample.tick) => writer.push(sample),
            Self::Launched(_) => {}
            Self::Awaiting(held)
                if held.keeper.memory_bytes() + size_of_val(&held.samples[..]) > MAX_HELD_BYTES =>
            {
                held.dropped += 1
            }
            Self::Awaiting(held) => held.samples.push(held.keeper.keep(sample)),
        }
    }

    /// Forgets the samples of processes that are candidates no more.
    pub fn retain(&mut self, is_candidate: impl Fn(u32) -> bool) {
        let Self::Awaiting(held) = self else { return };
        let before = held.samples.len();
        held.samples.retain(|kept| is_candidate(kept.tick.pid));
        if held.samples.is_empty() {
            *held = Held::default();
        } else if held.samples.len() < before {
            held.keeper.sweep();
        }
    }

    pub fn open_to(&mut self, launched: Launched, writer: &mut Writer) {
        if let Self::Awaiting(held) = std::mem::replace(self, Self::Launched(launched)) {
            writer.dropped += held.dropped;
            held.samples.iter().for_each(|kept| self.pass(&kept.sample(), writer));
        }
    }
}
