//! Holds the daemon's own CPU time to a share of one core.

use crate::model::{Allowance, Nanos, SECOND};

/// Loading tables and symbols comes in bursts, so a session's share is held over about this long.
pub const SESSION_WINDOW: Nanos = 4 * SECOND;

pub struct CpuBudget {
    allowance: Allowance,
    last_spent: Nanos,
}

impl CpuBudget {
    /// `spent` is the CPU time so far, which does not count.
    pub fn new(percent: u64, window: Nanos, now: Nanos, spent: Nanos) -> Self {
        let allowance = Allowance::new(window / 100 * percent, 10 * percent, now);
        Self { allowance, last_spent: spent }
    }

    /// `spent` is the whole CPU time so far.
    pub fn allows(&mut self, now: Nanos, spent: Nanos) -> bool {
        self.allowance.spend(now, spent.saturating_sub(self.last_spent));
        self.last_spent = spent;
        !self.allowance.forgive()
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_quiet_hour_does_not_pay_for_a_busy_minute() {
        let seconds_allowed = |percent_used: u64| {
            let mut budget = CpuBudget::new(10, SESSION_WINDOW, 0, 0);
            assert!(budget.allows(3600 * SECOND, 0));
            (1..=60)
                .take_while(|s| budget.allows((3600 + s) * SECOND, s * percent_used * SECOND / 100))
                .count()
        };
        assert_eq!([9, 10, 20, 100].map(seconds_allowed), [60, 60, 4, 0]);
    }
}
