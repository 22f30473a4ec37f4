//! The events that the kernel names alike on every machine.

use super::event::{Code, Event};
use crate::sys::perf::{TYPE_CACHE, TYPE_HARDWARE, TYPE_SOFTWARE};

/// In the kernel's order: the names, of which the first is shown, and the description.
const HARDWARE: [(&[&str], &str); 10] = [
    (&["cpu-cycles", "cycles"], "Clock cycles of a core that is not idle"),
    (&["instructions"], "Instructions completed"),
    (&["cache-references"], "Cache accesses: level 1 data on Arm, last level on x86"),
    (&["cache-misses"], "Those of cache-references that missed"),
    (&["branch-instructions", "branches"], "Branches completed"),
    (&["branch-misses"], "Branches mispredicted"),
    (&["bus-cycles"], "Clock cycles of the bus"),
    (&["stalled-cycles-frontend", "idle-cycles-frontend"], "Cycles with no instruction to issue"),
    (&["stalled-cycles-backend", "idle-cycles-backend"], "Cycles waiting for data or a free unit"),
    (&["ref-cycles"], "Cycles at a fixed frequency"),
];

const SOFTWARE: [(&[&str], &str); 9] = [
    (&["cpu-clock"], "Nanoseconds, by a timer on each CPU"),
    (&["task-clock"], "Nanoseconds that a thread ran"),
    (&["page-faults", "faults"], "Page faults"),
    (&["context-switches", "cs"], "Times that a thread left a CPU"),
    (&["cpu-migrations", "migrations"], "Times that a thread moved to another CPU"),
    (&["minor-faults"], "Page faults that needed no I/O"),
    (&["major-faults"], "Page faults that waited for I/O"),
    (&["alignment-faults"], "Unaligned accesses that the kernel fixed"),
    (&["emulation-faults"], "Instructions that the kernel emulated"),
];

const CACHES: [(&str, &str); 7] = [
    ("L1-dcache", "level 1 data cache"),
    ("L1-icache", "level 1 instruction cache"),
    ("LLC", "last level cache"),
    ("dTLB", "data TLB"),
    ("iTLB", "instruction TLB"),
    ("branch", "branch predictor"),
    ("node", "local memory node"),
];
pub const CACHE_OPERATIONS: [(&str, &str); 3] =
    [("load", "loads"), ("store", "stores"), ("prefetch", "prefetches")];

pub struct Generic {
    pub event: Event,
    pub aliases: &'static [&'static str],
    pub kind: &'static str,
    pub description: String,
}

pub fn all() -> Vec<Generic> {
    let mut all = Vec::new();
    for (kind, number, table) in
        [("hardware", TYPE_HARDWARE, &HARDWARE[..]), ("software", TYPE_SOFTWARE, &SOFTWARE[..])]
    {
        for (config, &(names, description)) in (0..).zip(table) {
            let event = Event::named(names[0], Code::new(number, config), number == TYPE_HARDWARE);
            all.push(Generic {
                event,
                aliases: &names[1..],
                kind,
                description: description.into(),
            });
        }
    }
    for (cache, (name, place)) in (0..).zip(CACHES) {
        for (operation, (one, many)) in (0..).zip(CACHE_OPERATIONS) {
            for (missed, name, description) in [
                (0, format!("{name}-{many}"), format!("All {many} of the {place}")),
                (1, format!("{name}-{one}-misses"), format!("Missed {many} of the {place}")),
            ] {
                let code = Code::new(TYPE_CACHE, cache | (operation << 8) | (missed << 16));
                let event = Event::new(name, code, true);
                all.push(Generic { event, aliases: &[], kind: "cache", description });
            }
        }
    }
    all
}
