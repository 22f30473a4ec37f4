//! The daemon's settings, validated once.

mod history;
mod limit;
mod overrides;
mod parse;
mod text_format;
mod timeline;
mod triggers;

pub use history::HistoryConfig;
pub use limit::Limit;
pub use timeline::TimelineConfig;
pub use triggers::{CpuHog, Extent, Pressure, Resource, Rule, TriggerConfig, ANY_KIND};

use crate::model::{printable_path, Build, Error, Labels, Result, MB};
use crate::platform::{properties, ON_ANDROID};
use std::io::Read;
use std::path::{Path, PathBuf};

const MAX_FILE_BYTES: u64 = 256 << 10;

#[derive(Clone, Debug, PartialEq)]
pub struct Config {
    pub limits: Limits,
    pub budget: DaemonBudget,
    pub override_ceilings: overrides::OverrideCeilings,
    pub store: StoreConfig,
    pub access: AccessConfig,
    pub max_loan_seconds: u64,
    pub history: HistoryConfig,
    pub triggers: TriggerConfig,
    pub timeline: TimelineConfig,
    pub fleet: FleetConfig,
    pub follow: bool,
    pub checkpoint_dir: Option<PathBuf>,
}

#[derive(Clone, Debug, PartialEq)]
pub struct Limits {
    pub duration_seconds: Limit,
    pub frequency_hz: Limit,
    pub file_kb: Limit,
    pub memory_mb: Limit,
    pub cpu_percent: Limit,
    pub sessions: Limit,
    pub calls_per_second: Limit,
}

/// For the daemon as a whole.
#[derive(Clone, Copy, Debug, PartialEq)]
pub struct DaemonBudget {
    pub memory_bytes: u64,
    /// Of one core.
    pub cpu_percent: u64,
}

impl DaemonBudget {
    const MAX: Self = Self { memory_bytes: (1 << 20) * MB, cpu_percent: 100_000 };

    /// Room for history, and for one session that takes all that it may.
    fn around(limits: &Limits) -> Self {
        let history_mb = 128;
        let sessions = if ON_ANDROID { 1 } else { limits.sessions.ceiling };
        Self {
            memory_bytes: (history_mb + limits.memory_mb.ceiling) * MB,
            cpu_percent: 10 + sessions * limits.cpu_percent.ceiling,
        }
    }
}

#[derive(Clone, Debug, PartialEq)]
pub struct StoreConfig {
    pub quota_bytes: u64,
    pub max_captures: usize,
    pub keep_free_bytes: u64,
    pub dropbox: bool,
}

#[derive(Clone, Debug, PartialEq)]
pub struct AccessConfig {
    pub allow_uids: Vec<u32>,
    pub allow_packages: Vec<String>,
    pub never_profile: Vec<String>,
    /// None off Android, unless the config stands in for it.
    pub build: Option<Build>,
    pub packages_list: PathBuf,
}

#[derive(Clone, Debug, Default, PartialEq)]
pub struct FleetConfig {
    pub labels: Labels,
    /// These two stand in for Android's.
    pub build: Option<String>,
    pub model: Option<String>,
}

fn parse_build(name: &str) -> Option<Build> {
    match name.trim().to_ascii_lowercase().as_str() {
        "user" => Some(Build::User),
        "userdebug" | "eng" => Some(Build::Debuggable),
        _ => None,
    }
}

/// A device that does not say is treated as a user's.
fn build_of_device() -> Option<Build> {
    let named = properties::get(c"ro.build.type").and_then(|name| parse_build(&name));
    ON_ANDROID.then(|| named.unwrap_or(Build::User))
}

impl Default for Config {
    fn default() -> Self {
        // A workstation has larger programs than a phone, and more room.
        let scale = if ON_ANDROID { 1 } else { 4 };
        let limits = Limits {
            duration_seconds: Limit::new(10, 600),
            // A prime, so that samples do not keep step with a timer in the target.
            frequency_hz: Limit::new(997, 10_000),
            file_kb: Limit::new(scale * (32 << 10), scale * (128 << 10)),
            memory_mb: Limit::new(scale * 128, scale * 256),
            cpu_percent: Limit::new(50, 100),
            sessions: Limit::new(4, 6),
            calls_per_second: Limit::new(scale * 50_000, scale * 500_000),
        };
        let build = build_of_device();
        Self {
            budget: DaemonBudget::around(&limits),
            override_ceilings: Default::default(),
            limits,
            store: StoreConfig {
                quota_bytes: scale * 256 * MB,
                max_captures: 100,
                keep_free_bytes: if ON_ANDROID { 512 * MB } else { 16 * MB },
                dropbox: false,
            },
            access: AccessConfig {
                allow_uids: Vec::new(),
                allow_packages: Vec::new(),
                never_profile: Vec::new(),
                build,
                packages_list: "/data/system/packages.list".into(),
            },
            max_loan_seconds: 600,
            history: HistoryConfig {
                is_allowed: build != Some(Build::User),
                ..HistoryConfig::default()
            },
            triggers: TriggerConfig::default(),
            timeline: TimelineConfig::default(),
            fleet: FleetConfig::default(),
            follow: ON_ANDROID,
            checkpoint_dir: None,
        }
    }
}

impl Config {
    pub fn read(path: &Path) -> Result<Self> {
        let text = Self::read_text(path, MAX_FILE_BYTES)?;
        parse::parse(&text)
            .map_err(|fault| refusal(path, format!(", line {}: {}", fault.line, fault.message)))
    }

    pub fn read_text(path: &Path, max_bytes: u64) -> Result<String> {
        let mut bytes = Vec::new();
        std::fs::File::open(path)
            .and_then(|file| file.take(max_bytes + 1).read_to_end(&mut bytes))
            .map_err(|error| refusal(path, format!(" cannot be read: {error}; check the path")))?;
        if bytes.len() as u64 > max_bytes {
            return Err(refusal(path, format!(" is over {} KB; check the path", max_bytes >> 10)));
        }
        Ok(String::from_utf8_lossy(&bytes).into())
    }
}

fn refusal(path: &Path, cause: String) -> Error {
    Error::invalid(format!("config {}{cause}", printable_path(path)))
}
