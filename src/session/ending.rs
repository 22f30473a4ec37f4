//! How a session ended, and what the log says of its start and its end.

use crate::model::proto::manifest::Manifest;
use crate::model::{Error, ErrorKind, Result, StopReason, KB, MILLISECOND};
use crate::store::Stored;
use std::sync::Arc;

#[derive(Clone)]
pub struct Ending {
    pub manifest: Arc<Manifest>,
    pub capture: Result<Stored>,
}

impl Ending {
    /// `unwritten` describes a session that left no capture.
    pub fn of(capture: Result<Stored>, unwritten: &Manifest) -> Self {
        let failed = |error: &Error| {
            let is_storage = error.kind == ErrorKind::Storage;
            let reason = if is_storage { StopReason::StorageFull } else { StopReason::Interrupted };
            Arc::new(Manifest { stop_reason: Some(reason.name().into()), ..unwritten.clone() })
        };
        Self {
            manifest: capture.as_ref().map_or_else(failed, |stored| stored.manifest.clone()),
            capture,
        }
    }
}

/// Shell reads the log, so it must learn no more there than from `status`.
pub fn log_start(manifest: &Manifest, open_to_shell: bool) {
    let target = match manifest.target.as_ref() {
        _ if !open_to_shell => String::new(),
        Some(target) if !target.has_pid() => format!(" of the next {}", target.name()),
        Some(target) => format!(" of {} (pid {})", target.name(), target.pid()),
        None => " of the whole system".into(),
    };
    let id = manifest.session_id();
    let uid = manifest.caller_uid();
    let settings = &manifest.settings;
    let event = settings.event();
    let rate = settings.frequency_hz();
    let millis = settings.max_duration_ns() / MILLISECOND;
    let rate =
        settings.period.map_or(format!("{rate} Hz"), |period| format!("a period of {period}"));
    log::info!(
        "session {id} started for uid {uid}: {event}{target} at {rate}, for at most {millis} ms"
    );
}

pub fn log_ending(Ending { manifest, capture }: &Ending, open_to_shell: bool) {
    let id = manifest.session_id();
    let reason = manifest.stop_reason();
    let counts = &manifest.counts;
    match capture {
        Err(error) if error.kind == ErrorKind::NoSuchTarget => {
            log::info!("session {id} ended before its process started")
        }
        Err(error) => log::error!("session {id} ended with no capture: {error}"),
        Ok(_) if !open_to_shell => log::info!("session {id} ended"),
        Ok(stored) => log::info!(
            "session {id} ended ({reason}): {} samples, {} KB",
            counts.samples(),
            stored.bytes / KB
        ),
    }
    if counts.lost_samples() + counts.lost_records() + counts.gaps() > 0 {
        let samples = counts.lost_samples();
        let records = counts.lost_records();
        let gaps = counts.gaps();
        log::warn!(
            "session {id} dropped {samples} samples and {records} other records, in {gaps} gaps"
        );
    }
}
