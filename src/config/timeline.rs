//! Settings for the timeline.

use super::parse::Checker;
use super::text_format::Fault;
use crate::model::proto::config as proto;
use crate::model::{Nanos, MILLISECOND, SECOND};

#[derive(Clone, Copy, Debug, PartialEq)]
pub struct TimelineConfig {
    pub enabled: bool,
    pub interval: Nanos,
    /// Zero for no polls.
    pub history_interval: Nanos,
}

impl Default for TimelineConfig {
    fn default() -> Self {
        Self { enabled: true, interval: 100 * MILLISECOND, history_interval: SECOND }
    }
}

impl Checker {
    pub(super) fn timeline(&self, given: &proto::Polling) -> Result<TimelineConfig, Fault> {
        let span = |name, millis, built_in| {
            let millis = self.number(&["timeline", name], millis, 20..=60_000)?;
            Ok(millis.map_or(built_in, |millis| millis * MILLISECOND))
        };
        let built_in = TimelineConfig::default();
        Ok(TimelineConfig {
            enabled: given.enabled.unwrap_or(built_in.enabled),
            interval: span("interval_ms", given.interval_ms, built_in.interval)?,
            history_interval: match given.history_interval_ms {
                Some(0) => 0,
                millis => span("history_interval_ms", millis, built_in.history_interval)?,
            },
        })
    }
}
