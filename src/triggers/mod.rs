//! Where triggers come from, and which of them deserve a capture.

mod anr;
mod budget;
mod cpu_hog;
#[cfg(all(feature = "internals", feature = "host"))]
pub mod fuzz;
mod log_dump;
mod log_entry;
mod logd;
mod pressure;
mod rules;
mod state;

pub use budget::{Budgets, Spender};
pub use log_dump::LogDump;
pub use rules::{rule_for, Suppression};
pub use state::{SourceName, SourceState};

use crate::config::{CpuHog, TriggerConfig};
use crate::model::{lock, Result, Trigger};
use crate::platform::screen::Screen;
use std::collections::BTreeMap;
use std::path::PathBuf;
use std::sync::{Arc, Mutex};

const ANDROID_LOGD: &str = "/dev/socket/logdr";

/// How each source is doing.
pub type SourceStates = Arc<Mutex<BTreeMap<SourceName, SourceState>>>;

/// Is given the app's pid.
pub type OnAppInFront = Box<dyn Fn(u32) + Send>;

/// A source's way to the rest of the daemon.
struct Outlet {
    name: SourceName,
    states: SourceStates,
    submit: Arc<dyn Fn(Trigger) + Send + Sync>,
}

impl Outlet {
    fn set_state(&self, state: SourceState) {
        if lock(&self.states).insert(self.name, state.clone()).as_ref() != Some(&state) {
            log::info!("trigger source {}: {state}", self.name);
        }
    }
}

/// Where the log is read, if it is.
pub fn logd_socket(config: &TriggerConfig, given: Option<PathBuf>) -> Option<PathBuf> {
    given.or(config.logd.then(|| ANDROID_LOGD.into()))
}

/// Starts a thread for each source that is configured. Each runs, and reconnects, for good.
pub fn start_sources(
    config: &TriggerConfig,
    logd: Option<PathBuf>,
    screen: Arc<Screen>,
    submit: Arc<dyn Fn(Trigger) + Send + Sync>,
    on_app_in_front: OnAppInFront,
    on_short_memory: Arc<dyn Fn() + Send + Sync>,
) -> Result<SourceStates> {
    let states = SourceStates::default();
    let start = |name: SourceName, run: Box<dyn FnOnce(&Outlet) + Send>| {
        let outlet = Outlet { name, states: states.clone(), submit: submit.clone() };
        crate::sys::thread::spawn(name.to_string(), move || run(&outlet)).map(drop)
    };
    if let Some(socket) = logd_socket(config, logd) {
        let reader = logd::LogReader::new(socket, config.refresh_hz, screen, on_app_in_front);
        start(SourceName::Logd, Box::new(move |outlet| reader.run(outlet)))?;
    }
    for threshold in config.pressures.iter().cloned() {
        let name = SourceName::Pressure(threshold.resource, threshold.extent);
        let on_short_memory = on_short_memory.clone();
        start(name, Box::new(move |outlet| pressure::run(&threshold, outlet, &*on_short_memory)))?;
    }
    if let Some(CpuHog { percent, span }) = config.cpu_hog {
        start(SourceName::CpuShare, Box::new(move |outlet| cpu_hog::run(percent, span, outlet)))?;
    }
    Ok(states)
}
