//! Which of a fleet's captures to keep.

use chrono::NaiveDate;
use wildmatch::WildMatch;

use super::Slice;
use crate::analysis::explained::Explained;
use crate::model::MILLISECOND;

/// A capture must pass each kind of filter, and any one of a kind will do.
#[derive(Clone, Default, clap::Args)]
#[command(next_help_heading = "Filters")]
pub struct Selection {
    /// Keep this build's captures. Each filter may be repeated, and may have * and ?
    #[arg(long, value_name = "FINGERPRINT")]
    build: Vec<String>,
    /// Keep this device's
    #[arg(long, value_name = "ID")]
    device: Vec<String>,
    /// Keep this model's
    #[arg(long, value_name = "NAME")]
    model: Vec<String>,
    /// Keep the stalls of this process
    #[arg(short, long, value_name = "NAME")]
    process: Vec<String>,
    /// Keep this version of the app
    #[arg(long, value_name = "CODE")]
    app_version: Vec<String>,
    /// Keep this kind of trigger, such as jank or anr
    #[arg(long, value_name = "KIND")]
    trigger: Vec<String>,
    /// Keep those with this label
    #[arg(long, value_name = "KEY=VALUE", value_parser = label)]
    label: Vec<WantedLabel>,
    /// Keep the causes that have this in their words
    #[arg(long, value_name = "TEXT")]
    cause: Vec<String>,
    /// Keep those from this day on, in UTC
    #[arg(long, value_name = "YYYY-MM-DD")]
    since: Option<NaiveDate>,
    /// Keep those up to the end of this day
    #[arg(long, value_name = "YYYY-MM-DD")]
    until: Option<NaiveDate>,
    /// Keep the stalls of at least this length
    #[arg(long, value_name = "MS")]
    min_ms: Option<u32>,
}

#[derive(Clone)]
struct WantedLabel {
    key: String,
    value: String,
}

fn label(text: &str) -> Result<WantedLabel, &'static str> {
    let (key, value) = text.split_once('=').ok_or("give KEY=VALUE")?;
    Ok(WantedLabel { key: key.trim().to_ascii_lowercase(), value: value.into() })
}

fn passes<'a>(patterns: impl IntoIterator<Item = &'a String>, value: Option<String>) -> bool {
    let mut patterns = patterns.into_iter().peekable();
    patterns.peek().is_none()
        || value
            .is_some_and(|it| patterns.any(|pattern| WildMatch::new(pattern.trim()).matches(&it)))
}

impl Selection {
    pub fn keeps(&self, capture: &Explained) -> bool {
        let origin = &capture.origin;
        let by_slice = [
            (Slice::Build, &self.build),
            (Slice::Device, &self.device),
            (Slice::Model, &self.model),
            (Slice::Process, &self.process),
            (Slice::AppVersion, &self.app_version),
            (Slice::Trigger, &self.trigger),
        ];
        let has_label = |wanted: &WantedLabel| {
            let values = self.label.iter().filter(|it| it.key == wanted.key).map(|it| &it.value);
            passes(values, origin.labels.0.get(&wanted.key).cloned())
        };
        let causes: Vec<_> = self.cause.iter().map(|text| format!("*{}*", text.trim())).collect();
        by_slice.iter().all(|(slice, patterns)| passes(*patterns, origin.value(slice)))
            && self.label.iter().all(has_label)
            && (causes.is_empty() || passes(&causes, Some(capture.cause())))
            && self.since.is_none_or(|since| origin.day().is_some_and(|day| day >= since))
            && self.until.is_none_or(|until| origin.day().is_some_and(|day| day <= until))
            && capture.explanation.stall.length()
                >= u64::from(self.min_ms.unwrap_or(0)) * MILLISECOND
    }
}
