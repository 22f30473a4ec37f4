//! Holds a table of processes to a number of bytes, at the cost of whoever takes most.

use super::table::{Process, ProcessTable, Thread};
use crate::model::{Contents, IntMap, MB};
use crate::sys::procfs;
use std::cmp::Reverse;

/// Root and the system run hundreds of processes, so only the other two limits hold for them.
const LAST_SYSTEM_UID: u32 = 1000;

#[derive(Clone, Copy)]
pub struct TableQuota {
    process_bytes: usize,
    uid_bytes: usize,
    total_bytes: usize,
}

impl TableQuota {
    /// For a table that lives as long as the daemon. It fits a checkpoint.
    pub const STANDING: Self = Self::of(2 * MB as usize);
    pub const OF_SESSION: Self = Self::of(16 * MB as usize);

    const fn of(process_bytes: usize) -> Self {
        Self { process_bytes, uid_bytes: 2 * process_bytes, total_bytes: 6 * process_bytes }
    }

    /// How much may be added between two audits.
    pub fn slack_bytes(self) -> usize {
        self.process_bytes / 4
    }
}

impl Default for TableQuota {
    fn default() -> Self {
        Self::STANDING
    }
}

struct Share {
    pid: u32,
    bytes: usize,
}

fn bytes_of(process: &Process, chunk_bytes: &mut IntMap<usize, usize>) -> usize {
    let threads = 2 * process.threads.len() * size_of::<Thread>();
    2 * size_of::<Process>() + threads + process.space.memory_bytes(chunk_bytes)
}

impl ProcessTable {
    pub(super) fn audit(&mut self) {
        let TableQuota { process_bytes, uid_bytes, total_bytes } = self.quota;
        let mut chunk_bytes = IntMap::default();
        let share = |(&pid, process)| Share { pid, bytes: bytes_of(process, &mut chunk_bytes) };
        let mut shares: Vec<_> = self.processes.iter().map(share).collect();
        shares.sort_unstable_by_key(|share| Reverse(share.bytes));
        shares.iter_mut().for_each(|share| self.trim(share, process_bytes));
        if total(&shares) > uid_bytes {
            self.hold_uids(shares, uid_bytes, total_bytes);
        }
        self.forget_unused_files();
    }

    fn hold_uids(&mut self, shares: Vec<Share>, uid_bytes: usize, total_bytes: usize) {
        // Those that exited before anyone asked are one owner together.
        let mut by_uid = IntMap::<Option<u32>, Vec<Share>>::default();
        for share in shares {
            let Some(process) = self.processes.get_mut(&share.pid) else { continue };
            let is_dead = process.threads.get(&share.pid).is_some_and(|it| it.exited.is_some());
            if !is_dead {
                process.uid = procfs::uid(share.pid).ok().or(process.uid);
            }
            by_uid.entry(process.uid).or_default().push(share);
        }
        let mut owners: Vec<_> = by_uid.into_iter().collect();
        for (_, shares) in
            owners.iter_mut().filter(|(uid, _)| uid.is_none_or(|it| it > LAST_SYSTEM_UID))
        {
            self.shrink(shares, uid_bytes);
        }
        owners.sort_by_key(|(_, shares)| Reverse(total(shares)));
        let mut all: usize = owners.iter().map(|(_, shares)| total(shares)).sum();
        for (_, shares) in &mut owners {
            let others = all - total(shares);
            self.shrink(shares, total_bytes.saturating_sub(others));
            all = others + total(shares);
        }
    }

    /// The heaviest come first.
    fn shrink(&mut self, shares: &mut [Share], most: usize) {
        let mut excess = total(shares).saturating_sub(most);
        for share in shares {
            let before = share.bytes;
            self.trim(share, before.saturating_sub(excess));
            excess = excess.saturating_sub(before.saturating_sub(share.bytes));
        }
    }

    /// Takes first what costs least to lose: its threads' names and its bytecode, then its code, and
    /// last its place in the table.
    fn trim(&mut self, share: &mut Share, most: usize) {
        let Some(process) = self.processes.get_mut(&share.pid).filter(|_| share.bytes > most)
        else {
            return;
        };
        self.dropped += 1;
        process.blind = true;
        process.threads = process.threads.remove_entry(&share.pid).into_iter().collect();
        // A copy of its own would cost more than it saves.
        if process.space.chunks().iter().any(|chunk| std::sync::Arc::strong_count(chunk) == 1) {
            process.space.retain(|mapping| mapping.file.contents != Contents::Bytecode);
        }
        if bytes_of(process, &mut IntMap::default()) > most {
            process.space = Default::default();
        }
        share.bytes = bytes_of(process, &mut IntMap::default());
        if share.bytes > most && process.stat(share.pid).is_none() {
            self.processes.remove(&share.pid);
            share.bytes = 0;
        }
    }
}

fn total(shares: &[Share]) -> usize {
    shares.iter().map(|share| share.bytes).sum()
}

#[cfg(test)]
mod tests {
    use super::*;
    use crate::model::MappedFile;
    use crate::perf::{Change, ChangeKind};

    /// No process has such a pid, so the uid that a test gives it stays.
    const FIRST_PID: u32 = 1 << 30;

    fn add(table: &mut ProcessTable, pid: u32, uid: u32, long_names: u64) {
        let mut process = Process::met_now();
        (process.blind, process.uid) = (false, Some(uid));
        table.insert(pid, process);
        for start in 0..=long_names {
            let mut file = MappedFile::named(b"/lib/code.so");
            if start > 0 {
                file.path = format!("/{pid}/{start:03000}.dex").into_bytes().into();
                file.contents = Contents::Bytecode;
            }
            let kind = ChangeKind::Map { start, end: start + 1, offset: 0, file };
            table.apply(Change { time: 1, pid, tid: pid, kind });
        }
    }

    fn bytes(table: &ProcessTable) -> usize {
        table.processes.values().map(|it| bytes_of(it, &mut IntMap::default())).sum()
    }

    #[test]
    fn a_flood_costs_its_maker_its_bytecode_and_nobody_else_anything() {
        let TableQuota { process_bytes, uid_bytes, total_bytes } = TableQuota::STANDING;
        let floods =
            [(1, 1, 5000, process_bytes), (1, 20, 300, uid_bytes), (20, 1, 500, total_bytes)];
        for (uids, processes, names, most) in floods {
            let mut table = ProcessTable::default();
            add(&mut table, FIRST_PID, 10_000, 10);
            for number in 1..=uids * processes {
                add(&mut table, FIRST_PID + number, 10_001 + number % uids, names);
                assert!(bytes(&table) <= most + 2 * table.quota.slack_bytes());
            }
            let innocent = &table.processes[&FIRST_PID];
            assert!(table.dropped > 0 && !innocent.blind && innocent.space.find(10).is_some());
            assert!(table.processes.values().all(|it| it.space.find_code(0).is_some()));
        }
    }
}
