//! The events that a file sampled: their names, and which one a record belongs to.

use linux_perf_data::linux_perf_event_reader::{AttrFlags, PerfEventType};
use linux_perf_data::{AttributeDescription, Feature, PerfFile};

use super::layout::EventEntry;
use super::record::Encoding;
use crate::model::IntMap;

pub struct Events {
    encodings: Vec<Encoding>,
    names: Vec<String>,
    by_id: IntMap<u64, usize>,
    /// simpleperf's `--trace-offcpu`: the samples of a clock and of context switches make one
    /// event, in which each stands for the time until its thread's next.
    pub wall_clock: bool,
    /// perf stores return addresses; profilerd and simpleperf store call sites.
    pub has_return_addresses: bool,
    /// The samples that simpleperf says it lost. No record counts those from its own buffer.
    pub stated_loss: u64,
}

impl Events {
    pub fn new(file: &PerfFile, entries: Vec<EventEntry>) -> Self {
        let descriptions = file.event_attributes();
        let metadata = file.simpleperf_meta_info().ok().flatten().unwrap_or_default();
        let wall_clock = metadata.get("trace_offcpu") == Some(&"true");
        let named = if wall_clock { 1 } else { descriptions.len() };
        let spelled_out = file.features().has_feature(Feature::EVENT_DESC);
        let has_call_sites = [Feature::SIMPLEPERF_META_INFO, Feature::SIMPLEPERF_FILE2];
        let encodings = descriptions.iter().enumerate().map(|(index, event)| Encoding {
            attribute: event.attr,
            read_format: entries.get(index).map_or(0, |entry| entry.read_format),
        });
        let statistics = metadata.get("record_stat").into_iter().flat_map(|all| all.split(','));
        let losses = statistics.filter_map(|statistic| match statistic.split_once('=')? {
            ("kernelspace_lost_records" | "userspace_lost_samples", count) => count.parse().ok(),
            _ => None,
        });
        let mut events = Self {
            stated_loss: losses.fold(0, u64::saturating_add),
            encodings: encodings.collect(),
            names: descriptions.iter().take(named).map(|event| name(event, spelled_out)).collect(),
            by_id: IntMap::default(),
            wall_clock,
            has_return_addresses: !has_call_sites.iter().any(|&f| file.features().has_feature(f)),
        };
        for (event, entry) in entries.into_iter().enumerate() {
            entry.ids.into_iter().for_each(|id| events.add_id(id, event));
        }
        events
    }

    pub fn names(&self) -> &[String] {
        &self.names
    }

    pub fn add_id(&mut self, id: u64, event: usize) {
        if event < self.encodings.len() {
            self.by_id.insert(id, event);
        }
    }

    /// A record with no known id is the first event's.
    pub fn of(&self, id: impl FnOnce() -> Option<u64>) -> (usize, &Encoding) {
        let known = || self.by_id.get(&id()?).copied();
        let event = if self.encodings.len() == 1 { 0 } else { known().unwrap_or(0) };
        (event, &self.encodings[event])
    }

    /// An exact match, or else one that ignores modifiers.
    pub fn find(&self, wanted: &str) -> Option<usize> {
        let exact = self.names.iter().position(|name| name == wanted);
        exact.or_else(|| self.names.iter().position(|name| plain(name) == plain(wanted)))
    }
}

/// Without modifiers such as `:u`, and in one spelling.
fn plain(name: &str) -> &str {
    let name = match name.rsplit_once(':') {
        Some((event, modifiers)) if modifiers.chars().all(|c| "ukhpPGH".contains(c)) => event,
        _ => name,
    };
    if name == "cpu-cycles" {
        "cycles"
    } else {
        name
    }
}

/// `spelled_out` says that the file's names include their modifiers.
fn name(event: &AttributeDescription, spelled_out: bool) -> String {
    let name = event.name.clone().unwrap_or_else(|| match event.attr.type_ {
        PerfEventType::Hardware(id, _) => hyphenated(&format!("{id:?}")),
        PerfEventType::Software(id) => hyphenated(&format!("{id:?}")),
        PerfEventType::Tracepoint(id) => format!("tracepoint-{id}"),
        _ => "unnamed".into(),
    });
    let excludes = |flag| !spelled_out && event.attr.flags.contains(flag);
    match (excludes(AttrFlags::EXCLUDE_KERNEL), excludes(AttrFlags::EXCLUDE_USER)) {
        (true, false) => name + ":u",
        (false, true) => name + ":k",
        _ => name,
    }
}

/// `CpuCycles` becomes `cpu-cycles`.
fn hyphenated(camel_case: &str) -> String {
    let mut name = String::new();
    for c in camel_case.chars() {
        if c.is_ascii_uppercase() && !name.is_empty() {
            name.push('-');
        }
        name.push(c.to_ascii_lowercase());
    }
    name
}
