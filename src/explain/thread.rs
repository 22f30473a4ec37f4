//! Explains one thread's stall, or says why that cannot be done.

use super::chain::ChainFollower;
use super::compare::{Comparison, Times};
use super::evidence::{Evidence, Step};
use super::frames::waits_for_work;
use super::parts::{self, Part};
use super::stall::{idle_times, is_hang, reported_span, ThreadPast};
use super::{Blindness, Cause, Chain, Explanation, Link, State, Wait};
use crate::model::proto::manifest::Trigger;
use crate::model::{Nanos, SleepState, Span, MILLISECOND};

/// Fewer samples than this cannot tell one function from another. A watched thread's states are
/// exact, so fewer will do there.
const MIN_SAMPLES: u64 = 5;
const MIN_WATCHED_SAMPLES: u64 = 2;
/// What is unusual must fill this share of a stall, and most of a frame, to be called its cause.
const MIN_SHARE: f64 = 0.35;
const MIN_EXCESS: f64 = 12.0 * MILLISECOND as f64;
/// A smaller cause is not listed beside the main one.
const MIN_LISTED_SHARE: f64 = 0.1;
/// To say that there was no stall, this much of the reported one must have been seen.
const MIN_SEEN_SHARE: f64 = 0.8;
const MAX_STUCK_THREADS: usize = 32;

pub fn explain(trigger: &Trigger, pid: u32, tid: u32, evidence: &Evidence) -> Explanation {
    let thread = evidence.thread(tid);
    let nameless =
        || Link { pid, tid, process_name: trigger.process_name().into(), ..Link::default() };
    let sees_off_cpu = thread.iter().any(|step| step.state.is_off_cpu());
    let mut explanation = Explanation {
        own: evidence.any_step(tid).map_or_else(nameless, Step::link),
        stall: reported_span(trigger),
        sees_off_cpu,
        ..Explanation::default()
    };
    // Without off-CPU samples, a thread is known only by the times that it ran.
    let own_span = thread.iter().map(Step::span).reduce(Span::joined);
    let covered = own_span.filter(|_| sees_off_cpu).unwrap_or(evidence.span);
    let idle = idle_times(thread, explanation.stall);
    let past = ThreadPast { thread, covered, idle: &idle };
    match past.find_stall(trigger) {
        Some((stall, basis)) => {
            explanation.stall = stall;
            explanation.basis = basis;
            // A report may name only the end of a long time away, and the rest is not normal.
            let is_far_longer = |spell: &Span| spell.length() / 3 > stall.length() / 2;
            let rest_of_stall = past.spell_around(stall).filter(is_far_longer);
            let normal = covered.without(rest_of_stall.into_iter().chain([stall]));
            explanation.find_cause(&past, Times(normal), evidence);
            // A thread that has hung for all of its history has no other time to compare with.
            if explanation.chains.is_empty() && is_hang(trigger) && idle.0.is_empty() {
                explanation.find_cause(&past, Times::default(), evidence);
            }
        }
        None if idle.0.is_empty() && is_hang(trigger) && sees_off_cpu => {
            explanation.stall = Span { to: trigger.ended_monotonic_ns(), ..covered };
            explanation.find_cause(&past, Times::default(), evidence);
        }
        None if !sees_off_cpu => {}
        None if thread.iter().any(|it| it.state == State::Asleep && !it.has_stack())
            && idle.0.is_empty() =>
        {
            explanation.own.cause = Cause::Unseen(Blindness::NoStack);
        }
        None if trigger.end_is_unknown() => explanation.own.cause = Cause::NotFound,
        None => explanation.own.cause = Cause::NoStall,
    }
    let is_open = matches!(explanation.own.cause, Cause::TooFewSamples | Cause::Unseen(_));
    if let Some(snapshot) = evidence.snapshot(tid).filter(|_| is_open) {
        explanation.use_snapshot(snapshot);
    }
    if explanation.own.is_unended {
        explanation.list_stuck_threads(evidence);
    }
    explanation
}

/// Whether the sleep is surely not an idle one, though it may have no call stack.
fn is_forced(step: &Step) -> bool {
    ![SleepState::Interruptible, SleepState::Unknown].contains(&step.sleep.state)
}

fn link_of_wait(step: &Step) -> Link {
    Link {
        cause: Cause::Blocked(step.wait),
        path: step.stack.to_vec(),
        function: step.function().cloned(),
        is_unended: true,
        time: step.length,
        ..step.link()
    }
}

impl Explanation {
    fn find_cause(&mut self, past: &ThreadPast, normal: Times, evidence: &Evidence) {
        let examined = self.stall.within(past.covered);
        let comparison = Comparison::new(past.thread, Times(vec![examined]), normal);
        let states =
            [State::Running, State::Asleep, State::Runnable].map(|it| comparison.of_state(it));
        self.in_stall = states.map(|state| state.time);
        self.normal_shares = states.map(|state| state.normal_share);
        self.normal_length = comparison.normal_length;
        self.samples = states.iter().map(|state| state.samples).sum();
        let sampled = self.in_stall.into_iter().fold(0, Nanos::saturating_add);
        self.seen =
            if self.sees_off_cpu { sampled.min(examined.length()) } else { examined.length() };

        let is_idle = |step: &Step| past.idle.overlap(step.span()) > 0;
        let is_wait = |step: &Step| is_forced(step) || (step.has_stack() && !is_idle(step));
        let mut parts = parts::split(&comparison, is_wait, evidence);
        let min_samples = if self.sees_off_cpu { MIN_WATCHED_SAMPLES } else { MIN_SAMPLES };
        parts.retain(|part| {
            part.link.cause != Cause::Running || part.finding.samples >= min_samples
        });
        parts.retain(|part| part.finding.excess >= MIN_LISTED_SHARE * self.seen as f64);
        let excess: f64 = parts.iter().map(|part| part.finding.excess).sum();
        if excess >= (MIN_SHARE * examined.length() as f64).max(MIN_EXCESS) {
            self.follow(&parts, &comparison, evidence);
        } else {
            self.own.cause = self.why_no_cause(&comparison, sampled);
        }
    }

    fn follow(&mut self, parts: &[Part], comparison: &Comparison, evidence: &Evidence) {
        let follower = ChainFollower::new(evidence, comparison.stall_length);
        let mut chains: Vec<(Chain, &Part)> = Vec::new();
        for part in parts {
            let found = follower.chains(part, &comparison.stall, &[]);
            chains.extend(found.into_iter().map(|chain| (chain, part)));
        }
        chains.sort_by(|(a, _), (b, _)| b.weight.total_cmp(&a.weight));
        let Some((main, part)) = chains.first() else { return };
        self.own = main.links.first().cloned().unwrap_or_default();
        self.evidence_samples = part.finding.samples;
        self.evidence_normal_share = part.finding.normal_share;
        let least = (MIN_LISTED_SHARE * self.seen as f64).min(main.time as f64) as Nanos;
        self.chains =
            chains.into_iter().map(|(chain, _)| chain).filter(|it| it.time >= least).collect();
    }

    fn why_no_cause(&self, comparison: &Comparison, sampled: Nanos) -> Cause {
        let length = self.stall.length() as f64;
        if !self.sees_off_cpu {
            let is_enough = sampled as f64 > MIN_SEEN_SHARE * length && self.samples >= MIN_SAMPLES;
            return if is_enough { Cause::NoStall } else { Cause::TooFewSamples };
        }
        // A loop that sleeps with no call stacks, and keeps running, is not blocked.
        let known = comparison.in_stall().filter(|it| it.state != State::Asleep || it.has_stack());
        let ran = known.filter(|step| step.state != State::Runnable).map(Step::span);
        let blind = comparison.stall.0.iter().flat_map(|span| span.without(ran.clone()));
        let longest_blind = blind.map(Span::length).max().unwrap_or(0) as f64;
        let is_stackless = |step: &Step| step.state == State::Asleep && !step.has_stack();
        let is_blind = longest_blind >= (MIN_SHARE * length).max(2.0 * MIN_EXCESS);
        if is_blind && comparison.of(is_stackless).time as f64 >= MIN_SHARE * length {
            Cause::Unseen(Blindness::NoStack)
        } else if self.samples == 0 {
            Cause::TooFewSamples
        } else if (self.seen as f64) < MIN_SEEN_SHARE * length {
            Cause::Unseen(Blindness::NoHistory)
        } else {
            Cause::NoStall
        }
    }

    /// A thread that is back in its loop says nothing of where it was.
    fn use_snapshot(&mut self, snapshot: &Step) {
        if is_forced(snapshot) || (snapshot.has_stack() && !waits_for_work(&snapshot.stack)) {
            self.own = link_of_wait(snapshot);
            self.chains = vec![Chain { links: vec![self.own.clone()], time: 0, weight: 0.0 }];
            self.evidence_samples = 1;
            self.is_from_afterwards = true;
        } else if !snapshot.has_stack() && !self.sees_off_cpu {
            self.own.cause = Cause::Unseen(Blindness::NoStack);
            self.own.is_unended = true;
            self.is_from_afterwards = true;
        }
    }

    /// An idle thread stands still too, on a condition variable or in a poll.
    fn list_stuck_threads(&mut self, evidence: &Evidence) {
        let last_sleep = |tid| {
            evidence.thread(tid).last().filter(|step| step.is_unended()).or(evidence.snapshot(tid))
        };
        let others =
            evidence.threads_of(self.own.pid).into_iter().filter(|&tid| tid != self.own.tid);
        let standing: Vec<_> = others.filter_map(last_sleep).collect();
        let is_stuck = |step: &&&Step| {
            let is_pool_thread =
                step.stack.iter().any(|it| it.name.contains("getAndExecuteCommand"))
                    && !step.stack.iter().any(|it| it.name.contains("executeCommand"));
            is_forced(step)
                || matches!(step.wait, Wait::Lock | Wait::GarbageCollection)
                || (step.wait == Wait::Binder && !is_pool_thread)
        };
        let stuck = standing.iter().filter(is_stuck).take(MAX_STUCK_THREADS);
        self.also_stuck = stuck.map(|step| link_of_wait(step)).collect();
        self.unreadable_threads =
            standing.iter().filter(|it| !it.has_stack() && !is_forced(it)).count();
    }
}
