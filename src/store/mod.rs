//! The data directory: finished captures under a quota, and the drafts of running sessions.

mod device;
mod draft;
mod eviction;
mod index;
mod recovery;
mod sequence;
mod writer;

pub use device::FleetMember;
pub use draft::{Draft, DraftOwner, DraftRoom, PendingDraft};
pub use eviction::REQUEST_PRIORITY;
pub use index::Stored;
pub use sequence::OnFinished;
pub use writer::{Writer, WriterLimits, SAVE};

use crate::config::StoreConfig;
use crate::model::{lock, printable_path, Error, ErrorKind, Result, MB, SECOND};
use crate::platform::advice::Advice;
use crate::sys::disk;
use crate::sys::errands::{self, Errand, Errands};
use crate::sys::thread::Turns;
use eviction::{Holdings, Party};
use index::Index;
use nix::fcntl::{Flock, FlockArg};
use std::fs::{self, DirBuilder, File};
use std::io;
use std::os::unix::fs::{DirBuilderExt, MetadataExt, OpenOptionsExt};
use std::path::{Path, PathBuf};
use std::sync::{Arc, Mutex};
use std::time::Duration;

const FINISHED: &str = ".perf.data";
const TRIAL_PATIENCE: Duration = Duration::from_secs(5);

/// Whatever a binder call can reach leaves its writing to `errands`.
pub struct Store {
    root: PathBuf,
    config: StoreConfig,
    hooks: StoreHooks,
    index: Mutex<Index>,
    /// Keeps other daemons out, once the directory has been taken over.
    taking_over: Turns<Option<Flock<File>>>,
    /// For deciding what to evict, and evicting it.
    making_room: Turns,
    /// For the files of the device id and the last sequence.
    identifying: Turns,
    errands: Errands,
}

pub type OnRecovered = Box<dyn Fn(&Stored) + Send + Sync>;

/// What the store needs to know of the rest of the daemon.
#[derive(Default)]
pub struct StoreHooks {
    /// On a user build. Every other caller is a guest.
    pub system_uids: Option<Vec<u32>>,
    pub on_recovered: Option<OnRecovered>,
    pub fleet: Option<FleetMember>,
}

pub struct Usage {
    pub bytes: u64,
    pub quota_bytes: u64,
    pub evicted: u64,
}

impl Store {
    /// It holds nothing until it is opened.
    pub fn new(root: &Path, config: StoreConfig, hooks: StoreHooks) -> Arc<Self> {
        let root =
            root.canonicalize().or_else(|_| std::path::absolute(root)).unwrap_or(root.into());
        Arc::new(Self {
            root,
            config,
            hooks,
            index: Mutex::default(),
            taking_over: Turns::default(),
            making_room: Turns::default(),
            identifying: Turns::default(),
            errands: Errands::default(),
        })
    }

    /// Takes over the directory, unless that is done, and makes anew what someone has removed of it.
    /// It may wait for the disk. After a failure, each new capture tries again.
    pub fn open(self: &Arc<Self>) -> Result<()> {
        let opened = self.take_over();
        lock(&self.index).fault = opened.as_ref().err().cloned();
        opened
    }

    fn take_over(self: &Arc<Self>) -> Result<()> {
        let root = &self.root;
        let fault = |error| unwritable(root, error);
        let mut held = self.taking_over.take();
        let is_linked = |file: &Flock<File>| file.metadata().is_ok_and(|file| file.nlink() > 0);
        let holds_lock = held.as_ref().is_some_and(is_linked);
        if !self.captures_dir().is_dir() {
            // If it has only been moved, or hidden by a mount, its captures may come back with it.
            let mut builder = DirBuilder::new();
            builder
                .recursive(!holds_lock)
                .mode(0o750)
                .create(self.captures_dir())
                .map_err(fault)?;
        }
        if !holds_lock {
            let mut options = File::options();
            let file = options.append(true).create(true).mode(0o600).open(root.join("lock"));
            let locked = Flock::lock(file.map_err(fault)?, FlockArg::LockExclusiveNonblock);
            *held = Some(locked.map_err(|_| {
                ErrorKind::Busy.because(format!(
                    "another profilerd is using {}; stop it, or give another --data-dir",
                    printable_path(root)
                ))
            })?);
        }
        if lock(&self.index).is_scanned {
            return Ok(());
        }
        let (mut index, unfinished) = Index::scan(root, |uid| self.party_of(uid)).map_err(fault)?;
        index.sequencer.resume(root, index.captures.values());
        lock(&self.index).replace_with(index);
        self.recover(unfinished)
    }

    fn errand<T: Send + 'static>(
        self: &Arc<Self>,
        job: impl FnOnce(&Arc<Self>) -> Result<T> + Send + 'static,
    ) -> Result<Errand<T>> {
        let store = self.clone();
        self.errands.start(move || store.open().and_then(|()| job(&store)))
    }

    /// What keeps captures from being written, as far as that can be told without writing one.
    pub fn warning(self: &Arc<Self>) -> Option<String> {
        if let Some(time) = self.errands.stalled_for() {
            let seconds = time / SECOND;
            return Some(format!(
                "the disk has not answered for {seconds} s; captures wait for it"
            ));
        }
        let has_fault = lock(&self.index).fault.is_some();
        if (has_fault || !self.captures_dir().is_dir()) && self.errands.is_idle() {
            self.errand(|_| Ok(())).ok()?.wait_briefly();
        }
        lock(&self.index).fault.clone().map(|fault| fault.message)
    }

    fn party_of(&self, uid: u32) -> Party {
        match &self.hooks.system_uids {
            Some(system) if !system.contains(&uid) => Party::Guests,
            _ => Party::System,
        }
    }

    pub fn captures_dir(&self) -> PathBuf {
        self.root.join("captures")
    }

    /// Empty if it is missing, or cannot be ours.
    pub fn read_state(&self, name: &str) -> Vec<u8> {
        disk::read_state(&self.root.join(name)).unwrap_or_default()
    }

    /// Replaces a small file of the daemon's own, soon. A failure is logged too.
    pub fn save_state(self: &Arc<Self>, name: &'static str, bytes: Vec<u8>) -> Result<Errand<()>> {
        let save = move |store: &Arc<Self>| {
            let saved = disk::replace(&store.root.join(name), &bytes);
            let saved = saved.map_err(|error| unwritable(&store.root, error));
            saved.inspect_err(|error| log::warn!("cannot save the {name}: {error}"))
        };
        self.errand(save).inspect_err(|error| log::warn!("cannot save the {name}: {error}"))
    }

    /// Waits for all that has been left to do.
    pub fn shut_down(&self, patience: Duration) {
        self.errands.start(|| Ok(())).iter().for_each(|last| drop(last.wait_for(patience)));
    }

    /// Does on the disk what a capture does, with a file that takes no id and evicts nothing.
    pub fn try_writing(self: &Arc<Self>) -> Result<()> {
        let try_in = |folder: &Path| {
            let path = folder.join("trial");
            let written = disk::replace(&path, b"trial").and_then(|()| File::open(&path));
            let synced = written.and_then(|file| file.sync_all().map(|()| file));
            remove(&path).and(synced).map_err(|error| unwritable(folder, error))
        };
        let trial = self.errand(move |store| {
            try_in(&store.root)?;
            store.check_free_space(&try_in(&store.captures_dir())?, 0)
        })?;
        trial.wait_for(TRIAL_PATIENCE).unwrap_or_else(|| Err(errands::stalled()))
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

    /// Engineers clear the directory by hand.
    fn forget_removed(&self) {
        if !self.root.is_dir() {
            return;
        }
        let mut gone = lock(&self.index).oldest_first();
        gone.retain(|capture| capture.path.try_exists().is_ok_and(|exists| !exists));
        let mut index = lock(&self.index);
        gone.iter().for_each(|capture| drop(index.captures.remove(&capture.id)));
    }

    fn holdings(&self) -> Holdings<'_> {
        let index = lock(&self.index);
        Holdings {
            captures: index.oldest_first(),
            reserved: index.reserved,
            config: &self.config,
            has_guests: self.hooks.system_uids.is_some(),
        }
    }

    fn evict(&self, victims: &[Stored]) {
        for Stored { id, path, .. } in victims {
            let mut index = lock(&self.index);
            index.captures.remove(id);
            index.evicted += 1;
            drop(index);
            match remove(path) {
                Ok(()) => log::info!("dropped capture {id} to keep to the quota"),
                Err(error) => log::warn!("cannot drop capture {id}: {error}"),
            }
        }
    }

    /// Newest first.
    pub fn list(&self) -> Vec<Stored> {
        self.forget_removed();
        lock(&self.index).oldest_first().into_iter().rev().collect()
    }

    pub fn get(&self, id: i64) -> Option<Stored> {
        lock(&self.index).captures.get(&id).cloned()
    }

    /// It is listed no more when this returns, unless its file turns out to resist.
    pub fn delete(self: &Arc<Self>, id: i64) -> Result<()> {
        let Some(stored) = lock(&self.index).captures.remove(&id) else { return Ok(()) };
        let store = self.clone();
        let kept = stored.clone();
        let deleting = self.errands.start(move || {
            remove(&stored.path).map_err(|error| {
                lock(&store.index).captures.insert(id, stored);
                unwritable(&store.root, error)
            })
        });
        let deleting = deleting.inspect_err(|_| drop(lock(&self.index).captures.insert(id, kept)));
        deleting?.wait_briefly().unwrap_or(Ok(()))
    }

    pub fn usage(&self) -> Usage {
        let index = lock(&self.index);
        let stored: u64 = index.captures.values().map(|capture| capture.bytes).sum();
        let bytes = stored + index.reserved.total();
        Usage { bytes, quota_bytes: self.config.quota_bytes, evicted: index.evicted }
    }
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
    use crate::model::proto::manifest::Manifest;
    use crate::model::KB;

    pub fn open(root: &Path, quota_kb: u64, max_captures: usize) -> Arc<Store> {
        let config = StoreConfig {
            quota_bytes: quota_kb * KB,
            max_captures,
            keep_free_bytes: 0,
            dropbox: false,
        };
        let store = Store::new(root, config, StoreHooks::default());
        store.open().unwrap();
        store
    }

    pub fn finish_with_manifest(store: &Arc<Store>) -> i64 {
        let owner = DraftOwner { uid: 0, is_for_group: false };
        let draft = store.create(owner, REQUEST_PRIORITY).unwrap().wait().unwrap();
        let manifest = Manifest { session_id: Some(draft.id), ..Manifest::new() };
        let layout = crate::capture::Layout { events: Vec::new() };
        draft.finish(&layout, layout.data_start(), &Default::default(), manifest).unwrap().id
    }

    #[test]
    fn a_stray_file_is_damaged_and_an_absurd_number_changes_no_id() {
        let root = tempfile::tempdir().unwrap();
        fs::create_dir(root.path().join("captures")).unwrap();
        for stray in ["2", "4294967295"] {
            fs::write(root.path().join(format!("captures/{stray}.perf.data")), "rubbish").unwrap();
        }
        let store = open(root.path(), 100, 9);
        assert_eq!([(); 2].map(|()| finish_with_manifest(&store)), [3, 4]);
        drop(store);
        let store = open(root.path(), 100, 9);
        let listed: Vec<_> =
            store.list().iter().map(|it| (it.id, it.damaged_since.is_some())).collect();
        assert_eq!(listed, [(4, false), (3, false), (4294967295, true), (2, true)]);
    }

    #[test]
    fn files_that_were_removed_by_hand_cost_no_other_capture() {
        let root = tempfile::tempdir().unwrap();
        let store = open(root.path(), 100, 5);
        [16; 5].into_iter().for_each(|kb| drop(add(&store, kb)));
        (2..=5).for_each(|id| fs::remove_file(store.path(id, FINISHED)).unwrap());
        add(&store, 60).unwrap();
        assert_eq!(ids(&store), [6, 1]);
    }

    #[test]
    fn a_directory_that_is_removed_comes_back_with_the_capture_that_was_being_written() {
        for removed in ["data", "data/captures"] {
            let root = tempfile::tempdir().unwrap();
            let store = open(&root.path().join("data"), 100, 5);
            add(&store, 1).unwrap();
            let owner = DraftOwner { uid: 0, is_for_group: false };
            let mut draft = store.create(owner, 0).unwrap().wait().unwrap();
            fs::remove_dir_all(root.path().join(removed)).unwrap();
            draft.append(0, b"records", b"entry", 0).unwrap();
            let path = draft.publish(Manifest::new()).unwrap().path;
            assert_eq!(fs::read(path).unwrap(), b"records");
            assert_eq!((add(&store, 1).unwrap(), ids(&store)), (3, vec![3, 2]));
        }
    }

    fn add(store: &Arc<Store>, kb: u64) -> Result<i64> {
        let mut draft =
            store.create(DraftOwner { uid: 0, is_for_group: false }, REQUEST_PRIORITY)?.wait()?;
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
            Store::new(root.path(), store.config.clone(), StoreHooks::default())
                .open()
                .err()
                .unwrap()
                .kind,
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
