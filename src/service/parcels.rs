//! The daemon's own types as the AIDL's parcelables and errors.

use crate::explain::main_trigger;
use crate::model::proto::manifest::Manifest;
use crate::model::{Error, ErrorKind, MILLISECOND};
use crate::platform::binder::{self, codes, CaptureInfo, SessionInfo, Status};
use crate::session::{Ending, Running};
use crate::store::Stored;
use crate::sys::clock;
use std::sync::atomic::Ordering::Relaxed;

/// AIDL has no unsigned numbers.
pub fn signed(number: u64) -> i64 {
    i64::try_from(number).unwrap_or(i64::MAX)
}

pub fn status(error: &Error) -> Status {
    let code = match error.kind {
        ErrorKind::InvalidArgument => codes::ERROR_INVALID_ARGUMENT,
        ErrorKind::NoSuchTarget => codes::ERROR_NO_SUCH_TARGET,
        ErrorKind::PermissionDenied => codes::ERROR_PERMISSION_DENIED,
        ErrorKind::Busy => codes::ERROR_BUSY,
        ErrorKind::NotFound => codes::ERROR_NOT_FOUND,
        ErrorKind::Unsupported => codes::ERROR_UNSUPPORTED,
        ErrorKind::Storage => codes::ERROR_STORAGE,
        ErrorKind::Resources => codes::ERROR_RESOURCES,
    };
    binder::service_error(code, &crate::model::printable(&error.message))
}

fn described(manifest: &Manifest) -> CaptureInfo {
    CaptureInfo {
        id: manifest.session_id(),
        trigger: manifest.trigger().into(),
        stopReason: manifest.stop_reason().into(),
        pid: manifest.target.pid() as i32,
        processName: manifest.target.name().into(),
        tag: manifest.tag().into(),
        callerUid: manifest.caller_uid() as i32,
        event: manifest.settings.event().into(),
        startUnixMillis: signed(manifest.start.realtime_ns() / MILLISECOND),
        durationMillis: signed(manifest.duration_ns() / MILLISECOND),
        samples: signed(manifest.counts.samples()),
        lostSamples: signed(manifest.counts.lost_samples()),
        truncatedStacks: signed(manifest.counts.truncated_stacks()),
        emptyReason: manifest.empty_reason().into(),
        verdict: manifest.verdict().into(),
        rootKind: manifest.root_cause.kind().into(),
        rootWait: manifest.root_cause.wait().into(),
        rootPid: manifest.root_cause.pid() as i32,
        rootTid: manifest.root_cause.tid() as i32,
        rootProcessName: manifest.root_cause.process().into(),
        rootThreadName: manifest.root_cause.thread().into(),
        rootFunction: manifest.root_cause.function().into(),
        rootMillis: signed(manifest.root_cause.length_ns() / MILLISECOND),
        stallMillis: signed(
            main_trigger(&manifest.triggers).map_or(0, |it| it.lasted_ns()) / MILLISECOND,
        ),
        appVersionCode: manifest.target.app_version_code(),
        ..Default::default()
    }
}

/// Without the notes and labels, so that a full store's list fits in one transaction.
pub fn capture(stored: &Stored) -> CaptureInfo {
    let path = stored.path.to_string_lossy().into();
    let described = described(&stored.manifest);
    let changed = stored.damaged_since.map(|time| signed(time / MILLISECOND));
    CaptureInfo {
        id: stored.id,
        path,
        sizeBytes: signed(stored.bytes),
        sequence: stored.sequence(),
        isDamaged: changed.is_some(),
        startUnixMillis: changed.unwrap_or(described.startUnixMillis),
        ..described
    }
}

pub fn in_full(stored: &Stored) -> CaptureInfo {
    let Manifest { notes, labels, .. } = &*stored.manifest;
    let labels = labels.iter().map(|label| format!("{}={}", label.key(), label.value())).collect();
    CaptureInfo { notes: notes.clone(), labels, ..capture(stored) }
}

pub fn ending(Ending { manifest, capture: kept }: &Ending) -> CaptureInfo {
    match kept {
        Ok(stored) => CaptureInfo { notes: manifest.notes.clone(), ..in_full(stored) },
        Err(error) => CaptureInfo { error: error.message.clone(), ..described(manifest) },
    }
}

pub fn session(running: &Running) -> SessionInfo {
    let manifest = &running.manifest;
    let CaptureInfo { id, pid, processName: name, tag, callerUid: uid, event, .. } =
        described(manifest);
    let launch = running.progress.launch.get().copied();
    let is_waiting = manifest.target.is_some() && pid == 0 && launch.is_none();
    let began = launch.map_or(manifest.start.monotonic_ns(), |(_, since)| since);
    let elapsed = if is_waiting { 0 } else { clock::monotonic().saturating_sub(began) };
    SessionInfo {
        id,
        pid: launch.map_or(pid, |(pid, _)| pid as i32),
        isWaiting: is_waiting,
        processName: name,
        tag,
        callerUid: uid,
        event,
        elapsedMillis: signed(elapsed / MILLISECOND),
        durationMillis: signed(manifest.settings.max_duration_ns() / MILLISECOND),
        samples: signed(running.progress.samples.load(Relaxed)),
        lostSamples: signed(running.progress.lost_samples.load(Relaxed)),
        sizeBytes: signed(running.progress.size_bytes.load(Relaxed)),
    }
}
