//! Which captures the store holds. Nothing here but `scan` touches the disk.

use super::draft::PAIRS;
use super::eviction::{Party, Reserved};
use super::sequence::Sequencer;
use super::FINISHED;
use crate::capture::read_manifest;
use crate::image::modified_at;
use crate::model::proto::manifest::Manifest;
use crate::model::{Error, Nanos};
use crate::sys::disk;
use std::collections::{BTreeMap, BTreeSet};
use std::fs::{self, File};
use std::io;
use std::path::{Path, PathBuf};
use std::sync::Arc;

/// No store gets this far, so a larger number is not ours.
const MAX_ID: i64 = 1 << 40;
/// A capture a second for 30 years. Below it, a damaged file may well have been a capture of ours.
const LIKELY_IDS: i64 = 1_000_000_000;

#[derive(Clone)]
pub struct Stored {
    pub id: i64,
    pub path: PathBuf,
    pub bytes: u64,
    /// Without its bulk: see `summary_of`. Empty if the file is damaged.
    pub manifest: Arc<Manifest>,
    pub(super) party: Party,
    /// If it is no whole capture, the real time at which it was last changed.
    pub damaged_since: Option<Nanos>,
}

impl Stored {
    /// A file that someone has put here may have any number for a name.
    fn has_own_id(&self) -> bool {
        self.manifest.session_id == Some(self.id)
    }
}

/// The index keeps each manifest in memory.
pub fn summary_of(manifest: Manifest) -> Arc<Manifest> {
    Arc::new(Manifest {
        timeline: None.into(),
        digest: None.into(),
        sleeps: Vec::new(),
        ..manifest
    })
}

#[derive(Default)]
pub struct Index {
    pub captures: BTreeMap<i64, Stored>,
    pub reserved: Reserved,
    /// Left unfinished by the last daemon, and not dealt with yet.
    pub recovering: BTreeSet<i64>,
    pub last_id: i64,
    pub sequencer: Sequencer,
    pub evicted: u64,
    pub is_scanned: bool,
    /// Why the directory could not be taken over, or made anew.
    pub fault: Option<Error>,
}

impl Index {
    /// Files that are not the daemon's own count as older than all that are.
    pub fn oldest_first(&self) -> Vec<Stored> {
        let mut captures: Vec<_> = self.captures.values().cloned().collect();
        captures.sort_by_key(Stored::has_own_id);
        captures
    }

    /// Listeners may have come while the directory could not be read.
    pub fn replace_with(&mut self, mut scanned: Self) {
        scanned.sequencer.subscribers = std::mem::take(&mut self.sequencer.subscribers);
        *self = scanned;
    }

    pub fn next_id(&mut self) -> i64 {
        self.last_id += 1;
        while self.captures.contains_key(&self.last_id) {
            self.last_id += 1;
        }
        self.last_id
    }

    /// Also gives the ids of the captures that have drafts.
    pub fn scan(root: &Path, party_of: impl Fn(u32) -> Party) -> io::Result<(Self, BTreeSet<i64>)> {
        let mut unfinished = BTreeSet::new();
        let mut index = Self { last_id: read_last_id(root), is_scanned: true, ..Self::default() };
        for entry in fs::read_dir(root.join("captures"))? {
            let path = entry?.path();
            let id_with = |suffix| id_in(path.file_name()?.to_str()?.strip_suffix(suffix)?);
            let draft = PAIRS.iter().flat_map(|pair| [pair.data, pair.journal]).find_map(id_with);
            index.last_id = index.last_id.max(draft.unwrap_or(0));
            unfinished.extend(draft);
            // Opening a pipe would never return.
            let file = path.metadata().ok().filter(|file| file.is_file());
            let Some((id, file)) = id_with(FINISHED).zip(file) else { continue };
            let manifest = File::open(&path).ok().and_then(|file| read_manifest(&file));
            let stored = Stored {
                id,
                path,
                bytes: file.len(),
                party: party_of(manifest.as_ref().map_or(0, Manifest::caller_uid)),
                damaged_since: manifest.is_none().then(|| modified_at(&file)),
                manifest: summary_of(manifest.unwrap_or_default()),
            };
            if stored.has_own_id() || id < LIKELY_IDS {
                index.last_id = index.last_id.max(id);
            }
            index.captures.insert(id, stored);
        }
        Ok((index, unfinished))
    }
}

fn id_in(digits: &str) -> Option<i64> {
    digits.parse().ok().filter(|id: &i64| (0..MAX_ID).contains(id) && id.to_string() == digits)
}

/// Ids are never used twice, even once their captures are gone.
fn read_last_id(root: &Path) -> i64 {
    let text = disk::read_state(&root.join("last-id")).unwrap_or_default();
    // The file is written over and never cut, so the tail of a damaged one stays.
    let text = String::from_utf8_lossy(&text);
    text.lines().next().and_then(|line| id_in(line.trim())).unwrap_or(0)
}
