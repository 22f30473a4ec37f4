//! Offers finished captures to uploaders. Each has a thread of its own, so a slow one holds up nobody.

use super::parcels;
use crate::model::{lock, Error, ErrorKind, Result};
use crate::platform::binder::{ICaptureListener, Strong};
use crate::store::{OnFinished, Store};
use std::collections::HashMap;
use std::sync::mpsc::{sync_channel, Receiver, RecvTimeoutError};
use std::sync::{Arc, Mutex};
use std::time::Duration;

/// As many again may have been replaced, and still be in their last call.
const MAX_LISTENERS: usize = 8;
const MAX_NAME_BYTES: usize = 64;
const RETRY: Duration = Duration::from_secs(60);
/// A capture is in the store a moment before its session has ended.
const ENDING_POLL: Duration = Duration::from_millis(10);

#[derive(Clone, PartialEq, Eq, Hash)]
pub struct ListenerName {
    pub uid: u32,
    pub name: String,
}

/// Dropping it ends its thread.
struct Subscription {
    _wake: Arc<OnFinished>,
    /// Shared with the thread while that runs.
    life: Arc<()>,
}

#[derive(Default)]
pub struct Listeners {
    by_name: Mutex<HashMap<ListenerName, Subscription>>,
    /// Each thread holds it.
    threads: Arc<()>,
}

pub struct Delivery {
    pub listener: Strong<dyn ICaptureListener>,
    pub after: i64,
    pub store: Arc<Store>,
    /// By id.
    pub is_recording: Box<dyn Fn(i64) -> bool + Send>,
}

impl Listeners {
    pub fn replace(&self, name: ListenerName, delivery: Option<Delivery>) -> Result<()> {
        if name.name.len() > MAX_NAME_BYTES {
            return Err(Error::invalid(format!(
                "a listener's name has at most {MAX_NAME_BYTES} bytes"
            )));
        }
        let Some(delivery) = delivery else {
            lock(&self.by_name).remove(&name);
            return Ok(());
        };
        let (wake, woken) = sync_channel(1);
        // If it is full, the thread will look anyway.
        let wake: Arc<OnFinished> = Arc::new(move || _ = wake.try_send(()));
        delivery.store.subscribe(&wake);
        let life = Arc::new(());
        let mut by_name = lock(&self.by_name);
        by_name.retain(|_, known| Arc::strong_count(&known.life) > 1);
        let has_room = by_name.len() < MAX_LISTENERS || by_name.contains_key(&name);
        if !has_room || Arc::strong_count(&self.threads) > 2 * MAX_LISTENERS {
            let why = format!("there are {MAX_LISTENERS} listeners; remove one, or reuse its name");
            return Err(ErrorKind::Busy.because(why));
        }
        let held = [life.clone(), self.threads.clone()];
        let uid = name.uid;
        by_name.insert(name, Subscription { _wake: wake, life });
        drop(by_name);
        let serve = move || {
            if let Err(status) = delivery.run(&woken) {
                log::warn!("dropped a listener of uid {uid}: {status}");
            }
            drop(held);
        };
        crate::sys::thread::spawn("listener", serve).map(drop)
    }
}

impl Delivery {
    fn run(mut self, woken: &Receiver<()>) -> crate::platform::binder::Result<()> {
        let mut patience = Some(Duration::ZERO);
        loop {
            let is_removed = match patience {
                Some(patience) => {
                    woken.recv_timeout(patience) == Err(RecvTimeoutError::Disconnected)
                }
                None => woken.recv().is_err(),
            };
            // A wakeup that was still queued would hide it.
            if is_removed || woken.try_recv() == Err(std::sync::mpsc::TryRecvError::Disconnected) {
                return Ok(());
            }
            patience = match self.store.next_finished(self.after) {
                None => None,
                Some(stored) if (self.is_recording)(stored.id) => Some(ENDING_POLL),
                Some(stored) if self.listener.onCapture(&parcels::in_full(&stored))? => {
                    self.after = stored.sequence();
                    Some(Duration::ZERO)
                }
                Some(_) => Some(RETRY),
            };
        }
    }
}
