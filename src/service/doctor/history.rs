//! Checks what automatic captures rest on: system-wide history, each watch, and the log.

use super::setup::Group;
use super::{Diagnosis, Health};
use crate::history::{History, WatchRow, WatchState, Whom};
use crate::model::{lock, printable_path, ErrorKind};
use crate::service::access::Caller;
use crate::service::lifecycle::Shared;
use crate::triggers::{LogDump, SourceName, SourceState};
use std::path::Path;

pub fn system_wide(daemon: &Shared) -> Diagnosis {
    const CHECK: &str = "history";
    let history = &daemon.anomalies.incidents.history;
    match history.background_fault() {
        Some(fault) => Diagnosis::of_error(CHECK, &fault),
        None if history.config.system_wide_hz == 0 => {
            Health::Skipped.of(CHECK, "system-wide history is off")
        }
        None => Health::Ok.of(CHECK, history.background_state()),
    }
}

pub fn watches(daemon: &Shared, caller: Caller) -> Vec<Diagnosis> {
    let history = &daemon.anomalies.incidents.history;
    let viewer = daemon.access.requester(caller);
    let diagnose = |row: WatchRow| match viewer.may_see(row.owner) {
        true => watch(&row, history),
        false => {
            watch(&row, history).health.of("watch", "one of the system's, which a user build hides")
        }
    };
    let watches = history.watchlist.rows().into_iter().map(diagnose);
    std::iter::once(tracepoints(history)).chain(watches).collect()
}

fn tracepoints(history: &History) -> Diagnosis {
    const CHECK: &str = "tracepoints";
    match history.tracing.state() {
        Ok(()) => Health::Ok.of(CHECK, "a watch can follow a wait to its cause"),
        Err(error) => Diagnosis::of_message(Health::Warning, CHECK, &error.message),
    }
}

fn watch(row: &WatchRow, history: &History) -> Diagnosis {
    const CHECK: &str = "watch";
    let whom = match &row.whom {
        Whom::Name(name) => name.clone(),
        Whom::Pid(pid) | Whom::Front(pid) => format!("pid {pid}"),
    };
    let detail = format!("{whom}: {}", row.status.state);
    match (&row.watch, &row.status.state) {
        (Some(watch), _) => match history.count_samples(watch) {
            Some(samples) => Health::Ok.of(CHECK, format!("{detail}, with {samples} samples")),
            None => Health::Failed
                .of(CHECK, format!("{detail}, but it does not answer"))
                .remedy("restart the daemon, and report this with its log"),
        },
        // The config may ask for more than this tier, or this app, allows.
        (None, WatchState::Refused(error)) if error.kind == ErrorKind::PermissionDenied => {
            Diagnosis::of_message(Health::Warning, CHECK, &detail)
        }
        (None, WatchState::Refused(_)) => Diagnosis::of_message(Health::Failed, CHECK, &detail),
        (None, _) => Health::Skipped.of(CHECK, detail),
    }
}

/// The log reader, and the denials that the log holds.
pub fn log(daemon: &Shared, logd: Option<&Path>) -> Vec<Diagnosis> {
    const CHECK: &str = "log";
    const POLICY: &str = "read_logd(profilerd)";
    let Some(logd) = logd else {
        return vec![Health::Skipped.of(CHECK, "the log is not read for triggers")];
    };
    let dump = match LogDump::read(logd) {
        Ok(dump) => dump,
        Err(errno) => {
            let detail = format!("cannot read {}: {}", printable_path(logd), errno.desc());
            let remedy = format!("check that logd runs, and that the policy has `{POLICY}`");
            return vec![Health::Failed.of(CHECK, detail).remedy(remedy)];
        }
    };
    let reader = lock(&daemon.anomalies.sources).get(&SourceName::Logd).cloned();
    let is_connected = reader == Some(SourceState::Connected);
    let reader = reader.map_or("starting".into(), |state| state.to_string());
    let detail =
        format!("{reader}; {} of {} lines are other users'", dump.others_entries, dump.entries);
    let log = match dump.others_entries {
        0 => Health::Failed.of(CHECK, detail).remedy(Group::LOG.or_policy(POLICY)),
        _ if !is_connected => Health::Warning.of(CHECK, detail).remedy("run doctor again"),
        _ => Health::Ok.of(CHECK, detail),
    };
    vec![log, denials(dump)]
}

/// One that matters also fails the check of the part that it breaks.
fn denials(dump: LogDump) -> Diagnosis {
    const CHECK: &str = "denials";
    match dump.missing_rules.len() {
        0 if dump.others_entries == 0 => Health::Skipped.of(CHECK, "the log cannot be read"),
        0 => Health::Ok.of(CHECK, "the log has no SELinux denial of the daemon"),
        count => Health::Warning
            .of(CHECK, format!("the log has SELinux denials of the daemon ({count} distinct)"))
            .remedy(format!(
                "unless a file has the wrong label, the policy lacks {}",
                Vec::from_iter(dump.missing_rules).join(" ")
            )),
    }
}
