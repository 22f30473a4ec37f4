//! The events that the tracer opens, and their filters. All are CPU-wide, which stock policy allows.

use super::grain::Grain;
use super::log::Occasion;
use crate::model::{CallGraph, Nanos, Result, KB, MB, SECOND};
use crate::perf::tracepoints::{Tracepoints, IN_HARD_INTERRUPT, IN_SOFT_INTERRUPT};
use crate::perf::{refusal, Channel, Feed, OpenFault, Reach};
use crate::pmu::Event;
use crate::sampler::{opening, Plan};
use crate::sys::perf::{field, Attr};
use crate::sys::{clock, cpu};
use std::collections::BTreeMap;

pub const CALM_CALL_GRAPH: CallGraph = CallGraph::Dwarf { stack_bytes: CallGraph::MAX_STACK_BYTES };
/// Until a watched thread turns out to need more.
pub const SHALLOW_STACK_BYTES: u32 = 16 << 10;
pub const ALERT_CALL_GRAPH: CallGraph = CallGraph::Dwarf { stack_bytes: 32 << 10 };
/// Shares no factor with the kernel's tick or a display's rate.
const ALERT_HZ: u64 = 251;
pub const ALERT_PERIOD: Nanos = SECOND / ALERT_HZ;
/// The longest record of a state.
pub const STATE_RECORD_BYTES: u64 = 256;
/// The place of `sched_switch` among the feeds of states. The other is `sched_waking`.
pub const SWITCH_FEED: u8 = 0;

const CALM_STATE_RING_BYTES: u64 = 256 * KB;
/// `prev_state` in an interruptible sleep.
const ASLEEP: u64 = 1;

/// What the calm events are for.
#[derive(Clone, PartialEq)]
pub struct CalmPlan {
    pub threads: BTreeMap<u32, Grain>,
    pub stack_bytes: u32,
}

impl CalmPlan {
    /// Whether any thread is too busy to be followed in full. Its states are then read on a timer.
    pub fn is_coarse(&self) -> bool {
        self.threads.values().any(|&grain| grain != Grain::Full)
    }

    /// Each wakeup of a ring buffer interrupts the thread that wrote to it, even if nobody waits.
    fn state_wakeup_bytes(&self) -> u32 {
        match self.is_coarse() {
            true => CALM_STATE_RING_BYTES as u32 / 2,
            false => 1,
        }
    }

    fn stack_ring_bytes(&self) -> u64 {
        match self.stack_bytes <= SHALLOW_STACK_BYTES {
            true => cpu::share_of(4 * MB, 512 * KB..=MB),
            false => deep_ring_bytes(),
        }
    }

    /// For each CPU.
    pub fn ring_bytes(&self) -> u64 {
        self.stack_ring_bytes() + CALM_STATE_RING_BYTES
    }

    /// A filter that passes the threads of these grains. None if there are none.
    fn among(&self, field: &str, grains: impl std::ops::RangeBounds<Grain>) -> Option<String> {
        let threads = self.threads.iter().filter(|(_, grain)| grains.contains(grain));
        let tests: Vec<_> = threads.map(|(tid, _)| format!("{field} == {tid}")).collect();
        (!tests.is_empty()).then(|| format!("({})", tests.join(" || ")))
    }
}

fn deep_ring_bytes() -> u64 {
    cpu::share_of(8 * MB, MB..=2 * MB)
}

/// The small records have ring buffers of their own, so that a flood of stacks loses no state.
pub struct Channels {
    pub states: Channel,
    pub stacks: Channel,
    /// What each feed of `stacks` is for.
    pub occasions: Vec<Occasion>,
    /// Earlier records are another's, or nobody's.
    pub since: Nanos,
}

impl Channels {
    /// For these threads alone. Unless the plan is coarse, any change of state makes `states` readable.
    pub fn calm(points: &Tracepoints, plan: &CalmPlan) -> Result<Self> {
        let traced = |field| plan.among(field, ..Grain::Timer);
        let in_full = |field| plan.among(field, ..=Grain::Full);
        let switches = traced("prev_pid").zip(traced("next_pid"));
        let switches = switches.map(|(from, to)| format!("{from} || {to}"));
        // A tracepoint costs every switch something, even with a filter that passes none.
        let states = match switches {
            Some(switches) => state_feeds(points, Some(switches), traced("pid")),
            None => Vec::new(),
        };

        let attr = attr_for(CallGraph::Dwarf { stack_bytes: plan.stack_bytes });
        let sleepers = plan.among("prev_pid", Grain::SleepStacks..Grain::States);
        let sleeps = sleepers.map(|threads| format!("({threads} && prev_state & {ASLEEP})"));
        let leavings =
            in_full("prev_pid").into_iter().chain(sleeps).reduce(|a, b| format!("{a} || {b}"));
        let by_a_thread =
            in_full("pid").map(|woken| format!("{woken} && !(common_flags & {IN_HARD_INTERRUPT})"));
        // The scheduler's own tick, which unlike a timer of ours wakes no idle CPU.
        let ticks = traced("common_pid").zip(traced("pid")).map(|(current, counted)| {
            format!("common_flags & {IN_HARD_INTERRUPT} && {current} && {counted}")
        });
        let has_untraced = plan.threads.values().any(|&grain| grain == Grain::Timer);
        let stacks = [
            leavings.map(|it| (points.switch.feed(attr, Some(it)), Occasion::Leaving)),
            by_a_thread.map(|it| (points.waking.feed(attr, Some(it)), Occasion::Waking)),
            ticks.map(|it| (points.runtime.feed(attr, Some(it)), Occasion::SchedulerTick)),
            has_untraced.then(|| (attr.into(), Occasion::Timer)),
        ];
        let (stacks, occasions) = stacks.into_iter().flatten().unzip();
        let wakeup = plan.state_wakeup_bytes();
        Ok(Self {
            states: Channel::open_waking_at(wakeup, states, Reach::PerCpu, CALM_STATE_RING_BYTES)
                .map_err(refused)?,
            stacks: Channel::open(stacks, Reach::PerCpu, plan.stack_ring_bytes())
                .map_err(refused)?,
            occasions,
            since: 0,
        })
    }

    /// For every thread. No context switch copies a stack.
    pub fn alert(points: &Tracepoints) -> Result<Self> {
        let states = state_feeds(points, None, None);
        let attr = attr_for(ALERT_CALL_GRAPH);
        // Only its stack tells a thread that sent on a local socket from one that was interrupted.
        let in_softirq = format!(
            "common_flags & {IN_SOFT_INTERRUPT} && !(common_flags & {IN_HARD_INTERRUPT}) && \
             common_pid != 0"
        );
        let mut stacks = vec![attr.into(), points.waking.feed(attr, Some(in_softirq))];
        stacks.extend(points.syscall_exit.map(|exit| exit.feed(attr, Some(slow_calls()))));
        Ok(Self {
            states: Channel::open(states, Reach::PerCpu, cpu::share_of(2 * MB, 512 * KB..=MB))
                .map_err(refused)?,
            stacks: Channel::open(stacks, Reach::PerCpu, deep_ring_bytes()).map_err(refused)?,
            occasions: vec![Occasion::Timer, Occasion::Waking, Occasion::Returning],
            since: 0,
        })
    }

    pub fn enable(&mut self) -> Result<()> {
        let enabled = self.stacks.enable().and_then(|()| self.states.enable());
        self.since = clock::monotonic();
        enabled.map_err(OpenFault::Event).map_err(refused)
    }

    pub fn disable(&self) {
        self.states.disable();
        self.stacks.disable();
    }

    pub fn memory_bytes(&self) -> u64 {
        self.states.memory_bytes() + self.stacks.memory_bytes()
    }
}

fn refused(fault: OpenFault) -> crate::model::Error {
    refusal::of_cpu_channel(fault, deep_ring_bytes())
}

fn attr_for(call_graph: CallGraph) -> Attr {
    let plan = Plan { frequency_hz: ALERT_HZ, call_graph, ..Plan::default() };
    opening::sampling_attr(&plan, &Event::CPU_CLOCK, true)
}

fn state_feeds(
    points: &Tracepoints,
    switches: Option<String>,
    wakeups: Option<String>,
) -> Vec<Feed> {
    let attr = attr_for(CallGraph::None);
    // Any one register will do: a kernel thread has none.
    let waker =
        Attr { sample_type: attr.sample_type | field::REGS_USER, user_registers: 1, ..attr };
    vec![points.switch.feed(attr, switches), points.waking.feed(waker, wakeups)]
}

/// A thread that slept on a timer or a disk has the same call stack when the call returns. These
/// calls are rare enough to copy it for.
fn slow_calls() -> String {
    let calls =
        [libc::SYS_nanosleep, libc::SYS_clock_nanosleep, libc::SYS_fsync, libc::SYS_fdatasync];
    let timed_out = format!("(id == {} && ret == -{})", libc::SYS_futex, libc::ETIMEDOUT);
    format!("{} || {timed_out}", calls.map(|call| format!("id == {call}")).join(" || "))
}
