//! `profiler explain`: the cause of one capture's stall.

use std::io::{self, Write};

use serde_json::{json, Value};

use crate::analysis::explained::Explained;
use crate::explain::{Basis, Cause, Chain, CpuHolder, Explanation, Function, Link};
use crate::model::{printable, Nanos, MILLISECOND};

/// The end of a call path says most.
const SHOWN_FRAMES: usize = 12;

pub(super) fn millis(time: Nanos) -> f64 {
    time as f64 / MILLISECOND as f64
}

fn call_path(path: &[Function]) -> String {
    let names: Vec<_> = path.iter().filter(|it| !it.is_kernel()).map(|it| &*it.name).collect();
    let hidden = names.len().saturating_sub(SHOWN_FRAMES);
    let start = if hidden > 0 { "... > " } else { "" };
    format!("{start}{}", printable(names[hidden..].join(" > ")))
}

/// A label's later lines stand under its first.
fn write_lines(out: &mut dyn Write, label: &str, lines: &[String]) -> io::Result<()> {
    let labels = std::iter::once(label).chain(std::iter::repeat(""));
    labels.zip(lines).try_for_each(|(label, line)| writeln!(out, "  {label:<12}{line}"))
}

fn link_lines(link: &Link) -> Vec<String> {
    let id = if link.tid == 0 { String::new() } else { format!(" (tid {})", link.tid) };
    let mut lines = vec![format!("{}{id} {}", link.who(), link.deed())];
    lines.extend((!link.path.is_empty()).then(|| format!("    {}", call_path(&link.path))));
    lines
}

pub fn write_explanation(explained: &Explained, out: &mut dyn Write) -> io::Result<()> {
    let Explained { trigger, triggers, explanation: it, .. } = explained;
    writeln!(out, "{}.", it.verdict())?;
    if *triggers > 0 {
        let mut line = format!("{} from {}", trigger.kind(), trigger.source());
        line.extend((!trigger.tag().is_empty()).then(|| format!(", \"{}\"", trigger.tag())));
        line.extend((*triggers > 1).then(|| format!(", and {} more", triggers - 1)));
        write_lines(out, "Trigger:", &[printable(line)])?;
    }
    let estimate = match it.basis {
        Basis::Measured => None,
        Basis::Assumed => Some("an estimate, from a default timeout or refresh rate"),
        Basis::Fitted => Some("an estimate, from the thread's history"),
    };
    if let Some(estimate) = estimate.filter(|_| it.stall.length() > 0) {
        write_lines(out, "Length:", &[estimate.into()])?;
    }
    write_causes(it, out)?;
    let stuck: Vec<_> = it.also_stuck.iter().flat_map(link_lines).collect();
    write_lines(out, "Also stuck:", &stuck)?;
    if it.sees_off_cpu && it.stall.length() > 0 {
        write_states(it, out)?;
    }
    explained.caveats().iter().try_for_each(|caveat| writeln!(out, "  {caveat}"))
}

fn write_causes(it: &Explanation, out: &mut dyn Write) -> io::Result<()> {
    match it.chains.first().map(|chain| &chain.links[..]) {
        Some([only]) if !only.path.is_empty() => {
            write_lines(out, "Call path:", &[call_path(&only.path)])?
        }
        Some([_]) | None => {}
        Some(links) => {
            write_lines(out, "Chain:", &links.iter().flat_map(link_lines).collect::<Vec<_>>())?
        }
    }
    if let Some(Cause::Starved(Some(CpuHolder { name, pid, share }))) =
        it.root().map(|it| &it.cause)
    {
        let percent = 100.0 * share;
        let name = printable(&**name);
        let line =
            format!("{name} (pid {pid}), with {percent:.0}% of the others' samples on that CPU");
        write_lines(out, "Holder:", &[line])?;
    }
    if it.chains.len() > 1 {
        let line = |chain: &Chain| {
            let root = chain.links.last()?;
            let percent = it.percent_of_stall(chain.time);
            Some(format!("{percent:3.0}%  {} {}", root.who(), root.deed()))
        };
        write_lines(out, "Causes:", &it.chains.iter().filter_map(line).collect::<Vec<_>>())?;
    }
    write_lines(out, "Evidence:", it.evidence_text().as_slice())
}

fn write_states(it: &Explanation, out: &mut dyn Write) -> io::Result<()> {
    let [running, asleep, runnable] = it.in_stall.map(millis);
    let line = format!(
        "running {running:.0} ms, asleep {asleep:.0} ms, waiting for a CPU {runnable:.0} ms"
    );
    write_lines(out, "In stall:", &[line])?;
    let [running, asleep, runnable] = it.normal_shares.map(|share| 100.0 * share);
    let seconds = millis(it.normal_length) / 1000.0;
    let line = format!(
        "running {running:.0}%, asleep {asleep:.0}%, waiting for a CPU {runnable:.0}%, over {seconds:.1} s"
    );
    write_lines(out, "Normally:", (it.normal_length > 0).then_some(line).as_slice())
}

fn link_json(link: &Link) -> Value {
    let holder = match &link.cause {
        Cause::Starved(Some(CpuHolder { name, pid, share })) => {
            Some(json!({ "process": **name, "pid": pid, "percent": 100.0 * share }))
        }
        _ => None,
    };
    json!({
        "pid": link.pid,
        "tid": link.tid,
        "process": *link.process_name,
        "thread": *link.thread_name,
        "kind": link.cause.name(),
        "wait": link.cause.wait_name(),
        "holder": holder,
        "function": link.function.as_ref().map(|function| &*function.name),
        "path": link.path.iter().map(|function| &*function.name).collect::<Vec<_>>(),
        "path_is_at_wakeup": link.is_at_wakeup,
        "unended": link.is_unended,
        "ms": millis(link.time),
        "waiting_for_cpu_ms": millis(link.waited_for_cpu),
    })
}

fn links_json(links: &[Link]) -> Value {
    links.iter().map(link_json).collect()
}

pub(super) fn capture_json(explained: &Explained) -> Value {
    let it = &explained.explanation;
    let states = |[running, asleep, runnable]: [f64; 3]| json!({ "running": running, "asleep": asleep, "runnable": runnable });
    let cause = |chain: &Chain| {
        let percent = it.percent_of_stall(chain.time);
        json!({ "ms": millis(chain.time), "percent": percent, "chain": links_json(&chain.links) })
    };
    let own = link_json(&it.own);
    let origin = &explained.origin;
    let mut json = json!({
        "file": explained.path.to_string_lossy(),
        "capture": origin.capture.0,
        "is_summary": explained.is_summary,
        "cause": explained.cause(),
        "build": origin.build,
        "device": origin.device,
        "model": origin.model,
        "app_version_code": origin.app_version_code,
        "day": origin.day().map(|day| day.to_string()),
        "labels": origin.labels.0,
        "trigger": explained.trigger.kind(),
        "verdict": it.verdict(),
        "stall_ms": millis(it.stall.length()),
        "stall_is_estimate": it.basis != Basis::Measured,
        "seen_ms": millis(it.seen),
        "stall_samples": it.samples,
        "evidence_ms": millis(it.own.time),
        "evidence_samples": it.evidence_samples,
        "evidence_normal_percent": 100.0 * it.evidence_normal_share,
        "in_stall_ms": states(it.in_stall.map(millis)),
        "normal_percent": states(it.normal_shares.map(|share| 100.0 * share)),
        "has_off_cpu": it.sees_off_cpu,
        "lost_samples": explained.lost_samples,
        "chain": links_json(it.chains.first().map_or(&[], |chain| &chain.links)),
        "root": it.root().map(link_json),
        "causes": it.chains.iter().map(cause).collect::<Value>(),
        "also_stuck": links_json(&it.also_stuck),
        "caveats": explained.caveats(),
    });
    for key in ["pid", "tid", "process", "thread", "kind", "wait", "holder", "function", "path"] {
        json[key] = own[key].clone();
    }
    json
}
