//! Both grades of history: the watches, and the system-wide rings.

use super::background::Snapshot;
use super::gather::WATCH_PATIENCE;
use super::system::SystemHistory;
use super::watches::{
    process_with, CalledWatch, Origin, Tracing, TracingSetting, Watch, WatchSetting, WatchState,
    Watchlist, Whom,
};
use crate::config::{Config, HistoryConfig};
use crate::image::KernelSymbols;
use crate::model::{CallGraph, Error, ErrorKind, Gate, Result, MB, SECOND};
use crate::platform::screen::Screen;
use crate::pmu::Event;
use crate::process::MapSources;
use crate::sampler::{opening, Plan, Watched};
use crate::session::{Admission, Requester, Sessions};
use crate::sys::clock;
use crate::timeline::{Timeline, Track};
use std::sync::atomic::{AtomicBool, Ordering::Relaxed};
use std::sync::Arc;

const WATCH_MEMORY_BYTES: u64 = 64 * MB;
const MAX_THREAD_NAMES: usize = 16;
const LIGHT_HZ: u64 = 99;

/// How the seconds after a trigger are sampled.
#[derive(Clone, Copy, PartialEq, Eq)]
pub enum Depth {
    Full,
    /// Frame pointers at a low rate, for a device that is under pressure.
    Light,
}

pub struct History {
    /// As it was at the start. `configure` has the last word on the watches.
    pub config: HistoryConfig,
    pub sources: Arc<MapSources>,
    on_user_build: bool,
    timeline: Arc<Timeline>,
    watches_app_in_front: AtomicBool,
    pub watchlist: Arc<Watchlist>,
    pub tracing: Arc<Tracing>,
    admission: Arc<Admission>,
    max_cpu_percent: u64,
    system: Option<SystemHistory>,
}

/// What history samples with, whichever its grade.
fn plan(frequency_hz: u64, call_graph: CallGraph, gate: Option<Gate>) -> Plan {
    Plan {
        events: vec![Event::CPU_CLOCK],
        frequency_hz,
        call_graph,
        memory_bytes: WATCH_MEMORY_BYTES,
        gate,
        ..Plan::default()
    }
}

impl History {
    /// Starts what the config asks for, on the system's behalf.
    pub fn start(
        config: &Config,
        sessions: &Sessions,
        system: Requester,
        gate: &dyn Fn() -> Option<Gate>,
    ) -> Result<Arc<Self>> {
        let max_cpu_percent = config.limits.cpu_percent.default;
        let tracing = Tracing::new(TracingSetting {
            tracepoints: sessions.tracepoints.clone(),
            sources: sessions.sources.clone(),
            gate: gate(),
            length: config.history.seconds * SECOND,
            min_stall: Arc::default(),
            max_cpu_percent,
            admission: sessions.admission.clone(),
            timeline: sessions.timeline.clone(),
            runs_while_screen_off: config.history.watch_while_screen_off,
        });
        let whole = config;
        let config = config.history.clone();
        let plan = plan(config.system_wide_hz, CallGraph::FramePointers, None);
        let start_system = || SystemHistory::start(plan, config.seconds, sessions);
        let history = Arc::new(Self {
            system: (config.system_wide_hz > 0).then(start_system).transpose()?,
            config,
            sources: sessions.sources.clone(),
            on_user_build: system.hide_kernel,
            timeline: sessions.timeline.clone(),
            watches_app_in_front: AtomicBool::new(false),
            watchlist: Watchlist::new(sessions.tracepoints.clone())?,
            tracing,
            admission: sessions.admission.clone(),
            max_cpu_percent,
        });
        history.configure(whole, system, gate);
        Ok(history)
    }

    /// Puts in force what can change while the daemon runs.
    pub fn configure(&self, config: &Config, system: Requester, gate: &dyn Fn() -> Option<Gate>) {
        let HistoryConfig { watches, watch_app_in_front, .. } = &config.history;
        self.tracing.set_min_stall(config.triggers.min_stall);
        self.watches_app_in_front.store(*watch_app_in_front, Relaxed);
        if !watch_app_in_front {
            self.watchlist.leave_front(None);
        }
        self.watchlist.keep_configured(watches);
        for name in watches {
            let origin = Origin { call: None, is_configured: true };
            let setting = self.standing_setting(system, gate());
            if let Err(error) = self.watchlist.add_soon(Whom::Name(name.clone()), origin, setting) {
                log::warn!("a watch that the config asks for is left out: {error}");
            }
        }
    }

    /// Whether there are places for the config's watches, beside those that the system's calls have made.
    pub fn check_room_for(&self, config: &Config, is_system: impl Fn(u32) -> bool) -> Result<()> {
        let names = &config.history.watches;
        let is_named = |whom: &Whom| matches!(whom, Whom::Name(name) if names.contains(name));
        let called = self
            .watchlist
            .called()
            .into_iter()
            .filter(|it| is_system(it.caller_uid) && !is_named(&it.whom));
        match called.count() {
            called if called + names.len() <= HistoryConfig::MAX_WATCHES => Ok(()),
            called => Err(ErrorKind::Busy.because(format!(
                "calls have made {called} watches, and there can be {} in all; unwatch some",
                HistoryConfig::MAX_WATCHES
            ))),
        }
    }

    /// For a watch that the config asks for.
    fn standing_setting(&self, system: Requester, gate: Option<Gate>) -> WatchSetting {
        let thread_names = self.config.thread_names.clone();
        let watched = Watched {
            thread_names,
            may_go_cpu_wide: self.config.watch_cpu_wide,
            must_go_cpu_wide: false,
        };
        self.setting(Some(watched), system, gate)
    }

    /// Moves the watch of the app in front, if the config asks for one.
    pub fn set_app_in_front(&self, pid: u32, system: Requester, gate: Option<Gate>) -> Result<()> {
        if !self.watches_app_in_front.load(Relaxed) {
            return Ok(());
        }
        self.watchlist.leave_front(Some(pid));
        let setting = self.standing_setting(system, gate);
        self.watchlist.add_now(Whom::Front(pid), Origin::default(), setting)
    }

    /// The address of the kernel's `_text`. None while kernel addresses are to be hidden.
    pub fn kernel_text(&self) -> Option<u64> {
        (!self.on_user_build).then(KernelSymbols::text_for_capture).flatten()
    }

    /// Has the kernel's symbols read if history needs them, since that would take longer than all the
    /// rest of a capture.
    pub fn prepare_kernel_symbols(&self) {
        let is_on = self.config.system_wide_hz > 0 || !self.watchlist.rows().is_empty();
        if is_on && !self.on_user_build && KernelSymbols::text_address().is_some() {
            KernelSymbols::shared();
        }
    }

    /// Asking by a call is the opt-in to CPU-wide sampling. Watching what is watched changes
    /// nothing.
    pub fn watch(
        &self,
        whom: Whom,
        thread_names: &[String],
        owner: Requester,
        gate: Option<Gate>,
    ) -> Result<()> {
        if thread_names.len() > MAX_THREAD_NAMES || thread_names.iter().any(|name| name.len() > 255)
        {
            return Err(ErrorKind::InvalidArgument.because(format!(
                "give at most {MAX_THREAD_NAMES} thread names, of ordinary length"
            )));
        }
        let process = if let Whom::Pid(pid) = whom { process_with(pid) } else { None };
        let call = CalledWatch {
            whom: whom.clone(),
            process,
            thread_names: thread_names.into(),
            caller_uid: owner.uid,
        };
        let setting = self.called_setting(&call, owner, gate);
        self.watchlist.add_now(whom, Origin { call: Some(call), is_configured: false }, setting)
    }

    /// One that an earlier daemon had.
    pub fn restore(&self, call: CalledWatch, owner: Requester, gate: Option<Gate>) -> Result<()> {
        let setting = self.called_setting(&call, owner, gate);
        let whom = call.whom.clone();
        self.watchlist.add_soon(whom, Origin { call: Some(call), is_configured: false }, setting)
    }

    fn called_setting(
        &self,
        call: &CalledWatch,
        owner: Requester,
        gate: Option<Gate>,
    ) -> WatchSetting {
        let thread_names = [&self.config.thread_names[..], &call.thread_names].concat();
        let watched = Watched { thread_names, may_go_cpu_wide: true, must_go_cpu_wide: false };
        self.setting(Some(watched), owner, gate)
    }

    fn setting(
        &self,
        watched: Option<Watched>,
        owner: Requester,
        gate: Option<Gate>,
    ) -> WatchSetting {
        WatchSetting {
            owner,
            plan: Plan {
                watched,
                ..plan(opening::allowed_rate_hz(Watched::HZ), CallGraph::default(), gate)
            },
            sources: self.sources.clone(),
            tracing: self.tracing.clone(),
            admission: self.admission.clone(),
            max_cpu_percent: self.max_cpu_percent,
            length: self.config.seconds * SECOND,
            on_exit: None,
            screen: self.screen(),
            _past: self.keep_timeline(),
        }
    }

    pub fn screen(&self) -> Arc<Screen> {
        self.timeline.screen.clone()
    }

    fn keep_timeline(&self) -> Option<Arc<Track>> {
        self.timeline.keep_past(self.config.seconds * SECOND)
    }

    /// Samples all of a process's threads, or the whole system, for the seconds after a trigger.
    pub fn record_after(
        &self,
        pid: Option<u32>,
        depth: Depth,
        owner: Requester,
        gate: Option<Gate>,
    ) -> Result<Arc<Watch>> {
        let mut setting = WatchSetting { length: 300 * SECOND, ..self.setting(None, owner, gate) };
        if depth == Depth::Light {
            setting.plan.frequency_hz = setting.plan.frequency_hz.min(LIGHT_HZ);
            setting.plan.call_graph = CallGraph::FramePointers;
        }
        Watch::start_soon(pid, setting)
    }

    pub fn is_shedding(&self) -> bool {
        self.admission.shedding(clock::monotonic()).is_some()
    }

    pub fn watches(&self) -> Vec<Arc<Watch>> {
        self.watchlist.watches()
    }

    /// How many a watch has kept. None if it does not answer.
    pub fn count_samples(&self, watch: &Watch) -> Option<usize> {
        let status = watch.status();
        let samples = match status.state {
            WatchState::Traced | WatchState::Paused => {
                self.tracing.ask(0).recv_timeout(WATCH_PATIENCE).ok()?.samples
            }
            _ => watch.ask(0).recv_timeout(WATCH_PATIENCE).ok()?.samples,
        };
        Some(samples.iter().filter(|kept| Some(kept.tick.pid) == status.pid).count())
    }

    pub fn has_system_wide(&self) -> bool {
        self.system.as_ref().is_some_and(|system| system.state().is_ok()) && !self.screen().is_off()
    }

    pub fn snapshots(&self) -> Vec<Snapshot> {
        self.system.iter().flat_map(SystemHistory::snapshots).collect()
    }

    /// Why system-wide history is not running, if it should be.
    pub fn background_fault(&self) -> Option<Error> {
        self.system.as_ref()?.state().err()
    }

    /// In words.
    pub fn background_state(&self) -> String {
        let HistoryConfig { system_wide_hz: rate, seconds, .. } = self.config;
        match self.system.as_ref().map(SystemHistory::state) {
            None => "off".into(),
            Some(Ok(it)) => {
                format!("{} at {rate} Hz for {seconds} s, in {} KB", it.event.name, it.bytes >> 10)
            }
            Some(Err(error)) => format!("not running: {error}"),
        }
    }
}
