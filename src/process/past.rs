//! What a pid used to mean, for samples that are read long after they were taken.

use super::table::{Process, ProcessTable};
use crate::model::{AddressSpace, Nanos};
use crate::perf::{Change, ChangeKind};
use std::collections::VecDeque;

/// A build starts thousands of programs a minute. Each era takes about a kilobyte.
const MAX_ERAS: usize = 1 << 12;

/// A pid's program and mappings, up to a moment.
#[derive(Clone)]
pub struct Era {
    pub pid: u32,
    pub until: Nanos,
    pub space: AddressSpace,
    pub comm: Box<[u8]>,
    /// Whether the same program went on, with only a mapping replaced.
    pub went_on: bool,
}

#[derive(Default)]
pub struct Past {
    eras: VecDeque<Era>,
    /// Eras up to here were dropped for want of room, so no earlier sample can be trusted.
    pub known_from: Nanos,
}

impl Past {
    /// Applies the change, and remembers whatever it ends.
    pub fn apply(&mut self, change: Change, table: &mut ProcessTable) {
        let (pid, until, replaces) = (change.pid, change.time, change.replaces_space());
        if !replaces && !matches!(change.kind, ChangeKind::Map { .. }) {
            return table.apply(change);
        }
        let era = |process: &Process| Era {
            pid,
            until,
            space: process.space.clone(),
            comm: process.comm.clone(),
            went_on: !replaces,
        };
        let before = table.processes.get(&pid).map(era);
        table.apply(change);
        let epoch = table.processes.get(&pid).map(|process| process.space.epoch());
        self.eras.extend(before.filter(|era| Some(era.space.epoch()) != epoch));
        if self.eras.len() > MAX_ERAS {
            self.known_from = self.eras.pop_front().map_or(0, |era| era.until);
        }
    }

    pub fn forget_before(&mut self, time: Nanos) {
        self.eras.drain(..self.eras.partition_point(|era| era.until < time));
    }

    /// Oldest first.
    pub fn eras_of(&self, pid: u32) -> Vec<Era> {
        self.eras.iter().filter(|era| era.pid == pid).cloned().collect()
    }
}
