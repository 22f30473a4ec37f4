//! Keeps the last seconds of one process's samples, on a thread of its own.

use super::recent::RecentSamples;
use crate::model::{lock, Error, Kept, Nanos, Result, SECOND};
use crate::perf::Tally;
use crate::platform::screen::Screen;
use crate::process::{MapSources, Target};
use crate::sampler::{Plan, Sampler};
use crate::session::Requester;
use crate::sys::clock::{self, CpuAccount};
use crate::sys::wait::{self, Bell};
use crate::timeline::Track;
use std::fmt;
use std::os::fd::AsFd;
use std::sync::atomic::{AtomicBool, Ordering::Relaxed};
use std::sync::mpsc::{channel, Receiver, Sender};
use std::sync::{Arc, Mutex};

/// How often the history of a process that has exited is checked for its age.
const AGEING: Nanos = 5 * SECOND;
const SCREEN_CHECK: Nanos = SECOND;

#[derive(Clone, Default, PartialEq, Eq)]
pub enum WatchState {
    #[default]
    Waiting,
    PerThread,
    CpuWide,
    Exited,
    Refused(Error),
}

impl WatchState {
    pub fn is_sampling(&self) -> bool {
        matches!(self, Self::PerThread | Self::CpuWide)
    }
}

impl fmt::Display for WatchState {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.write_str(match self {
            Self::Waiting => "waiting for the process",
            Self::PerThread => "watching",
            Self::CpuWide => "watching CPU-wide",
            Self::Exited => "its process has exited",
            Self::Refused(error) => &error.message,
        })
    }
}

#[derive(Clone, Default)]
pub struct WatchStatus {
    /// The process that is being sampled now.
    pub pid: Option<u32>,
    pub state: WatchState,
    pub threads: usize,
    pub memory_bytes: u64,
}

/// A copy of part of a watch's history.
#[derive(Default)]
pub struct Excerpt {
    pub samples: Vec<Kept>,
    pub tally: Tally,
}

struct Ask {
    from: Nanos,
    answer: Sender<Excerpt>,
}

pub struct Watch {
    status: Mutex<WatchStatus>,
    asks: Mutex<Vec<Ask>>,
    bell: Bell,
    over: AtomicBool,
}

/// What the thread works with.
#[derive(Clone)]
pub struct WatchSetting {
    pub owner: Requester,
    pub plan: Plan,
    pub sources: Arc<MapSources>,
    pub length: Nanos,
    /// Rung when the process has exited.
    pub on_exit: Option<Arc<Bell>>,
    pub screen: Arc<Screen>,
    /// The timeline keeps its past for as long as the watch runs.
    pub _past: Option<Arc<Track>>,
}

struct Attached {
    /// None for the whole system.
    target: Option<Target>,
    sampler: Sampler,
}

impl Watch {
    /// Sampling has begun when this returns.
    pub fn start(pid: u32, setting: WatchSetting) -> Result<Arc<Self>> {
        let watch = Self::new()?;
        let attached = watch.attach(Some(pid), &setting)?;
        watch.spawn(move |watch| watch.run(attached, &setting))
    }

    /// Opens the events on its own thread, and shows a refusal only in its status. With no pid, it
    /// samples the whole system.
    pub fn start_soon(pid: Option<u32>, setting: WatchSetting) -> Result<Arc<Self>> {
        Self::new()?.spawn(move |watch| match watch.attach(pid, &setting) {
            Ok(attached) => watch.run(attached, &setting),
            Err(error) => watch.set_idle(WatchState::Refused(error)),
        })
    }

    fn new() -> Result<Arc<Self>> {
        Ok(Arc::new(Self {
            status: Mutex::default(),
            asks: Mutex::default(),
            bell: Bell::new()?,
            over: AtomicBool::new(false),
        }))
    }

    fn spawn(self: Arc<Self>, run: impl FnOnce(&Self) + Send + 'static) -> Result<Arc<Self>> {
        let watch = self.clone();
        let thread = std::thread::Builder::new().name("watch".into()).spawn(move || {
            run(&watch);
            watch.over.store(true, Relaxed);
            drop(watch.take_asks());
        });
        thread.map(|_| self).map_err(|error| Error::exhausted("a thread", error))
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
        asks.extend((!self.is_over()).then_some(Ask { from, answer }));
        self.bell.ring();
        answered
    }

    fn attach(&self, pid: Option<u32>, setting: &WatchSetting) -> Result<Attached> {
        let target = pid.map(Target::with_pid).transpose()?;
        let plan = Plan { target: target.as_ref().map(|target| target.id), ..setting.plan.clone() };
        plan.check_target(setting.owner.uid)?;
        let sources = &setting.sources;
        let mut sampler =
            Sampler::start(&plan, sources.clone(), sources.images(), CpuAccount::default())?;
        if setting.owner.hide_kernel {
            sampler.hide_kernel();
        }
        let state =
            if sampler.setup.per_thread { WatchState::PerThread } else { WatchState::CpuWide };
        *lock(&self.status) = WatchStatus { pid, state, ..WatchStatus::default() };
        Ok(Attached { target, sampler })
    }

    /// Once its process has exited, it stays for as long as it has history.
    fn run(&self, attached: Attached, setting: &WatchSetting) {
        let mut recent = RecentSamples::new(setting.length);
        self.follow(attached, &setting.screen, &mut recent);
        self.set_idle(WatchState::Exited);
        setting.on_exit.iter().for_each(|bell| bell.ring());
        while !self.is_over() && !recent.is_empty() {
            wait::readable([self.bell.as_fd()], AGEING);
            recent.age(clock::monotonic());
            answer(self.take_asks(), &recent, &Tally::default());
        }
    }

    fn set_idle(&self, state: WatchState) {
        *lock(&self.status) = WatchStatus { state, ..WatchStatus::default() };
    }

    fn take_asks(&self) -> Vec<Ask> {
        self.bell.silence();
        std::mem::take(&mut lock(&self.asks))
    }

    /// Until the process exits or the watch is stopped.
    fn follow(&self, attached: Attached, screen: &Screen, recent: &mut RecentSamples) {
        let Attached { target, mut sampler } = attached;
        let target = target.as_ref().map(|target| &target.handle);
        let mut screen_check_due = 0;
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
                sampler.set_paused(sampler.setup.off_cpu_is_polled && screen.is_off());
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

fn answer(asks: Vec<Ask>, recent: &RecentSamples, tally: &Tally) {
    for Ask { from, answer } in asks {
        let tally = Tally { lost_samples: recent.lost_since(from), ..tally.gaps_since(from) };
        // The asker may have stopped waiting.
        let _ = answer.send(Excerpt { samples: recent.since(from), tally });
    }
}
