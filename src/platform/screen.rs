//! Whether anyone could see a stall.

use super::properties;
use crate::model::lock;
use std::sync::{Arc, Mutex};

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum ScreenState {
    On,
    /// Or dozing.
    Off,
}

/// The main display. Only the log tells of it alone.
#[derive(Default)]
pub struct Screen {
    logged: Mutex<Option<ScreenState>>,
    listeners: Mutex<Vec<Arc<dyn Fn() + Send + Sync>>>,
}

impl Screen {
    /// None when the log is not being read, and a change could be missed.
    pub fn set_logged(&self, state: Option<ScreenState>) {
        if std::mem::replace(&mut *lock(&self.logged), state) != state {
            let listeners = lock(&self.listeners).clone();
            listeners.iter().for_each(|listener| listener());
        }
    }

    /// It is called when the log tells of a change, for good, and must not wait.
    pub fn listen(&self, listener: impl Fn() + Send + Sync + 'static) {
        lock(&self.listeners).push(Arc::new(listener));
    }

    pub fn is_off(&self) -> bool {
        lock(&self.logged).or_else(state_of_last_changed_display) == Some(ScreenState::Off)
    }
}

/// Every display sets this property, so it is right only on a device that has one.
fn state_of_last_changed_display() -> Option<ScreenState> {
    const ON: &str = "2";
    let state = properties::get(c"debug.tracing.screen_state")?;
    Some(if state == ON { ScreenState::On } else { ScreenState::Off })
}
