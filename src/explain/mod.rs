//! Says what a thread did in a stall, and follows each wait to the thread that ended it. The daemon
//! runs this for a capture's verdict, and the host again for `profiler explain`.

mod chain;
mod compare;
mod digest;
mod evidence;
mod frames;
mod parts;
mod stall;
#[cfg(test)]
mod tests;
mod thread;
mod words;

use crate::model::proto::manifest::{RootCause, Trigger};
use crate::model::{IntMap, Nanos, Span};
pub use evidence::{length_of, Evidence, Moment, State};
#[cfg(feature = "host")]
pub use frames::own_function;
pub use frames::{waits_for_work, Function, Wait};
pub use stall::{correct_length, is_hang, main_trigger, reported_span, Basis};
use std::sync::Arc;

/// The process that ran most on the CPUs that a thread waited for.
#[derive(Clone, Debug, PartialEq)]
pub struct CpuHolder {
    pub name: Arc<str>,
    pub pid: u32,
    /// Of the others' samples there.
    pub share: f64,
}

#[derive(Clone, Debug, Default, PartialEq)]
pub enum Cause {
    Running,
    Blocked(Wait),
    Starved(Option<CpuHolder>),
    NoStall,
    /// A stall was reported with no time, and nothing in the capture is like it.
    NotFound,
    #[default]
    TooFewSamples,
    Unseen(Blindness),
}

/// What a capture lacks for a cause to be named.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Blindness {
    /// The thread slept, and whether it was idle or blocked cannot be told.
    NoStack,
    /// Too little of the time was recorded.
    NoHistory,
    /// The capture's reader may not see the thread.
    Hidden,
}

/// What one thread did for a part of a stall.
#[derive(Clone, Debug, Default)]
pub struct Link {
    pub pid: u32,
    pub tid: u32,
    pub process_name: Arc<str>,
    pub thread_name: Arc<str>,
    pub cause: Cause,
    /// From the root to the deepest function that the cause runs through.
    pub path: Vec<Function>,
    /// The deepest in `path` that is the program's own.
    pub function: Option<Function>,
    /// The path is only where it was when it woke the link before.
    pub is_at_wakeup: bool,
    /// The wait had not ended when the capture did.
    pub is_unended: bool,
    pub time: Nanos,
    /// Of work: how much of that time it was preempted.
    pub waited_for_cpu: Nanos,
}

/// From the stalled thread to the one to blame. It has at least one link.
#[derive(Clone, Debug)]
pub struct Chain {
    pub links: Vec<Link>,
    /// How much of the stall it explains.
    pub time: Nanos,
    /// The same, less what the stalled thread normally spends so.
    weight: f64,
}

// Only the host shows the evidence.
#[cfg_attr(not(feature = "host"), allow(dead_code))]
#[derive(Clone, Debug, Default)]
pub struct Explanation {
    /// The stalled thread, and its part in the main cause.
    pub own: Link,
    /// The main one first. Empty where no cause was found.
    pub chains: Vec<Chain>,
    pub stall: Span,
    pub basis: Basis,
    /// How much of the stall the thread's history covers.
    pub seen: Nanos,
    /// Nothing was recorded of the stall, and the cause is where the thread was just after its report.
    pub is_from_afterwards: bool,
    /// Running, asleep and runnable: the time in the stall, and the share outside it.
    pub in_stall: [Nanos; 3],
    pub normal_shares: [f64; 3],
    /// How much of the capture lies outside the stall.
    pub normal_length: Nanos,
    /// Whether there are off-CPU samples of the thread at all.
    pub sees_off_cpu: bool,
    /// The samples behind the claim, and their share outside the stall.
    pub evidence_samples: u64,
    pub evidence_normal_share: f64,
    pub samples: u64,
    /// Where a wait has not ended: the process's other threads that are stuck too, and how many more
    /// stood still with no call stack to tell why.
    pub also_stuck: Vec<Link>,
    pub unreadable_threads: usize,
}

impl Explanation {
    /// The last link of the main chain.
    pub fn root(&self) -> Option<&Link> {
        self.chains.first()?.links.last()
    }

    pub fn stored_root(&self) -> Option<RootCause> {
        let root = self.root()?;
        Some(RootCause {
            pid: Some(root.pid),
            tid: Some(root.tid),
            process: Some(words::short(&root.process_name)),
            thread: Some(words::short(&root.thread_name)),
            kind: Some(root.cause.name().into()),
            wait: root.cause.wait_name().map(Into::into),
            function: root.function.as_ref().map(|function| words::short(&function.name)),
            length_ns: Some(root.time),
            ..RootCause::default()
        })
    }

    /// Of two threads that may be the stalled one, that with the greater is explained.
    fn clarity(&self) -> f64 {
        let time = self.chains.iter().map(|chain| chain.time as f64).sum();
        match self.own.cause {
            // A thread that waits for a busy one is not the cause.
            Cause::Running => 1.5 * time,
            Cause::Blocked(_) | Cause::Starved(_) => time,
            Cause::Unseen(_) => -0.5,
            Cause::NoStall | Cause::NotFound => -1.0,
            Cause::TooFewSamples => -2.0,
        }
    }
}

/// The process to explain: the trigger's, or else the one that ran most in the stall.
pub fn stalled_process(trigger: &Trigger, running: impl Iterator<Item = (u32, Nanos)>) -> u32 {
    let stall = reported_span(trigger);
    let mut samples = IntMap::<u32, u64>::default();
    if trigger.pid() == 0 {
        running
            .filter(|&(_, time)| trigger.lasted_ns() == 0 || stall.contains(time))
            .for_each(|(pid, _)| *samples.entry(pid).or_default() += 1);
    }
    let busiest = samples.into_iter().max_by_key(|&(pid, samples)| (samples, pid));
    busiest.map_or(trigger.pid(), |(pid, _)| pid)
}

/// Explains the thread that the trigger names. Where it names none, the main thread is the one that
/// a user waits for.
pub fn explain(trigger: &Trigger, pid: u32, evidence: &Evidence) -> Explanation {
    let explain_one = |tid| thread::explain(trigger, pid, tid, evidence);
    let threads = evidence.threads_of(pid);
    if threads.contains(&trigger.tid()) {
        return explain_one(trigger.tid());
    }
    let main = explain_one(pid);
    let is_about_load = trigger.pid() == 0 || crate::model::Trigger::is_about_load(trigger.kind());
    if !main.chains.is_empty() && !is_about_load {
        return main;
    }
    // A thread that is busy beside a frame or an input event need have nothing to do with it.
    let is_about_a_looper = ["jank", "anr", "watchdog"].contains(&trigger.kind());
    let may_be_it = |&tid: &u32| !is_about_a_looper || is_about_load || evidence.is_watched(tid);
    let others = threads.into_iter().filter(|&tid| tid != pid).filter(may_be_it).map(explain_one);
    let is_clearer = |a: &Explanation, b: &Explanation| {
        a.clarity() > b.clarity() && (!a.chains.is_empty() || !is_about_a_looper)
    };
    others.fold(main, |best, other| if is_clearer(&other, &best) { other } else { best })
}
