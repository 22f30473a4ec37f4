//! `getStatus`, once its caller is known.

use crate::model::{KB, MILLISECOND};
use crate::platform::binder::ServiceStatus;
use crate::service::access::Caller;
use crate::service::lifecycle::{Service, Shared};
use crate::service::parcels::{self, signed};
use crate::sys::{clock, procfs};

impl Service {
    pub(super) fn status(&self, caller: Caller) -> ServiceStatus {
        let Shared { sessions, started, warnings, .. } = &*self.shared;
        let store_warning = sessions.store.warning();
        let (running, recent) = sessions.snapshot();
        let captures = self.visible_captures(caller);
        let usage = sessions.store.usage();
        let follower = sessions.sources.follower.as_ref().map(|follower| follower.status());
        let not_following = follower.as_ref().and_then(|follower| follower.fault.as_ref());
        let pid = std::process::id();
        let budget = sessions.admission.report();
        let overrides = self.shared.overrides.in_force();
        let is_guest = self.shared.access.requester(caller).restricted;
        ServiceStatus {
            version: env!("CARGO_PKG_VERSION").into(),
            pid: pid as i32,
            sessions: running
                .iter()
                .filter(|session| caller.may_see(&session.manifest))
                .map(|session| parcels::session(session))
                .collect(),
            recentEndings: recent
                .iter()
                .filter(|ending| caller.may_see(&ending.manifest))
                .map(parcels::ending)
                .collect(),
            captureCount: captures.len() as i32,
            storeBytes: signed(usage.bytes),
            quotaBytes: signed(usage.quota_bytes),
            evictedCaptures: signed(usage.evicted),
            followedProcesses: follower.as_ref().map_or(-1, |follower| follower.processes as i32),
            followGaps: signed(follower.as_ref().map_or(0, |follower| follower.gaps)),
            lenders: sessions.sources.lenders() as i32,
            lentFiles: sessions.sources.files.count() as i32,
            uptimeMillis: signed(clock::boottime().saturating_sub(*started) / MILLISECOND),
            cpuMillis: signed(clock::process_cpu_time() / MILLISECOND),
            residentBytes: signed(
                procfs::status_number(pid, "VmRSS").unwrap_or(0).saturating_mul(KB),
            ),
            warnings: warnings
                .iter()
                .cloned()
                .chain(store_warning)
                .chain(self.shared.overrides.warning())
                .chain(sessions.counters.warnings())
                .chain(not_following.map(|fault| format!("not following mappings: {fault}")))
                .collect(),
            memoryBytes: signed(budget.memory_bytes),
            memoryBudgetBytes: signed(budget.budget.memory_bytes),
            cpuPercent: budget.cpu_percent,
            cpuBudgetPercent: budget.budget.cpu_percent as i32,
            shedding: budget.shedding.map(|it| it.to_string()).unwrap_or_default(),
            shedCount: signed(budget.shed_count),
            hasOverrides: !overrides.is_empty(),
            overrides: if is_guest { String::new() } else { overrides },
            ..self.shared.anomalies.status(caller)
        }
    }
}
