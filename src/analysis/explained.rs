//! A capture's stall, explained from its samples as the daemon explained it.

use std::path::PathBuf;
use std::sync::Arc;

use super::catalog::{Catalog, NameId, StackId};
use super::fleet::Origin;
use super::profile::Source;
use super::read::FileSample;
use crate::explain::{
    self, Blindness, Cause, Evidence, Explanation, Function, Moment, State, Wait,
};
use crate::model::proto::manifest::{Manifest, Trigger};
use crate::model::{printable_path, ErrorKind, IntMap, Nanos, Result};

pub struct Explained {
    pub path: PathBuf,
    pub origin: Origin,
    pub is_summary: bool,
    pub trigger: Trigger,
    /// With it, how many triggers the capture answers.
    pub triggers: u64,
    pub(super) lost_samples: u64,
    is_traced: bool,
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
        let (explanation, is_traced) = match source.is_summary {
            true => (of_summary(source, manifest)?, manifest.digest.is_traced()),
            false => {
                let moments = moments(source, manifest, catalog);
                let running = moments.iter().filter(|moment| moment.state == State::Running);
                let pid = explain::stalled_process(&trigger, running.map(|it| (it.pid, it.time)));
                let evidence = Evidence::new(manifest, moments);
                (explain::explain(&trigger, pid, &evidence), evidence.is_traced())
            }
        };
        let mut origin = Origin::of(manifest);
        // For a trigger about the whole system.
        origin.process = origin
            .process
            .or(Some(explanation.own.process_name.to_string()).filter(|it| !it.is_empty()));
        Ok(Self {
            path: source.path.clone(),
            origin,
            is_summary: source.is_summary,
            explanation,
            trigger,
            triggers: manifest.unlisted_triggers().saturating_add(manifest.triggers.len() as u64),
            lost_samples: manifest.counts.lost_samples(),
            is_traced,
        })
    }

    /// What the capture cannot show, each in a sentence.
    pub fn caveats(&self) -> Vec<String> {
        let it = &self.explanation;
        let root = it.root().map(|root| &root.cause);
        let is_for_a_thread =
            matches!(it.own.cause, Cause::Blocked(wait) if wait.is_for_a_thread());
        let needs_tracepoints =
            is_for_a_thread || it.own.cause == Cause::Unseen(Blindness::NoStack);
        let mut caveats = Vec::new();
        if !it.sees_off_cpu {
            caveats.push("The thread was not watched, so its time off a CPU is unknown. `profiler watch` keeps it.".into());
        } else if !self.is_traced && needs_tracepoints {
            caveats.push(
                "Who ends a wait is seen only by a watch that has the scheduler's tracepoints. \
                 `profiler status` says whether it does."
                    .into(),
            );
        }
        if it.own.is_unended && matches!(root, Some(Cause::Blocked(Wait::Lock | Wait::Binder))) {
            caveats.push("Who it waits for is not known: only the end of a wait tells.".into());
        }
        if root == Some(&Cause::Unseen(Blindness::NoHistory)) {
            caveats.push(
                "Other threads are sampled from 32 ms into a stall, and within a budget. This \
                 wait was too short, or came after too many."
                    .into(),
            );
        }
        if it.unreadable_threads > 0 {
            caveats.push(format!(
                "{} more of its threads stood still, idle or stuck. The daemon's rights did not \
                 reach their call stacks.",
                it.unreadable_threads
            ));
        }
        if self.lost_samples > 0 {
            caveats.push(format!("{} samples were lost in recording.", self.lost_samples));
        }
        caveats
    }
}

impl Explanation {
    pub fn percent_of_stall(&self, time: Nanos) -> f64 {
        (100.0 * time as f64 / self.seen.max(1) as f64).min(100.0)
    }

    pub fn evidence_text(&self) -> Option<String> {
        (!self.own.path.is_empty() && !self.is_from_afterwards).then(|| {
            format!(
                "{} of the thread's {} samples in the stall; {:.1}% of its other time is like them",
                self.evidence_samples,
                self.samples,
                100.0 * self.evidence_normal_share
            )
        })
    }
}

fn of_summary(source: &Source, manifest: &Manifest) -> Result<Explanation> {
    Explanation::from_digest(&manifest.digest).ok_or_else(|| {
        ErrorKind::InvalidArgument.because(format!(
            "{} is a summary with no explanation, as that of a request or of a recovered capture is; \
             fetch the whole capture",
            printable_path(&source.path)
        ))
    })
}

fn moments(source: &Source, manifest: &Manifest, catalog: &Catalog) -> Vec<Moment> {
    let mut texts = IntMap::<NameId, Arc<str>>::default();
    let mut text = |name| texts.entry(name).or_insert_with(|| catalog[name].into()).clone();
    let mut stacks = IntMap::<StackId, Arc<[Function]>>::default();
    let moment = |sample: &FileSample| {
        let stack = stacks.entry(sample.stack).or_insert_with(|| {
            // Without them, the verdict is the one that the device gave.
            let frames = catalog[sample.stack].iter().rev().filter(|&&it| !catalog[it].is_inlined);
            let functions = frames.map(|&frame| catalog[catalog.function_of(frame)]);
            functions
                .map(|it| Function { name: text(it.symbol), image: text(catalog[it.image].path) })
                .collect()
        });
        let event = &source.events[sample.event];
        let state = State::of_event(event);
        let before_start = source.before_start.get(&(sample.thread.tid, sample.time));
        let before_start = before_start.filter(|_| state.is_off_cpu()).map_or(0, |&it| it);
        Moment {
            time: sample.time,
            length: explain::length_of(event, sample.period + before_start, manifest),
            cpu: sample.cpu.unwrap_or(0),
            pid: sample.thread.pid,
            tid: sample.thread.tid,
            state,
            process_name: text(sample.thread.process_name),
            thread_name: text(sample.thread.name),
            stack: stack.clone(),
        }
    };
    source.samples.iter().map(moment).collect()
}
