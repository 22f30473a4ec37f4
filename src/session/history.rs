//! Both grades of history: the watches, and the system-wide rings.

use super::counters::Claim;
use super::watch::{screen_is_off, Watch, WatchSetting, Whom};
use super::{Counters, Requester, Sessions};
use crate::config::HistoryConfig;
use crate::image::KernelSymbols;
use crate::model::{lock, CallGraph, Error, ErrorKind, Nanos, Result, MB, SECOND};
use crate::pmu::Event;
use crate::sampler::{Background, Gate, MapSources, Plan, Snapshot, Watched};
use crate::sys::clock;
use crate::sys::cpu::CpuChanges;
use crate::sys::wait::{self, Bell};
use crate::timeline::{Timeline, Track};
use std::os::fd::AsFd;
use std::sync::{Arc, Mutex, OnceLock};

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
    /// The address of the kernel's `_text`, unless kernel addresses are hidden. The first answer
    /// holds, since the watches have already hidden their frames or not.
    kernel_text: OnceLock<Option<u64>>,
    /// Held while there is history, since reading them would take longer than all the rest of
    /// a capture.
    kernel_symbols: Mutex<Option<Arc<KernelSymbols>>>,
    watches: Mutex<Vec<Arc<Watch>>>,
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
        let (kernel_text, kernel_symbols, watches, background) = Default::default();
        let history = Arc::new(Self {
            config,
            sources: sessions.sources.clone(),
            on_user_build: system.hide_kernel,
            timeline: sessions.timeline.clone(),
            kernel_text,
            kernel_symbols,
            watches,
            background,
        });
        for name in &history.config.watches {
            let watched = Watched {
                thread_names: history.config.thread_names.clone(),
                may_go_cpu_wide: history.config.watch_cpu_wide,
            };
            history.add(Whom::Name(name.clone()), watched, system, gate(), false)?;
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

    pub fn kernel_text(&self) -> Option<u64> {
        *self
            .kernel_text
            .get_or_init(|| (!self.on_user_build).then(KernelSymbols::text_address).flatten())
    }

    /// Reads the kernel's symbols if history needs them and they have changed, and else frees them.
    pub fn refresh_kernel_symbols(&self) {
        let is_on = self.config.system_wide_hz > 0 || !self.watches().is_empty();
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
        self.add(whom, Watched { thread_names, may_go_cpu_wide: true }, owner, gate, true)
    }

    fn add(
        &self,
        whom: Whom,
        watched: Watched,
        owner: Requester,
        gate: Option<Gate>,
        must_begin: bool,
    ) -> Result<()> {
        let mut watches = lock(&self.watches);
        // A watch of a process that has exited stays only for its history.
        let is_same = |watch: &Arc<Watch>| {
            watch.whom == whom
                && owner.may_see(watch.owner)
                && (matches!(whom, Whom::Name(_)) || watch.status().pid.is_some())
        };
        watches.retain(|watch| !watch.is_over());
        if watches.iter().any(is_same) {
            return Ok(());
        } else if watches.len() >= HistoryConfig::MAX_WATCHES {
            return Err(ErrorKind::Busy
                .because(format!("{} processes are watched already; unwatch one", watches.len())));
        }
        let mut setting = self.setting(gate);
        setting.plan.watched = Some(watched);
        watches.push(Watch::start(whom, owner, setting, must_begin)?);
        Ok(())
    }

    fn setting(&self, gate: Option<Gate>) -> WatchSetting {
        WatchSetting {
            plan: plan(Watched::HZ, CallGraph::default(), gate),
            sources: self.sources.clone(),
            length: self.config.seconds * SECOND,
            hide_kernel: self.kernel_text().is_none(),
            _past: self.keep_timeline(),
        }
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
        let setting = WatchSetting { length: 300 * SECOND, ..self.setting(gate) };
        Watch::start(pid.map_or(Whom::Everyone, Whom::Pid), owner, setting, false)
    }

    /// A pid also finds a watch by name.
    pub fn unwatch(&self, whom: &Whom, caller: Requester) -> Result<()> {
        let mut watches = self.watches();
        watches.retain(|watch| {
            caller.may_see(watch.owner)
                && (watch.whom == *whom || watch.status().pid.map(Whom::Pid).as_ref() == Some(whom))
        });
        watches.iter().for_each(|watch| watch.stop());
        watches.first().map(drop).ok_or(
            ErrorKind::NotFound
                .because("that process is not watched; `status` shows those that are"),
        )
    }

    pub fn watches(&self) -> Vec<Arc<Watch>> {
        lock(&self.watches).iter().filter(|watch| !watch.is_over()).cloned().collect()
    }

    pub fn snapshots(&self) -> Vec<Snapshot> {
        lock(&self.background).iter_mut().flatten().flat_map(Background::snapshots).collect()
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
            Arc::new(Bell::new().map_err(|error| Error::exhausted("an eventfd", error))?);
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
            background.set_paused(background.event().is_timer() && screen_is_off());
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
