//! Notices the records that a kernel leaves out without counting a loss.

use super::log::Gaps;
use crate::model::{IntMap, Nanos, Span, Tick};
use crate::perf::tracepoints::ContextSwitch;

struct Arrival {
    tid: u32,
    time: Nanos,
}

/// The thread that leaves a CPU is the one that last got it, unless records are missing in between.
#[derive(Default)]
pub struct Skips {
    /// The last on each CPU.
    arrivals: IntMap<u32, Arrival>,
    gaps: Gaps,
}

impl Skips {
    /// It must have heard every switch from `since` on.
    pub fn hear(&mut self, tick: Tick, switch: &ContextSwitch, since: Nanos) {
        let last = self.arrivals.insert(tick.cpu, Arrival { tid: switch.to_tid, time: tick.time });
        if let Some(last) = last.filter(|it| it.time >= since && it.tid != switch.from_tid) {
            self.gaps.add(Span { from: last.time, to: tick.time });
        }
    }

    /// From when on no record is known to be missing, up to `time`.
    pub fn whole_since(&self, time: Nanos) -> Nanos {
        let earlier = self.gaps.iter().filter(|skip| skip.from < time);
        earlier.map(|skip| skip.to.min(time)).max().unwrap_or(0)
    }
}

#[cfg(test)]
mod tests {
    use super::*;
    use crate::perf::tracepoints::Leaving;

    fn switch(skips: &mut Skips, time: Nanos, cpu: u32, [from_tid, to_tid]: [u32; 2]) {
        let switch = ContextSwitch { from_tid, leaving: Leaving::Preempted, to_tid };
        skips.hear(Tick { time, cpu, ..Tick::default() }, &switch, 10);
    }

    #[test]
    fn a_thread_that_leaves_a_cpu_that_it_never_got_shows_a_skip() {
        let mut skips = Skips::default();
        switch(&mut skips, 5, 0, [1, 9]);
        switch(&mut skips, 10, 0, [1, 2]);
        switch(&mut skips, 15, 1, [7, 8]);
        switch(&mut skips, 20, 0, [2, 3]);
        switch(&mut skips, 30, 0, [4, 1]);
        assert_eq!([20, 25, 40].map(|time| skips.whole_since(time)), [0, 25, 30]);
    }
}
