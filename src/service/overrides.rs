//! `configure`: the text that overrides the config file, and which is in force.

use crate::config::Config;
use crate::model::{lock, Result};
use crate::store::Store;
use crate::sys::thread::Turns;
use std::sync::{Arc, Mutex};

const FILE: &str = "overrides";

pub struct Overrides {
    /// The config file alone.
    base: Config,
    store: Arc<Store>,
    /// Empty if there are none.
    in_force: Mutex<String>,
    /// Why those that were stored are not.
    fault: Mutex<Option<String>>,
    changing: Turns,
}

impl Overrides {
    /// Also returns the config to start with. A new system image may no longer allow what was stored.
    pub fn load(base: Config, store: Arc<Store>) -> (Self, Config) {
        let text = String::from_utf8_lossy(&store.read_state(FILE)).into_owned();
        let overridden = base.with_overrides(&text);
        let fault = overridden
            .as_ref()
            .err()
            .map(|error| format!("the config file alone is in force: {error}"));
        fault.iter().for_each(|fault| log::error!("{fault}"));
        let in_force = Mutex::new(if fault.is_none() { text } else { String::new() });
        let config = overridden.unwrap_or_else(|_| base.clone());
        (
            Self { base, store, in_force, fault: Mutex::new(fault), changing: Turns::default() },
            config,
        )
    }

    /// `check` may refuse the new config, and `apply` puts it in force. After an error nothing has changed.
    pub fn replace(
        &self,
        text: &str,
        check: impl FnOnce(&Config) -> Result<()>,
        apply: impl FnOnce(&Config),
    ) -> Result<()> {
        let config = self.base.with_overrides(text)?;
        let text = if text.trim().is_empty() { "" } else { text };
        let _turn = self.changing.take();
        check(&config)?;
        self.store.save_state(FILE, text.into())?.wait_briefly().transpose()?;
        apply(&config);
        *lock(&self.in_force) = text.into();
        *lock(&self.fault) = None;
        log::info!("the config file is in force, with {} bytes of overrides", text.len());
        Ok(())
    }

    pub fn in_force(&self) -> String {
        lock(&self.in_force).clone()
    }

    pub fn warning(&self) -> Option<String> {
        lock(&self.fault).clone()
    }
}
