//! The daemon's settings, validated once.

mod history;
mod limit;
mod parse;
mod timeline;
mod triggers;

pub use history::HistoryConfig;
pub use limit::Limit;
pub use timeline::TimelineConfig;
pub use triggers::{CpuHog, Extent, Pressure, Resource, Rule, TriggerConfig, ANY_KIND};

use crate::model::{printable_path, Build, ErrorKind, Result, MB};
use crate::platform::{properties, ON_ANDROID};
use std::io::Read;
use std::path::{Path, PathBuf};

const MAX_FILE_BYTES: u64 = 256 << 10;

#[derive(Clone, Debug, PartialEq)]
pub struct Config {
    pub limits: Limits,
    pub store: StoreConfig,
    pub access: AccessConfig,
    pub max_loan_seconds: u64,
    pub history: HistoryConfig,
    pub triggers: TriggerConfig,
    pub timeline: TimelineConfig,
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
        Self {
            limits: Limits {
                duration_seconds: Limit::new(10, 600),
                // A prime, so that samples do not keep step with a timer in the target.
                frequency_hz: Limit::new(997, 10_000),
                file_kb: Limit::new(scale * (32 << 10), scale * (128 << 10)),
                memory_mb: Limit::new(scale * 128, scale * 256),
                cpu_percent: Limit::new(50, 100),
                sessions: Limit::new(4, 6),
            },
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
                build: build_of_device(),
                packages_list: "/data/system/packages.list".into(),
            },
            max_loan_seconds: 600,
            history: HistoryConfig::default(),
            triggers: TriggerConfig::default(),
            timeline: TimelineConfig::default(),
            follow: ON_ANDROID,
            checkpoint_dir: None,
        }
    }
}

impl Config {
    pub fn read(path: &Path) -> Result<Self> {
        let name = printable_path(path);
        let refuse =
            |cause: String| ErrorKind::InvalidArgument.because(format!("config {name}{cause}"));
        let mut bytes = Vec::new();
        std::fs::File::open(path)
            .and_then(|file| file.take(MAX_FILE_BYTES + 1).read_to_end(&mut bytes))
            .map_err(|error| refuse(format!(" cannot be read: {error}; check the path")))?;
        if bytes.len() as u64 > MAX_FILE_BYTES {
            return Err(refuse(format!(" is over {} KB; check the path", MAX_FILE_BYTES >> 10)));
        }
        parse::parse(&String::from_utf8_lossy(&bytes))
            .map_err(|fault| refuse(format!(", line {}: {}", fault.line, fault.message)))
    }
}
