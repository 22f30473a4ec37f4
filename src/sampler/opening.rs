//! Opens the best events that the kernel allows.

use super::{own_switches, Plan, Setup};
use crate::model::{Arch, CallGraph, Error, ErrorKind, IntSet, Result, KB, MB, SECOND};
use crate::perf::{refusal, Changes, Channel, Feed, OpenFault, Reach};
use crate::platform::advice::Advice;
use crate::pmu::Event;
use crate::sys::memory::{page_bytes, try_descriptors};
use crate::sys::perf::{
    field, flag, Attr, PerfEvent, SOFTWARE_SWITCHES, TYPE_SOFTWARE, TYPE_TRACEPOINT,
};
use crate::sys::{cpu, procfs};
use crate::unwind::Registers;
use std::io;

/// A ring holds this share of a second's samples, and is read when a quarter full.
const RINGS_A_SECOND: u64 = 16;
/// Room for four of the largest samples.
const MIN_STACK_RING_BYTES: u64 = 256 * KB;
/// On one CPU of a busy phone.
const SWITCHES_A_SECOND: u64 = 3000;
const CHANGE_RING_BYTES: u64 = 256 * KB;
/// A target that starts threads for ever cannot hold up the start.
const MAX_THREAD_LISTINGS: usize = 8;
/// For the capture, and for the files that a small program has mapped.
const SPARE_DESCRIPTORS: usize = 24;

pub struct Opened {
    pub setup: Setup,
    pub samples: Channel,
    pub changes: Changes,
    /// Whether the samples' ring buffers have half of `Setup::ring_bytes`, for a fitted copy.
    pub is_halved: bool,
}

/// The kernel lowers its ceiling by itself when interrupts are slow.
pub fn allowed_rate_hz(wanted: u64) -> u64 {
    procfs::kernel_setting("perf_event_max_sample_rate")
        .map_or(wanted, |most: u64| wanted.min(most.max(1)))
}

pub fn open(plan: &Plan) -> Result<Opened> {
    let max_rate = allowed_rate_hz(plan.frequency_hz);
    if plan.frequency_hz > max_rate {
        return Err(ErrorKind::InvalidArgument.because(format!(
            "{} Hz is more than the kernel allows; ask for at most {max_rate}, or {}",
            plan.frequency_hz,
            Advice::here().raise_sample_rate()
        )));
    }
    // With the timer, time on and off a CPU add up.
    let events = if plan.events.is_empty() { &[Event::CPU_CLOCK] } else { &plan.events[..] };
    if plan.switch_tracepoint.is_some() {
        // A policy may allow every event but tracepoints.
        return open_as(plan, events, Reach::PerCpu, true)
            .or_else(|_| open(&Plan { switch_tracepoint: None, ..plan.clone() }));
    }
    if plan.off_cpu || !plan.events.is_empty() {
        return open_events(plan, events);
    }
    match open_events(plan, &[Event::CYCLES]) {
        // With no PMU, some kernels refuse a user's hardware event as forbidden.
        Err(error)
            if matches!(error.kind, ErrorKind::Unsupported | ErrorKind::PermissionDenied) => {}
        // An open succeeds even when others hold every counter.
        Ok(opened) if opened.samples.share_run(0) == Some(0.0) => drop(opened),
        opened => return opened,
    }
    open_events(plan, events)
}

fn open_events(plan: &Plan, events: &[Event]) -> Result<Opened> {
    let reaches = [Some(Reach::PerCpu), plan.aim.first().map(|_| Reach::PerThread)];
    for reach in reaches.into_iter().flatten() {
        for with_kernel in [true, false] {
            if !with_kernel && events.iter().any(Event::is_only_in_kernel) {
                continue;
            }
            // A refusal should not cost the mapping of rings.
            let is_refused = |error: Error| error.kind == ErrorKind::PermissionDenied;
            if reach == Reach::PerThread
                && events
                    .iter()
                    .any(|event| probe(event.clone(), Some(0), with_kernel).is_err_and(is_refused))
            {
                continue;
            }
            match open_as(plan, events, reach, with_kernel) {
                Err(error) if error.kind == ErrorKind::PermissionDenied => {}
                opened => return opened,
            }
        }
    }
    Err(refusal::of_permission(plan.aim.first().map(|target| target.pid)))
}

fn open_as(plan: &Plan, events: &[Event], reach: Reach, with_kernel: bool) -> Result<Opened> {
    let with_attr = |event: &Event| (event.clone(), sampling_attr(plan, event, with_kernel));
    let sampled: Vec<_> = events.iter().map(with_attr).collect();
    let feeds =
        sampled.iter().cloned().map(|(event, attr)| Feed { event: Some(event), ..attr.into() });
    let switches = plan.off_cpu.then(|| switch_feed(plan, reach, with_kernel));
    let feeds = feeds.chain(switches);
    let cpus = cpu::online().map_or(1, |cpus| cpus.len() as u64);
    let least = match plan.call_graph {
        CallGraph::Dwarf { stack_bytes } => {
            MIN_STACK_RING_BYTES.min(8 * u64::from(stack_bytes).next_power_of_two())
        }
        _ => 0,
    };
    let least = least.max(32 * KB).max(page_bytes());
    // The fixed fields and a chain come to about 500 bytes, within the slack of the rounding.
    let sample_bytes = u64::from(plan.call_graph.stack_bytes()).max(512);
    let rate =
        plan.frequency_hz * events.len() as u64 + if plan.off_cpu { SWITCHES_A_SECOND } else { 0 };
    let wanted = (rate * sample_bytes / RINGS_A_SECOND).next_power_of_two();
    let wanted = wanted.max(MIN_STACK_RING_BYTES).max(least);
    let total = |ring_bytes: u64| cpus * (ring_bytes + change_ring_bytes(ring_bytes));

    // Events can be swapped only where there are few, and where no record of a switch can be missed.
    let may_fit_copy = plan.may_fit_copy
        && plan.call_graph == CallGraph::default()
        && plan.aim.first().is_some()
        && reach == Reach::PerCpu
        && !plan.off_cpu;
    let sizes = std::iter::successors(Some(wanted), |bytes| Some(bytes / 2))
        .take_while(|&bytes| bytes >= least);
    let mut refused = ErrorKind::InvalidArgument.because(format!(
        "{} MB is too little memory for rings on {cpus} CPUs; allow at least {} MB, or copy less \
         stack",
        plan.memory_bytes / MB,
        (2 * total(least)).div_ceil(MB)
    ));
    for ring_bytes in sizes.filter(|&bytes| total(bytes) <= plan.memory_bytes / 2) {
        let is_halved = may_fit_copy && ring_bytes == wanted && ring_bytes > MIN_STACK_RING_BYTES;
        let first_bytes = if is_halved { ring_bytes / 2 } else { ring_bytes };
        let both = Channel::open(feeds.clone().collect(), reach, first_bytes).and_then(|samples| {
            Ok((samples, Changes::open(reach, change_ring_bytes(ring_bytes))?))
        });
        match both {
            Ok((samples, changes)) => {
                let per_thread = reach == Reach::PerThread;
                let rings_shrunk = ring_bytes < wanted;
                let mut setup = Setup {
                    events: sampled.clone(),
                    per_thread,
                    with_kernel,
                    ring_bytes,
                    rings_shrunk,
                    ..Setup::default()
                };
                if plan.off_cpu {
                    setup.add_off_cpu();
                }
                let mut opened = Opened { setup, samples, changes, is_halved };
                return opened.begin(plan, events).map(|()| opened);
            }
            Err(OpenFault::Event(error)) => {
                return Err(refusal::of_events(error, events, (3 + events.len() as u64) * cpus))
            }
            Err(OpenFault::Ring(error)) => refused = refusal::of_rings(error, total(ring_bytes)),
        }
    }
    Err(refused)
}

/// The smallest pair of rings fits in the 516 KB a CPU that any user may lock.
fn change_ring_bytes(sample_ring_bytes: u64) -> u64 {
    CHANGE_RING_BYTES.min(sample_ring_bytes / 2).max(page_bytes())
}

fn switch_feed(plan: &Plan, reach: Reach, with_kernel: bool) -> Feed {
    let attr = switch_attr(sampling_attr(plan, &Event::CPU_CLOCK, with_kernel));
    let filtered = || {
        let has_aim = plan.aim.first().is_some() || plan.aim.awaited.is_some();
        let switch = plan.switch_tracepoint.filter(|_| has_aim && reach == Reach::PerCpu)?;
        Some(switch.feed(attr, Some(own_switches::filter(&plan.aim.running())?)))
    };
    filtered().unwrap_or(attr.into())
}

/// Samples each context switch as `timer` samples its ticks, and reports the switches themselves.
pub fn switch_attr(timer: Attr) -> Attr {
    let flags = timer.flags | flag::CONTEXT_SWITCH;
    Attr { kind: TYPE_SOFTWARE, config: SOFTWARE_SWITCHES, period_or_frequency: 1, flags, ..timer }
}

pub fn sampling_attr(plan: &Plan, event: &Event, with_kernel: bool) -> Attr {
    let mut attr = Attr { sample_type: field::COMMON, ..event.attr() };
    let (period_or_frequency, flags) = match plan.period {
        period if event.is_timer() => {
            (period.unwrap_or(SECOND / plan.frequency_hz), flag::EXCLUDE_IDLE)
        }
        // Arm's PMUs refuse EXCLUDE_IDLE, and an idle core counts no cycles.
        Some(period) => (period, 0),
        None if attr.kind == TYPE_TRACEPOINT => (1, 0),
        None => (plan.frequency_hz, flag::FREQ),
    };
    attr.period_or_frequency = period_or_frequency;
    attr.flags |= flags;
    if plan.period.is_some()
        && !event.is_timer()
        && matches!(attr.kind, TYPE_SOFTWARE | TYPE_TRACEPOINT)
    {
        // Asked for this field, the kernel ignores the period and samples every such event.
        attr.sample_type &= !field::PERIOD;
    }
    if !with_kernel {
        // Newer kernels refuse a kernel chain even where it could only be empty.
        attr.flags |= flag::EXCLUDE_KERNEL | flag::EXCLUDE_CALLCHAIN_KERNEL;
    }
    match plan.call_graph {
        CallGraph::Dwarf { stack_bytes } => {
            attr.sample_type |= field::REGS_USER | field::STACK_USER;
            attr.flags |= flag::EXCLUDE_CALLCHAIN_USER;
            attr.user_registers = Registers::sample_mask(Arch::NATIVE);
            attr.stack_bytes = stack_bytes;
        }
        CallGraph::FramePointers => {}
        CallGraph::None => {
            attr.flags |= flag::EXCLUDE_CALLCHAIN_USER | flag::EXCLUDE_CALLCHAIN_KERNEL
        }
    }
    attr
}

impl Opened {
    /// Changes come first, so that no sample lacks the ones before it.
    fn begin(&mut self, plan: &Plan, events: &[Event]) -> Result<()> {
        if !self.setup.per_thread {
            let enabled = self.changes.channel.enable().and_then(|()| self.samples.enable());
            return enabled.map_err(|error| refusal::of_events(error, events, 0));
        }
        let each = (1 + events.len()) * self.samples.lanes.len();
        for process in plan.aim.running() {
            let attach =
                |tid| self.changes.channel.attach(tid).and_then(|()| self.samples.attach(tid));
            match attach_to_threads(process.pid, events, each, attach) {
                // A child may have become another user's.
                Err(error)
                    if error.kind == ErrorKind::PermissionDenied
                        && !plan.aim.processes.contains(&process) =>
                {
                    self.setup.closed_children += 1
                }
                attached => attached?,
            }
        }
        Ok(())
    }
}

/// `attach` opens `each` descriptors for one thread.
pub fn attach_to_threads(
    pid: u32,
    events: &[Event],
    each: usize,
    mut attach: impl FnMut(u32) -> io::Result<()>,
) -> Result<()> {
    // A thread that starts meanwhile inherits its events, unless its parent had none yet.
    let mut seen = IntSet::default();
    let mut descriptors = each as u64;
    for _ in 0..MAX_THREAD_LISTINGS {
        let mut threads = match procfs::threads(pid) {
            Err(error) if procfs::has_thread(pid, pid) => {
                return Err(refusal::of_events(error, events, descriptors))
            }
            listed => listed.unwrap_or_default(),
        };
        descriptors = (each * (threads.len() + 1)) as u64;
        threads.retain(|&tid| seen.insert(tid));
        if threads.is_empty() {
            break;
        }
        for tid in threads {
            match attach(tid) {
                // Whatever the error, a thread that has exited needs no events.
                Err(error)
                    if error.raw_os_error() != Some(libc::ESRCH)
                        && procfs::has_thread(pid, tid) =>
                {
                    return Err(refusal::of_events(error, events, descriptors));
                }
                _ => {}
            }
        }
    }
    Ok(())
}

/// Events that took the last descriptors would give stacks with no callers and no names.
pub fn leave_descriptors(taken: usize) -> Result<()> {
    let needed = (taken + SPARE_DESCRIPTORS) as u64;
    try_descriptors(SPARE_DESCRIPTORS).map_err(|error| refusal::of_events(error, &[], needed))
}

/// Whether an event could be opened now, on one thread or else CPU-wide.
pub fn probe(event: Event, tid: Option<u32>, with_kernel: bool) -> Result<()> {
    let flags = flag::DISABLED | if with_kernel { 0 } else { flag::EXCLUDE_KERNEL };
    let attr = Attr { period_or_frequency: SECOND, flags, ..event.attr() };
    let cpu = cpu::online().ok().and_then(|cpus| cpus.first().copied()).unwrap_or(0);
    PerfEvent::open(attr, tid, cpu)
        .map(drop)
        .map_err(|error| refusal::of_events(error, &[event], 1))
}
