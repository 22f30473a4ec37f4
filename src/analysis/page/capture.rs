//! What the page says of one file, apart from its samples.

use std::path::Path;

use serde_json::{json, Value};

use super::explanation;
use super::timeline::{self, Clock};
use crate::analysis::catalog::Catalog;
use crate::analysis::profile::Source;
use crate::analysis::read::FileSample;
use crate::explain::main_trigger;
use crate::model::proto::manifest::{Manifest, Trigger};
use crate::model::{printable, printable_path, SECOND};

/// `sources` is how many the page has. `whole` is the same file unfiltered, and the catalog is its.
pub fn describe(
    source: &Source,
    sources: usize,
    whole: Option<&Source>,
    catalog: &Catalog,
) -> Value {
    let clock = Clock(source.start);
    let absent = Manifest::new();
    let manifest = source.manifest.as_ref().unwrap_or(&absent);
    let end_of =
        |it: &FileSample| it.time.saturating_add(if source.is_wall_clock { it.period } else { 0 });
    let last_sample = source.samples.iter().map(end_of).max().unwrap_or(0);
    let end = last_sample.max(source.start.saturating_add(manifest.duration_ns()));
    // Where a lone file lay is no business of the page's readers.
    let alone = source.path.file_name().filter(|_| sources == 1);

    let mut capture = timeline::describe(source, &manifest.timeline);
    capture["name"] = json!(printable_path(alone.map_or(&source.path, Path::new)));
    capture["length"] = json!(clock.millis(end));
    capture["sampleCount"] = json!(source.samples.len());
    capture["recorded"] = json!(manifest.start.realtime_ns.map(|time| time / SECOND));
    capture["facts"] = facts(manifest);
    capture["trigger"] = json!(main_trigger(&manifest.triggers).map(trigger_name));
    capture["explanation"] = json!(whole.and_then(|it| explanation::describe(it, catalog)));
    capture
}

fn trigger_name(trigger: &Trigger) -> String {
    let tag = if trigger.tag().is_empty() { String::new() } else { format!(": {}", trigger.tag()) };
    printable(format!("{} from {}{tag}", trigger.kind(), trigger.source()))
}

fn facts(manifest: &Manifest) -> Value {
    let device = &manifest.device;
    let settings = &manifest.settings;
    let is_session = manifest.triggers.is_empty();
    let target = manifest.target.as_ref().map(|it| format!("{} ({})", it.name(), it.pid()));
    let machine = device.architecture.as_ref().zip(device.online_cpus);
    let rate = settings.frequency_hz.filter(|&rate| is_session && rate > 0);
    let facts = [
        ("Target", target),
        ("Tag", manifest.tag.clone().filter(|_| is_session)),
        ("Rate", rate.map(|rate| format!("{rate} Hz"))),
        (
            "Stopped by",
            manifest.stop_reason.as_ref().filter(|_| is_session).map(|it| it.replace('_', " ")),
        ),
        ("CPUs", machine.map(|(architecture, cpus)| format!("{cpus} × {architecture}"))),
        ("Kernel", device.kernel_release.clone()),
        ("Build", device.build_fingerprint.clone()),
    ];
    let known = facts.into_iter().filter_map(|(label, value)| {
        Some(json!([label, printable(value.filter(|it| !it.is_empty())?)]))
    });
    known.collect()
}
