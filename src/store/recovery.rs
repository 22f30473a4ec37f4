//! Finishes the captures that a dead daemon left, on a thread of its own, while this one serves.

use super::draft::{Draft, PAIRS};
use super::{Store, Stored, REQUEST_PRIORITY};
use crate::capture::{count_attempt, Salvage};
use crate::model::{lock, ErrorKind, Result};
use crate::sys::{cpu, memory};
use std::collections::BTreeSet;
use std::sync::Arc;

/// A leftover may itself be what kills the daemon. After this many attempts no sampled file is
/// opened for its names, and after one more the leftover is dropped unread.
const ATTEMPTS_WITH_NAMES: u8 = 2;

impl Store {
    /// The leftovers count against the quota from now on.
    pub(super) fn recover(self: &Arc<Self>, ids: BTreeSet<i64>) -> Result<()> {
        let drafts = |&id| (id, PAIRS.iter().filter_map(|&pair| self.adopt(id, pair)).collect());
        let mut leftovers: Vec<(i64, Vec<Draft>)> = ids.iter().map(drafts).collect();
        leftovers.retain(|(_, drafts)| !drafts.is_empty());
        if leftovers.is_empty() {
            return Ok(());
        }
        lock(&self.index).recovering = leftovers.iter().map(|&(id, _)| id).collect();
        let store = self.clone();
        let run = move || {
            cpu::run_in_background();
            for (id, drafts) in leftovers {
                // It may have been published just before the end.
                match store.get(id).is_none().then(|| finish(drafts)) {
                    Some(Ok(stored)) => {
                        log::info!("recovered the interrupted capture {id}");
                        store.hooks.on_recovered.iter().for_each(|tell| tell(&stored));
                    }
                    Some(Err(error)) => log::warn!("dropped the unfinished capture {id}: {error}"),
                    None => {}
                }
                lock(&store.index).recovering.remove(&id);
            }
            memory::release_free_heap();
        };
        crate::sys::thread::spawn("recover", run).map(drop)
    }

    pub fn is_recovering(&self, id: i64) -> bool {
        lock(&self.index).recovering.contains(&id)
    }
}

/// Publishes the fullest of one capture's drafts.
fn finish(mut drafts: Vec<Draft>) -> Result<Stored> {
    let journals = || drafts.iter().filter_map(|draft| draft.journal());
    let attempts = journals().filter_map(|journal| count_attempt(journal).ok()).max();
    let unusable = || ErrorKind::Storage.because("its journal is missing or damaged");
    let attempts = attempts.ok_or_else(unusable)?;
    if attempts > ATTEMPTS_WITH_NAMES {
        return Err(
            ErrorKind::Storage.because("the daemon died each time that it tried to recover it")
        );
    }
    let read = |(index, draft): (usize, &Draft)| {
        Some((index, Salvage::read(draft.file(), draft.journal()?)?))
    };
    let salvaged = drafts.iter().enumerate().filter_map(read);
    let (fullest, mut salvage) =
        salvaged.max_by_key(|(_, it)| it.manifest.counts.samples()).ok_or_else(unusable)?;
    let mut draft = drafts.swap_remove(fullest);
    draft.priority = salvage.manifest.priority.unwrap_or(REQUEST_PRIORITY);
    draft.set_owner(salvage.manifest.caller_uid());
    let names = salvage.look_up_names(attempts < ATTEMPTS_WITH_NAMES);
    let names = names.map_err(|error| draft.fault(error))?;
    draft.finish(&salvage.layout, salvage.data_end, &names, salvage.manifest)
}
