//! The AIDL methods. Each checks its caller, hands off, and returns.

mod anomalies;
mod counting;
mod live;
mod markers;
mod status;
mod uploads;

pub use anomalies::Anomalies;
pub use markers::Markers;

use super::access::Caller;
use super::announce::announce;
use super::lifecycle::{Service, Shared};
use super::parcels;
use super::{abilities, config};
use crate::commands;
use crate::model::{Error, ErrorKind, Result, StopReason};
use crate::platform::binder::{
    self, Ability, Anomaly, CaptureInfo, Console, CountConfig, CountReport, EventList, Finding,
    ICaptureListener, IProfilerCallback, IProfilerService, LiveFrame, Marker, ParcelFileDescriptor,
    ServiceStatus, SessionConfig, Strong, TriggerResult, WatchConfig,
};
use crate::platform::diagnosis::Diagnosis;
use crate::process::MapSources;
use crate::session::{Ending, LiveFeed, Page, Request};
use crate::store::Stored;
use crate::sys::clock;
use std::fs::File;
use std::io::Write;
use std::sync::atomic::Ordering::Relaxed;
use std::sync::Arc;

impl Service {
    fn calling_uid(&self) -> u32 {
        if self.embedded {
            nix::unistd::geteuid().as_raw()
        } else {
            binder::calling_uid()
        }
    }

    /// Checks the caller. Every method goes through here, but those that a listed app may call too:
    /// `lendMappings`, `lendMemory`, `lendFile`, `reportAnomaly` and `mark`.
    fn answer<T>(&self, method: &str, body: impl FnOnce(Caller) -> Result<T>) -> binder::Result<T> {
        let answered = self.shared.access.admit(self.calling_uid()).and_then(body);
        answered.map_err(|error| self.refuse(method, &error))
    }

    /// Any process that may profile itself may lend its own files.
    fn keep_lent(
        &self,
        method: &str,
        file: &ParcelFileDescriptor,
        keep: fn(&MapSources, u32, File) -> Result<()>,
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
        let arrived = clock::monotonic();
        let Shared { access, config: settings, .. } = &*self.shared;
        config::request(
            config,
            &settings.limits,
            access.requester(caller),
            access.gate(caller),
            arrived,
            &self.shared.sessions.sources,
        )
    }

    fn counts(&self, caller: Caller, id: i64, first_row: u64) -> Option<Page> {
        self.shared
            .sessions
            .counts
            .page(id, first_row)
            .filter(|page| caller.may_see(&page.manifest))
    }

    fn feed(&self, caller: Caller, id: i64) -> Option<Arc<LiveFeed>> {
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
        let to_dropbox = settings.store.dropbox;
        let requester = request.requester;
        let on_finished = move |ending: &Ending| announce(ending, to_dropbox, requester, callback);
        sessions.record(request, Box::new(on_finished))
    }

    /// Which ids are still recording. The store has their files a little before they end.
    fn recording(&self, caller: Caller) -> impl Fn(i64) -> bool + '_ {
        let Shared { sessions, anomalies, access, .. } = &*self.shared;
        let (running, recent) = sessions.snapshot();
        let requester = access.requester(caller);
        move |id| {
            let is_it = |manifest: &_| caller.may_see(manifest) && manifest.session_id() == id;
            running.iter().any(|session| is_it(&session.manifest))
                || (anomalies.incidents.is_pending(id, requester)
                    && !recent.iter().any(|ending| is_it(&ending.manifest)))
        }
    }

    /// What the caller may not see does not exist.
    fn finished(&self, caller: Caller, id: i64) -> Result<Stored> {
        let Shared { sessions, access, .. } = &*self.shared;
        if self.recording(caller)(id) {
            return Err(ErrorKind::Busy
                .because(format!("session {id} is still recording; wait, or stop it")));
        }
        let is_recovering = sessions.store.is_recovering(id);
        match sessions.store.get(id).filter(|stored| caller.may_see(&stored.manifest)) {
            Some(stored) => Ok(stored),
            // Whose it is will be known only once it has been read.
            None if is_recovering && !access.requester(caller).restricted => Err(ErrorKind::Busy
                .because(format!("capture {id} was interrupted and is being recovered; wait"))),
            None => Err(not_found(id)),
        }
    }

    fn open(&self, caller: Caller, id: i64) -> Result<File> {
        File::open(self.finished(caller, id)?.path).map_err(|error| match error.kind() {
            std::io::ErrorKind::NotFound => not_found(id),
            _ => ErrorKind::Storage
                .because(format!("cannot open capture {id}: {error}; check its owner and mode")),
        })
    }

    fn admit_system(&self, deed: &str) -> Result<()> {
        let uid = self.calling_uid();
        let refusal = || format!("uid {uid} may not {deed}; call as root or system");
        self.shared
            .access
            .is_system(uid)
            .then_some(())
            .ok_or_else(|| ErrorKind::PermissionDenied.because(refusal()))
    }

    fn visible_captures(&self, caller: Caller) -> Vec<Stored> {
        let mut captures = self.shared.sessions.store.list();
        let is_recording = self.recording(caller);
        captures.retain(|stored| caller.may_see(&stored.manifest) && !is_recording(stored.id));
        captures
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
                Some(session) => session.switch.stop(StopReason::Requested),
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
        self.answer("openCapture", |caller| self.open(caller, id).map(ParcelFileDescriptor::new))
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
        self.keep_lent("lendMappings", maps, MapSources::lend)
    }

    fn lendMemory(&self, memory: &ParcelFileDescriptor) -> binder::Result<()> {
        self.keep_lent("lendMemory", memory, MapSources::lend_memory)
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
            let breakdown = counting::breakdown(breakdown)?;
            let request = self.request(caller, config)?;
            if config.waitForStart {
                return Err(Error::invalid(
                    "only a recording can wait for its process; use record",
                ));
            }
            if request.targets.is_empty() {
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
        let anomalies = &self.shared.anomalies;
        anomalies.report(self.calling_uid(), anomaly).map_err(|error| {
            // Its caller hears of no refusal, and may report every frame.
            match (anomalies.refused_reports.fetch_add(1, Relaxed) + 1).is_power_of_two() {
                true => self.refuse("reportAnomaly", &error),
                false => parcels::status(&error),
            }
        })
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

    fn lendFile(&self, file: &ParcelFileDescriptor) -> binder::Result<()> {
        self.keep_lent("lendFile", file, MapSources::lend_file)
    }

    fn diagnose(&self) -> binder::Result<Vec<Finding>> {
        self.answer("diagnose", |caller| {
            let found = self.shared.doctor.examine(&self.shared, caller)?;
            Ok(found.into_iter().map(Diagnosis::parcel).collect())
        })
    }

    fn configure(&self, overrides: &str) -> binder::Result<()> {
        self.answer("configure", |_| {
            let Shared { anomalies, sessions, .. } = &*self.shared;
            self.admit_system("configure profilerd")?;
            self.shared.overrides.replace(
                overrides,
                |config| anomalies.check_room_for(config),
                |config| {
                    sessions.admission.set_budget(config.budget);
                    anomalies.configure(config);
                },
            )
        })
    }

    fn listen(
        &self,
        name: &str,
        listener: Option<&Strong<dyn ICaptureListener>>,
        after: i64,
    ) -> binder::Result<()> {
        self.answer("listen", |caller| self.set_listener(caller, name, listener, after))
    }

    fn getSummary(&self, id: i64) -> binder::Result<Vec<u8>> {
        self.answer("getSummary", |caller| self.summary(caller, id))
    }

    fn resetDeviceId(&self) -> binder::Result<()> {
        self.answer("resetDeviceId", |_| {
            self.admit_system("reset the device id")?;
            self.shared.sessions.store.reset_device_id()
        })
    }
}

impl Console for Service {
    fn dump_text(&self, out: &mut dyn Write) -> std::io::Result<()> {
        commands::dump(self, out).or_else(|failure| writeln!(out, "{failure}"))
    }

    #[cfg(soong)]
    fn run_command(&self, arguments: &[String], out: &mut dyn Write, err: &mut dyn Write) -> u8 {
        commands::run_command(self, arguments, out, err)
    }
}
