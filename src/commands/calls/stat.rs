//! `stat`: starts a counting session, and prints its rows as they come.

use super::counts::{CountFormat, JsonReport};
use crate::commands::{Outcome, StatOptions};
use crate::model::printable;
use crate::platform::binder::{CountConfig, IProfilerService};
use std::io::Write;
use std::time::Duration;

const POLL: Duration = Duration::from_millis(25);

impl StatOptions {
    pub fn breakdown(&self) -> CountConfig {
        CountConfig {
            perThread: self.per_thread,
            perCore: self.per_core,
            intervalMillis: self.interval.unwrap_or(0),
        }
    }

    /// Returns when the session has ended.
    pub fn follow(
        &self,
        service: &dyn IProfilerService,
        id: i64,
        out: &mut dyn Write,
        err: &mut dyn Write,
    ) -> Outcome {
        let mut format = match (self.csv, self.json) {
            (true, _) => CountFormat::Csv { has_header: false },
            (_, true) => CountFormat::Json(JsonReport::default()),
            _ => CountFormat::Table,
        };
        let mut next_row = 0;
        loop {
            let mut report = service.getCounts(id, next_row)?;
            if report.firstRow > next_row {
                writeln!(
                    err,
                    "Note: {} rows were not read in time, and are missing. Use a longer interval.",
                    report.firstRow - next_row
                )?;
            }
            next_row = report.firstRow + report.rows.len() as i64;
            // With no reader, the session must not go on holding counters.
            format
                .add(out, &report)
                .and_then(|()| out.flush())
                .inspect_err(|_| drop(service.stop(id)))?;
            if !report.stopReason.is_empty() {
                let seconds = report.durationMillis as f64 / 1000.0;
                let reason = &report.stopReason;
                writeln!(
                    err,
                    "Counted for {seconds:.3} s. Stop reason: {reason}. Plan: {} ({}).",
                    report.plan,
                    printable(&report.planReason)
                )?;
                // The line above has said what the plan's own note would.
                report.notes.retain(|note| !note.contains(&report.planReason));
                return Ok(report
                    .notes
                    .iter()
                    .try_for_each(|note| writeln!(err, "Note: {}", printable(note)))?);
            } else if report.rows.is_empty() {
                std::thread::sleep(POLL);
            }
        }
    }
}
