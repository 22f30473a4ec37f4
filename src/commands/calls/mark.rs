//! `mark`: names a moment or a span on the timeline.

use crate::commands::flags::MarkOptions;
use crate::commands::Outcome;
use crate::model::MILLISECOND;
use crate::platform::binder::{IProfilerService, Marker};
use crate::sys::clock;
use std::io::Write;

impl MarkOptions {
    pub fn run(self, service: &dyn IProfilerService, err: &mut dyn Write) -> Outcome {
        let nanos = |millis: Option<u32>| u64::from(millis.unwrap_or(0)) * MILLISECOND;
        let ended = clock::monotonic().saturating_sub(nanos(self.ended_ms_ago));
        let began = ended.saturating_sub(nanos(self.lasted_ms)).max(1);
        service.mark(&Marker {
            name: self.name,
            pid: self.pid.unwrap_or(0),
            tid: self.tid.unwrap_or(0),
            monotonicNanos: began as i64,
            durationNanos: ended.saturating_sub(began) as i64,
        })?;
        // A one-way call tells of no refusal, and this does.
        let status = service.getStatus()?;
        if status.sessions.is_empty() && status.watches.is_empty() && status.systemHistory == "off"
        {
            writeln!(err, "No session is running and history is off, so nothing keeps it.")?;
        }
        Ok(())
    }
}
