//! What a pid used to mean, for samples that are read long after they were taken.

use super::table::{Process, ProcessTable};
use crate::model::{AddressSpace, IntMap, Nanos, MB, MILLISECOND};
use crate::perf::{Change, ChangeKind};
use crate::sys::clock;
use std::collections::VecDeque;

const MAX_BYTES: usize = 4 * MB as usize;
/// A process that is younger than this has hardly been sampled.
const YOUTH: Nanos = 100 * MILLISECOND;
/// More of one pid are its own fault.
const MAX_WEIGHTY_ERAS: usize = 16;

/// A pid's program and mappings, up to a moment.
#[derive(Clone)]
pub struct Era {
    pub pid: u32,
    pub until: Nanos,
    pub space: AddressSpace,
    pub comm: Box<[u8]>,
    /// Whether the same program went on, with only a mapping replaced.
    pub went_on: bool,
    memory_bytes: usize,
}

/// A build starts thousands of programs a minute. An era for which there is no room costs its own
/// pid the time until its end, and no other pid anything.
#[derive(Default)]
pub struct Past {
    /// These go first. Both are in time order.
    slight: VecDeque<Era>,
    weighty: VecDeque<Era>,
    memory_bytes: usize,
}

impl Past {
    /// Applies the change, and remembers whatever it ends.
    pub fn apply(&mut self, change: Change, table: &mut ProcessTable) {
        let pid = change.pid;
        let until = change.time;
        let replaces = change.replaces_space();
        let may_end_one = replaces || matches!(change.kind, ChangeKind::Map { .. });
        let Some(process) = table.processes.get(&pid).filter(|_| may_end_one) else {
            return table.apply(change);
        };
        let Process { space, comm, started_by_boottime: started, .. } = process;
        let started = *started;
        let went_on = !replaces;
        let era =
            Era { pid, until, space: space.clone(), comm: comm.clone(), went_on, memory_bytes: 0 };
        table.apply(change);
        if table.processes.get(&pid).is_none_or(|it| it.space.epoch() != era.space.epoch()) {
            let asleep = clock::boottime().saturating_sub(clock::monotonic());
            self.add(era, until.saturating_add(asleep) < started.saturating_add(YOUTH), table);
        }
    }

    fn add(&mut self, mut era: Era, is_young: bool, table: &mut ProcessTable) {
        era.memory_bytes = 2 * size_of::<Era>() + era.space.memory_bytes(&mut IntMap::default());
        self.memory_bytes += era.memory_bytes;
        let own = || self.weighty.iter().filter(|it| it.pid == era.pid).count();
        match is_young || own() >= MAX_WEIGHTY_ERAS {
            true => self.slight.push_back(era),
            false => self.weighty.push_back(era),
        }
        while self.memory_bytes > MAX_BYTES {
            let Some(era) = self.slight.pop_front().or_else(|| self.weighty.pop_front()) else {
                break;
            };
            self.memory_bytes -= era.memory_bytes;
            if let Some(process) = table.processes.get_mut(&era.pid) {
                process.known_from = process.known_from.max(era.until);
            }
        }
    }

    pub fn forget_before(&mut self, time: Nanos) {
        for eras in [&mut self.slight, &mut self.weighty] {
            let old = eras.drain(..eras.partition_point(|era| era.until < time));
            self.memory_bytes -= old.map(|era| era.memory_bytes).sum::<usize>();
            eras.shrink_to(2 * eras.len());
        }
    }

    /// Oldest first.
    pub fn eras_of(&self, pid: u32) -> Vec<Era> {
        let all = self.slight.iter().chain(&self.weighty);
        let mut eras: Vec<_> = all.filter(|era| era.pid == pid).cloned().collect();
        eras.sort_by_key(|era| era.until);
        eras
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
    fn what_there_is_no_room_for_is_lost_to_its_own_pid_alone() {
        let mut table = ProcessTable::default();
        [7, 8].into_iter().for_each(|pid| table.insert(pid, Process::default()));
        let mut past = Past::default();
        let late = 2 * YOUTH;
        for change in [map(late, 100, "a"), map(late + 1, 100, "b")] {
            past.apply(Change { pid: 8, ..change }, &mut table);
        }
        (2..30_000).for_each(|n| past.apply(map(late + n, 100, &n.to_string()), &mut table));
        assert!(past.memory_bytes <= MAX_BYTES);
        assert_eq!((past.eras_of(8).len(), table.processes[&8].known_from), (1, 0));
        assert_eq!(table.processes[&7].known_from + 1, past.eras_of(7)[MAX_WEIGHTY_ERAS].until);
    }
}
