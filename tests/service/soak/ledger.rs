//! Which captures must exist, and whether they do.

use super::CLIENTS;
use crate::support::{profiler, Daemon};
use std::collections::{BTreeMap, BTreeSet};

pub const MAX_CAPTURES: usize = 100;
/// Only a full store evicts, and only its oldest. Sessions that end late may then take the places of newer ones.
const NEWER_THAN_ANY_EVICTED: usize = MAX_CAPTURES - 2 * CLIENTS as usize;

#[derive(Default)]
pub struct Ledger {
    /// Every capture that was ever listed, with its size and samples.
    finished: BTreeMap<i64, (i64, i64)>,
    /// The ids that clients were given, and in which of the daemon's lives.
    promised: BTreeSet<(u64, i64)>,
}

/// The newest finished capture that is gone, if the quota does not explain it.
fn lost(finished: impl DoubleEndedIterator<Item = i64>, listed: &[i64]) -> Option<i64> {
    let gone = finished.rev().find(|id| !listed.contains(id))?;
    (listed.iter().filter(|&&id| id > gone).count() < NEWER_THAN_ANY_EVICTED).then_some(gone)
}

impl Ledger {
    pub fn promise(&mut self, id: i64, life: u64) {
        self.promised.insert((life, id));
    }

    pub fn finished_count(&self) -> usize {
        self.finished.len()
    }

    /// Also reads the newest `to_read` captures to their ends.
    pub fn check(&mut self, daemon: &Daemon, to_read: usize) {
        let listed = daemon.client().service.listCaptures().unwrap();
        let ids: Vec<_> = listed.iter().map(|capture| capture.id).collect();
        assert_eq!(lost(self.finished.keys().copied(), &ids), None, "{ids:?}\n{}", daemon.log());
        assert!(ids.len() <= MAX_CAPTURES, "the store holds {} captures", ids.len());
        for capture in &listed {
            let now = (capture.sizeBytes, capture.samples);
            assert_eq!(*self.finished.entry(capture.id).or_insert(now), now, "{capture:?} changed");
        }
        for capture in listed.iter().take(to_read) {
            let read = profiler().args(["info", "--json", &capture.path]).output().unwrap();
            let info: serde_json::Value = serde_json::from_slice(&read.stdout).unwrap_or_default();
            let events = info["events"].as_array().into_iter().flatten();
            let samples: i64 = events.filter_map(|event| event["samples"].as_i64()).sum();
            let is_whole = read.status.success() && samples == capture.samples;
            // If it has gone meanwhile, the next check will ask why.
            let is_gone = !std::path::Path::new(&capture.path).exists();
            assert!(is_whole || is_gone, "{capture:?}: {read:?}");
        }
    }

    /// Whether all that this daemon has promised has come. Some may come and go between two lists.
    pub fn is_settled(&mut self, life: u64, log: &str) -> bool {
        assert!(!log.contains("ended with no capture"), "{log}");
        self.promised.retain(|&(promised_in, id)| {
            promised_in == life
                && !self.finished.contains_key(&id)
                && !log.contains(&format!("dropped capture {id} to keep to the quota"))
        });
        self.promised.is_empty()
    }
}

#[test]
fn only_the_oldest_of_a_full_store_may_go() {
    let listed: Vec<_> = (51..=150).collect();
    assert_eq!(lost(1..=150, &listed), None);
    assert_eq!(lost(1..=151, &listed), Some(151));
    assert_eq!(lost(1..=150, &listed[50..]), Some(100));
}
