//! One watched process. The tracer serves it where there are tracepoints, and else a sampler on a
//! thread of its own.

use super::recent::RecentSamples;
use super::traced::{Subscription, Tracing};
use crate::model::{lock, Error, ErrorKind, Kept, Nanos, Result, StopReason, SECOND};
use crate::perf::Tally;
use crate::platform::screen::Screen;
use crate::process::{MapSources, Target};
use crate::sampler::{Plan, Sampler};
use crate::session::lifecycle::{self, Bounds, NextStep, StopSwitch, Work};
use crate::session::{Admission, Class, Requester};
use crate::sys::clock::{self, CpuAccount};
use crate::sys::thread;
use crate::sys::wait::{self, Address, Bell, Mailbox};
use crate::timeline::Track;
use std::fmt;
use std::os::fd::{AsFd, BorrowedFd};
use std::sync::atomic::{AtomicBool, Ordering::Relaxed};
use std::sync::mpsc::{channel, Receiver, Sender};
use std::sync::{Arc, Mutex};

/// One thread writes captures, so only those that it has given up on can pile up.
const MAX_ASKS: usize = 8;
/// How often the history of a process that has exited is checked for its age.
const AGEING: Nanos = 5 * SECOND;
const SCREEN_CHECK: Nanos = SECOND;

#[derive(Clone, Default, PartialEq, Eq)]
pub enum WatchState {
    #[default]
    Waiting,
    Traced,
    PerThread,
    CpuWide,
    Exited,
    Refused(Error),
}

impl WatchState {
    pub fn is_sampling(&self) -> bool {
        matches!(self, Self::Traced | Self::PerThread | Self::CpuWide)
    }

    pub(super) fn too_costly(max_cpu_percent: u64) -> Self {
        Self::Refused(ErrorKind::Busy.because(format!(
            "sampling it took over {max_cpu_percent}% of a core; watch fewer threads, or raise \
             limits.cpu_percent in the config"
        )))
    }
}

impl fmt::Display for WatchState {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.write_str(match self {
            Self::Waiting => "waiting for the process",
            Self::Traced | Self::PerThread => "watching",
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
    asks: Address<Ask>,
    switch: StopSwitch,
    over: AtomicBool,
}

/// What the thread works with.
#[derive(Clone)]
pub struct WatchSetting {
    pub owner: Requester,
    pub plan: Plan,
    pub sources: Arc<MapSources>,
    pub tracing: Arc<Tracing>,
    pub admission: Arc<Admission>,
    pub max_cpu_percent: u64,
    pub length: Nanos,
    /// Rung when sampling has ended.
    pub on_exit: Option<Arc<Bell>>,
    pub screen: Arc<Screen>,
    /// The timeline keeps its past for as long as the watch runs.
    pub _past: Option<Arc<Track>>,
}

struct Attached {
    /// None for the whole system.
    target: Option<Target>,
    sampler: Sampler,
    account: CpuAccount,
}

impl Watch {
    /// Sampling has begun when this returns.
    pub fn start(pid: u32, setting: WatchSetting) -> Result<Arc<Self>> {
        let (watch, asks) = Self::new()?;
        let target = Target::with_pid(pid)?;
        Plan { target: Some(target.id), ..setting.plan.clone() }.check_target(setting.owner.uid)?;
        let subscription = Subscription {
            watch: watch.clone(),
            target,
            setting: setting.clone(),
            _place: setting.admission.admit(Class::Watch)?,
        };
        // `status` says why, if not.
        if setting.tracing.subscribe(subscription).is_ok() {
            return Ok(watch);
        }
        let place = setting.admission.admit(Class::Watch)?;
        let attached = watch.attach(Some(pid), &setting)?;
        watch.spawn(move |watch| {
            let recent = watch.sample(attached, &setting, &asks);
            drop(place);
            watch.linger(recent, &asks);
        })
    }

    /// For the seconds after a trigger. Opens the events on its own thread, and shows a refusal
    /// only in its status. With no pid, it samples the whole system.
    pub fn start_soon(pid: Option<u32>, setting: WatchSetting) -> Result<Arc<Self>> {
        let place = setting.admission.admit(Class::SecondsAfter)?;
        let (watch, asks) = Self::new()?;
        watch.spawn(move |watch| match watch.attach(pid, &setting) {
            Ok(attached) => {
                let recent = watch.sample(attached, &setting, &asks);
                drop(place);
                watch.linger(recent, &asks);
            }
            Err(error) => watch.set_idle(WatchState::Refused(error)),
        })
    }

    fn new() -> Result<(Arc<Self>, Mailbox<Ask>)> {
        let (asks, mailbox) = wait::mailbox(MAX_ASKS)?;
        let switch = StopSwitch::new()?;
        let watch = Self { status: Mutex::default(), asks, switch, over: AtomicBool::new(false) };
        Ok((Arc::new(watch), mailbox))
    }

    fn spawn(self: Arc<Self>, run: impl FnOnce(&Self) + Send + 'static) -> Result<Arc<Self>> {
        let watch = self.clone();
        thread::spawn("watch", move || {
            run(&watch);
            watch.over.store(true, Relaxed);
        })?;
        Ok(self)
    }

    pub fn stop(&self) {
        self.over.store(true, Relaxed);
        self.switch.stop(StopReason::Requested);
    }

    /// Like `stop`, but a traced watch's history stays until it runs out.
    pub fn retire(&self) {
        match self.status().state {
            WatchState::Traced => self.switch.stop(StopReason::Requested),
            _ => self.stop(),
        }
    }

    /// Readable once it is to sample no more.
    pub(super) fn stop_sign(&self) -> BorrowedFd<'_> {
        self.switch.as_fd()
    }

    pub fn is_over(&self) -> bool {
        self.over.load(Relaxed)
    }

    pub fn status(&self) -> WatchStatus {
        lock(&self.status).clone()
    }

    /// The answer holds all up to the moment at which it is given. There is none once the watch
    /// is over, nor where the tracer has its history.
    pub fn ask(&self, from: Nanos) -> Receiver<Excerpt> {
        let (answer, answered) = channel();
        self.asks.send(Ask { from, answer });
        answered
    }

    fn attach(&self, pid: Option<u32>, setting: &WatchSetting) -> Result<Attached> {
        let target = pid.map(Target::with_pid).transpose()?;
        let plan = Plan { target: target.as_ref().map(|target| target.id), ..setting.plan.clone() };
        plan.check_target(setting.owner.uid)?;
        let sources = &setting.sources;
        let account = CpuAccount::default();
        let mut sampler =
            Sampler::start(&plan, sources.clone(), sources.images(), account.clone())?;
        if setting.owner.hide_kernel {
            sampler.hide_kernel();
        }
        let state =
            if sampler.setup.per_thread { WatchState::PerThread } else { WatchState::CpuWide };
        self.set_status(WatchStatus { pid, state, ..WatchStatus::default() });
        Ok(Attached { target, sampler, account })
    }

    /// Until the process exits, it costs too much, or the watch is stopped.
    fn sample(
        &self,
        Attached { target, sampler, account }: Attached,
        setting: &WatchSetting,
        asks: &Mailbox<Ask>,
    ) -> RecentSamples {
        let mut work = Watching {
            sampler,
            account,
            recent: RecentSamples::new(setting.length),
            asks,
            is_asked: true,
            screen: &setting.screen,
            status: &self.status,
            screen_check_due: 0,
        };
        let bounds = Bounds {
            began: clock::monotonic(),
            duration: Nanos::MAX,
            max_cpu_percent: setting.max_cpu_percent,
            target: target.as_ref(),
        };
        let reason = lifecycle::run(&mut work, &bounds, &self.switch);
        let Watching { sampler, mut recent, .. } = work;
        sampler.finish(&mut |sample| recent.push(sample));
        self.set_idle(match reason {
            StopReason::OverheadLimit => WatchState::too_costly(setting.max_cpu_percent),
            _ => WatchState::Exited,
        });
        setting.on_exit.iter().for_each(|bell| bell.ring());
        recent
    }

    /// Stays for as long as it has history.
    fn linger(&self, mut recent: RecentSamples, asks: &Mailbox<Ask>) {
        while !self.is_over() && !recent.is_empty() {
            wait::readable([self.switch.as_fd(), asks.as_fd()], AGEING);
            recent.age(clock::monotonic());
            answer(asks.take(), &recent, &Tally::default());
        }
    }

    pub(super) fn set_status(&self, status: WatchStatus) {
        *lock(&self.status) = status;
    }

    pub(super) fn set_idle(&self, state: WatchState) {
        self.set_status(WatchStatus { state, ..WatchStatus::default() });
    }
}

struct Watching<'a> {
    sampler: Sampler,
    account: CpuAccount,
    recent: RecentSamples,
    asks: &'a Mailbox<Ask>,
    is_asked: bool,
    screen: &'a Screen,
    status: &'a Mutex<WatchStatus>,
    screen_check_due: Nanos,
}

impl Work for Watching<'_> {
    fn step(&mut self, _: Nanos) -> NextStep {
        let Self { sampler, recent, .. } = self;
        let asks = if self.is_asked { self.asks.take() } else { Vec::new() };
        match asks.is_empty() {
            true => sampler.drain(&mut |sample| recent.push(sample)),
            false => sampler.drain_fully(&mut |sample| recent.push(sample)),
        }
        let now = clock::monotonic();
        recent.losses.add(now, std::mem::take(&mut sampler.tally.lost_samples));
        recent.age(now);
        answer(asks, recent, &sampler.tally);
        if now >= self.screen_check_due {
            self.screen_check_due = now + SCREEN_CHECK;
            self.account.charge();
            sampler.set_paused(sampler.setup.off_cpu_is_polled && self.screen.is_off());
            let mut status = lock(self.status);
            status.threads = sampler.watched_threads();
            status.memory_bytes = sampler.ring_memory_bytes() + recent.memory_bytes() as u64;
        }
        NextStep::Continue(Nanos::MAX)
    }

    fn wait(&mut self, signs: &[BorrowedFd], timeout: Nanos) -> bool {
        self.is_asked =
            self.sampler.wait(signs.iter().copied().chain([self.asks.as_fd()]), timeout);
        self.is_asked && wait::readable(signs.iter().copied(), 0)
    }

    fn cpu_time(&self) -> Nanos {
        self.account.total()
    }
}

fn answer(asks: Vec<Ask>, recent: &RecentSamples, tally: &Tally) {
    for Ask { from, answer } in asks {
        let tally = Tally { lost_samples: recent.losses.since(from), ..tally.gaps_since(from) };
        // The asker may have stopped waiting.
        let _ = answer.send(Excerpt { samples: recent.since(from), tally });
    }
}
