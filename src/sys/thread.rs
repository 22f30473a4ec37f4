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

/// Lets one thread at a time do a slow job, with what only that job needs. Unlike a lock it guards
/// nothing that others read, so only a thread that wants to do the same job ever waits for it.
#[derive(Default)]
pub struct Turns<T = ()>(Mutex<T>);

impl<T> Turns<T> {
    pub const fn new(tools: T) -> Self {
        Self(Mutex::new(tools))
    }

    pub fn take(&self) -> MutexGuard<'_, T> {
        lock(&self.0)
    }
}
