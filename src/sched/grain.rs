//! How finely a thread can be followed, so that following it never slows it by more than 2%.

use crate::model::{Allowance, Nanos, MILLISECOND};

/// What one switch costs the thread, with its wakeup: when a stack is copied, and when none is.
pub const STACK_PRICE: Nanos = 18_000;
const STATE_PRICE: Nanos = 4000;
/// The rest of the 2% is for its ticks.
pub const TOLL_PER_THOUSAND: u64 = 15;
/// About as many copies as a ring buffer takes in a few readings.
const STACK_BURST: Nanos = 6 * MILLISECOND;
pub const TOLL_BURST: Nanos = 60 * MILLISECOND;
/// What must have been saved up to go back to copying stacks, and to tracing at all.
const STACK_RETURN: Nanos = 3 * MILLISECOND;
const STATE_RETURN: Nanos = MILLISECOND / 3;

/// From the finest.
#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord)]
pub enum Grain {
    Full,
    /// No call stack where it waits for a disk or a CPU, and none of its wakers'.
    SleepStacks,
    /// Call stacks only while it runs.
    States,
    /// No tracepoint at all: a timer samples it while it runs.
    Timer,
}

/// The times that a thread has left its CPU.
#[derive(Clone, Copy, Default)]
pub struct Switches {
    /// Interruptible ones.
    pub sleeps: u64,
    pub others: u64,
}

impl Switches {
    pub fn all(self) -> u64 {
        self.sleeps + self.others
    }
}

pub struct Toll {
    all_stacks: Allowance,
    sleep_stacks: Allowance,
    everything: Allowance,
}

impl Toll {
    pub fn new(now: Nanos) -> Self {
        let stacks = Allowance::new(STACK_BURST, TOLL_PER_THOUSAND, now);
        let everything = Allowance::new(TOLL_BURST, TOLL_PER_THOUSAND, now);
        Self { all_stacks: stacks, sleep_stacks: stacks, everything }
    }

    /// Takes the switches that were followed at `grain`, and returns the finest that it can now afford.
    pub fn charge(&mut self, now: Nanos, grain: Grain, switches: Switches) -> Grain {
        let copies = match grain {
            Grain::Full => switches.all(),
            Grain::SleepStacks => switches.sleeps,
            Grain::States | Grain::Timer => 0,
        };
        let whole_cost = STACK_PRICE * copies + STATE_PRICE * (switches.all() - copies);
        let accounts = [
            (Grain::States, &mut self.everything, whole_cost, STATE_RETURN),
            (
                Grain::SleepStacks,
                &mut self.sleep_stacks,
                STACK_PRICE * switches.sleeps,
                STACK_RETURN,
            ),
            (Grain::Full, &mut self.all_stacks, STACK_PRICE * switches.all(), STACK_RETURN),
        ];
        let mut finest = Grain::Timer;
        let mut is_affordable = true;
        for (level, allowance, cost, to_return) in accounts {
            // What a finer grain would have cost keeps it out of reach, and makes no debt.
            if level < grain {
                allowance.drain(now, cost);
                is_affordable &= allowance.has_more_than(to_return);
            } else {
                allowance.spend(now, cost);
                is_affordable &= allowance.has_more_than(0);
            }
            if is_affordable {
                finest = level;
            }
        }
        finest
    }
}

#[cfg(test)]
mod tests {
    use super::*;
    use crate::model::SECOND;

    const ROUND: Nanos = 8 * MILLISECOND;

    /// The last grain, and the share of a minute that it has all cost.
    fn follow(mut switches: impl FnMut(Nanos) -> Switches) -> (Grain, f64) {
        let mut toll = Toll::new(0);
        let mut grain = Grain::Full;
        let mut cost = 0;
        for now in (0..60 * SECOND).step_by(ROUND as usize) {
            let Switches { sleeps, others } = switches(now);
            cost += match grain {
                Grain::Full => STACK_PRICE * (sleeps + others),
                Grain::SleepStacks => STACK_PRICE * sleeps + STATE_PRICE * others,
                Grain::States => STATE_PRICE * (sleeps + others),
                Grain::Timer => 0,
            };
            grain = toll.charge(now, grain, Switches { sleeps, others });
        }
        (grain, cost as f64 / (60 * SECOND) as f64)
    }

    #[test]
    fn a_steady_thread_settles_at_the_finest_grain_that_it_can_afford() {
        for (sleeps, others, expected) in [
            (2, 2, Grain::Full),
            (1, 20, Grain::SleepStacks),
            (20, 0, Grain::States),
            (900, 0, Grain::Timer),
        ] {
            assert_eq!(follow(|_| Switches { sleeps, others }).0, expected);
        }
        let until_the_end = |now| if now < 59 * SECOND { 900 } else { 0 };
        assert_eq!(follow(|now| Switches { sleeps: until_the_end(now), others: 0 }).0, Grain::Full);
    }

    #[test]
    fn no_pattern_of_bursts_costs_two_percent() {
        let mut random = fastrand::Rng::with_seed(16);
        for _ in 0..200 {
            let period = random.u64(2..200) * ROUND;
            let length = random.u64(1..period);
            let busy = Switches { sleeps: random.u64(..900), others: random.u64(..90) };
            let (_, share) =
                follow(|now| if now % period < length { busy } else { Switches::default() });
            assert!(share < 0.018, "{share} for {length} of every {period}");
        }
    }
}
