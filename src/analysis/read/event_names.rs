//! What a file's events are called, and the spellings that mean one event.

use super::file::{Attribute, EventName, PerfFile};
use super::{Flaw, Parsed};

/// By their `config`.
const HARDWARE: [&str; 10] = [
    "cpu-cycles",
    "instructions",
    "cache-references",
    "cache-misses",
    "branch-instructions",
    "branch-misses",
    "bus-cycles",
    "stalled-cycles-frontend",
    "stalled-cycles-backend",
    "ref-cpu-cycles",
];
const SOFTWARE: [&str; 10] = [
    "cpu-clock",
    "task-clock",
    "page-faults",
    "context-switches",
    "cpu-migrations",
    "page-faults-min",
    "page-faults-maj",
    "alignment-faults",
    "emulation-faults",
    "dummy",
];
const MODIFIERS: &str = "ukhIGHpPSDWeb";

/// One for each stored event.
pub(super) fn of(file: &PerfFile) -> Parsed<Vec<String>> {
    let described = file.features.event_names().ok_or(Flaw::damaged("its event descriptions"))?;
    let listed = file.features.metadata("event_type_info").unwrap_or_default();
    let mut listed = listed.lines().filter_map(|line| line.split(',').next());
    let names = file.events.iter().enumerate().map(|(index, event)| {
        let listed = listed.next();
        let has_its_id =
            |it: &&EventName| it.first_id.is_none() || it.first_id == event.ids.first().copied();
        let description =
            described.get(index).filter(has_its_id).or_else(|| described.iter().find(has_its_id));
        // perf's own names include their modifiers.
        let spelled_out =
            description.or(described.get(index)).map(|it| it.name.clone()).or(event.name.clone());
        spelled_out.unwrap_or_else(|| {
            listed.map_or_else(|| generic(&event.attribute), String::from)
                + modifier(&event.attribute)
        })
    });
    Ok(names.collect())
}

fn generic(&Attribute { kind, config, .. }: &Attribute) -> String {
    let known = |names: &[&'static str]| names.get(config as u32 as usize).copied();
    match (kind, known(&HARDWARE), known(&SOFTWARE)) {
        (0, Some(name), _) | (1, _, Some(name)) => name.into(),
        (2, ..) => format!("tracepoint-{config}"),
        (4, ..) => format!("r{config:x}"),
        _ => "unnamed".into(),
    }
}

fn modifier(attribute: &Attribute) -> &'static str {
    match (attribute.excludes_kernel, attribute.excludes_user) {
        (true, false) => ":u",
        (false, true) => ":k",
        _ => "",
    }
}

/// `cpu_atom/cycles/u` and `cpu_atom/cycles:u/` become `cycles:u`. None if it names no PMU.
pub fn without_pmu(name: &str) -> Option<String> {
    let (event, modifiers) = name.split_once('/')?.1.rsplit_once('/')?;
    let modifiers = modifiers.trim_start_matches(':');
    Some(if modifiers.is_empty() { event.into() } else { format!("{event}:{modifiers}") })
}

/// Whether it asks for one kind of core.
pub fn names_pmu(name: &str) -> bool {
    without_pmu(name).is_some()
}

/// Without modifiers such as `:u`, and in one spelling.
pub fn plain(name: &str) -> String {
    if let Some(((pmu, _), event)) =
        name.split_once('/').zip(without_pmu(name)).filter(|it| !it.1.contains('/'))
    {
        return format!("{pmu}/{}/", plain(&event));
    }
    let name = match name.rsplit_once(':') {
        Some((event, modifiers)) if modifiers.chars().all(|c| MODIFIERS.contains(c)) => event,
        _ => name,
    };
    if name == "cpu-cycles" { "cycles" } else { name }.into()
}
