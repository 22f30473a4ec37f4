//! The methods for history and triggers, once their caller is known.

use crate::autocapture::{Incidents, OnCaptured, TriggerClass};
use crate::config::Config;
use crate::history::{CalledWatch, History, WatchRow, Whom};
use crate::model::{
    lock, Error, ErrorKind, Length, Nanos, Result, Trigger, TriggerSource, KB, MILLISECOND,
};
use crate::platform::binder::{
    Anomaly, ServiceStatus, TriggerCount, TriggerResult, WatchConfig, WatchInfo,
};
use crate::service::access::{Access, Caller};
use crate::service::config;
use crate::service::parcels::signed;
use crate::session::Sessions;
use crate::store::Store;
use crate::sys::thread::Turns;
use crate::sys::{clock, procfs};
use crate::triggers::{self, SourceStates};
use std::path::PathBuf;
use std::sync::atomic::AtomicU64;
use std::sync::Arc;

const MAX_MILLIS: i64 = 3_600_000;
const WATCHES: &str = "watches";

pub struct Anomalies {
    pub incidents: Arc<Incidents>,
    pub refused_reports: AtomicU64,
    access: Arc<Access>,
    store: Arc<Store>,
    /// So that the last list to be saved is the latest.
    saving: Turns,
    pub sources: SourceStates,
}

impl Anomalies {
    pub fn start(
        config: &Config,
        logd: Option<PathBuf>,
        access: Arc<Access>,
        sessions: Arc<Sessions>,
        on_captured: OnCaptured,
    ) -> Result<Self> {
        let system = access.requester(access.system());
        let gate = || access.gate(access.system());
        let history = History::start(config, &sessions, system, &gate)?;
        let rules = config.triggers.rules.clone();
        let max_file_bytes = config.limits.file_kb.default * KB;
        let screen = history.screen();
        let incidents =
            Incidents::start(rules, history, sessions.clone(), max_file_bytes, on_captured)?;
        let heard = incidents.clone();
        let own = access.clone();
        let submit = move |trigger: Trigger| {
            for reader in readers_for(&trigger, &heard.history, &own) {
                // `status` counts what is suppressed.
                let _ = heard.submit(trigger.clone(), own.requester(reader), &|| own.gate(reader));
            }
        };
        restore_watches(&sessions.store, &incidents.history, &access);
        incidents.history_changed();
        let admission = sessions.admission.clone();
        incidents.history.tracing.on_stall.get_or_init(|| Box::new(submit.clone()));
        let on_app_in_front = Box::new(watch_app_in_front(incidents.clone(), access.clone()));
        let submit = Arc::new(submit);
        Ok(Self {
            sources: triggers::start_sources(
                &config.triggers,
                logd,
                screen,
                submit,
                on_app_in_front,
                Arc::new(move || admission.note_short_memory()),
            )?,
            incidents,
            refused_reports: AtomicU64::default(),
            access,
            store: sessions.store.clone(),
            saving: Turns::default(),
        })
    }

    /// `uid` is who says so. It differs from `caller` for a listed app, which `report` lets in.
    pub fn trigger(&self, caller: Caller, uid: u32, anomaly: &Anomaly) -> Result<TriggerResult> {
        // All that the system is told goes into one capture, whichever of its uids tells it.
        let reader =
            if self.access.requester(caller).restricted { caller } else { self.access.system() };
        Ok(
            match self.incidents.submit(
                trigger(uid, anomaly)?,
                self.access.requester(reader),
                &|| self.access.gate(reader),
            ) {
                Ok(id) => TriggerResult { captureId: id, suppressedBy: String::new() },
                Err(cause) => TriggerResult { captureId: 0, suppressedBy: cause.name().into() },
            },
        )
    }

    /// A listed app may report jank, of its own processes.
    pub fn report(&self, uid: u32, anomaly: &Anomaly) -> Result<()> {
        let caller = self.access.admit(uid).or_else(|_| {
            self.access.admit_for_itself(uid)?;
            // A one-way call carries no pid, so the owner is what can be checked.
            let is_own = u32::try_from(anomaly.pid)
                .is_ok_and(|pid| procfs::uid(pid).is_ok_and(|owner| owner == uid));
            let is_grave =
                Trigger::is_grave(&Trigger::kind_from(&anomaly.kind).unwrap_or_default());
            let refusal =
                format!("uid {uid} may report only on its own processes, and no ANR or watchdog");
            (is_own && !is_grave)
                .then(|| self.access.system())
                .ok_or(ErrorKind::PermissionDenied.because(refusal))
        });
        self.trigger(caller?, uid, anomaly).map(drop)
    }

    pub fn watch(&self, caller: Caller, config: &WatchConfig) -> Result<()> {
        self.incidents.history.watch(
            whom(config)?,
            &config.threadNames,
            self.access.requester(caller),
            self.access.gate(caller),
        )?;
        self.watches_changed();
        Ok(())
    }

    pub fn unwatch(&self, caller: Caller, config: &WatchConfig) -> Result<()> {
        self.incidents.history.watchlist.remove(&whom(config)?, self.access.requester(caller))?;
        self.watches_changed();
        Ok(())
    }

    /// A watch that cannot be saved still runs, and the store logs why.
    fn watches_changed(&self) {
        self.incidents.history_changed();
        let turn = self.saving.take();
        let bytes = CalledWatch::to_bytes(self.incidents.history.watchlist.called()).ok();
        let saving = bytes.and_then(|bytes| self.store.save_state(WATCHES, bytes).ok());
        drop(turn);
        saving.iter().for_each(|saving| drop(saving.wait_briefly()));
    }

    pub fn check_room_for(&self, config: &Config) -> Result<()> {
        self.incidents.history.check_room_for(config, |uid| !self.access.is_guest(uid))
    }

    pub fn configure(&self, config: &Config) {
        let system = self.access.system();
        self.incidents.set_rules(&config.triggers.rules);
        let gate = || self.access.gate(system);
        self.incidents.history.configure(config, self.access.requester(system), &gate);
        self.incidents.history_changed();
    }

    /// The part of the status that is about history and triggers.
    pub fn status(&self, caller: Caller) -> ServiceStatus {
        let history = &self.incidents.history;
        let viewer = self.access.requester(caller);
        let count = |(TriggerClass { kind, outcome }, count)| TriggerCount {
            kind,
            outcome: outcome.into(),
            count: signed(count),
        };
        ServiceStatus {
            systemHistory: history.background_state(),
            tracepoints: history
                .tracing
                .state()
                .map_or_else(|why| format!("off: {why}"), |()| "on".into()),
            watches: history
                .watchlist
                .rows()
                .into_iter()
                .filter(|row| viewer.may_see(row.owner))
                .map(watch_info)
                .collect(),
            triggerSources: lock(&self.sources)
                .iter()
                .map(|(name, state)| format!("{name}: {state}"))
                .collect(),
            triggerCounts: self.incidents.counts().into_iter().map(count).collect(),
            ..Default::default()
        }
    }
}

fn watch_app_in_front(incidents: Arc<Incidents>, access: Arc<Access>) -> impl Fn(u32) {
    move |pid| {
        let system = access.system();
        match incidents.history.set_app_in_front(pid, access.requester(system), access.gate(system))
        {
            Ok(()) => incidents.history_changed(),
            // On a user build most apps may not be profiled.
            Err(error) => log::debug!("the app in front is not watched: {error}"),
        }
    }
}

/// The caller of each must still be let in.
fn restore_watches(store: &Store, history: &History, access: &Access) {
    for call in CalledWatch::from_bytes(&store.read_state(WATCHES)) {
        let caller = access.admit(call.caller_uid);
        let restore = |caller| history.restore(call, access.requester(caller), access.gate(caller));
        if let Err(error) = caller.and_then(restore) {
            log::warn!("a watch was not restored: {error}");
        }
    }
}

/// Whose captures a trigger that nobody reported makes. On a user build shell cannot fetch the
/// system's, so it gets those of a process that it watches. That never costs the system a grave one.
fn readers_for(trigger: &Trigger, history: &History, access: &Access) -> Vec<Caller> {
    let is_watching = |row: &WatchRow| trigger.pid.is_some() && row.status.pid == trigger.pid;
    let rows: Vec<_> = history.watchlist.rows().into_iter().filter(is_watching).collect();
    let mut guests = rows.iter().filter(|row| row.owner.restricted).map(|row| row.owner.uid);
    let guest = guests.find_map(|uid| access.admit(uid).ok());
    let is_the_systems = guest.is_none()
        || Trigger::is_grave(&trigger.kind)
        || rows.iter().any(|row| !row.owner.restricted);
    is_the_systems.then(|| access.system()).into_iter().chain(guest).collect()
}

fn watch_info(WatchRow { whom, status, .. }: WatchRow) -> WatchInfo {
    WatchInfo {
        pid: status.pid.unwrap_or(0) as i32,
        isAppInFront: matches!(whom, Whom::Front(_)),
        processName: if let Whom::Name(name) = whom { name } else { String::new() },
        state: status.state.to_string(),
        threads: status.threads as i32,
        memoryBytes: signed(status.memory_bytes),
    }
}

fn whom(config: &WatchConfig) -> Result<Whom> {
    match (config.pid, config.processName.trim()) {
        (pid @ 1.., "") => Ok(Whom::Pid(pid.unsigned_abs())),
        (0, name) if (1..=255).contains(&name.len()) => Ok(Whom::Name(name.into())),
        _ => Err(Error::invalid(
            "name exactly one process: a pid from 1 up, or a name of at most 255 bytes",
        )),
    }
}

fn trigger(uid: u32, anomaly: &Anomaly) -> Result<Trigger> {
    let span = |millis: i64| match millis {
        0..=MAX_MILLIS => Ok(millis.unsigned_abs() * MILLISECOND),
        _ => Err(Error::invalid(format!(
            "{millis} ms is not a stall's length or age; give 0 to {MAX_MILLIS}"
        ))),
    };
    let id = |id: i32| {
        u32::try_from(id).map(|id| Some(id).filter(|&id| id > 0)).map_err(|_| {
            Error::invalid(format!("{id} is not a pid or a tid; give one from 1 up, or 0 for none"))
        })
    };
    let kind = Trigger::kind_from(&anomaly.kind);
    Ok(Trigger {
        kind: kind.ok_or_else(|| {
            Error::invalid(
                "a kind is one word of at most 32 letters, such as jank or anr, and not `request`",
            )
        })?,
        source: TriggerSource::Call,
        uid,
        pid: id(anomaly.pid)?,
        tid: id(anomaly.tid)?,
        lasted: Length::reported(span(anomaly.lastedMillis)?),
        ended: end_of(anomaly.endedMonotonicNanos, span(anomaly.endedMillisAgo)?)?,
        end_is_unknown: false,
        tag: Trigger::tag_from(&anomaly.tag),
        labels: config::labels(&anomaly.labels)?,
    })
}

fn end_of(stated: i64, ago: Nanos) -> Result<Nanos> {
    let now = clock::monotonic();
    let recent = now.saturating_sub(MAX_MILLIS.unsigned_abs() * MILLISECOND)..=now;
    match u64::try_from(stated) {
        Ok(0) => Ok(now.saturating_sub(ago)),
        Ok(stated) if recent.contains(&stated) => Ok(stated),
        _ => Err(Error::invalid(format!(
            "{stated} ns is not within the last hour, and it is now {now}; give the end on the monotonic \
             clock, as System.nanoTime() does"
        ))),
    }
}
