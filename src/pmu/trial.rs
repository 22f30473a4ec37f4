//! Finds out by trying how many counters are free. An open that succeeds proves nothing.
//!
//! A trial pins events to a thread of ours. They outrank all that takes turns on the counters, and
//! yield to what is pinned to the CPU, so the kernel's own users are measured and never displaced.

use super::events::Event;
use crate::sys::cpu;
use crate::sys::perf::{flag, Attr, PerfEvent};
use std::collections::BTreeMap;

/// More than any core has.
const MAX_COUNTERS: usize = 64;

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub struct Stock {
    pub total: usize,
    /// Those that no pinned event holds.
    pub free: usize,
}

/// By CPU.
pub type Census = BTreeMap<u32, Stock>;

/// Leaves out the CPUs that are offline or that the daemon may not run on.
fn on_each_cpu<T: Send>(work: impl Fn(u32) -> T + Sync) -> BTreeMap<u32, T> {
    std::thread::scope(|scope| {
        let work = &work;
        let start = |cpu| {
            let run = move || cpu::run_only_on(cpu).ok().map(|()| (cpu, work(cpu)));
            std::thread::Builder::new().name("trial".into()).spawn_scoped(scope, run).ok()
        };
        let threads: Vec<_> =
            cpu::online().unwrap_or_default().into_iter().filter_map(start).collect();
        threads.into_iter().filter_map(|thread| thread.join().ok()?).collect()
    })
}

fn open(event: &Event, cpu: u32, flags: u64, leader: Option<&PerfEvent>) -> Option<PerfEvent> {
    let attr = Attr { flags: flags | flag::EXCLUDE_KERNEL, ..event.attr_on(cpu)? };
    PerfEvent::open_in(leader, attr, Some(0), Some(cpu)).ok()
}

/// A pinned event that found no counter reads as the end of a file.
fn has_counter(event: &PerfEvent) -> bool {
    event.read().is_ok()
}

/// Whether any CPU accepts it.
pub fn opens(event: &Event) -> bool {
    cpu::online()
        .unwrap_or_default()
        .into_iter()
        .any(|cpu| open(event, cpu, flag::DISABLED, None).is_some())
}

/// Whether, on every CPU, all that it accepts of these get a counter at once.
pub fn run_together(events: &[&Event]) -> bool {
    let run = |cpu| {
        let opened: Vec<_> =
            events.iter().filter_map(|event| open(event, cpu, flag::PINNED, None)).collect();
        opened.iter().all(has_counter)
    };
    events.is_empty() || on_each_cpu(run).into_values().all(|ran| ran)
}

/// Any counter can count cycles, Arm's dedicated one included. CPUs with no PMU are left out.
pub fn census() -> Census {
    let mut census = on_each_cpu(|cpu| {
        let pinned = std::iter::from_fn(|| open(&Event::CYCLES, cpu, flag::PINNED, None));
        let free = pinned.take(MAX_COUNTERS).take_while(has_counter).collect::<Vec<_>>().len();
        // The kernel refuses a group that would not fit an empty PMU. This one never starts.
        let leader = open(&Event::CYCLES, cpu, flag::DISABLED | flag::ENABLE_ON_EXEC, None);
        let members = std::iter::from_fn(|| open(&Event::CYCLES, cpu, 0, Some(leader.as_ref()?)));
        let members: Vec<_> = members.take(MAX_COUNTERS).collect();
        Stock { total: free.max(members.len() + usize::from(leader.is_some())), free }
    });
    census.retain(|_, stock| stock.total > 0);
    census
}

/// The CPU with the fewest free counters decides what fits.
pub fn scarcest(census: &Census) -> Stock {
    census.values().copied().min_by_key(|stock| stock.free).unwrap_or(Stock { total: 0, free: 0 })
}
