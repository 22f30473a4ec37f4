//! What a sampler is to do.

use super::{CallPlan, Watched};
use crate::model::{CallGraph, ErrorKind, Gate, Result};
use crate::perf::tracepoints::Tracepoint;
use crate::pmu::Event;
use crate::process::Aim;

#[derive(Clone, Default)]
pub struct Plan {
    pub aim: Aim,
    /// Empty for cycles where a counter is free, and else the timer.
    pub events: Vec<Event>,
    pub frequency_hz: u64,
    /// A sample for every this many events, in place of the frequency.
    pub period: Option<u64>,
    pub call_graph: CallGraph,
    /// Whether less of the stack may be copied, where the target turns out to need less.
    pub may_fit_copy: bool,
    /// Half is for the rings; the rest for tables, waiting samples and the capture's buffers.
    pub memory_bytes: u64,
    pub gate: Option<Gate>,
    /// Also the time that threads spend off a CPU.
    pub off_cpu: bool,
    /// `sched_switch`, where it can be had.
    pub switch_tracepoint: Option<Tracepoint>,
    /// Only a few threads of the target, on and off CPU.
    pub watched: Option<Watched>,
    pub calls: Option<CallPlan>,
}

impl Plan {
    /// Refuses a target that the gate would keep every sample of from the caller with this uid.
    pub fn check_target(&self, uid: u32) -> Result<()> {
        let is_refused = |pid| self.gate.as_ref().is_some_and(|gate| gate(pid) != Some(true));
        match self.aim.processes.iter().find(|target| is_refused(target.pid)) {
            Some(target) => Err(ErrorKind::PermissionDenied.because(format!(
                "uid {uid} may not profile process {} on a user build; make the app \
                     debuggable or profileable, or use a userdebug build",
                target.pid
            ))),
            None => Ok(()),
        }
    }
}
