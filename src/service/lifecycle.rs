//! Puts the service together from its config, and shuts it down.

use super::access::Access;
use super::announce;
use super::anomalies::Anomalies;
use super::markers::Markers;
use crate::config::Config;
use crate::model::{Nanos, Result, SECOND};
use crate::pmu::Lenders;
use crate::sampler::{Follower, MapSources};
use crate::session::{screen_is_off, Counters, Sessions};
use crate::store::Store;
use crate::sys::clock;
use crate::timeline::Timeline;
use std::path::{Path, PathBuf};
use std::sync::Arc;
use std::time::Duration;

/// init kills a service that takes much longer to stop.
const SHUTDOWN_PATIENCE: Duration = Duration::from_secs(3);

#[derive(Clone)]
pub struct Service {
    pub(super) shared: Arc<Shared>,
    /// Where calls come from this process, and not through binder.
    pub(super) embedded: bool,
}

pub(super) struct Shared {
    pub config: Config,
    pub access: Arc<Access>,
    pub anomalies: Anomalies,
    pub markers: Markers,
    pub sessions: Arc<Sessions>,
    pub started: Nanos,
    pub warnings: Vec<String>,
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
        let access = Arc::new(Access::new(config.access.clone()));
        let on_captured = announce::on_captured(config.store.dropbox);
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
}
