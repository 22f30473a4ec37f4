//! A capture that is being written. Nobody sees it until it is published.

use super::eviction::{Party, Room};
use super::index::summary_of;
use super::{remove, unwritable, Store, Stored, FINISHED};
use crate::capture::{Layout, Names};
use crate::model::proto::manifest::Manifest;
use crate::model::{lock, Error, ErrorKind, Result, KB};
use crate::sys::disk;
use crate::sys::errands::{self, Errand};
use std::fs::{File, Permissions};
use std::io::{self, Seek};
use std::os::unix::fs::{FileExt, MetadataExt, OpenOptionsExt, PermissionsExt};
use std::path::PathBuf;
use std::sync::Arc;

/// Enough for a capture with no samples.
const FIRST_RESERVATION: u64 = 16 * KB;
const ONE_PLACE: Room = Room { bytes: 0, captures: 1 };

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
    party: Party,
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

#[derive(Clone, Copy)]
pub struct DraftOwner {
    pub uid: u32,
    /// Whether the directory's group may read the capture. On Android that is shell.
    pub is_for_group: bool,
}

/// A draft whose file a slow disk may not have made yet.
pub struct PendingDraft {
    pub id: i64,
    making: Making,
}

enum Making {
    Done(Draft),
    UnderWay(Errand<Draft>),
    Failed(Error),
}

impl PendingDraft {
    /// For as long as the disk takes.
    pub fn wait(self) -> Result<Draft> {
        match self.making {
            Making::Done(draft) => Ok(draft),
            Making::UnderWay(errand) => errand.wait(),
            Making::Failed(error) => Err(error),
        }
    }

    /// Like `wait`, for one who will ask again.
    pub fn made(&mut self) -> Result<&mut Draft> {
        if let Making::UnderWay(errand) = &self.making {
            self.making = errand.wait().map_or_else(Making::Failed, Making::Done);
        }
        match &mut self.making {
            Making::Done(draft) => Ok(draft),
            Making::Failed(error) => Err(error.clone()),
            Making::UnderWay(_) => Err(errands::stalled()),
        }
    }
}

impl From<Draft> for PendingDraft {
    fn from(draft: Draft) -> Self {
        Self { id: draft.id, making: Making::Done(draft) }
    }
}

/// How large a draft's files may grow, together.
pub struct DraftRoom {
    pub without_evicting: u64,
    pub at_most: u64,
}

impl Store {
    /// Like `create`, it does not wait for a disk that is slow.
    pub fn take_id(self: &Arc<Self>) -> Result<i64> {
        let id = self.next_id()?;
        self.errand(|store| store.save_last_id())?.wait_briefly().unwrap_or(Ok(())).map(|()| id)
    }

    fn next_id(self: &Arc<Self>) -> Result<i64> {
        if !lock(&self.index).is_scanned {
            self.errand(|_| Ok(()))?.wait_briefly().unwrap_or_else(|| Err(errands::stalled()))?;
        }
        Ok(lock(&self.index).next_id())
    }

    fn save_last_id(&self) -> Result<()> {
        let text = format!("{}\n", lock(&self.index).last_id);
        disk::overwrite(&self.root.join("last-id"), text.as_bytes())
            .map_err(|error| unwritable(&self.root, error))
    }

    /// Refuses at once if the disk does. If the disk is slow, a refusal comes with the draft.
    pub fn create(self: &Arc<Self>, owner: DraftOwner, priority: u32) -> Result<PendingDraft> {
        let party = self.party_of(owner.uid);
        if party == Party::Guests {
            self.forget_removed();
            self.holdings().victims(party, priority, ONE_PLACE).ok_or_else(no_place)?;
        }
        let id = self.next_id()?;
        let mode = if owner.is_for_group { 0o640 } else { 0o600 };
        let errand = self.errand(move |store| {
            store.save_last_id()?;
            store.create_as(id, MAIN, mode, party, priority)
        })?;
        let making =
            errand.wait_briefly().transpose()?.map_or(Making::UnderWay(errand), Making::Done);
        Ok(PendingDraft { id, making })
    }

    fn create_as(
        self: &Arc<Self>,
        id: i64,
        pair: Pair,
        mode: u32,
        party: Party,
        priority: u32,
    ) -> Result<Draft> {
        let file = self.create_private(id, pair.data);
        let mut draft = self.draft(id, pair, file.map_err(|error| unwritable(&self.root, error))?);
        draft.priority = priority;
        draft.party = party;
        draft.file.set_permissions(Permissions::from_mode(mode)).map_err(|it| draft.fault(it))?;
        draft.reserve(FIRST_RESERVATION).map(|()| draft)
    }

    /// Someone may have removed the directory since the draft began.
    fn create_private(self: &Arc<Self>, id: i64, suffix: &str) -> io::Result<File> {
        let mut options = File::options();
        options.read(true).write(true).create_new(true).mode(0o600);
        let create = || options.open(self.path(id, suffix));
        match create() {
            Err(error) if error.kind() == io::ErrorKind::NotFound && self.open().is_ok() => {
                create()
            }
            created => created,
        }
    }

    fn draft(self: &Arc<Self>, id: i64, pair: Pair, file: File) -> Draft {
        Draft {
            id,
            priority: 0,
            party: Party::System,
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
        *lock(&self.index).reserved.of(draft.party) += bytes + journal_bytes;
        Some(draft)
    }
}

impl Draft {
    /// A second draft of the same capture. Recovery publishes whichever holds more.
    pub fn early_copy(&self) -> Result<Self> {
        let mode = self.file.metadata().map_err(|error| self.fault(error))?.mode() & 0o777;
        self.store.create_as(self.id, EARLY, mode, self.party, self.priority)
    }

    /// For one that was adopted, whose owner only its journal tells.
    pub(super) fn set_owner(&mut self, uid: u32) {
        let mut index = lock(&self.store.index);
        *index.reserved.of(self.party) -= self.reserved_in_all();
        self.party = self.store.party_of(uid);
        *index.reserved.of(self.party) += self.reserved_in_all();
    }

    fn reserved_in_all(&self) -> u64 {
        self.reserved_bytes + self.reserved_for_journal
    }

    pub fn room(&self) -> DraftRoom {
        self.store.forget_removed();
        let holdings = self.store.holdings();
        let free = disk::free_bytes(&self.file).unwrap_or(u64::MAX);
        let on_disk = free.saturating_sub(self.store.config.keep_free_bytes);
        let with = |in_quota: u64| self.reserved_in_all() + in_quota.min(on_disk);
        DraftRoom {
            without_evicting: with(holdings.spare_bytes(self.party)),
            at_most: with(holdings.attainable_bytes(self.party, self.priority)),
        }
    }

    pub(super) fn describe_device(&self, manifest: &mut Manifest) {
        self.store.describe_device(manifest);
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
                    None => self.store.create_private(self.id, self.pair.journal)?,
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
        let more = bytes + for_journal - self.reserved_in_all();
        if more == 0 {
            return Ok(());
        }
        self.store.check_free_space(&self.file, more)?;
        let _turn = self.store.making_room.take();
        let victims = self.victims(Room { bytes: more, captures: 0 }).ok_or_else(|| {
            let whose = if self.party == Party::Guests { "this caller's quarter of " } else { "" };
            ErrorKind::Storage.because(format!(
                "running sessions and graver captures fill {whose}the quota of {} KB; raise \
                 store.quota_mb in the config",
                self.store.config.quota_bytes / KB
            ))
        })?;
        // Before evicting, so that a full disk costs no capture.
        disk::preallocate(&self.file, bytes).map_err(|error| self.fault(error))?;
        self.store.evict(&victims);
        *lock(&self.store.index).reserved.of(self.party) += more;
        self.reserved_bytes = bytes;
        self.reserved_for_journal = for_journal;
        Ok(())
    }

    /// Looks at the directory only if some capture would have to go.
    fn victims(&self, wanted: Room) -> Option<Vec<Stored>> {
        let choose = || self.store.holdings().victims(self.party, self.priority, wanted);
        choose().filter(Vec::is_empty).or_else(|| {
            self.store.forget_removed();
            choose()
        })
    }

    /// Adds the feature sections to the records that end at `data_end`, and publishes the capture.
    pub fn finish(
        mut self,
        layout: &Layout,
        data_end: u64,
        names: &Names,
        mut manifest: Manifest,
    ) -> Result<Stored> {
        let place = self.store.take_place();
        manifest.sequence = Some(place.sequence);
        let max_bytes = manifest.settings.max_file_bytes.unwrap_or(u64::MAX);
        // If the store has no more room, fewer names are kept.
        let _ =
            self.reserve(max_bytes.min(data_end + names.section_bytes(&layout.events, &manifest)));
        layout
            .finish(&self.file, data_end, names, &mut manifest, self.reserved_bytes.min(max_bytes))
            .map_err(|error| self.fault(error))?;
        self.publish(manifest)
    }

    pub(super) fn publish(mut self, manifest: Manifest) -> Result<Stored> {
        let id = self.id;
        let path = self.store.path(self.id, FINISHED);
        let bytes = self.file.metadata().map_err(|error| self.fault(error))?.len();
        if self.file.metadata().is_ok_and(|file| file.nlink() == 0) {
            self.file = self.copy_back().map_err(|error| self.fault(error))?;
        }
        // So that a power cut leaves it whole or unnamed.
        self.file.sync_all().map_err(|error| self.fault(error))?;
        let turn = self.store.making_room.take();
        // First, so that a kill cannot leave one too many.
        self.store.evict(&self.victims(ONE_PLACE).ok_or_else(no_place)?);
        std::fs::rename(self.store.path(id, self.pair.data), &path).map_err(|it| self.fault(it))?;
        let manifest = summary_of(manifest);
        let stored = Stored { id, path, bytes, manifest, party: self.party, damaged_since: None };
        let mut index = lock(&self.store.index);
        *index.reserved.of(self.party) -= std::mem::take(&mut self.reserved_bytes);
        index.captures.insert(id, stored.clone());
        index.recovering.remove(&id);
        drop((index, turn));
        // If this fails, the capture is there all the same.
        let _ = disk::sync_name(&stored.path);
        Ok(stored)
    }

    /// Someone has removed the file, which is still open.
    fn copy_back(&mut self) -> io::Result<File> {
        let mut copy = self.store.create_private(self.id, self.pair.data)?;
        copy.set_permissions(self.file.metadata()?.permissions())?;
        self.file.rewind()?;
        io::copy(&mut self.file, &mut copy).map(|_| copy)
    }
}

fn no_place() -> Error {
    ErrorKind::Storage.because(
        "the system's captures fill the store, and only the system may evict them; raise \
         store.max_captures in the config",
    )
}

impl Drop for Draft {
    fn drop(&mut self) {
        // The next start clears up whatever this cannot.
        for suffix in [self.pair.journal, self.pair.data] {
            let _ = remove(&self.store.path(self.id, suffix));
        }
        *lock(&self.store.index).reserved.of(self.party) -= self.reserved_in_all();
    }
}
