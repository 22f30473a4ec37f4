//! The running sessions: starts each on its thread, and remembers how they ended.

use super::admission::{Admission, Class};
use super::ending::{log_ending, Ending};
use super::lifecycle::{self, Bounds, StopSwitch, Work};
use super::recording::Recording;
use super::stat::{Counting, Results};
use super::top::{Live, LiveFeeds};
use super::{Breakdown, Probe, Request, Requester};
use crate::model::proto::manifest::Manifest;
use crate::model::{lock, Nanos, Result, StopReason};
use crate::perf::tracepoints::TracepointSource;
use crate::pmu::Counters;
use crate::process::MapSources;
use crate::sampler::Plan;
use crate::store::Store;
use crate::sys::{memory, thread};
use crate::timeline::Timeline;
use std::collections::{BTreeMap, VecDeque};
use std::sync::atomic::{AtomicU64, Ordering::Relaxed};
use std::sync::{mpsc, Arc, Condvar, Mutex, OnceLock};
use std::time::{Duration, Instant};

const REMEMBERED_ENDINGS: usize = 16;

/// Called once, with no lock held, on a thread that has nothing else to do.
pub type OnFinished = Box<dyn FnOnce(&Ending) + Send>;

/// The work of `record`, `stat` or `top`. It has begun before it gets its thread.
pub(super) trait Session: Work + Send + Sized + 'static {
    /// What it leaves.
    type Product;

    /// As it was when the work began.
    fn manifest(&self) -> &Manifest;

    fn began(&self) -> Nanos;

    fn progress(&self) -> Arc<Progress> {
        Arc::default()
    }

    /// Where its process is yet to start, waits within these bounds, and makes that the request's target.
    /// Gives the reason if the session ends first.
    fn await_target(
        &mut self,
        _: &mut Request,
        _: &Bounds,
        _: &StopSwitch,
        _: &Sessions,
    ) -> Option<StopReason> {
        None
    }

    /// Stops the events, and may then take its time.
    fn finish(self, request: &Request, reason: StopReason) -> Self::Product;

    /// Makes the product known. It must not wait: the list of sessions is locked.
    fn publish(product: &mut Self::Product, sessions: &Sessions, endings: &mut Endings);

    /// Tells the log and the caller.
    fn announce(product: Self::Product);
}

#[derive(Default)]
pub struct Progress {
    pub samples: AtomicU64,
    pub lost_samples: AtomicU64,
    pub size_bytes: AtomicU64,
    /// The pid of a process that was awaited, and when it started.
    pub launch: OnceLock<(u32, Nanos)>,
}

impl Progress {
    pub(super) fn report(&self, samples: u64, lost_samples: u64, size_bytes: u64) {
        self.samples.store(samples, Relaxed);
        self.lost_samples.store(lost_samples, Relaxed);
        self.size_bytes.store(size_bytes, Relaxed);
    }
}

pub struct Running {
    /// As it was when sampling began.
    pub manifest: Manifest,
    pub progress: Arc<Progress>,
    pub switch: StopSwitch,
}

/// The latest, newest first.
#[derive(Default)]
pub(super) struct Endings(VecDeque<Ending>);

impl Endings {
    pub fn add(&mut self, ending: Ending) {
        self.0.truncate(REMEMBERED_ENDINGS - 1);
        self.0.push_front(ending);
    }
}

pub struct Sessions {
    pub admission: Arc<Admission>,
    pub store: Arc<Store>,
    pub sources: Arc<MapSources>,
    pub counters: Arc<Counters>,
    pub counts: Results,
    pub feeds: LiveFeeds,
    pub timeline: Arc<Timeline>,
    pub tracepoints: Arc<TracepointSource>,
    list: Mutex<SessionList>,
    changed: Condvar,
}

#[derive(Default)]
struct SessionList {
    running: BTreeMap<i64, Arc<Running>>,
    /// Threads that may still have a callback to call.
    threads: u64,
    endings: Endings,
}

impl Sessions {
    pub fn new(
        admission: Arc<Admission>,
        store: Arc<Store>,
        sources: Arc<MapSources>,
        counters: Arc<Counters>,
        timeline: Arc<Timeline>,
        tracepoints: Arc<TracepointSource>,
    ) -> Arc<Self> {
        Arc::new(Self {
            admission,
            store,
            sources,
            counters,
            counts: Results::default(),
            feeds: LiveFeeds::default(),
            timeline,
            tracepoints,
            list: Mutex::default(),
            changed: Condvar::new(),
        })
    }

    /// Returns the session's id once sampling has begun.
    pub fn record(self: &Arc<Self>, request: Request, on_finished: OnFinished) -> Result<i64> {
        self.start(request, |request| Recording::begin(request, on_finished, self))
    }

    /// Its results go to `counts`.
    pub fn count(self: &Arc<Self>, request: Request, breakdown: Breakdown) -> Result<i64> {
        self.start(request, |request| Counting::begin(request, breakdown, self))
    }

    /// Its frames go to `feeds`.
    pub fn show_live(self: &Arc<Self>, request: Request, interval: Nanos) -> Result<i64> {
        self.start(request, |request| Live::begin(request, interval, self))
    }

    /// Samples while `work` runs, and waits for that.
    pub fn probe<T: Send>(
        &self,
        mut plan: Plan,
        requester: Requester,
        work: impl FnOnce() -> T + Send,
    ) -> Result<(Probe, T)> {
        let place = self.admission.admit(Class::UrgentSession, requester)?;
        plan.memory_bytes = plan.memory_bytes.min(place.room_bytes);
        Probe::run(self, plan, work)
    }

    fn start<S: Session>(
        self: &Arc<Self>,
        mut request: Request,
        begin: impl FnOnce(&mut Request) -> Result<S>,
    ) -> Result<i64> {
        let class = if request.urgent { Class::UrgentSession } else { Class::Session };
        let place = self.admission.admit(class, request.requester)?;
        request.plan.memory_bytes = request.plan.memory_bytes.min(place.room_bytes);
        let switch = StopSwitch::new()?;
        let mut session = begin(&mut request)?;
        let id = session.manifest().session_id();
        let manifest = session.manifest().clone();
        let running = Arc::new(Running { manifest, progress: session.progress(), switch });

        // The thread waits to be listed, so that it cannot end first.
        let (listed, wait_until_listed) = mpsc::channel::<()>();
        let sessions = self.clone();
        let own = running.clone();
        let run = move || {
            let _ = wait_until_listed.recv();
            let waiting = Bounds {
                began: session.began(),
                duration: request.max_wait,
                max_cpu_percent: request.max_cpu_percent,
                targets: &[],
                place: Some(&place),
            };
            let reason = session
                .await_target(&mut request, &waiting, &own.switch, &sessions)
                .unwrap_or_else(|| {
                    let Request { duration, ref targets, .. } = request;
                    let bounds = Bounds { began: session.began(), duration, targets, ..waiting };
                    lifecycle::run(&mut session, &bounds, &own.switch)
                });
            let mut product = session.finish(&request, reason);
            // In one step, so that whoever learns of the ending finds its place free.
            sessions.update(|list| {
                drop(place);
                list.running.remove(&id);
                S::publish(&mut product, &sessions, &mut list.endings);
            });
            S::announce(product);
            memory::release_free_heap();
            sessions.update(|list| list.threads -= 1);
        };
        thread::spawn(format!("session {id}"), run).inspect_err(|_| self.counts.forget(id))?;
        self.update(|list| {
            if self.admission.is_closed() {
                running.switch.stop(StopReason::Interrupted);
            }
            list.threads += 1;
            list.running.insert(id, running);
        });
        drop(listed);
        Ok(id)
    }

    /// For an automatic capture, which was never a running session.
    pub fn remember(&self, ending: &Ending, open_to_shell: bool) {
        self.update(|list| list.endings.add(ending.clone()));
        log_ending(ending, open_to_shell);
    }

    fn update(&self, change: impl FnOnce(&mut SessionList)) {
        change(&mut lock(&self.list));
        self.changed.notify_all();
    }

    /// The running sessions, oldest first, and the latest endings, newest first.
    pub fn snapshot(&self) -> (Vec<Arc<Running>>, Vec<Ending>) {
        let list = lock(&self.list);
        (list.running.values().cloned().collect(), list.endings.0.iter().cloned().collect())
    }

    /// Tells every session to end, and lets no other in.
    pub fn close(&self) {
        self.admission.close();
        for running in lock(&self.list).running.values() {
            running.switch.stop(StopReason::Interrupted);
        }
    }

    /// Waits for the closed sessions' captures and callbacks.
    pub fn shut_down(&self, patience: Duration) {
        let began = Instant::now();
        self.admission.wait_for_sessions(patience);
        let rest = patience.saturating_sub(began.elapsed());
        drop(self.changed.wait_timeout_while(lock(&self.list), rest, |list| list.threads > 0));
        self.counters.close();
        self.store.shut_down(patience.saturating_sub(began.elapsed()));
    }
}
