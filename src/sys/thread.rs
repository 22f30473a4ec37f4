//! Starts the daemon's threads, and lets them take turns.

use crate::model::{lock, Error, Result};
use std::sync::{Mutex, MutexGuard};
use std::thread::{Builder, JoinHandle};

pub fn spawn<T: Send + 'static>(
    name: impl Into<String>,
    run: impl FnOnce() -> T + Send + 'static,
) -> Result<JoinHandle<T>> {
    Builder::new().name(name.into()).spawn(run).map_err(|error| Error::exhausted("a thread", error))
}

/// Closing a perf event waits for every CPU to pass through the scheduler, and the caller need
/// not. If there is no thread to be had, they are closed here.
pub fn close_later(events: impl Send + 'static) {
    let _ = spawn("close", move || drop(events));
}

/// Lets one thread at a time do a slow job. Unlike a lock it guards no data, so only a thread that
/// wants to do the same job ever waits for it.
#[derive(Default)]
pub struct Turns(Mutex<()>);

impl Turns {
    pub fn take(&self) -> MutexGuard<'_, ()> {
        lock(&self.0)
    }
}
