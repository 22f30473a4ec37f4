//! Puts the service together from its config, and shuts it down.

use super::access::Access;
use super::announce;
use super::doctor::Doctor;
use super::listeners::Listeners;
use super::methods::{Anomalies, Markers};
use super::overrides::Overrides;
use crate::config::Config;
use crate::model::{ErrorKind, Nanos, Result, SECOND};
use crate::perf::tracepoints::TracepointSource;
use crate::platform::advice::Advice;
use crate::pmu::{Counters, Lenders};
use crate::process::{Follower, MapSources};
use crate::session::{Admission, Sessions};
use crate::store::{FleetMember, Store, StoreHooks};
use crate::sys::{clock, procfs};
use crate::timeline::Timeline;
use crate::triggers;
use std::path::{Path, PathBuf};
use std::sync::Arc;
use std::time::{Duration, Instant};

/// What init allows all services when the device shuts down.
const SHUTDOWN_PATIENCE: Duration = Duration::from_secs(3);

#[derive(Clone)]
pub struct Service {
    pub(super) shared: Arc<Shared>,
    /// Where calls come from this process, and not through binder.
    pub(super) embedded: bool,
}

pub(super) struct Shared {
    /// As it was at the start.
    pub config: Config,
    pub overrides: Overrides,
    pub access: Arc<Access>,
    pub anomalies: Anomalies,
    pub markers: Markers,
    pub sessions: Arc<Sessions>,
    pub doctor: Doctor,
    pub listeners: Listeners,
    pub started: Nanos,
    pub warnings: Vec<String>,
}

pub struct Places<'a> {
    pub data_dir: &'a Path,
    /// Whether that outlives the process.
    pub is_lasting: bool,
    /// With none, counters are never borrowed.
    pub device_sysfs: Option<&'a Path>,
    /// In place of Android's.
    pub logd: Option<PathBuf>,
    /// In place of tracefs's `events/`.
    pub trace_events: Option<PathBuf>,
}

impl Service {
    /// `warnings` are shown in `status`.
    pub fn new(config: Config, places: Places, warnings: Vec<String>) -> Result<Self> {
        let Places { data_dir, is_lasting, device_sysfs, logd, trace_events } = places;
        Advice { build: config.access.build, tier: procfs::own_tier() }.install();
        let access = Arc::new(Access::new(config.access.clone()));
        let packages = access.clone();
        let member = FleetMember {
            config: config.fleet.clone(),
            app_versions: Box::new(move |uid, process| packages.app_version_code(uid, process)),
        };
        let hooks = StoreHooks {
            fleet: is_lasting.then_some(member),
            system_uids: access.hosts(),
            on_recovered: config.store.dropbox.then(|| announce::on_recovered(access.clone())),
        };
        let store = Store::new(data_dir, config.store.clone(), hooks);
        let open_lenders = |sysfs| Lenders::open(data_dir, sysfs, true);
        let lenders = match store.open().and_then(|()| device_sysfs.map(open_lenders).transpose()) {
            // Exiting would only make init start the daemon again, with nobody to ask why.
            Err(error) if error.kind == ErrorKind::Storage && config.access.build.is_some() => {
                log::error!("{error}");
                None
            }
            opened => opened?,
        };
        let (overrides, config) = Overrides::load(config, store.clone());
        let counters = Counters::new(lenders.flatten(), config.max_loan_seconds * SECOND)?;
        let checkpoint = config.checkpoint_dir.as_deref().unwrap_or(data_dir).join("processes");
        let keep =
            if config.history.system_wide_hz > 0 { config.history.seconds * SECOND } else { 0 };
        let follower = config.follow.then(|| Follower::start(checkpoint, keep)).transpose()?;
        let sysfs = device_sysfs.unwrap_or(Path::new("/sys"));
        let timeline = Timeline::new(config.timeline, sysfs, Arc::default());
        let sessions = Sessions::new(
            Admission::new(config.limits.sessions, config.budget),
            store,
            Arc::new(MapSources::new(follower)),
            counters,
            timeline.clone(),
            Arc::new(TracepointSource::new(trace_events)),
        );
        let on_captured = announce::on_captured(config.store.dropbox);
        let anomalies =
            Anomalies::start(&config, logd.clone(), access.clone(), sessions.clone(), on_captured)?;
        let markers = Markers::new(access.clone(), timeline);
        let started = clock::boottime();
        let doctor = Doctor::new(triggers::logd_socket(&config.triggers, logd));
        let shared = Shared {
            config,
            overrides,
            access,
            anomalies,
            markers,
            sessions,
            doctor,
            listeners: Listeners::default(),
            started,
            warnings,
        };
        Ok(Self { shared: Arc::new(shared), embedded: false })
    }

    #[cfg(feature = "host")]
    pub fn embedded(config: Config, data_dir: &Path) -> Result<Self> {
        // Of a daemon's config, only these mean anything to one recording.
        let Config { limits, budget, store, timeline, .. } = config;
        let config = Config { limits, budget, store, timeline, ..Config::default() };
        let places = Places {
            data_dir,
            is_lasting: false,
            device_sysfs: None,
            logd: None,
            trace_events: None,
        };
        Ok(Self { embedded: true, ..Self::new(config, places, Vec::new())? })
    }

    /// A bare `stop` allows only 200 ms, so what no later start could recover comes first: the
    /// process table, then sessions and automatic captures side by side.
    pub fn shut_down(&self) {
        let Shared { sessions, anomalies, .. } = &*self.shared;
        let deadline = Instant::now() + SHUTDOWN_PATIENCE;
        let time_left = || deadline.saturating_duration_since(Instant::now());
        sessions.close();
        anomalies.incidents.shut_down(Duration::ZERO);
        if let Some(follower) = &sessions.sources.follower {
            // It logs a failure.
            let _ = follower.save(time_left());
        }
        anomalies.incidents.shut_down(time_left());
        sessions.shut_down(time_left());
    }
}

#[cfg(all(test, feature = "host"))]
mod tests {
    use super::Service;

    /// Keeps each write apart.
    #[derive(Default)]
    struct Writes(Vec<String>);

    impl std::io::Write for Writes {
        fn write(&mut self, bytes: &[u8]) -> std::io::Result<usize> {
            self.0.push(String::from_utf8_lossy(bytes).into());
            Ok(bytes.len())
        }

        fn flush(&mut self) -> std::io::Result<()> {
            Ok(())
        }
    }

    #[test]
    fn cmd_writes_only_whole_lines() {
        let data_dir = tempfile::tempdir().unwrap();
        let service = Service::embedded(Default::default(), data_dir.path()).unwrap();
        let record = format!("record --duration 0.01 -p {}", std::process::id());
        for command in [&record, "status", "list", "cat 99", "no-such-verb"] {
            let words: Vec<_> = command.split(' ').map(String::from).collect();
            let mut out = Writes::default();
            let mut err = Writes::default();
            crate::commands::run_command(&service, &words, &mut out, &mut err);
            let writes = [out.0, err.0].concat();
            let is_whole = |write: &String| write.ends_with('\n');
            assert!(!writes.is_empty() && writes.iter().all(is_whole), "{command}: {writes:?}");
        }
    }
}
