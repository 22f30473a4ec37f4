//! Numbers captures in the order in which they finish, so that an uploader needs to keep only one number.

use super::{Store, Stored};
use crate::model::{lock, MILLISECOND};
use crate::sys::{clock, disk};
use std::collections::BTreeSet;
use std::path::Path;
use std::sync::{Arc, Weak};

const FILE: &str = "last-sequence";
/// The year 6400, in milliseconds. A larger number is damage.
const MAX_SEQUENCE: i64 = 1 << 47;

/// Told whenever `next_finished` may have a new answer. It must not block.
pub type OnFinished = dyn Fn() + Send + Sync;

#[derive(Default)]
pub struct Sequencer {
    last: i64,
    /// Given to captures that are not published yet.
    pending: BTreeSet<i64>,
    pub(super) subscribers: Vec<Weak<OnFinished>>,
}

/// While it lives, no later capture is offered.
pub(super) struct Place {
    pub sequence: i64,
    store: Arc<Store>,
}

impl Drop for Place {
    fn drop(&mut self) {
        let mut index = lock(&self.store.index);
        index.sequencer.pending.remove(&self.sequence);
        let subscribers: Vec<_> =
            index.sequencer.subscribers.iter().filter_map(Weak::upgrade).collect();
        drop(index);
        subscribers.iter().for_each(|tell| tell());
    }
}

impl Stored {
    /// An older release's captures come first, by their ids.
    pub fn sequence(&self) -> i64 {
        self.manifest.sequence.filter(|it| (1..MAX_SEQUENCE).contains(it)).unwrap_or(self.id)
    }
}

impl Sequencer {
    pub(super) fn resume<'a>(&mut self, root: &Path, captures: impl Iterator<Item = &'a Stored>) {
        let text = disk::read_state(&root.join(FILE)).unwrap_or_default();
        let saved =
            String::from_utf8_lossy(&text).lines().next().and_then(|line| line.trim().parse().ok());
        let saved = saved.filter(|&saved| saved < MAX_SEQUENCE);
        self.last = captures.map(Stored::sequence).chain(saved).fold(self.last, i64::max);
    }
}

impl Store {
    /// The clock keeps the numbers rising when the data directory is lost, and the file when the
    /// clock is set back. It may wait for the disk.
    pub(super) fn take_place(self: &Arc<Self>) -> Place {
        let _turn = self.identifying.take();
        let now = (clock::realtime() / MILLISECOND) as i64;
        let mut index = lock(&self.index);
        let sequence = now.max(index.sequencer.last + 1);
        index.sequencer.last = sequence;
        index.sequencer.pending.insert(sequence);
        drop(index);
        if let Err(error) =
            disk::overwrite(&self.root.join(FILE), format!("{sequence}\n").as_bytes())
        {
            log::warn!("cannot save the {FILE}: {error}");
        }
        Place { sequence, store: self.clone() }
    }

    /// It lasts as long as the caller keeps `tell`.
    pub fn subscribe(&self, tell: &Arc<OnFinished>) {
        let subscribers = &mut lock(&self.index).sequencer.subscribers;
        subscribers.retain(|known| known.strong_count() > 0);
        subscribers.push(Arc::downgrade(tell));
    }

    /// The first whole capture after this sequence, once none before it is still to come.
    pub fn next_finished(&self, after: i64) -> Option<Stored> {
        self.forget_removed();
        let index = lock(&self.index);
        let before = index.sequencer.pending.first().copied().unwrap_or(i64::MAX);
        let is_due = |it: &&Stored| {
            it.damaged_since.is_none() && after < it.sequence() && it.sequence() < before
        };
        index.captures.values().filter(is_due).min_by_key(|it| it.sequence()).cloned()
    }
}

#[cfg(test)]
#[test]
fn a_capture_is_not_offered_while_an_earlier_one_is_unfinished_and_numbers_never_go_back() {
    use super::tests::{finish_with_manifest, open};
    let root = tempfile::tempdir().unwrap();
    let far_ahead = MAX_SEQUENCE - 100;
    std::fs::write(root.path().join(FILE), far_ahead.to_string()).unwrap();
    let store = open(root.path(), 100, 9);
    let earlier = store.take_place();
    let id = finish_with_manifest(&store);
    assert!(store.next_finished(0).is_none());
    drop(earlier);
    assert_eq!(store.next_finished(0).map(|it| (it.id, it.sequence())), Some((id, far_ahead + 2)));
    store.delete(id).unwrap();
    store.shut_down(std::time::Duration::from_secs(60));
    drop(store);
    assert_eq!(open(root.path(), 100, 9).take_place().sequence, far_ahead + 3);
}
