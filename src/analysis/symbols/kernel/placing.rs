//! Finds where the kernel's code was loaded when a recording does not say: at the one distance that
//! puts a call before each return address in its stacks.

use super::code::KernelCode;
use crate::model::{Arch, IntMap};

/// Not all: an interrupt's frame follows no call, and the kernel patches some code as it boots.
const MIN_MATCHING_SHARE: f64 = 0.9;
/// How many times likelier than chance a placement must be, over all the files that might be tried.
const MIN_ODDS: f64 = 1e9;

/// How well a recording's callers agree with one placement.
#[derive(Clone, Copy)]
pub struct Fit {
    /// Added to the file's addresses.
    pub shift: u64,
    /// The distinct callers that lie in the code, and those of them that follow a call.
    pub callers: usize,
    pub matching: usize,
}

fn return_address(arch: Arch, call_site: u64) -> u64 {
    match arch {
        Arch::X86_64 => call_site.wrapping_add(1),
        Arch::Arm64 | Arch::Arm => (call_site & !3).wrapping_add(4),
    }
}

impl Fit {
    pub fn at(code: &KernelCode, shift: u64, call_sites: &[u64]) -> Self {
        let own = call_sites
            .iter()
            .map(|it| it.wrapping_sub(shift))
            .filter(|it| code.extent.contains(it));
        let matching =
            own.clone().filter(|&it| code.is_return(return_address(code.arch, it))).count();
        Self { shift, callers: own.count(), matching }
    }

    pub fn is_contradicted(&self) -> bool {
        (self.matching as f64) < MIN_MATCHING_SHARE * self.callers as f64
    }

    /// None unless one placement is proven, and no other is.
    pub fn search(code: &KernelCode, call_sites: &[u64]) -> Option<Self> {
        let mut votes = IntMap::<u64, usize>::default();
        for address in call_sites.iter().map(|&it| return_address(code.arch, it)) {
            for own in code.returns_like(address) {
                *votes.entry(address.wrapping_sub(*own)).or_default() += 1;
            }
        }
        let needed = (MIN_ODDS * votes.len() as f64).ln();
        let most = votes.values().copied().max()?;
        // A placement with far fewer votes than another cannot be the one.
        let likely = votes.iter().filter(|(_, &count)| {
            2 * count > most && count as f64 * -code.call_density.ln() >= needed
        });
        let fits = likely.take(64).map(|(&shift, _)| Self::at(code, shift, call_sites));
        let mut proven =
            fits.filter(|fit| !fit.is_contradicted() && fit.surprise(code.call_density) >= needed);
        proven.next().filter(|_| proven.next().is_none())
    }

    /// The log of the odds against so many matches by chance, by Chernoff's bound.
    fn surprise(&self, chance: f64) -> f64 {
        let term = |count: usize, chance: f64| match count {
            0 => 0.0,
            _ => count as f64 * (count as f64 / self.callers as f64 / chance).ln(),
        };
        term(self.matching, chance) + term(self.callers - self.matching, 1.0 - chance)
    }
}
