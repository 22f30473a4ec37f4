//! Says what a thread did in a stall, against what it does the rest of the time. The daemon runs
//! this for a capture's verdict, and the host again for `profiler explain`.

mod compare;
#[cfg(test)]
mod tests;
mod words;

use crate::model::proto::manifest::{Manifest, Trigger};
use crate::model::{IntMap, Nanos, ASLEEP, MILLISECOND, RUNNABLE, SECOND};
use compare::Comparison;
pub use compare::Span;
use std::sync::Arc;

/// Fewer samples than this cannot tell one function from another.
const MIN_SAMPLES: u64 = 5;
/// What is unusual must fill this share of a stall, and most of a frame, to be called its cause.
const MIN_SHARE: f64 = 0.35;
const MIN_EXCESS: f64 = 12.0 * MILLISECOND as f64;
/// A thread that only waits for a CPU does less unusual work than this share of the stall.
const STARVED_WORK_SHARE: f64 = 0.12;

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum State {
    Running,
    Asleep,
    Runnable,
}

impl State {
    pub fn of_event(name: &str) -> Self {
        match name {
            ASLEEP => Self::Asleep,
            RUNNABLE => Self::Runnable,
            _ => Self::Running,
        }
    }
}

#[derive(Clone, Debug, PartialEq, Eq, Hash)]
pub struct Function {
    pub name: Arc<str>,
    /// The path of its image.
    pub image: Arc<str>,
}

/// One sample: a thread spent `length`, up to `time`, in one state and one stack.
#[derive(Clone)]
pub struct Moment {
    pub time: Nanos,
    pub length: Nanos,
    pub cpu: u32,
    pub pid: u32,
    pub tid: u32,
    pub state: State,
    pub process_name: Arc<str>,
    pub thread_name: Arc<str>,
    /// From the root. Only the stalled process's are needed.
    pub stack: Arc<[Function]>,
}

#[derive(Clone, Debug, Default, PartialEq)]
pub enum Cause {
    Running,
    /// With what it waited for: `sleep`, `lock`, `io`, `binder`, `poll` or `other`.
    Blocked(&'static str),
    /// With the process that held the CPU, its pid, and its share of the others' samples.
    Starved(Option<(Arc<str>, u32, f64)>),
    NoStall,
    /// A stall was reported with no time, and nothing in the capture is like it.
    NotFound,
    #[default]
    TooFewSamples,
}

/// What says that the stall was when it was, and as long.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq)]
pub enum Basis {
    /// Its reporter, or the thread's own sleeps where nothing was reported.
    #[default]
    Measured,
    /// A default timeout, or an assumed refresh rate.
    Assumed,
    /// The thread's history, which fits what little was reported.
    Fitted,
}

// Only the host shows the evidence.
#[cfg_attr(not(feature = "host"), allow(dead_code))]
#[derive(Clone, Debug, Default)]
pub struct Explanation {
    pub cause: Cause,
    pub pid: u32,
    pub tid: u32,
    pub process_name: Arc<str>,
    pub thread_name: Arc<str>,
    pub stall: Span,
    pub basis: Basis,
    /// Running, asleep and runnable: the time in the stall, and the share outside it.
    pub in_stall: [Nanos; 3],
    pub normal_shares: [f64; 3],
    /// How much of the capture lies outside the stall.
    pub normal_length: Nanos,
    /// Whether there are off-CPU samples of the thread at all.
    pub sees_off_cpu: bool,
    /// From the root to the deepest function that the cause runs through.
    pub path: Vec<Function>,
    /// The deepest in `path` that is not the kernel's or the C library's.
    pub function: Option<Function>,
    /// The time and samples behind the claim, and that time's share outside the stall.
    pub evidence: Nanos,
    pub evidence_samples: u64,
    pub evidence_normal_share: f64,
    pub samples: u64,
    excess: f64,
}

/// The time that a sample stands for. Only timers and off-CPU events count in nanoseconds.
pub fn length_of(event: &str, period: u64, manifest: &Manifest) -> Nanos {
    let counts_time = event.contains("-clock") || State::of_event(event) != State::Running;
    if counts_time {
        period
    } else {
        SECOND / manifest.settings.frequency_hz().max(1)
    }
}

/// The trigger that a capture is named for: the first of the gravest. An interaction's frames are
/// reported all at once, so of those it is the longest, and a measured one before any other.
pub fn main_trigger(triggers: &[Trigger]) -> Option<&Trigger> {
    triggers.iter().rev().max_by_key(|trigger| {
        let is_placed = !trigger.end_is_unknown();
        let frame = (!is_placed).then(|| (!trigger.lasted_is_estimate(), trigger.lasted_ns()));
        (trigger.priority(), is_placed, frame)
    })
}

/// Gives a trigger that counted frames the length that the thread's history shows.
pub fn correct_length(triggers: &mut [Trigger], explained: &Trigger, explanation: &Explanation) {
    let is_fitted = explained.skipped_frames() > 0 && explanation.basis == Basis::Fitted;
    if let Some(trigger) = triggers.iter_mut().find(|it| is_fitted && *it == explained) {
        trigger.set_lasted_ns(explanation.stall.length());
    }
}

/// The process to explain: the trigger's, or else the one that ran most in the stall.
pub fn stalled_process(trigger: &Trigger, running: impl Iterator<Item = (u32, Nanos)>) -> u32 {
    let (stall, mut samples) = (Span::of_trigger(trigger), IntMap::<u32, u64>::default());
    if trigger.pid() == 0 {
        running
            .filter(|&(_, time)| trigger.lasted_ns() == 0 || stall.overlap(time, 1) > 0)
            .for_each(|(pid, _)| *samples.entry(pid).or_default() += 1);
    }
    samples
        .into_iter()
        .max_by_key(|&(pid, samples)| (samples, pid))
        .map_or(trigger.pid(), |(pid, _)| pid)
}

/// `moments` are in time order. Where the trigger names no thread, the one with the clearest cause
/// is taken.
pub fn explain(trigger: &Trigger, pid: u32, moments: &[Moment]) -> Explanation {
    let mut threads = IntMap::<u32, Vec<&Moment>>::default();
    let is_named = moments.iter().any(|moment| (moment.pid, moment.tid) == (pid, trigger.tid()));
    for moment in
        moments.iter().filter(|it| it.pid == pid && (!is_named || it.tid == trigger.tid()))
    {
        threads.entry(moment.tid).or_default().push(moment);
    }
    let capture = Span::covering(moments.iter());
    let clarity = |explanation: &Explanation| match explanation.cause {
        // A thread that waits for a busy one is not the cause.
        Cause::Running => 1.5 * explanation.excess,
        Cause::Blocked(_) | Cause::Starved(_) => explanation.excess,
        Cause::NoStall | Cause::NotFound => -1.0,
        Cause::TooFewSamples => -2.0,
    } + f64::from(u8::from(explanation.tid == pid)) / 2.0;
    let explained =
        threads.values().map(|thread| explain_thread(trigger, thread, capture, moments));
    let nothing = || Explanation {
        pid,
        tid: trigger.tid(),
        process_name: trigger.process_name().into(),
        stall: Span::of_trigger(trigger),
        ..Explanation::default()
    };
    explained
        .max_by(|a, b| clarity(a).total_cmp(&clarity(b)).then(b.tid.cmp(&a.tid)))
        .unwrap_or_else(nothing)
}

fn explain_thread(
    trigger: &Trigger,
    thread: &[&Moment],
    capture: Span,
    all: &[Moment],
) -> Explanation {
    let sees_off_cpu = thread.iter().any(|moment| moment.state != State::Running);
    // Without off-CPU samples, a thread is known only by the times that it ran.
    let covered = if sees_off_cpu { Span::covering(thread.iter().copied()) } else { capture };
    let (stall, basis) = find_stall(trigger, thread, covered);
    let comparison = Comparison::new(thread, stall.unwrap_or_default(), covered);
    let Some(last) = thread.last() else { return Explanation::default() };
    let mut explanation = Explanation {
        pid: last.pid,
        tid: last.tid,
        process_name: last.process_name.clone(),
        thread_name: last.thread_name.clone(),
        sees_off_cpu,
        basis,
        ..comparison.overview()
    };
    explanation.cause = match stall {
        None if sees_off_cpu && trigger.end_is_unknown() => Cause::NotFound,
        None if sees_off_cpu => Cause::NoStall,
        Some(stall) if stall.length() > 0 => find_cause(&comparison, &mut explanation, all),
        _ => Cause::TooFewSamples,
    };
    explanation
}

fn find_stall(trigger: &Trigger, thread: &[&Moment], covered: Span) -> (Option<Span>, Basis) {
    if trigger.end_is_unknown() {
        (compare::busy_spell(thread, trigger), Basis::Fitted)
    } else if trigger.lasted_ns() == 0 {
        (compare::busy_spell(thread, trigger), Basis::Measured)
    } else if let Some(span) = compare::span_of_frames(thread, trigger, covered) {
        (Some(span), Basis::Fitted)
    } else {
        let basis = if trigger.lasted_is_estimate() { Basis::Assumed } else { Basis::Measured };
        (Some(Span::of_trigger(trigger).within(covered)), basis)
    }
}

fn find_cause(comparison: &Comparison, explanation: &mut Explanation, all: &[Moment]) -> Cause {
    let length = explanation.stall.length() as f64;
    let enough = (MIN_SHARE * length).max(MIN_EXCESS);
    let waited = comparison.of(|moment| moment.state == State::Runnable);
    let own_work = comparison.unusual_path(|moment| moment.state != State::Runnable);
    if waited.excess >= enough && own_work.1.excess < STARVED_WORK_SHARE * length {
        explanation.set_evidence(
            comparison.unusual_path(|moment| moment.state == State::Runnable).0,
            waited,
        );
        return Cause::Starved(comparison.cpu_holder(all));
    }
    let (path, found) = comparison.unusual_path(|_| true);
    let (path, found) = if found.excess >= own_work.1.excess { (path, found) } else { own_work };
    if found.excess < enough {
        let seen = explanation.in_stall.iter().sum::<Nanos>() as f64;
        let sees_enough =
            seen > length / 2.0 && (explanation.sees_off_cpu || explanation.samples >= MIN_SAMPLES);
        return if sees_enough { Cause::NoStall } else { Cause::TooFewSamples };
    }
    explanation.set_evidence(path, found);
    let on_path = |moment: &Moment| {
        explanation.function.as_ref().is_none_or(|function| moment.stack.contains(function))
    };
    let [running, asleep] = [State::Running, State::Asleep]
        .map(|state| comparison.of(|it| it.state == state && on_path(it)));
    let is_io = |moment: &Moment| on_path(moment) && words::wait_kind(&moment.stack) == "io";
    // Time in the file system is spent partly on a CPU and partly waiting for the disk.
    if asleep.excess > 0.0 && comparison.of(is_io).excess > found.excess / 2.0 {
        Cause::Blocked("io")
    } else if asleep.excess > running.excess {
        let stack =
            comparison.heaviest_stack(|moment| moment.state == State::Asleep && on_path(moment));
        Cause::Blocked(words::wait_kind(stack))
    } else if running.samples < MIN_SAMPLES {
        Cause::TooFewSamples
    } else {
        Cause::Running
    }
}

impl Explanation {
    fn set_evidence(&mut self, path: Vec<Function>, found: compare::Finding) {
        let own = path.iter().rfind(|function| !function.is_system());
        self.function = own
            .or(path.iter().rfind(|function| !function.is_kernel() && !function.is_marker()))
            .cloned();
        (self.path, self.excess) = (path, found.excess);
        (self.evidence, self.evidence_samples, self.evidence_normal_share) =
            (found.time, found.samples, found.normal_share);
    }
}
