//! The running sessions: lets them in, stops them, and remembers how they ended.

use super::recording::Recording;
use super::stat::{Breakdown, Counting, Counts};
use super::top::{Feeds, Live};
use super::{Probe, Request};
use crate::config::Limit;
use crate::model::proto::manifest::Manifest;
use crate::model::{lock, Error, ErrorKind, Nanos, Result, StopReason, KB, MILLISECOND};
use crate::pmu::Counters;
use crate::process::MapSources;
use crate::sampler::Plan;
use crate::store::{Store, Stored};
use crate::sys::memory;
use crate::sys::wait::Bell;
use crate::timeline::Timeline;
use std::collections::{BTreeMap, VecDeque};
use std::sync::atomic::{AtomicU64, Ordering::Relaxed};
use std::sync::{mpsc, Arc, Condvar, Mutex, OnceLock};
use std::time::Duration;

const REMEMBERED_ENDINGS: usize = 16;

/// Called once, with no lock held, on a thread that has nothing else to do.
pub type OnFinished = Box<dyn FnOnce(&Ending) + Send>;

pub struct Running {
    /// As it was when sampling began.
    pub manifest: Manifest,
    pub samples: AtomicU64,
    pub lost_samples: AtomicU64,
    pub size_bytes: AtomicU64,
    pub(super) stop_reason: OnceLock<StopReason>,
    pub(super) bell: Bell,
}

impl Running {
    pub fn stop(&self, reason: StopReason) {
        self.stop_reason.get_or_init(|| reason);
        self.bell.ring();
    }

    pub fn report(&self, samples: u64, lost_samples: u64, size_bytes: u64) {
        self.samples.store(samples, Relaxed);
        self.lost_samples.store(lost_samples, Relaxed);
        self.size_bytes.store(size_bytes, Relaxed);
    }
}

#[derive(Clone)]
pub struct Ending {
    pub manifest: Arc<Manifest>,
    pub capture: Result<Stored>,
}

impl Ending {
    /// `unwritten` describes a session that left no capture.
    pub fn of(capture: Result<Stored>, unwritten: &Manifest) -> Self {
        let failed = |error: &Error| {
            let is_storage = error.kind == ErrorKind::Storage;
            let reason = if is_storage { StopReason::StorageFull } else { StopReason::Interrupted };
            Arc::new(Manifest { stop_reason: Some(reason.name().into()), ..unwritten.clone() })
        };
        Self {
            manifest: capture.as_ref().map_or_else(failed, |stored| stored.manifest.clone()),
            capture,
        }
    }
}

pub struct Sessions {
    limit: Limit,
    pub store: Arc<Store>,
    pub sources: Arc<MapSources>,
    pub counters: Arc<Counters>,
    pub counts: Counts,
    pub feeds: Feeds,
    pub timeline: Arc<Timeline>,
    state: Mutex<State>,
    changed: Condvar,
}

#[derive(Default)]
struct State {
    running: BTreeMap<i64, Arc<Running>>,
    /// Those that have been let in, running or not yet.
    admitted: u64,
    /// Threads that may still have a callback to call.
    threads: u64,
    recent: VecDeque<Ending>,
    closing: bool,
}

impl State {
    /// Frees the place of a session that has ended.
    fn release(&mut self, id: i64) {
        self.running.remove(&id);
        self.admitted -= 1;
    }
}

impl Sessions {
    pub fn new(
        limit: Limit,
        store: Arc<Store>,
        sources: Arc<MapSources>,
        counters: Arc<Counters>,
        timeline: Arc<Timeline>,
    ) -> Arc<Self> {
        let (counts, feeds, state, changed) = Default::default();
        Arc::new(Self { limit, store, sources, counters, counts, feeds, timeline, state, changed })
    }

    /// Returns the session's id once sampling has begun.
    pub fn start(self: &Arc<Self>, request: Request, on_finished: OnFinished) -> Result<i64> {
        self.admit(request.urgent)?;
        self.launch(request, on_finished).inspect_err(|_| self.update(|state| state.admitted -= 1))
    }

    fn admit(&self, urgent: bool) -> Result<()> {
        let mut state = lock(&self.state);
        let limit = if urgent { self.limit.ceiling } else { self.limit.default };
        if state.closing {
            return Err(
                ErrorKind::Busy.because("the daemon is shutting down; try again when it is back")
            );
        } else if state.admitted >= limit {
            return Err(ErrorKind::Busy.because(format!(
                "the limit of {limit} sessions at once is reached; wait, stop one, or raise \
                 limits.sessions in the config"
            )));
        }
        state.admitted += 1;
        Ok(())
    }

    /// Returns the session's id once counting has begun. Its results go to `counts`.
    pub fn count(self: &Arc<Self>, request: Request, breakdown: Breakdown) -> Result<i64> {
        self.admit(request.urgent)?;
        let launched = Counting::begin(request, breakdown, self).and_then(|counting| {
            let (id, manifest) = (counting.manifest.session_id(), counting.manifest.clone());
            log::info!("session {id} started for uid {}: counting", manifest.caller_uid());
            let run = move |sessions: &Self, running: &Running| {
                let (manifest, rows) = counting.run(running, &sessions.counts);
                log::info!("session {id} ended");
                sessions.update(|state| {
                    sessions.counts.end(manifest, rows);
                    state.release(id);
                });
            };
            self.spawn(manifest, run).inspect_err(|_| self.counts.forget(id))
        });
        launched.inspect_err(|_| self.update(|state| state.admitted -= 1))
    }

    /// Returns the session's id once sampling has begun. Its frames go to `feeds`.
    pub fn show_live(self: &Arc<Self>, request: Request, interval: Nanos) -> Result<i64> {
        self.admit(request.urgent)?;
        let launched = Live::begin(request, interval, self).and_then(|live| {
            let (id, uid) = (live.manifest.session_id(), live.manifest.caller_uid());
            log::info!("session {id} started for uid {uid}: live");
            self.spawn(live.manifest.clone(), move |sessions, running| {
                let (feed, manifest) = live.run(running);
                log::info!("session {id} ended");
                sessions.update(|state| {
                    feed.end(manifest);
                    state.release(id);
                });
            })
        });
        launched.inspect_err(|_| self.update(|state| state.admitted -= 1))
    }

    /// Samples while `work` runs, and waits for that. It takes a place, as an urgent session does.
    pub fn probe<T: Send>(
        &self,
        plan: Plan,
        work: impl FnOnce() -> T + Send,
    ) -> Result<(Probe, T)> {
        self.admit(true)?;
        let probed = Probe::run(self, plan, work);
        self.update(|state| state.admitted -= 1);
        probed
    }

    fn launch(self: &Arc<Self>, request: Request, on_finished: OnFinished) -> Result<i64> {
        let open_to_shell = request.requester.open_to_shell;
        let recording = Recording::begin(request, self)?;
        self.spawn(recording.manifest.clone(), move |sessions, running| {
            log_start(&running.manifest, open_to_shell);
            let ending = Ending::of(recording.run(running), &running.manifest);
            sessions.end(&ending, open_to_shell);
            on_finished(&ending);
        })
    }

    /// Lists a session that has begun, and gives it a thread. `run` must take it off the list.
    fn spawn(
        self: &Arc<Self>,
        manifest: Manifest,
        run: impl FnOnce(&Self, &Running) + Send + 'static,
    ) -> Result<i64> {
        let bell = Bell::new().map_err(|error| Error::exhausted("an eventfd", error))?;
        let (samples, lost_samples, size_bytes, stop_reason) = Default::default();
        let running =
            Arc::new(Running { manifest, samples, lost_samples, size_bytes, stop_reason, bell });
        let id = running.manifest.session_id();

        // The thread waits to be listed, so that it cannot end first.
        let (listed, wait_until_listed) = mpsc::channel::<()>();
        let (sessions, own) = (self.clone(), running.clone());
        let run = move || {
            let _ = wait_until_listed.recv();
            run(&sessions, &own);
            memory::release_free_heap();
            sessions.update(|state| state.threads -= 1);
        };
        let thread = std::thread::Builder::new().name(format!("session {id}")).spawn(run);
        thread.map_err(|error| Error::exhausted("a thread", error))?;
        self.update(|state| {
            if state.closing {
                running.stop(StopReason::Interrupted);
            }
            state.threads += 1;
            state.running.insert(id, running);
        });
        drop(listed);
        Ok(id)
    }

    /// In one step, so that whoever learns of the ending finds its place free. A trigger took none.
    pub fn end(&self, ending: &Ending, open_to_shell: bool) {
        let id = ending.manifest.session_id();
        self.update(|state| {
            state.recent.truncate(REMEMBERED_ENDINGS - 1);
            state.recent.push_front(ending.clone());
            if state.running.contains_key(&id) {
                state.release(id);
            }
        });
        log_ending(ending, open_to_shell);
    }

    fn update(&self, change: impl FnOnce(&mut State)) {
        change(&mut lock(&self.state));
        self.changed.notify_all();
    }

    /// The running sessions, oldest first, and the latest endings, newest first.
    pub fn snapshot(&self) -> (Vec<Arc<Running>>, Vec<Ending>) {
        let state = lock(&self.state);
        (state.running.values().cloned().collect(), state.recent.iter().cloned().collect())
    }

    /// Tells every session to end, and lets no other in.
    pub fn close(&self) {
        let mut state = lock(&self.state);
        state.closing = true;
        state.running.values().for_each(|running| running.stop(StopReason::Interrupted));
    }

    /// Waits for the closed sessions' captures and callbacks.
    pub fn shut_down(&self, patience: Duration) {
        let state = lock(&self.state);
        drop(
            self.changed
                .wait_timeout_while(state, patience, |state| state.admitted + state.threads > 0),
        );
        self.counters.close();
    }
}

/// Shell reads the log, so it must learn no more there than from `status`.
fn log_start(manifest: &Manifest, open_to_shell: bool) {
    let target = match manifest.target.as_ref() {
        _ if !open_to_shell => String::new(),
        Some(target) => format!(" of {} (pid {})", target.name(), target.pid()),
        None => " of the whole system".into(),
    };
    let (id, uid, settings) = (manifest.session_id(), manifest.caller_uid(), &manifest.settings);
    let (event, rate, millis) =
        (settings.event(), settings.frequency_hz(), settings.max_duration_ns() / MILLISECOND);
    let rate =
        settings.period.map_or(format!("{rate} Hz"), |period| format!("a period of {period}"));
    log::info!(
        "session {id} started for uid {uid}: {event}{target} at {rate}, for at most {millis} ms"
    );
}

fn log_ending(Ending { manifest, capture }: &Ending, open_to_shell: bool) {
    let (id, reason, counts) = (manifest.session_id(), manifest.stop_reason(), &manifest.counts);
    match capture {
        Err(error) => log::error!("session {id} ended with no capture: {error}"),
        Ok(_) if !open_to_shell => log::info!("session {id} ended"),
        Ok(stored) => log::info!(
            "session {id} ended ({reason}): {} samples, {} KB",
            counts.samples(),
            stored.bytes / KB
        ),
    }
    if counts.lost_samples() + counts.lost_records() + counts.gaps() > 0 {
        let (samples, records, gaps) =
            (counts.lost_samples(), counts.lost_records(), counts.gaps());
        log::warn!(
            "session {id} dropped {samples} samples and {records} other records, in {gaps} gaps"
        );
    }
}
