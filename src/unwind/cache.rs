//! Compiled rules, by address.

use super::rule::UnwindRule;

/// A compiler's profile has a few thousand hot addresses.
const ENTRIES: usize = 1 << 13;

#[derive(Clone)]
pub(super) struct CachedRule {
    address: u64,
    /// That of the address space, so that no rule outlives its mapping. Zero is no entry.
    epoch: u64,
    pub rule: UnwindRule,
}

impl CachedRule {
    #[inline]
    pub fn is_for(&self, address: u64, epoch: u64) -> bool {
        self.address == address && self.epoch == epoch
    }

    pub fn new(address: u64, epoch: u64, rule: UnwindRule) -> Self {
        Self { address, epoch, rule }
    }
}

/// Each address has one place, so the size is fixed and a lookup touches one cache line.
pub(super) struct RuleCache(Vec<CachedRule>);

impl RuleCache {
    pub fn new() -> Self {
        Self(Vec::new())
    }

    /// Not done at once, since it would be a tenth of the time that a caller waits for its session.
    #[cold]
    fn allocate(&mut self) {
        self.0 = vec![CachedRule::new(0, 0, UnwindRule::Unmapped); ENTRIES];
    }

    #[inline]
    pub fn place(&mut self, address: u64, epoch: u64) -> &mut CachedRule {
        // Forked processes share addresses, so the epoch spreads them out.
        let hash = (address ^ (address >> 13) ^ (epoch << 5)) as usize;
        if self.0.len() != ENTRIES {
            self.allocate();
        }
        &mut self.0[hash % ENTRIES]
    }
}

#[cfg(test)]
#[test]
fn an_entry_fits_a_cache_line() {
    assert!(std::mem::size_of::<CachedRule>() <= 64);
}
