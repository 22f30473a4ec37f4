//! A capture that is being written. Nobody sees it until it is published.

use super::{eviction, remove, unwritable, Store, Stored, DRAFT, FINISHED};
use crate::model::proto::manifest::Manifest;
use crate::model::{lock, Error, ErrorKind, Result, KB, MB};
use crate::sys::disk;
use std::fs::{File, Permissions};
use std::os::unix::fs::{OpenOptionsExt, PermissionsExt};
use std::sync::Arc;

/// Enough for a capture with no samples.
const FIRST_RESERVATION: u64 = 16 * KB;

pub struct Draft {
    pub id: i64,
    /// Decides which captures it may evict.
    pub priority: u32,
    store: Arc<Store>,
    file: File,
    reserved_bytes: u64,
}

impl Store {
    pub fn take_id(&self) -> Result<i64> {
        let mut index = lock(&self.index);
        let next = format!("{}\n", index.last_id + 1);
        disk::overwrite(&self.root.join("last-id"), next.as_bytes())
            .map_err(|error| unwritable(&self.root, error))?;
        index.last_id += 1;
        Ok(index.last_id)
    }

    /// With `for_group`, the directory's group may read the capture. On Android that is shell.
    pub fn create(self: &Arc<Self>, for_group: bool, priority: u32) -> Result<Draft> {
        let fault = |error| unwritable(&self.root, error);
        let id = self.take_id()?;
        let file = File::options()
            .read(true)
            .write(true)
            .create_new(true)
            .mode(0o600)
            .open(self.path(id, DRAFT));
        let mut draft = Draft {
            id,
            priority,
            store: self.clone(),
            file: file.map_err(fault)?,
            reserved_bytes: 0,
        };
        if for_group {
            draft.file.set_permissions(Permissions::from_mode(0o640)).map_err(fault)?;
        }
        draft.reserve(FIRST_RESERVATION).map(|()| draft)
    }
}

impl Draft {
    pub fn file(&self) -> &File {
        &self.file
    }

    pub fn reserved_bytes(&self) -> u64 {
        self.reserved_bytes
    }

    pub fn fault(&self, error: std::io::Error) -> Error {
        unwritable(&self.store.root, error)
    }

    /// Makes sure that the file can grow to `bytes`, evicting the oldest captures if need be.
    pub fn reserve(&mut self, bytes: u64) -> Result<()> {
        let Some(more) = bytes.checked_sub(self.reserved_bytes).filter(|&more| more > 0) else {
            return Ok(());
        };
        let config = &self.store.config;
        let free = disk::free_bytes(&self.file).map_err(|error| self.fault(error))?;
        if free.saturating_sub(more) < config.keep_free_bytes {
            return Err(ErrorKind::Storage.because(format!(
                "only {} MB are free, and {} MB are to be kept free; make room, or lower store.keep_free_mb in the config",
                free / MB,
                config.keep_free_bytes / MB
            )));
        }
        let quota_is_full = |reserved: u64| reserved + more > config.quota_bytes;
        let mut index = lock(&self.store.index);
        let is_short = quota_is_full(index.reserved_bytes + index.stored_bytes());
        let evictable = if is_short {
            eviction::candidates(&index.captures, self.priority, config)
        } else {
            Vec::new()
        };
        let kept = index.captures.values().filter(|capture| !evictable.contains(&capture.id));
        if quota_is_full(index.reserved_bytes + kept.map(|capture| capture.bytes).sum::<u64>()) {
            return Err(ErrorKind::Storage.because(format!(
                "running sessions and graver captures fill the quota of {} KB; raise store.quota_mb in the config",
                config.quota_bytes / KB
            )));
        }
        // Before evicting, so that a full disk costs no capture.
        disk::preallocate(&self.file, bytes).map_err(|error| self.fault(error))?;
        for id in evictable {
            if quota_is_full(index.reserved_bytes + index.stored_bytes()) {
                index.evict(id);
            }
        }
        index.reserved_bytes += more;
        self.reserved_bytes = bytes;
        Ok(())
    }

    pub fn publish(mut self, manifest: Manifest) -> Result<Stored> {
        let (id, path) = (self.id, self.store.path(self.id, FINISHED));
        let bytes = self.file.metadata().map_err(|error| self.fault(error))?.len();
        disk::publish(&self.file, &self.store.path(id, DRAFT), &path)
            .map_err(|error| self.fault(error))?;
        let stored = Stored { id, path, bytes, manifest: Arc::new(manifest) };
        let mut index = lock(&self.store.index);
        index.reserved_bytes -= std::mem::take(&mut self.reserved_bytes);
        let surplus = (index.captures.len() + 1).saturating_sub(self.store.config.max_captures);
        let evictable = eviction::candidates(&index.captures, self.priority, &self.store.config);
        evictable.into_iter().take(surplus).for_each(|id| index.evict(id));
        index.captures.insert(id, stored.clone());
        Ok(stored)
    }
}

impl Drop for Draft {
    fn drop(&mut self) {
        // The next start clears up whatever this cannot.
        let _ = remove(&self.store.path(self.id, DRAFT));
        lock(&self.store.index).reserved_bytes -= self.reserved_bytes;
    }
}
