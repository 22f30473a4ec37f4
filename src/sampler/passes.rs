//! Tells which samples of a uprobe are of one call.
//!
//! The kernel runs the handlers of all CPUs' events in turn, the newest first, and each takes a sample
//! only on its own CPU. A thread that moves to another CPU between two of them gives two samples, or
//! none. So every CPU has an event in each of two passes. Then a call gives at least one sample, and
//! its samples come in the handlers' order, which the next call starts again.

use crate::model::{IntMap, Nanos, Tick, SECOND};
use std::cmp::Reverse;

pub const PASSES: usize = 2;
const MAX_THREADS: usize = 1 << 14;

#[derive(Clone, Copy)]
struct Sighting {
    probe: u8,
    /// The pass, then the CPU. The highest CPU's event is opened last.
    handler: (usize, Reverse<u32>),
    time: Nanos,
}

#[derive(Default)]
pub struct Passes {
    /// By thread.
    latest: IntMap<u32, Sighting>,
}

impl Passes {
    /// Each thread's samples must come in time order.
    pub fn begins_call(&mut self, pass: usize, tick: Tick) -> bool {
        if self.latest.len() >= MAX_THREADS {
            self.forget_older(tick.time);
        }
        let new =
            Sighting { probe: tick.event, handler: (pass, Reverse(tick.cpu)), time: tick.time };
        let last = self.latest.insert(tick.tid, new);
        last.is_none_or(|last| last.probe != new.probe || new.handler <= last.handler)
    }

    /// Those that are amid a call are among the newest.
    fn forget_older(&mut self, now: Nanos) {
        let mut age = SECOND;
        while self.latest.len() >= MAX_THREADS / 2 {
            self.latest.retain(|_, it| now.saturating_sub(it.time) < age);
            age /= 2;
        }
    }
}

#[cfg(test)]
#[test]
fn a_call_counts_once_wherever_in_it_the_thread_moves() {
    const CPUS: u32 = 4;
    let handlers: Vec<_> =
        (0..PASSES).flat_map(|pass| (0..CPUS).rev().map(move |cpu| (pass, cpu))).collect();
    let three_calls = handlers.repeat(3);
    for (from, to) in (0..CPUS).flat_map(|from| (0..CPUS).map(move |to| (from, to))) {
        for moved_at in 0..three_calls.len() {
            let mut passes = Passes::default();
            let mut calls = 0;
            for (step, &(pass, cpu)) in three_calls.iter().enumerate() {
                if cpu == if step < moved_at { from } else { to } {
                    calls += u32::from(passes.begins_call(pass, Tick { cpu, ..Tick::default() }));
                }
            }
            assert_eq!(calls, 3, "from {from} to {to} at {moved_at}");
        }
    }
}
