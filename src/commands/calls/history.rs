//! The verbs for history and triggers, and their part of `status`.

use crate::commands::flags::{HistoryVerb, WatchedProcess};
use crate::commands::{Failure, Outcome};
use crate::model::printable;
use crate::platform::binder::{
    Anomaly, IProfilerService, ServiceStatus, TriggerCount, WatchConfig, WatchInfo,
};
use serde_json::{json, Value};
use std::io::{self, Write};

impl WatchedProcess {
    fn config(self, threads: Vec<String>) -> WatchConfig {
        WatchConfig {
            pid: self.pid.unwrap_or(0),
            processName: self.name.unwrap_or_default(),
            threadNames: threads,
        }
    }
}

impl HistoryVerb {
    pub fn run(
        self,
        service: &dyn IProfilerService,
        out: &mut dyn Write,
        err: &mut dyn Write,
    ) -> Outcome {
        match self {
            Self::Watch { process, thread } => service.watch(&process.config(thread))?,
            Self::Unwatch(process) => service.unwatch(&process.config(Vec::new()))?,
            Self::Trigger { output: Some(_), .. } => {
                return Err(Failure::Refused(
                    "the daemon may not write your files; leave out -o and use `cat ID`, or run \
                     `profiler --adb trigger` on the host"
                        .into(),
                ))
            }
            Self::Trigger {
                kind,
                pid,
                tid,
                lasted_ms,
                ended_ms_ago,
                ended_ns,
                label,
                tag,
                output: None,
            } => {
                let result = service.trigger(&Anomaly {
                    kind,
                    pid: pid.unwrap_or(0),
                    tid: tid.unwrap_or(0),
                    lastedMillis: lasted_ms.unwrap_or(0),
                    endedMillisAgo: ended_ms_ago.unwrap_or(0),
                    tag: tag.unwrap_or_default(),
                    endedMonotonicNanos: ended_ns.unwrap_or(0),
                    labels: label,
                })?;
                // The daemon did as its rules say, so this is no failure.
                match result.captureId {
                    0 => writeln!(
                        err,
                        "No capture: suppressed by {}. The config's trigger rules decide.",
                        result.suppressedBy
                    )?,
                    id => writeln!(out, "{id}")?,
                }
            }
        }
        Ok(())
    }
}

pub fn write_status(out: &mut dyn Write, status: &ServiceStatus) -> io::Result<()> {
    writeln!(out, "\nSystem-wide history: {}", status.systemHistory)?;
    writeln!(out, "Scheduler tracepoints: {}", printable(&status.tracepoints))?;
    for watch in &status.watches {
        let WatchInfo { pid, processName: name, state, threads, memoryBytes: bytes, .. } = watch;
        let who = match (watch.isAppInFront, name.is_empty()) {
            (true, _) => "the app in front".into(),
            (false, true) => format!("pid {pid}"),
            (false, false) => name.clone(),
        };
        let detail = if *pid == 0 {
            String::new()
        } else {
            format!(", pid {pid}, {threads} threads, {} KB", bytes / 1024)
        };
        writeln!(out, "{}", printable(format!("Watch of {who}: {state}{detail}")))?;
    }
    for source in &status.triggerSources {
        writeln!(out, "Trigger source {}", printable(source))?;
    }
    let mut counts = status.triggerCounts.iter();
    counts.try_for_each(|TriggerCount { kind, outcome, count }| {
        writeln!(out, "Triggers of kind {kind}: {count} {outcome}")
    })
}

pub fn add_status(json: &mut Value, status: &ServiceStatus) {
    let watch = |it: &WatchInfo| {
        json!({
            "pid": it.pid,
            "process_name": it.processName,
            "state": it.state,
            "threads": it.threads,
            "memory_bytes": it.memoryBytes,
            "app_in_front": it.isAppInFront,
        })
    };
    let count =
        |it: &TriggerCount| json!({ "kind": it.kind, "outcome": it.outcome, "count": it.count });
    let suppressed =
        status.triggerCounts.iter().filter(|it| !["captured", "merged"].contains(&&*it.outcome));
    json["system_history"] = json!(status.systemHistory);
    json["tracepoints"] = json!(status.tracepoints);
    json["watches"] = status.watches.iter().map(watch).collect();
    json["trigger_sources"] = json!(status.triggerSources);
    json["triggers"] = status.triggerCounts.iter().map(count).collect();
    json["suppressed_triggers"] =
        json!(suppressed.fold(0i64, |sum, it| sum.saturating_add(it.count)));
}
