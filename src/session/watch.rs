//! Keeps the last seconds of one process's samples, on a thread of its own.

use super::recent::RecentSamples;
use super::{Requester, Target};
use crate::model::{lock, Error, ErrorKind, Kept, Nanos, Result, MILLISECOND, SECOND};
use crate::platform::properties;
use crate::sampler::{MapSources, Plan, Sampler, Tally};
use crate::sys::clock::{self, CpuAccount};
use crate::sys::wait::{self, Bell};
use crate::timeline::Track;
use std::os::fd::AsFd;
use std::sync::atomic::{AtomicBool, Ordering::Relaxed};
use std::sync::mpsc::{channel, Receiver, Sender};
use std::sync::{Arc, Mutex};

/// Looking for a process by name takes at most one part in this many of a core.
const SEARCH_SHARE: u64 = 1000;
const MIN_SEARCH_PAUSE: Nanos = 250 * MILLISECOND;
const REFUSAL_PAUSE: Nanos = 5 * SECOND;
const SCREEN_CHECK: Nanos = SECOND;

#[derive(Clone, Debug, PartialEq, Eq)]
pub enum Whom {
    Pid(u32),
    /// Whichever process has the name, again after each restart.
    Name(String),
    Everyone,
}

#[derive(Clone, Default)]
pub struct WatchStatus {
    pub pid: Option<u32>,
    pub state: String,
    pub threads: usize,
    pub memory_bytes: u64,
}

/// A copy of part of a watch's history.
#[derive(Default)]
pub struct Excerpt {
    pub samples: Vec<Kept>,
    pub tally: Tally,
}

pub struct Watch {
    pub whom: Whom,
    pub owner: Requester,
    status: Mutex<WatchStatus>,
    asks: Mutex<Vec<(Nanos, Sender<Excerpt>)>>,
    bell: Bell,
    over: AtomicBool,
}

/// What the thread works with.
pub struct WatchSetting {
    pub plan: Plan,
    pub sources: Arc<MapSources>,
    pub length: Nanos,
    pub hide_kernel: bool,
    /// The timeline keeps its past for as long as the watch runs.
    pub _past: Option<Arc<Track>>,
}

/// A timer wakes an idle CPU at its full rate, which is not worth it while nobody can see a stall.
pub fn screen_is_off() -> bool {
    const ON: &str = "2";
    properties::get(c"debug.tracing.screen_state").is_some_and(|state| state != ON)
}

impl Watch {
    /// With `must_begin`, a process that is there but cannot be sampled is an error.
    pub fn start(
        whom: Whom,
        owner: Requester,
        setting: WatchSetting,
        must_begin: bool,
    ) -> Result<Arc<Self>> {
        let bell = Bell::new().map_err(|error| Error::exhausted("an eventfd", error))?;
        let (status, asks, over) = Default::default();
        let watch = Arc::new(Self { whom, owner, status, asks, bell, over });
        let first = match must_begin.then(|| watch.attach(&setting)).transpose() {
            Err(error)
                if matches!(watch.whom, Whom::Name(_)) && error.kind == ErrorKind::NoSuchTarget =>
            {
                None
            }
            attached => attached?,
        };
        let running = watch.clone();
        let thread = std::thread::Builder::new()
            .name("watch".into())
            .spawn(move || running.run(&setting, first));
        thread.map(|_| watch).map_err(|error| Error::exhausted("a thread", error))
    }

    pub fn stop(&self) {
        self.over.store(true, Relaxed);
        self.bell.ring();
    }

    pub fn is_over(&self) -> bool {
        self.over.load(Relaxed)
    }

    pub fn status(&self) -> WatchStatus {
        lock(&self.status).clone()
    }

    /// The answer holds all up to the moment at which it is given. There is none once the watch
    /// is over.
    pub fn ask(&self, from: Nanos) -> Receiver<Excerpt> {
        let (answer, answered) = channel();
        let mut asks = lock(&self.asks);
        asks.extend((!self.is_over()).then_some((from, answer)));
        self.bell.ring();
        answered
    }

    fn attach(&self, setting: &WatchSetting) -> Result<(Option<Target>, Sampler)> {
        let target = match &self.whom {
            Whom::Pid(pid) => Some(Target::with_pid(*pid)?),
            Whom::Name(name) => Some(Target::with_name(name)?),
            Whom::Everyone => None,
        };
        let plan = Plan { target: target.as_ref().map(|target| target.id), ..setting.plan.clone() };
        plan.check_target(self.owner.uid)?;
        let mut sampler =
            Sampler::start(&plan, setting.sources.clone(), Arc::default(), CpuAccount::default())?;
        if setting.hide_kernel {
            sampler.hide_kernel();
        }
        let state = if sampler.setup.per_thread { "watching" } else { "watching CPU-wide" };
        *lock(&self.status) = WatchStatus {
            pid: plan.target.map(|id| id.pid),
            state: state.into(),
            ..WatchStatus::default()
        };
        Ok((target, sampler))
    }

    fn run(&self, setting: &WatchSetting, mut first: Option<(Option<Target>, Sampler)>) {
        let (mut recent, mut tried) = (RecentSamples::new(setting.length), false);
        while !self.is_over() {
            let may_attach =
                !std::mem::replace(&mut tried, true) || matches!(self.whom, Whom::Name(_));
            let began = clock::thread_cpu_time();
            let attached = first.take().map(Ok);
            let pause = match attached.or_else(|| may_attach.then(|| self.attach(setting))) {
                Some(Ok((target, sampler))) => {
                    self.follow(target.as_ref(), sampler, &mut recent);
                    self.set_idle("its process has exited".into());
                    MIN_SEARCH_PAUSE
                }
                Some(Err(error)) => {
                    let (state, least) = match error.kind {
                        ErrorKind::NoSuchTarget => {
                            ("waiting for the process".into(), MIN_SEARCH_PAUSE)
                        }
                        _ => (error.message, REFUSAL_PAUSE),
                    };
                    self.set_idle(state);
                    least.max((clock::thread_cpu_time() - began) * SEARCH_SHARE)
                }
                None if recent.is_empty() => break,
                None => REFUSAL_PAUSE,
            };
            wait::readable([self.bell.as_fd()], pause);
            recent.age(clock::monotonic());
            answer(self.take_asks(), &recent, &Tally::default());
        }
        self.over.store(true, Relaxed);
        drop(self.take_asks());
    }

    fn set_idle(&self, state: String) {
        *lock(&self.status) = WatchStatus { state, ..WatchStatus::default() };
    }

    fn take_asks(&self) -> Vec<(Nanos, Sender<Excerpt>)> {
        self.bell.silence();
        std::mem::take(&mut lock(&self.asks))
    }

    /// Until the process exits or the watch is stopped.
    fn follow(&self, target: Option<&Target>, mut sampler: Sampler, recent: &mut RecentSamples) {
        let (target, mut screen_check_due) = (target.map(|target| &target.handle), 0);
        let mut is_called = true;
        while !(is_called && target.is_some_and(|target| target.has_exited())) {
            let asks = if is_called { self.take_asks() } else { Vec::new() };
            // Only now: taking the asks silences the bell, and `stop` rings it just once.
            if self.is_over() {
                break;
            }
            match asks.is_empty() {
                true => sampler.drain(&mut |sample| recent.push(sample)),
                false => sampler.drain_fully(&mut |sample| recent.push(sample)),
            }
            let now = clock::monotonic();
            recent.add_loss(now, std::mem::take(&mut sampler.tally.lost_samples));
            recent.age(now);
            answer(asks, recent, &sampler.tally);
            if now >= screen_check_due {
                screen_check_due = now + SCREEN_CHECK;
                sampler.set_paused(sampler.setup.off_cpu_is_polled && screen_is_off());
                let mut status = lock(&self.status);
                status.threads = sampler.watched_threads();
                status.memory_bytes = sampler.ring_memory_bytes() + recent.memory_bytes() as u64;
            }
            is_called = sampler
                .wait(target.map(AsFd::as_fd).into_iter().chain([self.bell.as_fd()]), Nanos::MAX);
        }
        sampler.finish(&mut |sample| recent.push(sample));
    }
}

fn answer(asks: Vec<(Nanos, Sender<Excerpt>)>, recent: &RecentSamples, tally: &Tally) {
    for (from, answer) in asks {
        let tally = Tally { lost_samples: recent.lost_since(from), ..tally.gaps_since(from) };
        // The asker may have stopped waiting.
        let _ = answer.send(Excerpt { samples: recent.since(from), tally });
    }
}
