//! A capture that is being written. Nobody sees it until it is published.

use super::{eviction, remove, unwritable, Store, Stored, FINISHED};
use crate::capture::{Layout, Names};
use crate::model::proto::manifest::Manifest;
use crate::model::{lock, Error, ErrorKind, Result, KB};
use crate::sys::disk;
use std::fs::{File, Permissions};
use std::io;
use std::os::unix::fs::{FileExt, MetadataExt, OpenOptionsExt, PermissionsExt};
use std::path::PathBuf;
use std::sync::Arc;

/// Enough for a capture with no samples.
const FIRST_RESERVATION: u64 = 16 * KB;

/// The suffixes of a draft's two files.
#[derive(Clone, Copy)]
pub(super) struct Pair {
    pub data: &'static str,
    pub journal: &'static str,
}

const MAIN: Pair = Pair { data: ".partial", journal: ".journal" };
const EARLY: Pair = Pair { data: ".early.partial", journal: ".early.journal" };
pub(super) const PAIRS: [Pair; 2] = [EARLY, MAIN];

pub struct Draft {
    pub id: i64,
    /// Decides which captures it may evict.
    pub priority: u32,
    store: Arc<Store>,
    pair: Pair,
    file: File,
    /// Made with its first entry, so that the start of a session does not wait for it.
    journal: Option<File>,
    journal_bytes: u64,
    /// For each of the two files.
    reserved_bytes: u64,
    reserved_for_journal: u64,
    are_names_synced: bool,
}

fn create_private(path: PathBuf) -> io::Result<File> {
    File::options().read(true).write(true).create_new(true).mode(0o600).open(path)
}

impl Store {
    pub fn take_id(self: &Arc<Self>) -> Result<i64> {
        self.open()?;
        let mut index = lock(&self.index);
        let next = format!("{}\n", index.last_id + 1);
        disk::overwrite(&self.root.join("last-id"), next.as_bytes())
            .map_err(|error| unwritable(&self.root, error))?;
        index.last_id += 1;
        Ok(index.last_id)
    }

    /// With `for_group`, the directory's group may read the capture. On Android that is shell.
    pub fn create(self: &Arc<Self>, for_group: bool, priority: u32) -> Result<Draft> {
        self.create_as(self.take_id()?, MAIN, if for_group { 0o640 } else { 0o600 }, priority)
    }

    fn create_as(self: &Arc<Self>, id: i64, pair: Pair, mode: u32, priority: u32) -> Result<Draft> {
        let fault = |error| unwritable(&self.root, error);
        let mut draft =
            self.draft(id, pair, create_private(self.path(id, pair.data)).map_err(fault)?);
        draft.priority = priority;
        draft.file.set_permissions(Permissions::from_mode(mode)).map_err(fault)?;
        draft.reserve(FIRST_RESERVATION).map(|()| draft)
    }

    fn draft(self: &Arc<Self>, id: i64, pair: Pair, file: File) -> Draft {
        Draft {
            id,
            priority: 0,
            store: self.clone(),
            pair,
            file,
            journal: None,
            journal_bytes: 0,
            reserved_bytes: 0,
            reserved_for_journal: 0,
            are_names_synced: false,
        }
    }

    /// Takes over what a dead daemon was writing, with the room that it had set aside.
    pub(super) fn adopt(self: &Arc<Self>, id: i64, pair: Pair) -> Option<Draft> {
        let paths = [pair.data, pair.journal].map(|suffix| self.path(id, suffix));
        let open = |path: &PathBuf| {
            let found = path.symlink_metadata().ok().filter(|found| found.is_file())?;
            let file = File::options().read(true).write(true).open(path).ok()?;
            Some((file, found.len().max(found.blocks() * 512)))
        };
        let Some(((file, bytes), (journal, journal_bytes))) = open(&paths[0]).zip(open(&paths[1]))
        else {
            if paths[0].exists() {
                log::warn!("dropped the unfinished capture {id}: it has no journal");
            }
            paths.iter().for_each(|path| drop(remove(path)));
            return None;
        };
        let mut draft = self.draft(id, pair, file);
        draft.journal = Some(journal);
        draft.journal_bytes = journal_bytes;
        draft.reserved_bytes = bytes;
        draft.reserved_for_journal = journal_bytes;
        lock(&self.index).reserved_bytes += bytes + journal_bytes;
        Some(draft)
    }
}

impl Draft {
    /// A second draft of the same capture. Recovery publishes whichever holds more.
    pub fn early_copy(&self) -> Result<Self> {
        let mode = self.file.metadata().map_err(|error| self.fault(error))?.mode() & 0o777;
        self.store.create_as(self.id, EARLY, mode, self.priority)
    }

    pub(super) fn file(&self) -> &File {
        &self.file
    }

    pub(super) fn journal(&self) -> Option<&File> {
        self.journal.as_ref()
    }

    /// Writes records at `at`, and their entry in the journal, and keeps `spare` bytes free
    /// after them.
    pub fn append(&mut self, at: u64, records: &[u8], entry: &[u8], spare: u64) -> Result<()> {
        let journal_at = self.journal_bytes;
        self.journal_bytes += entry.len() as u64;
        let written = self.reserve(at + records.len() as u64 + spare).and_then(|()| {
            let mut write = || {
                self.file.write_all_at(records, at)?;
                let journal = match self.journal.take() {
                    Some(journal) => journal,
                    None => create_private(self.store.path(self.id, self.pair.journal))?,
                };
                self.journal.insert(journal).write_all_at(entry, journal_at)
            };
            write().map_err(|error| self.fault(error))
        });
        written.inspect_err(|_| self.journal_bytes = journal_at)
    }

    /// What has been appended will outlive a power cut.
    pub fn sync(&mut self) -> io::Result<()> {
        self.file.sync_data()?;
        self.journal.iter().try_for_each(File::sync_data)?;
        if !std::mem::replace(&mut self.are_names_synced, true) {
            disk::sync_name(&self.store.path(self.id, self.pair.data))?;
        }
        Ok(())
    }

    pub fn fault(&self, error: io::Error) -> Error {
        unwritable(&self.store.root, error)
    }

    /// Makes sure that the file can grow to `bytes`, evicting the oldest captures if need be.
    pub fn reserve(&mut self, bytes: u64) -> Result<()> {
        let bytes = bytes.max(self.reserved_bytes);
        let for_journal = self.journal_bytes.max(self.reserved_for_journal);
        let more = bytes + for_journal - self.reserved_bytes - self.reserved_for_journal;
        if more == 0 {
            return Ok(());
        }
        let config = &self.store.config;
        self.store.check_free_space(&self.file, more)?;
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
                "running sessions and graver captures fill the quota of {} KB; raise \
                 store.quota_mb in the config",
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
        self.reserved_for_journal = for_journal;
        Ok(())
    }

    /// Adds the feature sections to the records that end at `data_end`, and publishes the capture.
    pub fn finish(
        mut self,
        layout: &Layout,
        data_end: u64,
        names: &Names,
        mut manifest: Manifest,
    ) -> Result<Stored> {
        let max_bytes = manifest.settings.max_file_bytes.unwrap_or(u64::MAX);
        // If the store has no more room, fewer names are kept.
        let _ =
            self.reserve(max_bytes.min(data_end + names.section_bytes(&layout.events, &manifest)));
        layout
            .finish(&self.file, data_end, names, &mut manifest, self.reserved_bytes.min(max_bytes))
            .map_err(|error| self.fault(error))?;
        // The index keeps each manifest in memory.
        manifest.timeline.clear();
        self.publish(manifest)
    }

    pub(super) fn publish(mut self, manifest: Manifest) -> Result<Stored> {
        let id = self.id;
        let path = self.store.path(self.id, FINISHED);
        let bytes = self.file.metadata().map_err(|error| self.fault(error))?.len();
        // So that a power cut leaves it whole or unnamed.
        self.file.sync_all().map_err(|error| self.fault(error))?;
        let mut index = lock(&self.store.index);
        // First, so that a kill cannot leave one too many.
        let surplus = (index.captures.len() + 1).saturating_sub(self.store.config.max_captures);
        let evictable = eviction::candidates(&index.captures, self.priority, &self.store.config);
        evictable.into_iter().take(surplus).for_each(|id| index.evict(id));
        std::fs::rename(self.store.path(id, self.pair.data), &path).map_err(|it| self.fault(it))?;
        index.reserved_bytes -= std::mem::take(&mut self.reserved_bytes);
        let stored = Stored { id, path, bytes, manifest: Arc::new(manifest) };
        index.captures.insert(id, stored.clone());
        index.recovering.remove(&id);
        drop(index);
        // If this fails, the capture is there all the same.
        let _ = disk::sync_name(&stored.path);
        Ok(stored)
    }
}

impl Drop for Draft {
    fn drop(&mut self) {
        // The next start clears up whatever this cannot.
        for suffix in [self.pair.journal, self.pair.data] {
            let _ = remove(&self.store.path(self.id, suffix));
        }
        lock(&self.store.index).reserved_bytes -= self.reserved_bytes + self.reserved_for_journal;
    }
}
