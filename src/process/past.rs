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
        let pid = change.pid;
        let until = change.time;
        let replaces = change.replaces_space();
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

#[cfg(test)]
mod tests {
    use super::*;
    use crate::model::MappedFile;

    fn map(time: Nanos, start: u64, path: &str) -> Change {
        let file = MappedFile::named(path.as_bytes());
        Change {
            time,
            pid: 7,
            tid: 7,
            kind: ChangeKind::Map { start, end: start + 1, offset: 0, file },
        }
    }

    fn past_of(changes: impl IntoIterator<Item = Change>) -> Past {
        let mut table = ProcessTable::default();
        table.insert(7, Process::met_now());
        let mut past = Past::default();
        changes.into_iter().for_each(|change| past.apply(change, &mut table));
        past
    }

    #[test]
    fn only_a_change_that_takes_an_address_away_ends_an_era() {
        let exec = Change { time: 4, pid: 7, tid: 7, kind: ChangeKind::Exec(b"next"[..].into()) };
        let mut past = past_of([map(1, 100, "a"), map(2, 200, "b"), map(3, 100, "c"), exec]);
        let summary =
            |era: &Era| (era.until, era.went_on, era.space.find(100).unwrap().file.path.to_vec());
        let eras: Vec<_> = past.eras_of(7).iter().map(summary).collect();
        assert_eq!(eras, [(3, true, b"a".to_vec()), (4, false, b"c".to_vec())]);
        past.forget_before(4);
        assert_eq!(past.eras_of(7).len(), 1);
    }

    #[test]
    fn what_there_was_no_room_for_is_known_to_be_lost() {
        let last = MAX_ERAS as u64 + 10;
        let past = past_of((0..=last).map(|time| map(time, 100, &time.to_string())));
        assert_eq!(past.eras_of(7).len(), MAX_ERAS);
        assert_eq!(past.known_from, 10);
    }
}
