//! `doctor`: prints how each part of the profiler does on this device.

use super::{DoctorOptions, Failure, Outcome};
use crate::model::printable;
use crate::platform::diagnosis::{Diagnosis, Health};
use serde_json::{json, Value};
use std::io::{self, Write};

/// As a daemon gives it, which may be newer than this program.
pub struct Check {
    pub check: String,
    pub status: String,
    pub detail: String,
    pub remedy: String,
}

impl From<Diagnosis> for Check {
    fn from(Diagnosis { check, health, detail, remedy }: Diagnosis) -> Self {
        Self { check: check.into(), status: health.name().into(), detail, remedy }
    }
}

impl DoctorOptions {
    /// Fails if any check did.
    pub fn report(&self, findings: &[Check], out: &mut dyn Write) -> Outcome {
        let passed = count(findings, Health::Failed) == 0;
        let written = match self.json {
            true => writeln!(out, "{:#}", json_of(findings, passed)),
            false => write_text(findings, out),
        };
        let written = written.and_then(|()| out.flush());
        // The exit code holds even for a reader that has left.
        match passed {
            true => Ok(written?),
            false => Err(Failure::Reported(1)),
        }
    }
}

fn count(findings: &[Check], health: Health) -> usize {
    findings.iter().filter(|finding| finding.status == health.name()).count()
}

fn json_of(findings: &[Check], passed: bool) -> Value {
    let check = |finding: &Check| {
        json!({
            "check": finding.check,
            "status": finding.status,
            "detail": finding.detail,
            "remedy": Some(&finding.remedy).filter(|remedy| !remedy.is_empty()),
        })
    };
    json!({ "passed": passed, "checks": findings.iter().map(check).collect::<Value>() })
}

fn write_text(findings: &[Check], out: &mut dyn Write) -> io::Result<()> {
    for Check { check, status, detail, remedy } in findings {
        let status = if status == Health::Failed.name() { "FAILED" } else { status };
        writeln!(out, "{}", printable(format!("{status:<8} {check:<14} {detail}")))?;
        if !remedy.is_empty() {
            writeln!(out, "{:<23} Fix: {}", "", printable(remedy))?;
        }
    }
    let [ok, warnings, failed, skipped] =
        [Health::Ok, Health::Warning, Health::Failed, Health::Skipped]
            .map(|it| count(findings, it));
    writeln!(out, "Checks: {ok} ok, {warnings} with a warning, {failed} failed, {skipped} skipped.")
}
