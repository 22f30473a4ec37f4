//! Splits one thread's share of a stall into its work, its waits, and its waiting for a CPU.

use super::compare::{Comparison, Measure, Times};
use super::evidence::{Evidence, Step};
use super::frames::own_function;
use super::{Cause, CpuHolder, Function, Link, State, Wait};
use crate::model::{IntMap, Nanos};
use std::collections::HashMap;

/// A thread that only waits for a CPU does less unusual work than this share of the stall.
const STARVED_WORK_SHARE: f64 = 0.12;
const MAX_WAITS: usize = 6;

pub struct Part<'a> {
    pub link: Link,
    pub finding: Measure,
    /// Of a wait: those in the stall.
    pub sleeps: Vec<&'a Step>,
}

/// The heaviest first. `is_wait` says which sleeps may be a cause.
pub fn split<'a>(
    comparison: &Comparison<'a>,
    is_wait: impl Fn(&Step) -> bool,
    evidence: &Evidence,
) -> Vec<Part<'a>> {
    let Some(who) = comparison.in_stall().last().map(Step::link) else { return Vec::new() };
    let part = |cause, path: &[Function], finding: Measure| {
        let function = own_function(path).map(|index| path[index].clone());
        let link = Link { cause, path: path.to_vec(), function, time: finding.time, ..who.clone() };
        Part { link, finding, sleeps: Vec::new() }
    };

    let is_sleep = |step: &Step| step.state == State::Asleep && is_wait(step);
    // Time in the file system is spent partly on a CPU and partly waiting for the disk.
    let waits_for_disk = comparison.in_stall().any(|step| is_sleep(step) && step.wait == Wait::Io);
    let is_disk_work =
        |step: &Step| waits_for_disk && step.state == State::Running && step.wait == Wait::Io;
    let mut parts = Vec::new();
    for (wait, function) in waits(comparison, |step| is_sleep(step) || is_disk_work(step)) {
        let is_in = |step: &Step| (step.wait, step.function()) == (wait, function);
        let is_its_sleep = |step: &Step| is_sleep(step) && is_in(step);
        let finding =
            comparison.of(|step| is_its_sleep(step) || (is_disk_work(step) && is_in(step)));
        let mut part = part(Cause::Blocked(wait), comparison.heaviest_stack(is_its_sleep), finding);
        part.sleeps = comparison.in_stall().filter(|step| is_its_sleep(step)).collect();
        part.link.is_unended = part.sleeps.last().is_some_and(|step| step.is_unended());
        parts.extend((!part.sleeps.is_empty()).then_some(part));
    }

    let is_work = |step: &Step| step.state == State::Running && !is_disk_work(step);
    let (path, on_path) = comparison.unusual_path(is_work);
    let all_work = comparison.of(is_work);
    // Where most of the work has no call stack, no function can be named.
    let mut work = match on_path.excess >= all_work.excess / 2.0 {
        true => part(Cause::Running, path, on_path),
        false => part(Cause::Running, &[], all_work),
    };
    let is_runnable = |step: &Step| step.state == State::Runnable;
    let holder = cpu_holder(comparison, evidence);
    let seen = comparison.of(|_| true).time as f64;
    // Slow work is slower on a busy CPU, and is still the thing to change.
    let is_main_part = parts.iter().all(|wait| wait.finding.excess < work.finding.excess);
    let is_answerable = is_main_part && work.finding.excess >= STARVED_WORK_SHARE * seen;
    let function = work.link.function.clone();
    let is_there = |step: &Step| function.as_ref().is_none_or(|it| step.stack.contains(it));
    let is_preempted =
        |step: &Step| is_answerable && is_runnable(step) && (is_there(step) || !step.has_stack());
    if is_answerable {
        work.finding =
            comparison.of(|step| (is_work(step) && is_there(step)) || is_preempted(step));
        work.link.time = work.finding.time;
        work.link.waited_for_cpu = comparison.of(is_preempted).time;
    }
    let is_starved = |step: &Step| is_runnable(step) && !is_preempted(step);
    let (path, _) = comparison.unusual_path(is_starved);
    parts.extend([work, part(Cause::Starved(holder), path, comparison.of(is_starved))]);
    parts.retain(|part| part.finding.excess > 0.0 && part.link.time > 0);
    parts.sort_by(|a, b| b.finding.excess.total_cmp(&a.finding.excess));
    parts
}

/// The longest kinds of wait, each with the function that waits.
fn waits<'a>(
    comparison: &Comparison<'a>,
    wanted: impl Fn(&Step) -> bool,
) -> Vec<(Wait, Option<&'a Function>)> {
    let mut findings = HashMap::<_, (Measure, Nanos)>::new();
    for step in comparison.in_stall().filter(|step| wanted(step)) {
        let new = (Measure::default(), step.time);
        comparison.add(&mut findings.entry((step.wait, step.function())).or_insert(new).0, step);
    }
    let mut waits: Vec<_> = findings.into_iter().collect();
    waits.sort_by_key(|(_, (finding, first))| (std::cmp::Reverse(finding.time), *first));
    waits.into_iter().take(MAX_WAITS).map(|(wait, _)| wait).collect()
}

fn cpu_holder(comparison: &Comparison, evidence: &Evidence) -> Option<CpuHolder> {
    let waits: Vec<_> =
        comparison.in_stall().filter(|step| step.state == State::Runnable).collect();
    let tid = waits.first()?.tid;
    // A span that comes from the scheduler's totals has no stack, no CPU, and only a rough time.
    let is_rough = waits.iter().all(|step| !step.has_stack()) && !evidence.is_traced();
    let mut waited = IntMap::<u32, Times>::default();
    for step in &waits {
        waited.entry(step.cpu).or_default().0.extend(comparison.stall.cut(step.span()));
    }
    let mut holders = IntMap::<u32, (Nanos, &Step)>::default();
    for other in evidence.steps().filter(|step| step.state == State::Running && step.tid != tid) {
        let times = if is_rough { Some(&comparison.stall) } else { waited.get(&other.cpu) };
        let held = times.map_or(0, |times| times.overlap(other.span()));
        if held > 0 {
            let (time, _) = holders.entry(other.pid).or_insert((0, other));
            *time = time.saturating_add(held);
        }
    }
    let total: f64 = holders.values().map(|&(time, _)| time as f64).sum();
    let (pid, (time, step)) = holders.into_iter().max_by_key(|&(pid, (time, _))| (time, pid))?;
    Some(CpuHolder { name: step.process_name.clone(), pid, share: time as f64 / total })
}
