//! `diagnose`: tries each part of the profiler on this device, and says what to change.

mod history;
mod setup;
mod system_server;
mod workload;

use super::access::Caller;
use super::config::default_rate_hz;
use super::lifecycle::Shared;
use crate::model::{CallGraph, ErrorKind, Result, MB};
use crate::platform::diagnosis::{Diagnosis, Health};
use crate::pmu::Event;
use crate::process::Target;
use crate::sampler::Plan;
use crate::sys::memory;
use std::path::PathBuf;
use std::sync::atomic::{AtomicBool, Ordering::Relaxed};

pub struct Doctor {
    logd: Option<PathBuf>,
    is_at_work: AtomicBool,
}

impl Doctor {
    pub fn new(logd: Option<PathBuf>) -> Self {
        Self { logd, is_at_work: AtomicBool::new(false) }
    }

    /// It holds a binder thread for seconds, so only one runs at a time.
    pub(super) fn examine(&self, daemon: &Shared, caller: Caller) -> Result<Vec<Diagnosis>> {
        if self.is_at_work.swap(true, Relaxed) {
            return Err(ErrorKind::Busy.because("doctor is running already; wait a few seconds"));
        }
        let mut found = vec![setup::domain(daemon), setup::config(daemon)];
        found.extend([setup::processes(daemon), setup::packages(daemon), setup::store(daemon)]);
        found.push(setup::mappings(daemon));
        found.extend(workload::sampling(daemon, caller));
        found.push(workload::pmu(daemon));
        found.push(system_server::stacks(daemon, caller));
        found.push(history::system_wide(daemon));
        found.extend(history::watches(daemon, caller));
        // Last, so that the log has whatever the other checks were denied.
        found.extend(history::log(daemon, self.logd.as_deref()));
        memory::release_free_heap();
        self.is_at_work.store(false, Relaxed);
        Ok(found)
    }
}

/// What `record` does by default, but with the timer, whose number of samples can be foretold.
fn plan_for(daemon: &Shared, target: &Target) -> Plan {
    let limits = &daemon.config.limits;
    Plan {
        aim: crate::process::Aim::at(target.id),
        events: vec![Event::CPU_CLOCK],
        frequency_hz: default_rate_hz(limits),
        call_graph: CallGraph::default(),
        memory_bytes: limits.memory_mb.default * MB,
        ..Plan::default()
    }
}
