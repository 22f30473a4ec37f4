//! The events that the tracer opens, and their filters. All are CPU-wide, which stock policy allows.

use super::log::Occasion;
use crate::model::{CallGraph, Nanos, Result, KB, MB, SECOND};
use crate::perf::tracepoints::{Tracepoints, IN_HARD_INTERRUPT, IN_SOFT_INTERRUPT};
use crate::perf::{refusal, Channel, Feed, OpenFault, Reach};
use crate::pmu::Event;
use crate::sampler::{opening, Plan};
use crate::sys::clock;
use crate::sys::perf::{field, Attr};

pub const CALM_CALL_GRAPH: CallGraph = CallGraph::Dwarf { stack_bytes: CallGraph::MAX_STACK_BYTES };
pub const ALERT_CALL_GRAPH: CallGraph = CallGraph::Dwarf { stack_bytes: 32 << 10 };
/// Shares no factor with the kernel's tick or a display's rate.
const ALERT_HZ: u64 = 251;
pub const ALERT_PERIOD: Nanos = SECOND / ALERT_HZ;
/// The longest record of a state.
pub const STATE_RECORD_BYTES: u64 = 256;
/// The place of `sched_switch` among the feeds of states. The other is `sched_waking`.
pub const SWITCH_FEED: u8 = 0;

const CALM_STATE_RING_BYTES: u64 = 256 * KB;
const ALERT_STATE_RING_BYTES: u64 = MB;
const STACK_RING_BYTES: u64 = 2 * MB;

/// The small records have ring buffers of their own, so that a flood of stacks loses no state.
pub struct Channels {
    pub states: Channel,
    pub stacks: Channel,
    /// What each feed of `stacks` is for.
    pub occasions: [Occasion; 3],
    /// Earlier records are another's, or nobody's.
    pub since: Nanos,
}

impl Channels {
    /// For these threads alone. Any change of state makes `states` readable.
    pub fn calm(points: &Tracepoints, tids: &[u32]) -> Result<Self> {
        let among = |field: &str| {
            let tests: Vec<_> = tids.iter().map(|tid| format!("{field} == {tid}")).collect();
            format!("({})", tests.join(" || "))
        };
        let switches = format!("{} || {}", among("prev_pid"), among("next_pid"));
        let states = state_feeds(points, Some(switches), Some(among("pid")));

        let attr = attr_for(CALM_CALL_GRAPH);
        let by_a_thread = format!("{} && !(common_flags & {IN_HARD_INTERRUPT})", among("pid"));
        // The scheduler's own tick, which unlike a timer of ours wakes no idle CPU.
        let ticks = format!("common_flags & {IN_HARD_INTERRUPT} && {}", among("common_pid"));
        let ticks = format!("{ticks} && {}", among("pid"));
        let stacks = vec![
            points.switch.feed(attr, Some(among("prev_pid"))),
            points.waking.feed(attr, Some(by_a_thread)),
            points.runtime.feed(attr, Some(ticks)),
        ];
        Ok(Self {
            states: Channel::open_waking_at(1, states, Reach::PerCpu, CALM_STATE_RING_BYTES)
                .map_err(refused)?,
            stacks: Channel::open(stacks, Reach::PerCpu, STACK_RING_BYTES).map_err(refused)?,
            occasions: [Occasion::Leaving, Occasion::Waking, Occasion::SchedulerTick],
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
            states: Channel::open(states, Reach::PerCpu, ALERT_STATE_RING_BYTES)
                .map_err(refused)?,
            stacks: Channel::open(stacks, Reach::PerCpu, STACK_RING_BYTES).map_err(refused)?,
            occasions: [Occasion::Timer, Occasion::Waking, Occasion::Returning],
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
    refusal::of_cpu_channel(fault, STACK_RING_BYTES)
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
