//! Runs the one tracer that serves every watch, on a thread of its own.

use super::stalls::{OnStall, Stalls};
use super::watch::{Watch, WatchSetting, WatchState, WatchStatus};
use crate::model::{lock, ErrorKind, Gate, IntMap, IntSet, Nanos, Result, StopReason, SECOND};
use crate::perf::tracepoints::TracepointSource;
use crate::process::{MapSources, Target};
use crate::sampler::ThreadSearch;
use crate::sched::{SiteId, Trace, Tracer, TracerSetting};
use crate::session::lifecycle::{self, Bounds, NextStep, StopSwitch, Work};
use crate::session::{Admission, Place};
use crate::sys::clock::{self, CpuAccount};
use crate::sys::wait::{self, Address, Mailbox};
use crate::sys::{memory, thread};
use crate::timeline::Timeline;
use std::os::fd::{AsFd, BorrowedFd};
use std::sync::atomic::{AtomicU64, Ordering::Relaxed};
use std::sync::mpsc::{channel, Receiver, Sender};
use std::sync::{Arc, Mutex, OnceLock};

const MAX_LETTERS: usize = 256;

/// One watch's claim on the tracer.
pub struct Subscription {
    pub watch: Arc<Watch>,
    pub target: Arc<Target>,
    pub setting: WatchSetting,
    pub place: Arc<Place>,
}

pub(super) enum TraceLetter {
    Subscribe(Box<Subscription>, Sender<Result<()>>),
    Ask(Nanos, Sender<Trace>),
    /// This thread waits for work at this site.
    Idle(u32, SiteId),
    ScreenChanged,
}

#[derive(Clone)]
pub struct TracingSetting {
    pub tracepoints: Arc<TracepointSource>,
    pub sources: Arc<MapSources>,
    pub gate: Option<Gate>,
    pub length: Nanos,
    /// `Nanos::MAX` if stalls are no triggers.
    pub min_stall: Arc<AtomicU64>,
    pub max_cpu_percent: u64,
    pub admission: Arc<Admission>,
    pub timeline: Arc<Timeline>,
    pub runs_while_screen_off: bool,
}

pub struct Tracing {
    setting: TracingSetting,
    /// Its thread starts with the first watch.
    address: OnceLock<Result<Address<TraceLetter>>>,
    pub on_stall: Arc<OnceLock<OnStall>>,
    /// What the last watch that tried came to.
    last_opening: Mutex<Result<()>>,
}

impl Tracing {
    pub fn new(setting: TracingSetting) -> Arc<Self> {
        Arc::new(Self {
            setting,
            address: OnceLock::new(),
            on_stall: Arc::default(),
            last_opening: Mutex::new(Ok(())),
        })
    }

    /// None if stalls are no triggers.
    pub fn set_min_stall(&self, min_stall: Option<Nanos>) {
        self.setting.min_stall.store(min_stall.unwrap_or(Nanos::MAX), Relaxed);
    }

    /// An error says why watches do without tracepoints.
    pub fn state(&self) -> Result<()> {
        self.setting.tracepoints.get()?;
        lock(&self.last_opening).clone()
    }

    /// The process is being traced when this returns.
    pub fn subscribe(&self, subscription: Subscription) -> Result<()> {
        self.setting.tracepoints.get()?;
        let address = self.address.get_or_init(|| self.start_thread()).clone()?;
        let (answer, answered) = channel();
        address.send(TraceLetter::Subscribe(Box::new(subscription), answer));
        let is_busy = |_| ErrorKind::Busy.because("the tracer has too much to do; try again");
        let opening = answered.recv().map_err(is_busy)?;
        if !opening.as_ref().is_err_and(|error| error.kind == ErrorKind::Busy) {
            lock(&self.last_opening).clone_from(&opening);
        }
        opening
    }

    /// There is no answer if nothing is being traced.
    pub fn ask(&self, from: Nanos) -> Receiver<Trace> {
        let (answer, answered) = channel();
        if let Some(Ok(address)) = self.address.get() {
            address.send(TraceLetter::Ask(from, answer));
        }
        answered
    }

    fn start_thread(&self) -> Result<Address<TraceLetter>> {
        let (address, mailbox) = wait::mailbox(MAX_LETTERS)?;
        let sources = self.setting.sources.clone();
        let mut keeper = TraceKeeper {
            stalls: Stalls::start(sources, address.clone(), self.on_stall.clone())?,
            setting: self.setting.clone(),
            mailbox,
            has_letters: false,
            tracer: None,
            account: CpuAccount::default(),
            spent_before: 0,
            live: Vec::new(),
            remembered: IntMap::default(),
            upkeep_due: 0,
            search: ThreadSearch::default(),
            is_paused: false,
        };
        let listener = address.clone();
        self.setting.timeline.screen.listen(move || _ = listener.send(TraceLetter::ScreenChanged));
        // Nothing stops it.
        let switch = StopSwitch::new()?;
        thread::spawn("trace", move || keeper.run(&switch))?;
        Ok(address)
    }
}

struct LiveWatch {
    subscription: Box<Subscription>,
    threads: IntSet<u32>,
    has_ended: bool,
}

impl LiveWatch {
    fn find_threads(&mut self) {
        let Subscription { target, setting, .. } = &*self.subscription;
        setting.plan.watched.iter().for_each(|it| drop(it.find(target.id.pid, &mut self.threads)));
    }
}

struct TraceKeeper {
    setting: TracingSetting,
    mailbox: Mailbox<TraceLetter>,
    has_letters: bool,
    stalls: Stalls,
    /// None while there is nothing to watch and no history.
    tracer: Option<Tracer>,
    account: CpuAccount,
    spent_before: Nanos,
    live: Vec<LiveWatch>,
    /// Watches that have ended, by pid, each with the time at which its history has run out.
    remembered: IntMap<u32, (Arc<Watch>, Nanos)>,
    upkeep_due: Nanos,
    search: ThreadSearch,
    /// Nobody can see a stall, so no thread is traced.
    is_paused: bool,
}

impl TraceKeeper {
    /// The CPU limit is that of one session, and the watch that costs most gives way to it.
    fn run(&mut self, switch: &StopSwitch) {
        loop {
            self.spent_before = self.account.total();
            let max_cpu_percent = self.setting.max_cpu_percent;
            let began = clock::monotonic();
            let bounds =
                Bounds { began, duration: Nanos::MAX, max_cpu_percent, targets: &[], place: None };
            if lifecycle::run(self, &bounds, switch) == StopReason::OverheadLimit {
                let noisiest = self.tracer.as_ref().and_then(Tracer::noisiest);
                let is_noisiest =
                    |live: &LiveWatch| Some(live.subscription.target.id.pid) == noisiest;
                self.end(is_noisiest, &WatchState::too_costly(max_cpu_percent));
            }
        }
    }

    fn subscribe(&mut self, subscription: Box<Subscription>) -> Result<()> {
        if self.tracer.is_none() {
            subscription.place.require(Tracer::ring_bytes())?;
            let TracingSetting { tracepoints, sources, gate, length, .. } = self.setting.clone();
            let setting =
                TracerSetting { points: tracepoints.get()?.clone(), sources, gate, length };
            self.tracer = Some(Tracer::start(setting, self.account.clone())?);
        }
        self.is_paused = self.is_unseen();
        self.live.push(LiveWatch { subscription, threads: IntSet::default(), has_ended: false });
        self.find_threads().inspect_err(|_| drop(self.live.pop()))?;
        self.publish();
        Ok(())
    }

    fn is_unseen(&self) -> bool {
        !self.setting.runs_while_screen_off && self.setting.timeline.screen.is_off()
    }

    fn find_threads(&mut self) -> Result<()> {
        self.live.iter_mut().for_each(LiveWatch::find_threads);
        self.trace_threads()
    }

    fn trace_threads(&mut self) -> Result<()> {
        let mut all = IntMap::default();
        let mut names = Vec::new();
        for LiveWatch { subscription, threads, .. } in self.live.iter().filter(|_| !self.is_paused)
        {
            all.extend(threads.iter().map(|&tid| (tid, subscription.target.id.pid)));
            names.extend(subscription.setting.plan.watched.iter().flat_map(|it| it.kernel_names()));
        }
        self.tracer.as_mut().map_or(Ok(()), |tracer| tracer.set_threads(&all, names))
    }

    fn update_threads(&mut self) {
        if let Err(error) = self.trace_threads() {
            log::warn!("the watched threads stay as they were: {error}");
        }
    }

    fn follow_screen(&mut self) {
        let is_unseen = self.is_unseen();
        if std::mem::replace(&mut self.is_paused, is_unseen) != is_unseen {
            self.live.iter_mut().for_each(LiveWatch::find_threads);
            self.update_threads();
            self.publish();
        }
    }

    /// Shed watches take their history with them, since it may be what there is no room for.
    fn keep_to_budget(&mut self, now: Nanos) {
        let is_shed = |live: &LiveWatch| live.subscription.place.is_shed(now);
        if let Some(first) = self.live.iter().find(|live| is_shed(live)) {
            let state = WatchState::Refused(first.subscription.place.eviction());
            self.end(is_shed, &state);
            self.forget(Nanos::MAX);
        }
    }

    fn end(&mut self, is_over: impl Fn(&LiveWatch) -> bool, state: &WatchState) {
        let (ended, live) = std::mem::take(&mut self.live).into_iter().partition(is_over);
        self.live = live;
        let forgotten_at = clock::monotonic() + self.setting.length;
        for LiveWatch { subscription, .. } in Vec::into_iter(ended) {
            let Subscription { watch, target, setting, .. } = *subscription;
            watch.set_idle(state.clone());
            let replaced = self.remembered.insert(target.id.pid, (watch, forgotten_at));
            replaced.into_iter().for_each(|(watch, _)| watch.stop());
            setting.on_exit.iter().for_each(|bell| bell.ring());
        }
        self.update_threads();
    }

    /// History goes when it has run out, or when its process is unwatched.
    fn forget(&mut self, now: Nanos) {
        self.remembered.retain(|_, (watch, forgotten_at)| {
            if now >= *forgotten_at {
                watch.stop();
            }
            !watch.is_over()
        });
        if self.live.is_empty() && self.remembered.is_empty() {
            if let Some(tracer) = self.tracer.take() {
                tracer.close();
                self.setting.timeline.set_quiet(false);
                memory::release_free_heap();
            }
        }
        let is_live = |pid| self.live.iter().any(|live| live.subscription.target.id.pid == pid);
        if let Some(tracer) = &mut self.tracer {
            tracer.retain(|pid| self.remembered.contains_key(&pid) || is_live(pid));
        }
    }

    fn publish(&self) {
        let all_bytes = self.tracer.as_ref().map_or(0, Tracer::memory_bytes);
        for LiveWatch { subscription, threads, .. } in &self.live {
            subscription.watch.set_status(WatchStatus {
                pid: Some(subscription.target.id.pid),
                state: if self.is_paused { WatchState::Paused } else { WatchState::Traced },
                threads: threads.len(),
                memory_bytes: all_bytes / self.live.len() as u64,
                ..WatchStatus::default()
            });
        }
    }

    fn read_letters(&mut self, now: Nanos) {
        for letter in self.mailbox.take() {
            // Whoever asked may have stopped waiting.
            match letter {
                TraceLetter::Subscribe(subscription, answer) => {
                    _ = answer.send(self.subscribe(subscription))
                }
                TraceLetter::Ask(from, answer) => {
                    self.forget(now);
                    self.tracer
                        .iter_mut()
                        .for_each(|tracer| _ = answer.send(tracer.trace_since(from)));
                }
                TraceLetter::Idle(tid, site) => {
                    self.tracer.iter_mut().for_each(|it| it.set_idle(tid, site))
                }
                TraceLetter::ScreenChanged => self.follow_screen(),
            }
        }
    }
}

impl Work for TraceKeeper {
    fn step(&mut self, now: Nanos) -> NextStep {
        if self.live.iter().any(|live| live.has_ended) {
            self.end(|live| live.has_ended, &WatchState::Exited);
            self.upkeep_due = now;
        }
        if self.has_letters {
            self.read_letters(now);
        }
        if let Some(tracer) = &mut self.tracer {
            let TracingSetting { admission, min_stall, timeline, .. } = &self.setting;
            tracer.min_stall = min_stall.load(Relaxed);
            let findings = tracer.step(admission.shedding(now).is_none());
            findings.into_iter().for_each(|finding| self.stalls.send(finding));
            timeline.set_quiet(!self.live.is_empty() && tracer.is_quiet(now));
            let find = || self.live.iter_mut().for_each(LiveWatch::find_threads);
            if self.search.run(tracer.take_threads_changed(), find).is_some() {
                self.update_threads();
            }
        }
        if now >= self.upkeep_due {
            self.upkeep_due = now + SECOND;
            self.account.charge();
            self.keep_to_budget(now);
            self.follow_screen();
            self.forget(now);
            self.publish();
        }
        NextStep::Continue(Nanos::MAX)
    }

    fn wait(&mut self, _: &[BorrowedFd], timeout: Nanos) -> bool {
        let mut signs = vec![self.mailbox.as_fd()];
        for LiveWatch { subscription, .. } in &self.live {
            signs.extend([subscription.target.handle.as_fd(), subscription.watch.stop_sign()]);
        }
        let readable = match &mut self.tracer {
            Some(tracer) => tracer.wait(&signs, timeout),
            None => wait::which_readable(signs, timeout),
        };
        self.has_letters = readable[0];
        for (live, signs) in self.live.iter_mut().zip(readable[1..].chunks(2)) {
            live.has_ended = signs.contains(&true);
        }
        false
    }

    fn cpu_time(&self) -> Nanos {
        self.account.total() - self.spent_before
    }
}
