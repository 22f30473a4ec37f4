//! `configure`, and the part of `status` on the budget and the config.

use super::json::text_or_null;
use super::text::size;
use crate::commands::flags::ConfigureOptions;
use crate::commands::{Failure, Outcome};
use crate::model::printable;
use crate::platform::binder::{IProfilerService, ServiceStatus};
use serde_json::{json, Value};
use std::io::{self, Write};

impl ConfigureOptions {
    pub fn run(self, service: &dyn IProfilerService) -> Outcome {
        if self.file.is_some() {
            return Err(Failure::Refused(
                "the daemon may not read your files; give --text, or run `profiler --adb configure` on the host"
                    .into(),
            ));
        }
        Ok(service.configure(&self.text.unwrap_or_default())?)
    }
}

pub fn write_status(out: &mut dyn Write, status: &ServiceStatus) -> io::Result<()> {
    writeln!(
        out,
        "Budget: {} of {}, {:.1}% of {}% of a core; work shed {} times",
        size(status.memoryBytes),
        size(status.memoryBudgetBytes),
        status.cpuPercent,
        status.cpuBudgetPercent,
        status.shedCount
    )?;
    if !status.shedding.is_empty() {
        writeln!(out, "Shedding: {}", printable(&status.shedding))?;
    }
    let overridden =
        if status.hasOverrides { "with overrides from `configure`" } else { "with no overrides" };
    writeln!(out, "Config: the file's, {overridden}")?;
    status.overrides.lines().try_for_each(|line| writeln!(out, "  {}", printable(line)))
}

pub fn add_status(json: &mut Value, status: &ServiceStatus) {
    json["budget"] = json!({
        "memory_bytes": status.memoryBytes,
        "max_memory_bytes": status.memoryBudgetBytes,
        "cpu_percent": status.cpuPercent,
        "max_cpu_percent": status.cpuBudgetPercent,
        "shedding": text_or_null(&status.shedding),
        "shed_count": status.shedCount,
    });
    json["has_overrides"] = json!(status.hasOverrides);
    json["overrides"] = json!(text_or_null(&status.overrides));
}
