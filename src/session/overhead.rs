//! Holds the daemon's own CPU time on a session to a share of one core.

use crate::model::{Nanos, SECOND};

/// Loading tables and symbols comes in bursts, so the share is held over about this long.
const WINDOW: Nanos = 4 * SECOND;

/// A leaky bucket: it starts full, fills at the allowed rate, and is drained by what is spent.
pub struct CpuBudget {
    percent: u64,
    allowance: Nanos,
    last_time: Nanos,
    last_spent: Nanos,
}

impl CpuBudget {
    pub fn new(percent: u64, now: Nanos) -> Self {
        Self { percent, allowance: WINDOW / 100 * percent, last_time: now, last_spent: 0 }
    }

    /// `spent` is the session's whole CPU time so far.
    pub fn allows(&mut self, now: Nanos, spent: Nanos) -> bool {
        let earned = now.saturating_sub(self.last_time) / 100 * self.percent;
        let left = (self.allowance + earned).checked_sub(spent.saturating_sub(self.last_spent));
        self.allowance = left.unwrap_or(0).min(WINDOW / 100 * self.percent);
        self.last_time = now;
        self.last_spent = spent;
        left.is_some()
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_quiet_hour_does_not_pay_for_a_busy_minute() {
        let seconds_allowed = |percent_used: u64| {
            let mut budget = CpuBudget::new(10, 0);
            assert!(budget.allows(3600 * SECOND, 0));
            (1..=60)
                .take_while(|s| budget.allows((3600 + s) * SECOND, s * percent_used * SECOND / 100))
                .count()
        };
        assert_eq!([9, 10, 20, 100].map(seconds_allowed), [60, 60, 4, 0]);
    }
}
