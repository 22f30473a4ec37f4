//! The verbs' JSON. Programs read it, so keys are only ever added.

use crate::platform::binder::{Ability, CaptureInfo, ServiceStatus, SessionInfo};
use serde_json::{json, Value};

pub fn captures(captures: &[CaptureInfo]) -> Value {
    captures.iter().map(capture).collect()
}

pub fn text_or_null(text: &str) -> Option<&str> {
    Some(text).filter(|text| !text.is_empty())
}

fn capture(info: &CaptureInfo) -> Value {
    json!({
        "id": info.id,
        "path": text_or_null(&info.path),
        "trigger": info.trigger,
        "stop_reason": info.stopReason,
        "pid": info.pid,
        "process_name": info.processName,
        "tag": info.tag,
        "caller_uid": info.callerUid,
        "event": info.event,
        "start_unix_ms": info.startUnixMillis,
        "duration_ms": info.durationMillis,
        "size_bytes": info.sizeBytes,
        "samples": info.samples,
        "lost_samples": info.lostSamples,
        "truncated_stacks": info.truncatedStacks,
        "empty_reason": text_or_null(&info.emptyReason),
        "error": text_or_null(&info.error),
        "damaged": info.isDamaged,
        "sequence": info.sequence,
        "stall_ms": (info.stallMillis > 0).then_some(info.stallMillis),
        "app_version_code": (info.appVersionCode != 0).then_some(info.appVersionCode),
        "verdict": text_or_null(&info.verdict),
        "root": (!info.rootKind.is_empty()).then(|| json!({
            "pid": info.rootPid,
            "tid": info.rootTid,
            "process": info.rootProcessName,
            "thread": info.rootThreadName,
            "kind": info.rootKind,
            "wait": text_or_null(&info.rootWait),
            "function": text_or_null(&info.rootFunction),
            "ms": info.rootMillis,
        })),
    })
}

fn session(info: &SessionInfo) -> Value {
    json!({
        "id": info.id,
        "pid": info.pid,
        "process_name": info.processName,
        "tag": info.tag,
        "caller_uid": info.callerUid,
        "event": info.event,
        "waiting": info.isWaiting,
        "elapsed_ms": info.elapsedMillis,
        "duration_ms": info.durationMillis,
        "samples": info.samples,
        "lost_samples": info.lostSamples,
        "size_bytes": info.sizeBytes,
    })
}

pub fn status(status: &ServiceStatus, abilities: &[Ability]) -> Value {
    let ability = |ability: &Ability| {
        (
            ability.name.clone(),
            json!({ "available": ability.available, "remedy": text_or_null(&ability.remedy) }),
        )
    };
    let mut json = json!({
        "version": status.version,
        "pid": status.pid,
        "sessions": status.sessions.iter().map(session).collect::<Value>(),
        "recent_endings": captures(&status.recentEndings),
        "capture_count": status.captureCount,
        "store_bytes": status.storeBytes,
        "quota_bytes": status.quotaBytes,
        "evicted_captures": status.evictedCaptures,
        "followed_processes": (status.followedProcesses >= 0).then_some(status.followedProcesses),
        "follow_gaps": status.followGaps,
        "lenders": status.lenders,
        "lent_files": status.lentFiles,
        "uptime_ms": status.uptimeMillis,
        "cpu_ms": status.cpuMillis,
        "resident_bytes": status.residentBytes,
        "abilities": abilities.iter().map(ability).collect::<serde_json::Map<_, _>>(),
        "warnings": status.warnings,
    });
    super::history::add_status(&mut json, status);
    super::configure::add_status(&mut json, status);
    json
}
