//! One watched process. The tracer serves it where there are tracepoints, and else a sampler on a
//! thread of its own.

use super::own_sampler::OwnSampler;
use super::traced::{Subscription, Tracing};
use crate::model::{lock, Error, ErrorKind, Kept, Nanos, Result, StopReason};
use crate::perf::Tally;
use crate::platform::screen::Screen;
use crate::process::{Aim, MapSources, Target};
use crate::sampler::Plan;
use crate::session::lifecycle::StopSwitch;
use crate::session::{Admission, Class, Requester};
use crate::sys::wait::{self, Address, Bell, Mailbox};
use crate::sys::{clock, thread};
use crate::timeline::Track;
use std::fmt;
use std::os::fd::{AsFd, BorrowedFd};
use std::sync::atomic::{AtomicBool, Ordering::Relaxed};
use std::sync::mpsc::{channel, Receiver, Sender};
use std::sync::{Arc, Mutex};

/// One thread writes captures, so only those that it has given up on can pile up.
const MAX_ASKS: usize = 8;

#[derive(Clone, Default, PartialEq, Eq)]
pub enum WatchState {
    #[default]
    Waiting,
    Traced,
    PerThread,
    CpuWide,
    /// It would be traced, if the screen were on.
    Paused,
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
            Self::Paused => "paused while the screen is off",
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
    /// When it stopped sampling, if it has.
    pub since: Nanos,
    pub threads: usize,
    pub memory_bytes: u64,
}

/// A copy of part of a watch's history.
#[derive(Default)]
pub struct Excerpt {
    pub samples: Vec<Kept>,
    pub tally: Tally,
    /// What else the samples lack.
    pub notes: Vec<String>,
}

pub(super) struct Ask {
    pub from: Nanos,
    pub answer: Sender<Excerpt>,
}

pub struct Watch {
    status: Mutex<WatchStatus>,
    asks: Address<Ask>,
    pub(super) switch: StopSwitch,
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

impl WatchSetting {
    /// Refuses a target that its owner may not profile.
    fn aim_at(&mut self, target: Option<&Target>) -> Result<()> {
        self.plan.aim = target.map(|target| Aim::at(target.id)).unwrap_or_default();
        self.plan.check_target(self.owner.uid)
    }
}

impl Watch {
    /// Sampling has begun when this returns.
    pub fn start(pid: u32, mut setting: WatchSetting) -> Result<Arc<Self>> {
        let (watch, asks) = Self::new()?;
        let target = Arc::new(Target::with_pid(pid)?);
        setting.aim_at(Some(&target))?;
        let place = Arc::new(setting.admission.admit(Class::Watch, setting.owner)?);
        let subscription = Subscription {
            watch: watch.clone(),
            target: target.clone(),
            setting: setting.clone(),
            place: place.clone(),
        };
        match setting.tracing.subscribe(subscription) {
            Ok(()) => return Ok(watch),
            Err(error) if error.kind == ErrorKind::Busy => return Err(error),
            // `status` says why.
            Err(_) => {}
        }
        let sampler = OwnSampler::start(setting, &place, asks)?;
        watch.set_status(sampler.status());
        watch.spawn(move |watch| sampler.run(watch, Some(target), place))
    }

    /// For the seconds after a trigger. Opens the events on its own thread, and shows a refusal
    /// only in its status. With no pid, it samples the whole system.
    pub fn start_soon(pid: Option<u32>, mut setting: WatchSetting) -> Result<Arc<Self>> {
        let place = Arc::new(setting.admission.admit(Class::SecondsAfter, setting.owner)?);
        let (watch, asks) = Self::new()?;
        let sample = move |watch: &Self| {
            let target = pid.map(Target::with_pid).transpose()?.map(Arc::new);
            setting.aim_at(target.as_deref())?;
            let sampler = OwnSampler::start(setting, &place, asks)?;
            watch.set_status(sampler.status());
            sampler.run(watch, target, place);
            Ok(())
        };
        watch.spawn(|watch| {
            sample(watch).unwrap_or_else(|error| watch.set_idle(WatchState::Refused(error)))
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
            WatchState::Traced | WatchState::Paused => self.switch.stop(StopReason::Requested),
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

    pub(super) fn set_status(&self, status: WatchStatus) {
        *lock(&self.status) = status;
    }

    pub(super) fn set_idle(&self, state: WatchState) {
        self.set_status(WatchStatus { state, since: clock::monotonic(), ..WatchStatus::default() });
    }
}
