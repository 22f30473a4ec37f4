//! Fits the stack copy to the target. Each sample takes the whole copy's room in the ring buffer,
//! however little of it is stack.
//!
//! A session starts with the whole copy and ring buffers of half their size. If its first stacks are
//! shallow the copy is halved too, and otherwise the ring buffers are doubled: either way they hold
//! as many samples as usual. A stack that comes near the end of the half copy undoes it for good.

use crate::model::{Nanos, SECOND};
use crate::stacks::Depths;

pub const FITTED_STACK_BYTES: u32 = 32 << 10;
const TRIAL_WALKS: u64 = 128;
const TRIAL: Nanos = SECOND;

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum CopyFit {
    OnTrial { since: Nanos },
    Half,
    Whole,
}

impl CopyFit {
    pub fn next(self, depths: Depths, now: Nanos) -> Self {
        match self {
            Self::OnTrial { .. } if depths.outgrow(FITTED_STACK_BYTES / 2) => Self::Whole,
            Self::OnTrial { .. } if depths.walks >= TRIAL_WALKS => Self::Half,
            Self::OnTrial { since } if now > since + TRIAL => Self::Whole,
            Self::Half if depths.outgrow(FITTED_STACK_BYTES) => Self::Whole,
            same => same,
        }
    }
}

#[cfg(test)]
#[test]
fn only_many_shallow_stacks_halve_the_copy_and_one_deep_stack_undoes_it() {
    use CopyFit::{Half, Whole};
    let trial = CopyFit::OnTrial { since: 0 };
    for (fit, walks, kilobytes, now, expected) in [
        (trial, 127, 1, SECOND, trial),
        (trial, 128, 12, 0, Half),
        (trial, 128, 13, 0, Whole),
        (trial, 127, 1, SECOND + 1, Whole),
        (Half, 999, 24, 0, Half),
        (Half, 999, 25, 0, Whole),
        (Whole, 999, 1, 0, Whole),
    ] {
        assert_eq!(fit.next(Depths { walks, deepest_bytes: kilobytes << 10 }, now), expected);
    }
}
