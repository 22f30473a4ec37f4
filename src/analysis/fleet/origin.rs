//! Which capture a file is, and where it came from.

use std::str::FromStr;

use chrono::{DateTime, NaiveDate};

use crate::model::proto::manifest::Manifest;
use crate::model::{Labels, Nanos};

/// The same for a capture, its copies and its summary.
#[derive(Clone, Debug, Default, PartialEq, Eq, PartialOrd, Ord, Hash)]
pub struct CaptureId(pub String);

#[derive(Clone, Default)]
pub struct Origin {
    pub capture: CaptureId,
    pub build: Option<String>,
    /// An older release's captures have only their boot to go by.
    pub device: Option<String>,
    pub model: Option<String>,
    pub app_version_code: Option<i64>,
    pub started_realtime: Option<Nanos>,
    pub trigger: Option<String>,
    pub process: Option<String>,
    pub labels: Labels,
}

impl Origin {
    pub fn of(manifest: &Manifest) -> Self {
        let Manifest { device, start, target, .. } = manifest;
        // Two devices do not start at one instant on both clocks.
        let capture = format!(
            "{:x}-{:x}-{}",
            start.realtime_ns(),
            start.monotonic_ns(),
            manifest.session_id()
        );
        Self {
            capture: CaptureId(capture),
            build: device.build_fingerprint.clone(),
            device: device.id.clone().or(device.boot_id.clone()),
            model: device.model.clone(),
            app_version_code: target.app_version_code,
            started_realtime: start.realtime_ns,
            trigger: manifest.trigger.clone(),
            process: target.name.clone(),
            labels: Labels::from_stored(&manifest.labels),
        }
    }

    /// In UTC.
    pub fn day(&self) -> Option<NaiveDate> {
        Some(DateTime::from_timestamp_nanos(self.started_realtime?.try_into().ok()?).date_naive())
    }

    pub fn value(&self, slice: &Slice) -> Option<String> {
        match slice {
            Slice::Build => self.build.clone(),
            Slice::Device => self.device.clone(),
            Slice::Model => self.model.clone(),
            Slice::AppVersion => self.app_version_code.map(|code| code.to_string()),
            Slice::Day => self.day().map(|day| day.to_string()),
            Slice::Trigger => self.trigger.clone(),
            Slice::Process => self.process.clone(),
            Slice::Label(key) => self.labels.0.get(key).cloned(),
        }
    }
}

#[derive(Clone, PartialEq, Eq)]
pub enum Slice {
    Build,
    Device,
    Model,
    AppVersion,
    Day,
    Trigger,
    Process,
    Label(String),
}

impl FromStr for Slice {
    type Err = &'static str;

    fn from_str(text: &str) -> Result<Self, Self::Err> {
        Ok(match &*text.trim().to_ascii_lowercase() {
            "" => return Err(
                "give build, device, model, app-version, day, trigger, process, or a label's key",
            ),
            "build" => Self::Build,
            "device" => Self::Device,
            "model" => Self::Model,
            "app-version" | "app_version" => Self::AppVersion,
            "day" => Self::Day,
            "trigger" => Self::Trigger,
            "process" => Self::Process,
            key => Self::Label(key.strip_prefix("label:").unwrap_or(key).into()),
        })
    }
}

impl Slice {
    /// A key for CSV and JSON, and a heading for text.
    pub fn column(&self) -> (&'static str, &'static str) {
        match self {
            Self::Build => ("build", "BUILD"),
            Self::Device => ("device", "DEVICE"),
            Self::Model => ("model", "MODEL"),
            Self::AppVersion => ("app_version_code", "VERSION"),
            Self::Day => ("day", "DAY"),
            Self::Trigger => ("trigger", "TRIGGER"),
            Self::Process => ("process", "PROCESS"),
            Self::Label(_) => ("label", "LABEL"),
        }
    }
}
