//! The AIDL methods. Each checks its caller, hands off, and returns.

use super::access::{Access, Caller};
use super::anomalies::Anomalies;
use super::markers::Markers;
use super::parcels::{self, signed};
use super::{abilities, config, counting, live, verbs};
use crate::config::Config;
use crate::model::{Error, ErrorKind, Nanos, Result, StopReason, KB, MILLISECOND, SECOND};
use crate::platform::binder::{
    self, Ability, CaptureInfo, Console, IProfilerCallback, IProfilerService,
};
use crate::platform::binder::{Anomaly, Marker, TriggerResult, WatchConfig};
use crate::platform::binder::{CountConfig, CountReport, EventList, LiveFrame};
use crate::platform::binder::{ParcelFileDescriptor, ServiceStatus, SessionConfig, Strong};
use crate::platform::dropbox;
use crate::pmu::Lenders;
use crate::sampler::{Follower, MapSources};
use crate::session::{screen_is_off, Counters, Ending, Feed, Page, Request, Requester, Sessions};
use crate::store::{Store, Stored};
use crate::sys::{clock, procfs};
use crate::timeline::Timeline;
use std::fs::File;
use std::io::Write;
use std::path::{Path, PathBuf};
use std::sync::Arc;
use std::time::Duration;

/// init kills a service that takes much longer to stop.
const SHUTDOWN_PATIENCE: Duration = Duration::from_secs(3);

#[derive(Clone)]
pub struct Service {
    shared: Arc<Shared>,
    /// Where calls come from this process, and not through binder.
    embedded: bool,
}

struct Shared {
    config: Config,
    access: Arc<Access>,
    anomalies: Anomalies,
    markers: Markers,
    sessions: Arc<Sessions>,
    started: Nanos,
    warnings: Vec<String>,
}

pub struct Places<'a> {
    pub data_dir: &'a Path,
    /// With none, counters are never borrowed.
    pub device_sysfs: Option<&'a Path>,
    /// In place of Android's.
    pub logd: Option<PathBuf>,
}

impl Service {
    /// `warnings` are shown in `status`.
    pub fn new(config: Config, places: Places, warnings: Vec<String>) -> Result<Self> {
        let Places { data_dir, device_sysfs, logd } = places;
        let store = Store::open(data_dir, config.store.clone())?;
        let lenders = device_sysfs.map(|sysfs| Lenders::open(data_dir, sysfs, true)).transpose()?;
        let counters = Counters::new(lenders.flatten(), config.max_loan_seconds * SECOND)?;
        let checkpoint = config.checkpoint_dir.as_deref().unwrap_or(data_dir).join("processes");
        let keep =
            if config.history.system_wide_hz > 0 { config.history.seconds * SECOND } else { 0 };
        let follower = config.follow.then(|| Follower::start(checkpoint, keep)).transpose()?;
        let sysfs = device_sysfs.unwrap_or(Path::new("/sys"));
        let timeline = Timeline::new(config.timeline, sysfs, screen_is_off);
        let sessions = Sessions::new(
            config.limits.sessions,
            store,
            Arc::new(MapSources::new(follower)),
            counters,
            timeline.clone(),
        );
        let (access, to_dropbox) =
            (Arc::new(Access::new(config.access.clone())), config.store.dropbox);
        let on_captured = Box::new(move |ending: &Ending, requester| {
            // DropBox is in system_server, which may be the very process that hangs.
            let ending = ending.clone();
            let hand_over = move || announce(&ending, true, requester, None);
            if let Some(Err(error)) =
                to_dropbox.then(|| std::thread::Builder::new().spawn(hand_over))
            {
                log::warn!("a capture was not given to DropBox: {error}");
            }
        });
        let anomalies = Anomalies::start(
            &config,
            data_dir,
            logd,
            access.clone(),
            sessions.clone(),
            on_captured,
        )?;
        let (markers, started) = (Markers::new(access.clone(), timeline), clock::boottime());
        let shared = Shared { config, access, anomalies, markers, sessions, started, warnings };
        Ok(Self { shared: Arc::new(shared), embedded: false })
    }

    #[cfg(feature = "host")]
    pub fn embedded(config: Config, data_dir: &Path) -> Result<Self> {
        // Of a daemon's config, only these mean anything to one recording.
        let Config { limits, store, timeline, .. } = config;
        let config = Config { limits, store, timeline, ..Config::default() };
        let places = Places { data_dir, device_sysfs: None, logd: None };
        Ok(Self { embedded: true, ..Self::new(config, places, Vec::new())? })
    }

    pub fn shut_down(&self) {
        self.shared.anomalies.incidents.shut_down(SHUTDOWN_PATIENCE);
        self.shared.sessions.shut_down(SHUTDOWN_PATIENCE);
        if let Some(follower) = &self.shared.sessions.sources.follower {
            follower.save();
        }
    }

    fn calling_uid(&self) -> u32 {
        if self.embedded {
            nix::unistd::geteuid().as_raw()
        } else {
            binder::calling_uid()
        }
    }

    /// Every method but `lendMappings` goes through here, which is what checks its caller.
    fn answer<T>(&self, method: &str, body: impl FnOnce(Caller) -> Result<T>) -> binder::Result<T> {
        let answered = self.shared.access.admit(self.calling_uid()).and_then(body);
        answered.map_err(|error| self.refuse(method, &error))
    }

    /// Any process that may profile itself may lend its own files.
    fn borrow(
        &self,
        method: &str,
        file: &ParcelFileDescriptor,
        keep: fn(&MapSources, u32, std::fs::File) -> Result<()>,
    ) -> binder::Result<()> {
        let lent = self.shared.access.admit_for_itself(self.calling_uid()).and_then(|()| {
            let file = file.as_ref().try_clone();
            let file = file.map_err(|error| Error::exhausted("a descriptor", error))?;
            keep(&self.shared.sessions.sources, binder::calling_pid(), file.into())
        });
        lent.map_err(|error| self.refuse(method, &error))
    }

    fn refuse(&self, method: &str, error: &Error) -> binder::Status {
        let uid = self.calling_uid();
        // The message may name a process that shell, which reads the log, may not ask about.
        match self.shared.access.admit(uid).map(|caller| self.shared.access.requester(caller)) {
            Ok(requester) if !requester.open_to_shell => {
                log::warn!("refused {method} for uid {uid}: {:?}", error.kind)
            }
            _ => log::warn!("refused {method} for uid {uid}: {error}"),
        }
        parcels::status(error)
    }

    fn request(&self, caller: Caller, config: &SessionConfig) -> Result<Request> {
        let (arrived, Shared { access, config: settings, .. }) =
            (clock::monotonic(), &*self.shared);
        config::request(
            config,
            &settings.limits,
            access.requester(caller),
            access.gate(caller),
            arrived,
        )
    }

    fn counts(&self, caller: Caller, id: i64, first_row: u64) -> Option<Page> {
        self.shared
            .sessions
            .counts
            .page(id, first_row)
            .filter(|page| caller.may_see(&page.manifest))
    }

    fn feed(&self, caller: Caller, id: i64) -> Option<Arc<Feed>> {
        self.shared.sessions.feeds.get(id).filter(|feed| caller.may_see(&feed.manifest))
    }

    fn begin(
        &self,
        caller: Caller,
        config: &SessionConfig,
        callback: Option<Strong<dyn IProfilerCallback>>,
    ) -> Result<i64> {
        let Shared { sessions, config: settings, .. } = &*self.shared;
        let request = self.request(caller, config)?;
        config::check_for_sampling(&request)?;
        let (to_dropbox, requester) = (settings.store.dropbox, request.requester);
        let on_finished = move |ending: &Ending| announce(ending, to_dropbox, requester, callback);
        sessions.start(request, Box::new(on_finished))
    }

    /// What the caller may not see does not exist.
    fn finished(&self, caller: Caller, id: i64) -> Result<Stored> {
        let Shared { sessions, anomalies, access, .. } = &*self.shared;
        let is_it = |manifest: &_| caller.may_see(manifest) && manifest.session_id() == id;
        let is_recording = sessions.snapshot().0.iter().any(|session| is_it(&session.manifest))
            || anomalies.incidents.is_pending(id, access.requester(caller));
        let is_recovering = sessions.store.is_recovering(id);
        match sessions.store.get(id).filter(|stored| caller.may_see(&stored.manifest)) {
            Some(stored) => Ok(stored),
            None if is_recording => Err(ErrorKind::Busy
                .because(format!("session {id} is still recording; wait, or stop it"))),
            // Whose it is will be known only once it has been read.
            None if is_recovering && !access.requester(caller).restricted => Err(ErrorKind::Busy
                .because(format!("capture {id} was interrupted and is being recovered; wait"))),
            None => Err(not_found(id)),
        }
    }

    fn visible_captures(&self, caller: Caller) -> Vec<Stored> {
        let mut captures = self.shared.sessions.store.list();
        captures.retain(|stored| caller.may_see(&stored.manifest));
        captures
    }

    fn status(&self, caller: Caller) -> ServiceStatus {
        let Shared { sessions, started, warnings, .. } = &*self.shared;
        let (running, recent) = sessions.snapshot();
        let (captures, usage) = (self.visible_captures(caller), sessions.store.usage());
        let follower = sessions.sources.follower.as_ref().map(|follower| follower.status());
        let not_following = follower.as_ref().and_then(|follower| follower.fault.as_ref());
        let pid = std::process::id();
        ServiceStatus {
            version: env!("CARGO_PKG_VERSION").into(),
            pid: pid as i32,
            sessions: running
                .iter()
                .filter(|session| caller.may_see(&session.manifest))
                .map(|session| parcels::session(session))
                .collect(),
            recentEndings: recent
                .iter()
                .filter(|ending| caller.may_see(&ending.manifest))
                .map(parcels::ending)
                .collect(),
            captureCount: captures.len() as i32,
            storeBytes: signed(usage.bytes),
            quotaBytes: signed(usage.quota_bytes),
            evictedCaptures: signed(usage.evicted),
            followedProcesses: follower.as_ref().map_or(-1, |follower| follower.processes as i32),
            followGaps: signed(follower.as_ref().map_or(0, |follower| follower.gaps)),
            lenders: sessions.sources.lenders() as i32,
            uptimeMillis: signed(clock::boottime().saturating_sub(*started) / MILLISECOND),
            cpuMillis: signed(clock::process_cpu_time() / MILLISECOND),
            residentBytes: signed(
                procfs::status_number(pid, "VmRSS").unwrap_or(0).saturating_mul(KB),
            ),
            warnings: warnings
                .iter()
                .cloned()
                .chain(sessions.counters.warnings())
                .chain(not_following.map(|fault| format!("not following mappings: {fault}")))
                .collect(),
            ..self.shared.anomalies.status(caller)
        }
    }
}

fn announce(
    ending: &Ending,
    to_dropbox: bool,
    requester: Requester,
    callback: Option<Strong<dyn IProfilerCallback>>,
) {
    let id = ending.manifest.session_id();
    // Shell can read DropBox.
    let kept = ending.capture.as_ref().ok().filter(|_| to_dropbox && requester.open_to_shell);
    // Opened first, since the caller may delete the capture as soon as it hears of it.
    let kept = kept.map(|stored| File::open(&stored.path).map_err(|error| error.to_string()));
    if let Some(Err(status)) =
        callback.map(|callback| callback.onFinished(&parcels::ending(ending)))
    {
        log::warn!("session {id} dropped its callback: {status}");
    }
    if let Some(Err(cause)) = kept.map(|file| file.and_then(dropbox::hand_over)) {
        log::warn!("capture {id} was not given to DropBox: {cause}");
    }
}

fn not_found(id: i64) -> Error {
    ErrorKind::NotFound
        .because(format!("there is no session or capture {id}; `list` and `status` show the ids"))
}

binder::implement_interface!(Service);

impl IProfilerService for Service {
    fn record(&self, pid: i32, seconds: i32) -> binder::Result<i64> {
        self.answer("record", |caller| {
            // In a config, zero would ask for the default.
            if seconds <= 0 {
                return Err(ErrorKind::InvalidArgument
                    .because(format!("cannot record for {seconds} seconds; ask for at least 1")));
            }
            self.begin(
                caller,
                &SessionConfig {
                    pid,
                    durationMillis: 1000 * i64::from(seconds),
                    ..Default::default()
                },
                None,
            )
        })
    }

    fn start(
        &self,
        config: &SessionConfig,
        callback: Option<&Strong<dyn IProfilerCallback>>,
    ) -> binder::Result<i64> {
        self.answer("start", |caller| {
            self.begin(caller, config, callback.map(binder::keep_callback))
        })
    }

    fn stop(&self, id: i64) -> binder::Result<()> {
        self.answer("stop", |caller| {
            let (running, recent) = self.shared.sessions.snapshot();
            let is_it = |manifest: &_| caller.may_see(manifest) && manifest.session_id() == id;
            match running.iter().find(|session| is_it(&session.manifest)) {
                Some(session) => session.stop(StopReason::Requested),
                None if recent.iter().any(|ending| is_it(&ending.manifest)) => {}
                None if self.counts(caller, id, u64::MAX).is_some() => {}
                None if self.feed(caller, id).is_some() => {}
                None => drop(self.finished(caller, id)?),
            }
            Ok(())
        })
    }

    fn listCaptures(&self) -> binder::Result<Vec<CaptureInfo>> {
        self.answer("listCaptures", |caller| {
            Ok(self.visible_captures(caller).iter().map(parcels::capture).collect())
        })
    }

    fn openCapture(&self, id: i64) -> binder::Result<ParcelFileDescriptor> {
        self.answer("openCapture", |caller| match File::open(self.finished(caller, id)?.path) {
            Ok(file) => Ok(ParcelFileDescriptor::new(file)),
            Err(error) if error.kind() == std::io::ErrorKind::NotFound => Err(not_found(id)),
            Err(error) => Err(ErrorKind::Storage
                .because(format!("cannot open capture {id}: {error}; check its owner and mode"))),
        })
    }

    fn deleteCapture(&self, id: i64) -> binder::Result<()> {
        self.answer("deleteCapture", |caller| {
            self.shared.sessions.store.delete(self.finished(caller, id)?.id)
        })
    }

    fn getStatus(&self) -> binder::Result<ServiceStatus> {
        self.answer("getStatus", |caller| Ok(self.status(caller)))
    }

    fn getAbilities(&self) -> binder::Result<Vec<Ability>> {
        self.answer("getAbilities", |_| Ok(abilities::find()))
    }

    fn lendMappings(&self, maps: &ParcelFileDescriptor) -> binder::Result<()> {
        self.borrow("lendMappings", maps, MapSources::lend)
    }

    fn lendMemory(&self, memory: &ParcelFileDescriptor) -> binder::Result<()> {
        self.borrow("lendMemory", memory, MapSources::lend_memory)
    }

    fn listEvents(&self) -> binder::Result<EventList> {
        self.answer("listEvents", |_| {
            Ok(counting::events(self.shared.sessions.counters.overview()))
        })
    }

    fn startCounting(
        &self,
        config: &SessionConfig,
        breakdown: &CountConfig,
    ) -> binder::Result<i64> {
        self.answer("startCounting", |caller| {
            let (breakdown, request) =
                (counting::breakdown(breakdown)?, self.request(caller, config)?);
            if request.target.is_none() {
                caller.may_count_cpus()?;
            }
            self.shared.sessions.count(request, breakdown)
        })
    }

    fn getCounts(&self, id: i64, first_row: i64) -> binder::Result<CountReport> {
        self.answer("getCounts", |caller| {
            let page = self.counts(caller, id, first_row.try_into().unwrap_or(0));
            page.map(counting::report).ok_or_else(|| {
                ErrorKind::NotFound.because(format!(
                    "there are no counts of session {id}; only the latest are kept, until the \
                     daemon stops"
                ))
            })
        })
    }

    fn reportAnomaly(&self, anomaly: &Anomaly) -> binder::Result<()> {
        self.shared
            .anomalies
            .report(self.calling_uid(), anomaly)
            .map_err(|error| self.refuse("reportAnomaly", &error))
    }

    fn trigger(&self, anomaly: &Anomaly) -> binder::Result<TriggerResult> {
        self.answer("trigger", |caller| {
            self.shared.anomalies.trigger(caller, self.calling_uid(), anomaly)
        })
    }

    fn watch(&self, config: &WatchConfig) -> binder::Result<()> {
        self.answer("watch", |caller| self.shared.anomalies.watch(caller, config))
    }

    fn unwatch(&self, config: &WatchConfig) -> binder::Result<()> {
        self.answer("unwatch", |caller| self.shared.anomalies.unwatch(caller, config))
    }

    fn mark(&self, marker: &Marker) -> binder::Result<()> {
        self.shared.markers.add(self.calling_uid(), marker);
        Ok(())
    }

    fn startLive(&self, config: &SessionConfig, interval_millis: i32) -> binder::Result<i64> {
        self.answer("startLive", |caller| {
            let request = self.request(caller, config)?;
            let interval = live::check(&request, interval_millis)?;
            self.shared.sessions.show_live(request, interval)
        })
    }

    fn getLiveFrame(&self, id: i64, after: i64) -> binder::Result<LiveFrame> {
        self.answer("getLiveFrame", |caller| {
            let feed = self.feed(caller, id).ok_or_else(|| not_found(id))?;
            Ok(live::frame_after(&feed, after))
        })
    }
}

impl Console for Service {
    fn dump_text(&self, out: &mut dyn Write) -> std::io::Result<()> {
        verbs::dump(self, out).or_else(|failure| writeln!(out, "{failure}"))
    }

    #[cfg(soong)]
    fn run_command(&self, arguments: &[String], out: &mut dyn Write, err: &mut dyn Write) -> u8 {
        verbs::run_command(self, arguments, out, err)
    }
}
