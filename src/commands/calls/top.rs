//! `top`: starts a live session, and prints its frames as they come.

use crate::commands::{Outcome, TopOptions};
use crate::model::printable;
use crate::platform::binder::{IProfilerService, LiveFrame, LiveFunction, SessionConfig};
use serde_json::{json, Value};
use std::io::{self, Write};
use std::time::Duration;

const POLL: Duration = Duration::from_millis(50);

impl TopOptions {
    pub fn start(&self, service: &dyn IProfilerService) -> Outcome<i64> {
        let config = SessionConfig {
            frequencyHz: self.frequency.unwrap_or(0),
            callGraph: if self.with_callees { "dwarf" } else { "none" }.into(),
            untilExit: true,
            ..self.session.config()
        };
        Ok(service.startLive(&config, self.interval.unwrap_or(0))?)
    }

    /// Returns when the session has ended. How it ended is written to `err`.
    pub fn follow(
        &self,
        service: &dyn IProfilerService,
        id: i64,
        show: &mut dyn FnMut(Value) -> io::Result<()>,
        err: &mut dyn Write,
    ) -> Outcome {
        let mut last = 0;
        let mut wanted = self.frames.unwrap_or(i32::MAX);
        loop {
            let frame = service.getLiveFrame(id, last)?;
            if !frame.stopReason.is_empty() {
                if frame.stopReason != crate::model::StopReason::Requested.name() {
                    writeln!(err, "Stop reason: {}.", frame.stopReason)?;
                }
                let mut notes = frame.notes.iter();
                return Ok(notes.try_for_each(|note| writeln!(err, "Note: {}", printable(note)))?);
            } else if frame.number == 0 {
                std::thread::sleep(POLL);
            } else if wanted > 0 {
                wanted -= 1;
                let shown = show(self.json_of(&frame));
                if wanted == 0 || shown.is_err() {
                    service.stop(id)?;
                }
                shown?;
            }
            last = last.max(frame.number);
        }
    }

    fn json_of(&self, frame: &LiveFrame) -> Value {
        let percent = |period| (1e4 * period as f64 / frame.period.max(1) as f64).round() / 100.0;
        let row = |function: &LiveFunction| {
            let symbol = Some(&function.symbol).filter(|symbol| !symbol.is_empty());
            json!({
                "symbol": symbol,
                "mangled": symbol,
                "image": function.image,
                "self_percent": percent(function.selfPeriod),
                "total_percent": self.with_callees.then(|| percent(function.totalPeriod)),
            })
        };
        let rows = frame.functions.iter().take(self.rows.map_or(usize::MAX, usize::from));
        json!({
            "frame": frame.number,
            "event": frame.event,
            "duration_ms": frame.durationMillis,
            "samples": frame.samples,
            "lost_samples": frame.lostSamples,
            "rows": rows.map(row).collect::<Value>(),
        })
    }
}
