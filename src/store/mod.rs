//! The data directory: finished captures under a quota, and the drafts of running sessions.

pub mod device;
mod draft;
mod eviction;
mod recovery;
mod writer;

pub use draft::Draft;
pub use eviction::REQUEST_PRIORITY;
pub use writer::{Writer, WriterLimits, SAVE};

use crate::capture::read_manifest;
use crate::config::StoreConfig;
use crate::model::proto::manifest::Manifest;
use crate::model::{lock, printable_path, Error, ErrorKind, Result, MB};
use crate::platform::advice::Advice;
use crate::sys::disk;
use nix::fcntl::{Flock, FlockArg};
use std::collections::{BTreeMap, BTreeSet};
use std::fs::{self, DirBuilder, File};
use std::io;
use std::os::unix::fs::{DirBuilderExt, OpenOptionsExt};
use std::path::{Path, PathBuf};
use std::sync::{Arc, Mutex, OnceLock};

const FINISHED: &str = ".perf.data";

#[derive(Clone)]
pub struct Stored {
    pub id: i64,
    pub path: PathBuf,
    pub bytes: u64,
    /// Empty if the file is damaged.
    pub manifest: Arc<Manifest>,
}

pub struct Store {
    root: PathBuf,
    config: StoreConfig,
    index: Mutex<Index>,
    /// Set once the directory has been taken over.
    only_daemon: OnceLock<Flock<File>>,
}

#[derive(Default)]
struct Index {
    captures: BTreeMap<i64, Stored>,
    /// What the drafts may fill.
    reserved_bytes: u64,
    /// Left unfinished by the last daemon, and not dealt with yet.
    recovering: BTreeSet<i64>,
    last_id: i64,
    evicted: u64,
}

pub struct Usage {
    pub bytes: u64,
    pub quota_bytes: u64,
    pub evicted: u64,
}

impl Index {
    fn stored_bytes(&self) -> u64 {
        self.captures.values().map(|capture| capture.bytes).sum()
    }

    fn evict(&mut self, id: i64) {
        let Some(oldest) = self.captures.remove(&id) else { return };
        match remove(&oldest.path) {
            Ok(()) => log::info!("dropped capture {id} to keep to the quota"),
            Err(error) => log::warn!("cannot drop capture {id}: {error}"),
        }
        self.evicted += 1;
    }
}

impl Store {
    /// It holds nothing until it is opened.
    pub fn new(root: &Path, config: StoreConfig) -> Arc<Self> {
        let root =
            root.canonicalize().or_else(|_| std::path::absolute(root)).unwrap_or(root.into());
        Arc::new(Self { root, config, index: Mutex::default(), only_daemon: OnceLock::new() })
    }

    /// Takes over the directory, unless that is done. After a failure, each new capture tries again.
    pub fn open(self: &Arc<Self>) -> Result<()> {
        if self.only_daemon.get().is_some() {
            return Ok(());
        }
        let root = &self.root;
        let fault = |error| unwritable(root, error);
        DirBuilder::new().recursive(true).mode(0o750).create(self.captures_dir()).map_err(fault)?;
        let file = File::options().append(true).create(true).mode(0o600).open(root.join("lock"));
        let held = Flock::lock(file.map_err(fault)?, FlockArg::LockExclusiveNonblock);
        let held = held.map_err(|_| {
            ErrorKind::Busy.because(format!(
                "another profilerd is using {}; stop it, or give another --data-dir",
                printable_path(root)
            ))
        })?;
        let (index, unfinished) = scan(root).map_err(fault)?;
        *lock(&self.index) = index;
        self.only_daemon.get_or_init(|| held);
        self.recover(unfinished)
    }

    pub fn captures_dir(&self) -> PathBuf {
        self.root.join("captures")
    }

    /// Does on the disk what a capture does, with a file that takes no id and evicts nothing.
    pub fn try_writing(self: &Arc<Self>) -> Result<()> {
        self.open()?;
        let try_in = |folder: &Path| {
            let path = folder.join("trial");
            let written = disk::replace(&path, b"trial").and_then(|()| File::open(&path));
            let synced = written.and_then(|file| file.sync_all().map(|()| file));
            remove(&path).and(synced).map_err(|error| unwritable(folder, error))
        };
        try_in(&self.root)?;
        self.check_free_space(&try_in(&self.captures_dir())?, 0)
    }

    /// Refuses `more` bytes on the file's disk if they would leave too little free.
    fn check_free_space(&self, file: &File, more: u64) -> Result<()> {
        let free = disk::free_bytes(file).map_err(|error| unwritable(&self.root, error))?;
        if free.saturating_sub(more) >= self.config.keep_free_bytes {
            return Ok(());
        }
        Err(ErrorKind::Storage.because(format!(
            "only {} MB are free, and {} MB are to be kept free; make room, or lower \
             store.keep_free_mb in the config",
            free / MB,
            self.config.keep_free_bytes / MB
        )))
    }

    fn path(&self, id: i64, suffix: &str) -> PathBuf {
        self.root.join(format!("captures/{id}{suffix}"))
    }

    /// Newest first.
    pub fn list(&self) -> Vec<Stored> {
        let mut index = lock(&self.index);
        // Engineers clear the directory by hand.
        index.captures.retain(|_, capture| capture.path.try_exists().unwrap_or(true));
        index.captures.values().rev().cloned().collect()
    }

    pub fn get(&self, id: i64) -> Option<Stored> {
        lock(&self.index).captures.get(&id).cloned()
    }

    pub fn delete(&self, id: i64) -> Result<()> {
        let mut index = lock(&self.index);
        remove(&self.path(id, FINISHED)).map_err(|error| unwritable(&self.root, error))?;
        index.captures.remove(&id);
        Ok(())
    }

    pub fn usage(&self) -> Usage {
        let index = lock(&self.index);
        let bytes = index.stored_bytes() + index.reserved_bytes;
        Usage { bytes, quota_bytes: self.config.quota_bytes, evicted: index.evicted }
    }
}

/// Also gives the ids of the captures that have drafts.
fn scan(root: &Path) -> io::Result<(Index, BTreeSet<i64>)> {
    let mut unfinished = BTreeSet::new();
    // Ids are never used twice, even once their captures are gone.
    let last_id = disk::read_state(&root.join("last-id")).unwrap_or_default();
    // The file is written over and never cut, so the tail of a damaged one stays.
    let last_id = String::from_utf8_lossy(&last_id);
    let last_id = last_id.lines().next().and_then(|line| line.trim().parse::<u32>().ok());
    let mut index = Index { last_id: last_id.unwrap_or(0).into(), ..Index::default() };
    for entry in fs::read_dir(root.join("captures"))? {
        let path = entry?.path();
        let id_with = |suffix| {
            let digits = path.file_name()?.to_str()?.strip_suffix(suffix)?;
            digits.parse::<u32>().ok().filter(|id| id.to_string() == digits).map(i64::from)
        };
        let mut drafts = draft::PAIRS.iter().flat_map(|pair| [pair.data, pair.journal]);
        let draft = drafts.find_map(id_with);
        let finished = id_with(FINISHED);
        index.last_id = index.last_id.max(draft.or(finished).unwrap_or(0));
        unfinished.extend(draft);
        // Opening a pipe would never return.
        if let Some(id) = finished.filter(|_| path.is_file()) {
            let manifest = File::open(&path).ok().and_then(|file| read_manifest(&file));
            let bytes = path.metadata().map_or(0, |file| file.len());
            index.captures.insert(
                id,
                Stored { id, path, bytes, manifest: Arc::new(manifest.unwrap_or_default()) },
            );
        }
    }
    Ok((index, unfinished))
}

fn remove(path: &Path) -> io::Result<()> {
    fs::remove_file(path)
        .or_else(|error| (error.kind() == io::ErrorKind::NotFound).then_some(()).ok_or(error))
}

fn unwritable(root: &Path, error: io::Error) -> Error {
    let remedy = match Advice::here().build {
        Some(_) => {
            "compare `ls -ldZ` with the `mkdir` lines of profilerd.rc and with file_contexts"
        }
        None => "check its owner, mode and free space, or give another --data-dir",
    };
    ErrorKind::Storage.because(format!(
        "cannot write to the data directory {}: {error}; {remedy}",
        printable_path(root)
    ))
}

#[cfg(test)]
mod tests {
    use super::*;
    use crate::model::KB;

    fn open(root: &Path, quota_kb: u64, max_captures: usize) -> Arc<Store> {
        let config = StoreConfig {
            quota_bytes: quota_kb * KB,
            max_captures,
            keep_free_bytes: 0,
            dropbox: false,
        };
        let store = Store::new(root, config);
        store.open().unwrap();
        store
    }

    fn add(store: &Arc<Store>, kb: u64) -> Result<i64> {
        let mut draft = store.create(false, REQUEST_PRIORITY)?;
        draft.reserve(kb * KB)?;
        draft.file().set_len(kb * KB).unwrap();
        Ok(draft.publish(Manifest::new())?.id)
    }

    fn ids(store: &Store) -> Vec<i64> {
        store.list().iter().map(|capture| capture.id).collect()
    }

    #[test]
    fn the_oldest_make_way_but_not_for_what_could_never_fit() {
        let root = tempfile::tempdir().unwrap();
        let store = open(root.path(), 100, 3);
        [40, 40, 40].into_iter().for_each(|kb| drop(add(&store, kb)));
        assert_eq!(ids(&store), [3, 2]);
        assert_eq!(add(&store, 101).unwrap_err().kind, ErrorKind::Storage);
        assert_eq!((ids(&store), store.usage().bytes), (vec![3, 2], 80 * KB));
        [1, 1].into_iter().for_each(|kb| drop(add(&store, kb)));
        assert_eq!(ids(&store), [6, 5, 3]);
        assert_eq!(fs::read_dir(root.path().join("captures")).unwrap().count(), 3);
    }

    #[test]
    fn a_restart_keeps_captures_and_never_reuses_an_id() {
        let root = tempfile::tempdir().unwrap();
        let store = open(root.path(), 100, 9);
        [1, 1].into_iter().for_each(|kb| drop(add(&store, kb)));
        store.delete(2).unwrap();
        assert_eq!(
            Store::new(root.path(), store.config.clone()).open().err().unwrap().kind,
            ErrorKind::Busy
        );
        drop(store);
        let store = open(root.path(), 100, 9);
        assert_eq!((add(&store, 1).unwrap(), ids(&store)), (3, vec![3, 1]));
    }

    #[test]
    fn a_damaged_last_id_is_mended_by_the_next_capture() {
        for damage in ["not a number at all", "99999999999999\n"] {
            let root = tempfile::tempdir().unwrap();
            fs::write(root.path().join("last-id"), damage).unwrap();
            let store = open(root.path(), 100, 9);
            assert_eq!([add(&store, 1).unwrap(), add(&store, 1).unwrap()], [1, 2]);
            store.delete(2).unwrap();
            drop(store);
            let store = open(root.path(), 100, 9);
            assert_eq!((add(&store, 1).unwrap(), ids(&store)), (3, vec![3, 1]));
        }
    }
}
