//! Finds a process that stays above a share of one core.

use super::{Outlet, SourceState};
use crate::model::{IntMap, Length, Nanos, ProcessId, Trigger, TriggerSource};
use crate::sys::{clock, procfs};
use std::time::Duration;

/// A look at every process takes milliseconds, so there are only a few in each span.
const LOOKS_A_SPAN: u64 = 3;

struct Seen {
    cpu_time: Nanos,
    /// Since when it has been above the share, in every look.
    above_since: Nanos,
}

pub(super) fn run(percent: u64, span: Nanos, outlet: &Outlet) {
    outlet.set_state(SourceState::LookingForHogs { percent, span });
    let mut seen = IntMap::<ProcessId, Seen>::default();
    let mut last_look = clock::monotonic();
    loop {
        let now = clock::monotonic();
        let others =
            procfs::pids().unwrap_or_default().into_iter().filter(|&pid| pid != std::process::id());
        let look = |stat: procfs::Stat| {
            let is_above = |before: &&Seen| {
                stat.cpu_time.saturating_sub(before.cpu_time) > (now - last_look) / 100 * percent
            };
            let mut above_since =
                seen.get(&stat.id).filter(is_above).map_or(now, |before| before.above_since);
            if now - above_since >= span {
                (outlet.submit)(Trigger {
                    kind: Trigger::CPU_HOG.into(),
                    source: TriggerSource::CpuShare,
                    uid: nix::unistd::geteuid().as_raw(),
                    pid: Some(stat.id.pid),
                    tid: None,
                    lasted: Length::Measured(now - above_since),
                    ended: now,
                    end_is_unknown: false,
                    tag: format!("above {percent}% of a core"),
                    labels: Default::default(),
                });
                above_since = now;
            }
            (stat.id, Seen { cpu_time: stat.cpu_time, above_since })
        };
        seen = others.filter_map(|pid| procfs::stat(pid).ok()).map(look).collect();
        last_look = now;
        std::thread::sleep(Duration::from_nanos(span.div_ceil(LOOKS_A_SPAN)));
    }
}
