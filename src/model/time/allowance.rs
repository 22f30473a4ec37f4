//! Time that may be spent: a leaky bucket, which starts full and fills at a steady rate.

use crate::model::Nanos;

#[derive(Clone, Copy)]
pub struct Allowance {
    /// Below zero it is a debt.
    left: i64,
    at: Nanos,
    burst: i64,
    earned_per_thousand: u64,
}

impl Allowance {
    pub fn new(burst: Nanos, earned_per_thousand: u64, now: Nanos) -> Self {
        let burst = i64::try_from(burst).unwrap_or(i64::MAX);
        Self { left: burst, at: now, burst, earned_per_thousand }
    }

    pub fn spend(&mut self, now: Nanos, cost: Nanos) {
        let passed = now.saturating_sub(self.at);
        self.at = self.at.max(now);
        let earned = (passed / 1000).saturating_mul(self.earned_per_thousand);
        let left = self.left.saturating_add_unsigned(earned).saturating_sub_unsigned(cost);
        self.left = left.min(self.burst);
    }

    /// Like `spend`, but what is not there makes no debt.
    pub fn drain(&mut self, now: Nanos, cost: Nanos) {
        self.spend(now, 0);
        self.left = self.left.saturating_sub_unsigned(cost).max(self.left.min(0));
    }

    pub fn has_more_than(&self, time: Nanos) -> bool {
        Nanos::try_from(self.left).is_ok_and(|left| left > time)
    }

    /// Whether there was a debt.
    pub fn forgive(&mut self) -> bool {
        let was_owing = self.left < 0;
        self.left = self.left.max(0);
        was_owing
    }
}
