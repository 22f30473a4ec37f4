//! `events`: what can be sampled and counted, and the counters that there are for it.

use crate::commands::{EventsOptions, Outcome};
use crate::model::printable;
use crate::platform::binder::{CounterCluster, EventInfo, EventList, IProfilerService};
use serde_json::{json, Value};
use std::io::{self, Write};

impl EventsOptions {
    pub fn run(&self, service: &dyn IProfilerService, out: &mut dyn Write) -> Outcome {
        let mut list = service.listEvents()?;
        let tracepoints = std::mem::take(&mut list.tracepoints).into_iter();
        let tracepoint = |name| EventInfo {
            name,
            kind: "tracepoint".into(),
            description: "A tracepoint in the kernel".into(),
        };
        list.events.extend(tracepoints.map(tracepoint));
        let filter = self.filter.as_deref().unwrap_or_default().trim().to_ascii_lowercase();
        list.events.retain(|event| {
            event.kind.contains(&filter) || event.name.to_ascii_lowercase().contains(&filter)
        });
        Ok(match self.json {
            true => writeln!(out, "{:#}", as_json(&list)),
            false => text(out, &list),
        }?)
    }
}

fn as_json(list: &EventList) -> Value {
    let event =
        |it: &EventInfo| json!({ "name": it.name, "kind": it.kind, "description": it.description });
    let cluster = |it: &CounterCluster| {
        json!({
            "pmu": it.pmu,
            "cpus": it.cpus,
            "total": it.total,
            "held": it.held,
            "in_use": it.inUse,
            "free": it.available,
        })
    };
    json!({
        "events": list.events.iter().map(event).collect::<Value>(),
        "clusters": list.clusters.iter().map(cluster).collect::<Value>(),
        "lenders": list.lenders,
        "on_loan": list.onLoan,
    })
}

fn text(out: &mut dyn Write, list: &EventList) -> io::Result<()> {
    for EventInfo { name, kind, description } in &list.events {
        writeln!(out, "{}", printable(format!("{name:<32} {kind:<10} {description}")))?;
    }
    if list.events.is_empty() {
        writeln!(out, "No event matches. `status` shows whether the kernel allows any.")?;
    }
    writeln!(out, "\nHardware counters:{}", if list.clusters.is_empty() { " none" } else { "" })?;
    for CounterCluster { pmu, cpus, total, held, inUse: used, available } in &list.clusters {
        let line = format!(
            "CPUs {cpus:?}: {available} free of {total}, {held} held, {used} in use  {pmu}"
        );
        writeln!(out, "  {}", printable(line.trim_end()))?;
    }
    for (label, nodes) in [("Can lend counters", &list.lenders), ("On loan from", &list.onLoan)] {
        nodes.iter().try_for_each(|node| writeln!(out, "{label}: {}", printable(node)))?;
    }
    Ok(())
}
