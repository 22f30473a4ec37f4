//! The explanation at the top of the page.

use serde_json::{json, Value};

use super::timeline::Clock;
use crate::analysis::catalog::Catalog;
use crate::analysis::profile::Source;
use crate::analysis::view::Explained;
use crate::explain::{Cause, Explanation, Function, State};
use crate::model::printable;

/// An ordinary session has one only if it saw time off a CPU, and a stall in it.
pub fn describe(source: &Source, catalog: &Catalog) -> Option<Value> {
    let is_triggered = !source.manifest.as_ref()?.triggers.is_empty();
    if !is_triggered && source.events.iter().all(|it| State::of_event(it) == State::Running) {
        return None;
    }
    let it = Explained::of(source, catalog).ok()?.explanation;
    if !is_triggered && matches!(it.cause, Cause::NoStall | Cause::TooFewSamples) {
        return None;
    }
    let has_stall = it.stall.length() > 0 && it.cause != Cause::NoStall;
    let step = |function: &Function| {
        let is_cause = Some(function) == it.function.as_ref();
        json!({ "name": printable(&*function.name), "isCause": is_cause })
    };
    let in_stall = it.in_stall.map(|time| Clock(0).millis(time));
    let states = json!({ "inStall": in_stall, "normalShares": it.normal_shares });
    Some(json!({
        "verdict": it.verdict(),
        "cause": it.cause_text(),
        "stall": has_stall.then(|| Clock(source.start).span(it.stall.from, it.stall.to)),
        "pid": it.pid,
        "tid": it.tid,
        "path": it.path.iter().filter(|it| !it.is_kernel()).map(step).collect::<Value>(),
        "evidence": evidence(&it),
        "states": (it.sees_off_cpu && has_stall).then_some(states),
    }))
}

fn evidence(it: &Explanation) -> Vec<String> {
    let mut lines = Vec::new();
    if !it.path.is_empty() {
        lines.push(format!(
            "This rests on {} of the thread's {} samples in the stall. {:.1}% of its other time \
             is like them.",
            it.evidence_samples,
            it.samples,
            100.0 * it.evidence_normal_share
        ));
    }
    if let Cause::Starved(Some((holder, pid, share))) = &it.cause {
        let (holder, percent) = (printable(&**holder), 100.0 * share);
        lines.push(format!(
            "{holder} ({pid}) has {percent:.0}% of the others' samples on that CPU."
        ));
    }
    if !it.sees_off_cpu {
        let remedy = "Its time off a CPU is unknown. `profiler watch` keeps it.";
        lines.push(format!("The thread was not watched. {remedy}"));
    }
    lines
}
