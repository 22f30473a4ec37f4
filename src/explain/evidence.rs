//! A capture's samples, by thread, each sleep with what it waited for and what ended it.

use super::frames::{self, Function, Wait};
use super::Link;
use crate::model::proto::manifest::Manifest;
use crate::model::{
    GapCause, IntMap, IntSet, Nanos, Sleep, SleepState, Span, WakerKind, ASLEEP, MILLISECOND,
    RUNNABLE, SECOND, WAKEUP,
};
use std::collections::HashMap;
use std::sync::Arc;

#[derive(Clone, Copy, Debug, Default, PartialEq, Eq)]
pub enum State {
    #[default]
    Running,
    Asleep,
    Runnable,
    /// An instant, at which it woke another thread.
    Waking,
}

impl State {
    pub fn of_event(name: &str) -> Self {
        match name {
            ASLEEP => Self::Asleep,
            RUNNABLE => Self::Runnable,
            WAKEUP => Self::Waking,
            _ => Self::Running,
        }
    }

    pub fn is_off_cpu(self) -> bool {
        matches!(self, Self::Asleep | Self::Runnable)
    }
}

/// The time that a sample stands for. Only timers and off-CPU events count in nanoseconds.
pub fn length_of(event: &str, period: u64, manifest: &Manifest) -> Nanos {
    match State::of_event(event) {
        State::Waking => 0,
        State::Running if !event.contains("-clock") => {
            SECOND / manifest.settings.frequency_hz().max(1)
        }
        _ => period,
    }
}

/// One sample: a thread spent `length`, up to `time`, in one state and one stack.
#[derive(Clone, Default)]
pub struct Moment {
    pub time: Nanos,
    pub length: Nanos,
    pub cpu: u32,
    pub pid: u32,
    pub tid: u32,
    pub state: State,
    pub process_name: Arc<str>,
    pub thread_name: Arc<str>,
    /// From the root. Only those of processes that may be in a chain are needed.
    pub stack: Arc<[Function]>,
}

impl Moment {
    pub fn has_stack(&self) -> bool {
        self.stack.iter().any(|function| !function.is_marker())
    }
}

/// A moment, with what follows from it.
pub struct Step {
    pub moment: Moment,
    /// The default where the capture does not list it.
    pub sleep: Sleep,
    /// Of a running thread, only `Io` means anything.
    pub wait: Wait,
    /// Where in the stack the program's own deepest function is.
    own: Option<usize>,
}

impl std::ops::Deref for Step {
    type Target = Moment;

    fn deref(&self) -> &Moment {
        &self.moment
    }
}

impl Step {
    pub fn span(&self) -> Span {
        Span::ending_at(self.time, self.length)
    }

    pub fn function(&self) -> Option<&Function> {
        self.stack.get(self.own?)
    }

    pub fn user_stack(&self) -> &[Function] {
        &self.stack[..self.stack.iter().position(Function::is_kernel).unwrap_or(self.stack.len())]
    }

    pub fn is_unended(&self) -> bool {
        self.sleep.waker.kind == WakerKind::NotYet
    }

    /// Says who it is, and nothing of what it did.
    pub fn link(&self) -> Link {
        Link {
            pid: self.pid,
            tid: self.tid,
            process_name: self.process_name.clone(),
            thread_name: self.thread_name.clone(),
            ..Link::default()
        }
    }
}

/// Each list is in time order.
#[derive(Default)]
pub struct Evidence {
    threads: IntMap<u32, Vec<Step>>,
    wakeups: IntMap<u32, Vec<Step>>,
    /// Threads that were found standing still after the trigger, and are known by nothing else then.
    snapshots: IntMap<u32, Step>,
    traced: IntSet<u32>,
    /// From the first sample to the last.
    pub span: Span,
}

impl Evidence {
    /// `moments` are in time order.
    pub fn new(manifest: &Manifest, moments: impl IntoIterator<Item = Moment>) -> Self {
        let listed = manifest.sleeps.iter().map(Sleep::from);
        let sleeps: HashMap<_, _> =
            listed.map(|sleep| ((sleep.tid, sleep.span.to), sleep)).collect();
        let traced: IntSet<_> = manifest.traced_tids.iter().copied().collect();
        let gaps: Vec<_> = manifest
            .gaps
            .iter()
            .filter(|gap| gap.cause() == GapCause::RingFull.name())
            .map(|gap| Span { from: gap.from_monotonic_ns(), to: gap.to_monotonic_ns() })
            .collect();
        let mut evidence = Self { traced, ..Self::default() };
        let mut covered = None;
        // The stack is kept with its reading, so that no other can come to have its address.
        let mut readings = HashMap::new();
        let mut disk_bursts = IntMap::<u32, DiskBurst>::default();
        for mut moment in moments {
            let sleep =
                sleeps.get(&(moment.tid, moment.time)).filter(|_| moment.state == State::Asleep);
            let sleep = sleep.copied().unwrap_or_default();
            if sleep.state == SleepState::Uninterruptible {
                disk_bursts.entry(moment.tid).or_default().fill_in(&mut moment);
            } else if let Some(burst) = disk_bursts.get_mut(&moment.tid) {
                burst.follow(&moment);
            }
            let stack = &moment.stack;
            let read = || {
                (frames::wait_of(stack, sleep.state), frames::own_function(stack), stack.clone())
            };
            let &mut (wait, own, _) =
                readings.entry((stack.as_ptr(), sleep.state)).or_insert_with(read);
            let step = Step { moment, sleep, wait, own };
            // With its switches lost, a thread seems to have stayed off its CPU.
            let is_doubtful = step.state.is_off_cpu()
                && sleep.tid == 0
                && !evidence.traced.contains(&step.tid)
                && gaps.iter().any(|gap| gap.overlap(step.span()) > 0);
            if step.state == State::Waking {
                evidence.wakeups.entry(step.tid).or_default().push(step);
            } else if sleep.is_snapshot {
                evidence.snapshots.insert(step.tid, step);
            } else if !is_doubtful {
                covered = Some(covered.map_or(step.span(), |all: Span| all.joined(step.span())));
                evidence.threads.entry(step.tid).or_default().push(step);
            }
        }
        evidence.span = covered.unwrap_or_default();
        evidence
    }

    pub fn thread(&self, tid: u32) -> &[Step] {
        self.threads.get(&tid).map_or(&[], Vec::as_slice)
    }

    /// In order.
    pub fn threads_of(&self, pid: u32) -> Vec<u32> {
        let steps =
            self.threads.values().filter_map(|steps| steps.last()).chain(self.snapshots.values());
        let mut tids: Vec<_> = steps.filter(|step| step.pid == pid).map(|step| step.tid).collect();
        tids.sort_unstable();
        tids.dedup();
        tids
    }

    pub fn steps(&self) -> impl Iterator<Item = &Step> {
        self.threads.values().flatten()
    }

    /// Whether states come from the scheduler's tracepoints.
    pub fn is_traced(&self) -> bool {
        !self.traced.is_empty()
    }

    pub fn is_watched(&self, tid: u32) -> bool {
        match self.is_traced() {
            true => self.traced.contains(&tid),
            false => self.thread(tid).iter().any(|step| step.state.is_off_cpu()),
        }
    }

    pub fn snapshot(&self, tid: u32) -> Option<&Step> {
        self.snapshots.get(&tid)
    }

    /// Any sample that gives the thread its names.
    pub fn any_step(&self, tid: u32) -> Option<&Step> {
        self.thread(tid).last().or(self.snapshot(tid)).or_else(|| self.wakeups.get(&tid)?.last())
    }

    /// The waker, as it ended this sleep.
    pub fn wakeup(&self, sleep: &Sleep) -> Option<&Step> {
        let wakeups = self.wakeups.get(&sleep.waker.tid)?;
        wakeups.get(wakeups.binary_search_by_key(&sleep.span.to, |step| step.time).ok()?)
    }
}

/// Waits for a fast disk come quicker than their stacks can be copied. The last that was copied stands
/// for the rest of the burst, for as long as the thread is seen to run in the same function.
#[derive(Default)]
struct DiskBurst {
    stack: Arc<[Function]>,
    /// When the thread was last seen there.
    seen_at: Nanos,
    waited_at: Nanos,
}

impl DiskBurst {
    const LONGEST_PAUSE: Nanos = 20 * MILLISECOND;
    const LONGEST_UNSEEN: Nanos = 100 * MILLISECOND;

    fn is_going_on(&self, time: Nanos) -> bool {
        time.saturating_sub(self.waited_at) < Self::LONGEST_PAUSE
    }

    fn fill_in(&mut self, wait: &mut Moment) {
        let is_recent = wait.time.saturating_sub(self.seen_at) < Self::LONGEST_UNSEEN;
        if wait.has_stack() {
            self.stack = wait.stack.clone();
            self.seen_at = wait.time;
        } else if self.is_going_on(wait.time) && is_recent && !self.stack.is_empty() {
            wait.stack = self.stack.clone();
        } else {
            self.stack = Arc::default();
        }
        self.waited_at = wait.time;
    }

    fn follow(&mut self, moment: &Moment) {
        if moment.state != State::Running || !moment.has_stack() || !self.is_going_on(moment.time) {
            return;
        }
        let function = |stack: &[Function]| frames::own_function(stack).map(|at| stack[at].clone());
        if function(&self.stack) != function(&moment.stack) {
            self.stack = moment.stack.clone();
        }
        self.seen_at = moment.time;
    }
}
