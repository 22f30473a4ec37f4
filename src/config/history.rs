//! Settings for history.

use super::parse::{trimmed, Checker};
use super::text_format::Fault;
use crate::model::proto::config as proto;

#[derive(Clone, Debug, PartialEq)]
pub struct HistoryConfig {
    pub seconds: u64,
    /// Zero for no system-wide history.
    pub system_wide_hz: u64,
    pub watches: Vec<String>,
    pub thread_names: Vec<String>,
    pub watch_cpu_wide: bool,
    pub watch_app_in_front: bool,
    pub watch_while_screen_off: bool,
    /// False on a user build that has not opted in. Only calls make watches there.
    pub is_allowed: bool,
}

impl HistoryConfig {
    pub const MAX_WATCHES: usize = 8;
}

impl Default for HistoryConfig {
    fn default() -> Self {
        let thread_names = ["RenderThread", "android.ui", "android.anim", "android.display"]
            .map(Into::into)
            .into();
        Self {
            seconds: 30,
            system_wide_hz: 0,
            watches: Vec::new(),
            thread_names,
            watch_cpu_wide: false,
            watch_app_in_front: false,
            watch_while_screen_off: false,
            is_allowed: true,
        }
    }
}

impl Checker {
    pub(super) fn history(
        &self,
        given: &proto::History,
        on_user_build: bool,
    ) -> Result<HistoryConfig, Fault> {
        let mut history = HistoryConfig {
            watch_cpu_wide: given.watch_cpu_wide(),
            watch_while_screen_off: given.watch_while_screen_off(),
            is_allowed: given.on_user_builds() || !on_user_build,
            ..HistoryConfig::default()
        };
        history.seconds = self
            .number(&["history", "seconds"], given.seconds, 1..=300)?
            .unwrap_or(history.seconds);
        let rate = self
            .number(&["history", "system_wide_hz"], given.system_wide_hz, 1..=1000)?
            .unwrap_or(99);
        let watches = self.watches(given)?;
        if !given.thread.is_empty() {
            history.thread_names = trimmed(&given.thread);
        }
        if history.is_allowed {
            history.system_wide_hz = if given.system_wide() { rate } else { 0 };
            history.watches = watches;
            history.watch_app_in_front = given.watch_app_in_front();
        }
        Ok(history)
    }

    /// An empty name stands for none.
    pub(super) fn watches(&self, given: &proto::History) -> Result<Vec<String>, Fault> {
        let mut names = trimmed(&given.watch);
        names.retain(|name| !name.is_empty());
        if names.len() > HistoryConfig::MAX_WATCHES {
            return Err(self.fault(
                &["history", "watch"],
                &format!("is given more than {} times; remove some", HistoryConfig::MAX_WATCHES),
            ));
        }
        Ok(names)
    }
}
