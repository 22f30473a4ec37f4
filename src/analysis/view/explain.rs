//! `profiler explain`: what each capture's stalled thread did, and the causes that captures share.

use std::collections::BTreeMap;
use std::io::{self, Write};
use std::path::PathBuf;
use std::sync::Arc;

use serde_json::{json, Value};

use super::write_json;
use crate::analysis::catalog::{Catalog, NameId, StackId};
use crate::analysis::profile::Source;
use crate::analysis::read::Sample;
use crate::explain::{self, Cause, Explanation, Function, Moment, State};
use crate::model::proto::manifest::Trigger;
use crate::model::{printable, printable_path, ErrorKind, IntMap, Nanos, Result, MILLISECOND};

/// The end of a call path says most.
const SHOWN_FRAMES: usize = 12;

pub struct Explained {
    path: PathBuf,
    pub trigger: Trigger,
    /// With it, how many triggers the capture answers.
    pub triggers: u64,
    lost_samples: u64,
    pub explanation: Explanation,
}

impl Explained {
    /// Needs the source's samples. A capture with no trigger is searched for a stall in its target.
    pub fn of(source: &Source, catalog: &Catalog) -> Result<Self> {
        let manifest = source.manifest.as_ref().ok_or_else(|| {
            ErrorKind::InvalidArgument.because(format!(
                "{} was not recorded by profilerd, so it tells of no stall; use `report`",
                printable_path(&source.path)
            ))
        })?;
        let of_target = || Trigger {
            kind: manifest.trigger.clone(),
            pid: manifest.target.pid,
            ..Default::default()
        };
        let trigger = explain::main_trigger(&manifest.triggers).cloned().unwrap_or_else(of_target);

        let mut texts = IntMap::<NameId, Arc<str>>::default();
        let mut text = |name| texts.entry(name).or_insert_with(|| catalog[name].into()).clone();
        let mut stacks = IntMap::<StackId, Arc<[Function]>>::default();
        let moment = |sample: &Sample| {
            let stack = stacks.entry(sample.stack).or_insert_with(|| {
                // Without them, the verdict is the one that the device gave.
                let frames =
                    catalog[sample.stack].iter().rev().filter(|&&it| !catalog[it].is_inlined);
                let functions = frames.map(|&frame| catalog[catalog.function_of(frame)]);
                functions
                    .map(|it| Function {
                        name: text(it.symbol),
                        image: text(catalog[it.image].path),
                    })
                    .collect()
            });
            let event = &source.events[sample.event];
            Moment {
                time: sample.time,
                length: explain::length_of(event, sample.period, manifest),
                cpu: sample.cpu.unwrap_or(0),
                pid: sample.thread.pid,
                tid: sample.thread.tid,
                state: State::of_event(event),
                process_name: text(sample.thread.process_name),
                thread_name: text(sample.thread.name),
                stack: stack.clone(),
            }
        };
        let moments: Vec<_> = source.samples.iter().map(moment).collect();
        let running = moments.iter().filter(|moment| moment.state == State::Running);
        let pid =
            explain::stalled_process(&trigger, running.map(|moment| (moment.pid, moment.time)));
        let triggers = manifest.unlisted_triggers().saturating_add(manifest.triggers.len() as u64);
        let explanation = explain::explain(&trigger, pid, &moments);
        Ok(Self {
            path: source.path.clone(),
            trigger,
            triggers,
            lost_samples: manifest.counts.lost_samples(),
            explanation,
        })
    }

    fn write_text(&self, out: &mut dyn Write) -> io::Result<()> {
        let it = &self.explanation;
        writeln!(out, "{}.", it.verdict())?;
        if self.triggers > 0 {
            let (kind, source, tag) =
                (self.trigger.kind(), self.trigger.source(), self.trigger.tag());
            let tag = if tag.is_empty() { String::new() } else { format!(", \"{tag}\"") };
            let more = if self.triggers > 1 {
                format!(", and {} more", self.triggers - 1)
            } else {
                String::new()
            };
            writeln!(
                out,
                "  Trigger:    {}",
                printable(format!("{kind} from {source}{tag}{more}"))
            )?;
        }
        let estimate = match it.basis {
            explain::Basis::Measured => None,
            explain::Basis::Assumed => Some("an estimate, from a default timeout or refresh rate"),
            explain::Basis::Fitted => Some("an estimate, from the thread's history"),
        };
        if let Some(estimate) = estimate.filter(|_| it.stall.length() > 0) {
            writeln!(out, "  Length:     {estimate}")?;
        }
        if !it.path.is_empty() {
            let user = it.path.iter().filter(|function| !function.is_kernel());
            let names: Vec<_> = user.map(|function| &*function.name).collect();
            let hidden = names.len().saturating_sub(SHOWN_FRAMES);
            writeln!(
                out,
                "  Call path:  {}{}",
                if hidden > 0 { "... > " } else { "" },
                printable(names[hidden..].join(" > "))
            )?;
            let normal = 100.0 * it.evidence_normal_share;
            writeln!(
                out,
                "  Evidence:   {} of the thread's {} samples in the stall; {normal:.1}% of its \
                 other time is like them",
                it.evidence_samples, it.samples
            )?;
        }
        if it.cause == Cause::Running
            && it.evidence > it.in_stall[0].saturating_add(it.evidence / 10)
            && it.sees_off_cpu
        {
            writeln!(out, "              That time includes the thread's waits for a CPU there")?;
        }
        if let Cause::Starved(Some((holder, pid, share))) = &it.cause {
            writeln!(
                out,
                "  Holder:     {} (pid {pid}), with {:.0}% of the others' samples on that CPU",
                printable(&**holder),
                100.0 * share
            )?;
        }
        let ([running, asleep, runnable], normal) =
            (it.in_stall.map(millis), it.normal_shares.map(|share| 100.0 * share));
        if it.sees_off_cpu && it.stall.length() > 0 {
            writeln!(
                out,
                "  In stall:   running {running:.0} ms, asleep {asleep:.0} ms, waiting for a CPU \
                 {runnable:.0} ms"
            )?;
            let seconds = millis(it.normal_length) / 1000.0;
            writeln!(
                out,
                "  Normally:   running {:.0}%, asleep {:.0}%, waiting for a CPU {:.0}%, over \
                 {seconds:.1} s",
                normal[0], normal[1], normal[2]
            )?;
        } else if !it.sees_off_cpu {
            writeln!(
                out,
                "  The thread was not watched, so its time off a CPU is unknown. `profiler watch` \
                 keeps it."
            )?;
        }
        match self.lost_samples {
            0 => Ok(()),
            lost => writeln!(out, "  {lost} samples were lost in recording."),
        }
    }

    fn json(&self) -> Value {
        let it = &self.explanation;
        let states = |[running, asleep, runnable]: [f64; 3]| json!({ "running": running, "asleep": asleep, "runnable": runnable });
        let (wait, holder) = match &it.cause {
            Cause::Blocked(wait) => (Some(wait), None),
            Cause::Starved(Some((name, pid, share))) => {
                (None, Some(json!({ "process": **name, "pid": pid, "percent": 100.0 * share })))
            }
            _ => (None, None),
        };
        json!({
            "file": self.path.to_string_lossy(),
            "trigger": self.trigger.kind(),
            "verdict": it.verdict(),
            "kind": it.cause.name(),
            "wait": wait,
            "holder": holder,
            "function": it.function.as_ref().map(|function| &*function.name),
            "path": it.path.iter().map(|function| &*function.name).collect::<Vec<_>>(),
            "pid": it.pid,
            "tid": it.tid,
            "process": *it.process_name,
            "thread": *it.thread_name,
            "stall_ms": millis(it.stall.length()),
            "stall_is_estimate": it.basis != explain::Basis::Measured,
            "stall_samples": it.samples,
            "evidence_ms": millis(it.evidence),
            "evidence_samples": it.evidence_samples,
            "evidence_normal_percent": 100.0 * it.evidence_normal_share,
            "in_stall_ms": states(it.in_stall.map(millis)),
            "normal_percent": states(it.normal_shares.map(|share| 100.0 * share)),
            "has_off_cpu": it.sees_off_cpu,
            "lost_samples": self.lost_samples,
        })
    }
}

fn millis(time: Nanos) -> f64 {
    time as f64 / MILLISECOND as f64
}

/// The most common first.
fn by_cause(captures: &[Explained]) -> Vec<(String, Vec<&Explained>)> {
    let mut groups = BTreeMap::<_, Vec<_>>::new();
    captures.iter().for_each(|capture| {
        groups.entry(capture.explanation.cause_text()).or_default().push(capture)
    });
    let mut groups: Vec<_> = groups.into_iter().collect();
    groups.sort_by_key(|(_, captures)| std::cmp::Reverse(captures.len()));
    groups
}

pub fn write_explanations(
    captures: &[Explained],
    as_json: bool,
    out: &mut dyn Write,
) -> io::Result<()> {
    if as_json {
        let group = |(cause, captures): (String, Vec<&Explained>)| {
            let files: Vec<_> =
                captures.iter().map(|capture| capture.path.to_string_lossy()).collect();
            json!({ "cause": cause, "count": files.len(), "files": files })
        };
        let groups: Value = by_cause(captures).into_iter().map(group).collect();
        return write_json(
            &json!({ "captures": captures.iter().map(Explained::json).collect::<Value>(), "groups": groups }),
            out,
        );
    }
    if let [only] = captures {
        return only.write_text(out);
    }
    for (cause, group) in by_cause(captures) {
        writeln!(out, "{} of {}: the thread {cause}", group.len(), captures.len())?;
        group.iter().try_for_each(|it| {
            writeln!(out, "  {}: {}", printable_path(&it.path), it.explanation.verdict())
        })?;
    }
    Ok(())
}
