//! The explanation at the top of the page.

use serde_json::{json, Value};

use super::timeline::Clock;
use crate::analysis::catalog::Catalog;
use crate::analysis::profile::{is_span, Source};
use crate::analysis::Explained;
use crate::explain::{Cause, CpuHolder, Function, Link};
use crate::model::printable;

/// An ordinary session has one only if it saw time off a CPU, and a stall in it.
pub fn describe(source: &Source, catalog: &Catalog) -> Option<Value> {
    let is_triggered = !source.manifest.as_ref()?.triggers.is_empty();
    if !is_triggered && !source.events.iter().any(|it| is_span(it)) {
        return None;
    }
    let explained = Explained::of(source, catalog).ok()?;
    let it = &explained.explanation;
    if !is_triggered && it.chains.is_empty() {
        return None;
    }
    let has_stall = it.stall.length() > 0 && it.own.cause != Cause::NoStall;
    let in_stall = it.in_stall.map(|time| Clock(0).millis(time));
    let states = json!({ "inStall": in_stall, "normalShares": it.normal_shares });
    let links = it.chains.first().map_or(&[][..], |chain| &chain.links);
    Some(json!({
        "verdict": it.verdict(),
        "cause": it.root_text(),
        "stall": has_stall.then(|| Clock(source.start).span(it.stall.from, it.stall.to)),
        "pid": it.own.pid,
        "tid": it.own.tid,
        "path": path(&it.own),
        "chain": links.iter().map(describe_link).collect::<Value>(),
        "evidence": evidence(&explained),
        "states": (it.sees_off_cpu && has_stall).then_some(states),
    }))
}

fn path(link: &Link) -> Value {
    let step = |function: &Function| {
        let is_cause = Some(function) == link.function.as_ref();
        json!({ "name": printable(&*function.name), "isCause": is_cause })
    };
    link.path.iter().filter(|it| !it.is_kernel()).map(step).collect()
}

fn describe_link(link: &Link) -> Value {
    json!({
        "pid": link.pid,
        "tid": link.tid,
        "who": link.who(),
        "deed": link.deed(),
        "millis": Clock(0).millis(link.time),
        "path": path(link),
    })
}

fn evidence(explained: &Explained) -> Vec<String> {
    let it = &explained.explanation;
    let mut lines = Vec::from_iter(it.evidence_text().map(|text| format!("This rests on {text}.")));
    if let Some(Cause::Starved(Some(CpuHolder { name, pid, share }))) =
        it.root().map(|it| &it.cause)
    {
        let percent = 100.0 * share;
        let name = printable(&**name);
        lines.push(format!("{name} ({pid}) has {percent:.0}% of the others' samples on that CPU."));
    }
    let stuck = it.also_stuck.iter();
    lines.extend(stuck.map(|link| format!("Also stuck: {} {}.", link.who(), link.deed())));
    [lines, explained.caveats()].concat()
}
