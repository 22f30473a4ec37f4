//! Both grades of history: the watches, and the system-wide rings.

use super::background::{Background, Snapshot};
use super::watch::{Watch, WatchSetting};
use super::watchlist::{Watchlist, Whom};
use crate::config::HistoryConfig;
use crate::image::KernelSymbols;
use crate::model::{lock, CallGraph, Error, ErrorKind, Gate, Nanos, Result, MB, SECOND};
use crate::platform::screen::Screen;
use crate::pmu::{Claim, Counters, Event};
use crate::process::MapSources;
use crate::sampler::{Plan, Watched};
use crate::session::{Requester, Sessions};
use crate::sys::clock;
use crate::sys::cpu::CpuChanges;
use crate::sys::wait::{self, Bell};
use crate::timeline::{Timeline, Track};
use std::os::fd::AsFd;
use std::sync::{Arc, Mutex};

const WATCH_MEMORY_BYTES: u64 = 64 * MB;
const UPKEEP: Nanos = 2 * SECOND;
/// Looking for a spare counter takes a trial on every CPU.
const COUNTER_RETRY: Nanos = 60 * SECOND;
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
    background: Mutex<Option<Result<Background>>>,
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
        config: HistoryConfig,
        sessions: &Sessions,
        system: Requester,
        gate: &dyn Fn() -> Option<Gate>,
    ) -> Result<Arc<Self>> {
        let history = Arc::new(Self {
            config,
            sources: sessions.sources.clone(),
            on_user_build: system.hide_kernel,
            timeline: sessions.timeline.clone(),
            kernel_symbols: Mutex::default(),
            watchlist: Watchlist::new()?,
            background: Mutex::default(),
        });
        for name in &history.config.watches {
            let watched = Watched {
                thread_names: history.config.thread_names.clone(),
                may_go_cpu_wide: history.config.watch_cpu_wide,
            };
            history
                .watchlist
                .add_soon(name.clone(), history.setting(Some(watched), system, gate()))?;
        }
        if history.config.system_wide_hz > 0 {
            let mut keeper = BackgroundKeeper::new(history.clone(), sessions.counters.clone())?;
            keeper.tend();
            let thread =
                std::thread::Builder::new().name("history".into()).spawn(move || keeper.run());
            thread.map_err(|error| Error::exhausted("a thread", error))?;
        }
        Ok(history)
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
            plan: Plan { watched, ..plan(Watched::HZ, CallGraph::default(), gate) },
            sources: self.sources.clone(),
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

    pub fn snapshots(&self) -> Vec<Snapshot> {
        lock(&self.background).iter_mut().flatten().flat_map(Background::snapshots).collect()
    }

    /// Why system-wide history is not running, if it should be.
    pub fn background_fault(&self) -> Option<Error> {
        lock(&self.background).as_ref()?.as_ref().err().cloned()
    }

    /// In words.
    pub fn background_state(&self) -> String {
        let HistoryConfig { system_wide_hz: rate, seconds, .. } = self.config;
        match &*lock(&self.background) {
            None => "off".into(),
            Some(Ok(it)) => format!(
                "{} at {rate} Hz for {seconds} s, in {} KB",
                it.event().name,
                it.memory_bytes() >> 10
            ),
            Some(Err(error)) => format!("not running: {error}"),
        }
    }
}

/// Keeps the system-wide rings alive, on cycles while a counter is spare and else on the timer.
struct BackgroundKeeper {
    history: Arc<History>,
    counters: Arc<Counters>,
    claim: Option<Claim>,
    /// Rung when a request needs the counter.
    give_way: Arc<Bell>,
    counter_try_due: Nanos,
    _past: Option<Arc<Track>>,
}

impl BackgroundKeeper {
    fn new(history: Arc<History>, counters: Arc<Counters>) -> Result<Self> {
        let give_way =
            Arc::new(Bell::new()?);
        let _past = history.keep_timeline();
        Ok(Self { history, counters, claim: None, give_way, counter_try_due: 0, _past })
    }

    fn run(&mut self) {
        let cpu_changes = CpuChanges::open();
        let mut due = 0;
        loop {
            let signs = cpu_changes.signs();
            let must_give_way =
                wait::which_readable([self.give_way.as_fd()].into_iter().chain(signs), UPKEEP)[0];
            if must_give_way {
                self.give_way.silence();
                self.counter_try_due = clock::monotonic() + COUNTER_RETRY;
                self.sample_with(Event::CPU_CLOCK);
                self.claim = None;
            }
            let cpus_changed = cpu_changes.take();
            if cpus_changed || clock::monotonic() >= due {
                due = clock::monotonic() + UPKEEP / 2;
                self.tend();
            }
        }
    }

    fn tend(&mut self) {
        if self.claim.is_none() && clock::monotonic() >= self.counter_try_due {
            self.counter_try_due = clock::monotonic() + COUNTER_RETRY;
            let bell = self.give_way.clone();
            self.claim = self
                .counters
                .hold_spare(&Event::CYCLES, Box::new(move || bell.ring()))
                .filter(|_| self.sample_with(Event::CYCLES));
        }
        if let Some(Ok(background)) = &mut *lock(&self.history.background) {
            // A timer wakes an idle CPU at its full rate, which is not worth it while nobody can
            // see a stall.
            background.set_paused(background.event().is_timer() && self.history.screen().is_off());
            return background.revive();
        }
        self.sample_with(Event::CPU_CLOCK);
    }

    /// What has been kept stays, across the change.
    fn sample_with(&self, event: Event) -> bool {
        let HistoryConfig { system_wide_hz, seconds, .. } = self.history.config;
        let plan = plan(system_wide_hz, CallGraph::FramePointers, None);
        match &mut *lock(&self.history.background) {
            Some(Ok(background)) => background.switch_to(&plan, event).is_ok(),
            closed => closed.insert(Background::open(&plan, event, seconds)).is_ok(),
        }
    }
}
