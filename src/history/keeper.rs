//! Both grades of history: the watches, and the system-wide rings.

use super::background::Snapshot;
use super::gather::WATCH_PATIENCE;
use super::system::SystemHistory;
use super::traced::{Tracing, TracingSetting};
use super::watch::{Watch, WatchSetting, WatchState};
use super::watchlist::{Watchlist, Whom};
use crate::config::{Config, HistoryConfig};
use crate::image::KernelSymbols;
use crate::model::{lock, CallGraph, Error, ErrorKind, Gate, Result, MB, SECOND};
use crate::platform::screen::Screen;
use crate::pmu::Event;
use crate::process::MapSources;
use crate::sampler::{opening, Plan, Watched};
use crate::session::{Admission, Requester, Sessions};
use crate::timeline::{Timeline, Track};
use std::sync::{Arc, Mutex};

const WATCH_MEMORY_BYTES: u64 = 64 * MB;
const MAX_THREAD_NAMES: usize = 16;

pub struct History {
    pub config: HistoryConfig,
    pub sources: Arc<MapSources>,
    on_user_build: bool,
    timeline: Arc<Timeline>,
    /// Held while there is history, since reading them would take longer than all the rest of
    /// a capture.
    kernel_symbols: Mutex<Option<Arc<KernelSymbols>>>,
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
            min_stall: config.triggers.min_stall,
            max_cpu_percent,
        });
        let config = config.history.clone();
        let plan = plan(config.system_wide_hz, CallGraph::FramePointers, None);
        let start_system = || SystemHistory::start(plan, config.seconds, sessions);
        let history = Arc::new(Self {
            system: (config.system_wide_hz > 0).then(start_system).transpose()?,
            config,
            sources: sessions.sources.clone(),
            on_user_build: system.hide_kernel,
            timeline: sessions.timeline.clone(),
            kernel_symbols: Mutex::default(),
            watchlist: Watchlist::new()?,
            tracing,
            admission: sessions.admission.clone(),
            max_cpu_percent,
        });
        for name in &history.config.watches {
            history.watchlist.add_soon(name.clone(), history.standing_setting(system, gate()))?;
        }
        Ok(history)
    }

    /// For a watch that the config asks for.
    fn standing_setting(&self, system: Requester, gate: Option<Gate>) -> WatchSetting {
        let thread_names = self.config.thread_names.clone();
        let watched = Watched { thread_names, may_go_cpu_wide: self.config.watch_cpu_wide };
        self.setting(Some(watched), system, gate)
    }

    /// Moves the watch of the app in front, if the config asks for one.
    pub fn set_app_in_front(&self, pid: u32, system: Requester, gate: Option<Gate>) -> Result<()> {
        match self.config.watch_app_in_front {
            true => self.watchlist.set_front(pid, self.standing_setting(system, gate)),
            false => Ok(()),
        }
    }

    /// The address of the kernel's `_text`. None while kernel addresses are to be hidden.
    pub fn kernel_text(&self) -> Option<u64> {
        (!self.on_user_build).then(KernelSymbols::text_address).flatten()
    }

    /// Reads the kernel's symbols if history needs them and they have changed, and else frees them.
    pub fn refresh_kernel_symbols(&self) {
        let is_on = self.config.system_wide_hz > 0 || !self.watchlist.rows().is_empty();
        let symbols = (is_on && self.kernel_text().is_some()).then(KernelSymbols::shared);
        *lock(&self.kernel_symbols) = symbols;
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
        let thread_names = self.config.thread_names.iter().chain(thread_names).cloned().collect();
        let watched = Watched { thread_names, may_go_cpu_wide: true };
        self.watchlist.add_now(whom, self.setting(Some(watched), owner, gate))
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
        owner: Requester,
        gate: Option<Gate>,
    ) -> Result<Arc<Watch>> {
        let setting = WatchSetting { length: 300 * SECOND, ..self.setting(None, owner, gate) };
        Watch::start_soon(pid, setting)
    }

    pub fn watches(&self) -> Vec<Arc<Watch>> {
        self.watchlist.watches()
    }

    /// How many a watch has kept. None if it does not answer.
    pub fn count_samples(&self, watch: &Watch) -> Option<usize> {
        let status = watch.status();
        let samples = match status.state {
            WatchState::Traced => self.tracing.ask(0).recv_timeout(WATCH_PATIENCE).ok()?.samples,
            _ => watch.ask(0).recv_timeout(WATCH_PATIENCE).ok()?.samples,
        };
        Some(samples.iter().filter(|kept| Some(kept.tick.pid) == status.pid).count())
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
