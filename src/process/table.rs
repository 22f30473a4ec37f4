//! Processes, with their names and mappings, kept up to date by the kernel's records.

use super::quota::TableQuota;
use crate::model::{AddressSpace, IntMap, MappedFile, Mapping, Nanos, SECOND};
use crate::perf::{Change, ChangeKind};
use crate::sys::{clock, procfs};
use std::collections::HashSet;
use std::sync::Arc;

/// Android's `pid_max` is 32,768, for threads and processes together.
const MAX_PROCESSES: usize = 1 << 15;
const MAX_THREADS: usize = 1 << 15;
/// A thread is still sampled, in the kernel, for a moment after its exit record.
const LINGER: Nanos = SECOND;

#[derive(Clone, Default)]
pub struct Thread {
    /// None until a record or /proc has given it.
    pub name: Option<Box<[u8]>>,
    pub exited: Option<Nanos>,
}

#[derive(Default)]
pub struct Process {
    pub space: AddressSpace,
    /// The main thread's name, as the kernel has it.
    pub comm: Box<[u8]>,
    /// `comm` made whole, once it has been asked for.
    pub full_name: Option<Box<[u8]>>,
    /// A process with this pid that started later than this is another.
    pub started_by_boottime: Nanos,
    /// Its records may have been missed, so its mappings may be out of date.
    pub stale: bool,
    /// Some mappings are from before we looked, and its own list of them is closed to us.
    pub blind: bool,
    /// Anonymous code has replaced a library's. Only /proc can say whether the library is still there.
    pub may_have_moved_code: bool,
    /// Whether it may be profiled, and in which round that was found.
    pub verdict: Option<(bool, u64)>,
    pub threads: IntMap<u32, Thread>,
    /// As it was when the table was last short of room.
    pub uid: Option<u32>,
    /// What the pid meant before this is not known.
    pub known_from: Nanos,
    /// When it was first found to be gone.
    gone_since: Option<Nanos>,
}

impl Process {
    /// One that is running now, of which nothing else is known.
    pub fn met_now() -> Self {
        Self { started_by_boottime: clock::boottime(), blind: true, ..Self::default() }
    }

    /// What /proc says of the pid, if it still names this process.
    pub fn stat(&self, pid: u32) -> Option<procfs::Stat> {
        procfs::stat(pid).ok().filter(|stat| stat.id.started_boottime <= self.started_by_boottime)
    }

    pub fn thread(&mut self, tid: u32) -> &mut Thread {
        if self.threads.len() >= MAX_THREADS {
            // Names can be read again.
            self.threads.clear();
        }
        self.threads.entry(tid).or_default()
    }

    fn thread_name(&self, pid: u32, tid: u32) -> Option<Box<[u8]>> {
        match tid == pid {
            true => Some(self.comm.clone()).filter(|comm| !comm.is_empty()),
            false => self.threads.get(&tid)?.name.clone(),
        }
    }

    fn rename(&mut self, comm: Box<[u8]>) {
        self.comm = comm;
        self.full_name = None;
    }
}

#[derive(Default)]
pub struct ProcessTable {
    pub processes: IntMap<u32, Process>,
    /// So that the many mappings of one file share its path.
    files: HashSet<Arc<MappedFile>>,
    /// Changes for which there was no room.
    pub dropped: u64,
    pub quota: TableQuota,
    /// About how much has been added since the last audit.
    unaudited_bytes: usize,
}

impl ProcessTable {
    pub fn within(quota: TableQuota) -> Self {
        Self { quota, ..Self::default() }
    }

    /// For one whose mappings are its own.
    pub fn insert(&mut self, pid: u32, process: Process) {
        let bytes = process.space.memory_bytes(&mut IntMap::default());
        self.place(pid, process);
        self.grow(bytes);
    }

    fn place(&mut self, pid: u32, process: Process) {
        if self.processes.len() < MAX_PROCESSES || self.processes.contains_key(&pid) {
            self.unaudited_bytes += 2 * size_of::<Process>() + size_of_val(process.space.chunks());
            self.processes.insert(pid, process);
        } else {
            self.dropped += 1;
        }
    }

    fn grow(&mut self, bytes: usize) {
        self.unaudited_bytes += bytes;
        if self.unaudited_bytes > self.quota.slack_bytes() {
            self.unaudited_bytes = 0;
            self.audit();
        }
    }

    pub(super) fn forget_unused_files(&mut self) {
        self.files.retain(|file| Arc::strong_count(file) > 1);
    }

    pub fn intern(&mut self, file: MappedFile) -> Arc<MappedFile> {
        self.files.get(&file).cloned().unwrap_or_else(|| {
            let file = Arc::new(file);
            self.files.insert(file.clone());
            file
        })
    }

    /// Follows the processes that the table holds, and their children. Others are ignored.
    pub fn apply(&mut self, change: Change) {
        const ENTRY_BYTES: usize = 128;
        let bytes = match &change.kind {
            _ if !self.processes.contains_key(&change.pid) => 0,
            ChangeKind::Map { file, .. } => ENTRY_BYTES + file.path.len(),
            _ => ENTRY_BYTES,
        };
        self.update(change);
        self.grow(bytes);
    }

    fn update(&mut self, Change { time, pid, tid, kind }: Change) {
        match kind {
            ChangeKind::Fork { parent_pid, parent_tid } if parent_pid != pid => {
                self.fork(time, pid, parent_pid, parent_tid);
            }
            _ if !self.processes.contains_key(&pid) => {}
            ChangeKind::Map { start, end, offset, file } => {
                let mapping = Mapping { start, end, offset, file: self.intern(file) };
                let Some(process) = self.processes.get_mut(&pid) else { return };
                if process.blind || !process.space.is_moved_program(&mapping) {
                    process.may_have_moved_code |= process.space.file_under(&mapping).is_some();
                    self.dropped += u64::from(!process.space.insert(mapping));
                }
            }
            kind => {
                let Some(process) = self.processes.get_mut(&pid) else { return };
                match kind {
                    ChangeKind::Fork { parent_tid, .. } => {
                        let name = process.thread_name(pid, parent_tid);
                        *process.thread(tid) = Thread { name, exited: None };
                    }
                    ChangeKind::Exec(comm) => {
                        let Process { started_by_boottime, known_from, .. } = *process;
                        *process =
                            Process { comm, started_by_boottime, known_from, ..Process::default() };
                    }
                    ChangeKind::Rename(comm) if tid == pid => process.rename(comm),
                    ChangeKind::Rename(name) => process.thread(tid).name = Some(name),
                    ChangeKind::Exit => process.thread(tid).exited = Some(time),
                    ChangeKind::Map { .. } => {}
                }
            }
        }
    }

    fn fork(&mut self, time: Nanos, pid: u32, parent_pid: u32, parent_tid: u32) {
        // Whatever had this pid is gone, and what has it now is not that process.
        let known_from = self.processes.remove(&pid).map_or(time, |before| before.known_from);
        let Some(parent) = self.processes.get(&parent_pid) else { return };
        // Read in this order, the two clocks can only make the bound later.
        let monotonic = clock::monotonic();
        let child = Process {
            space: parent.space.fork(),
            comm: parent.thread_name(parent_pid, parent_tid).unwrap_or_else(|| parent.comm.clone()),
            started_by_boottime: time.saturating_add(clock::boottime().saturating_sub(monotonic)),
            stale: parent.stale,
            blind: parent.blind,
            known_from,
            ..Process::default()
        };
        self.place(pid, child);
    }

    pub fn mark_stale(&mut self) {
        self.processes.values_mut().for_each(|process| process.stale = true);
    }

    /// Forgets threads that have exited, and processes that have been gone for `keep`. A main
    /// thread may exit long before its process, so only /proc can say that one is gone. Its exit
    /// record may have been missed, and then only a `thorough` sweep finds out.
    pub fn sweep(&mut self, now: Nanos, keep: Nanos, thorough: bool) {
        self.processes.retain(|&pid, process| {
            let main_exited = process.threads.get(&pid).is_some_and(|main| main.exited.is_some());
            if process.gone_since.is_none()
                && (main_exited || thorough)
                && process.stat(pid).is_none()
            {
                process.gone_since = Some(now);
            }
            let is_over =
                |since: Option<Nanos>| since.is_some_and(|since| now > since + keep.max(LINGER));
            process.threads.retain(|&tid, thread| tid == pid || !is_over(thread.exited));
            !is_over(process.gone_since)
        });
        self.forget_unused_files();
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    fn change(pid: u32, kind: ChangeKind) -> Change {
        Change { time: 1, pid, tid: pid, kind }
    }

    fn fork(pid: u32, parent_pid: u32) -> Change {
        change(pid, ChangeKind::Fork { parent_pid, parent_tid: parent_pid })
    }

    fn map(pid: u32, path: &str) -> Change {
        let file = MappedFile::named(path.as_bytes());
        change(pid, ChangeKind::Map { start: 0x1000, end: 0x2000, offset: 0, file })
    }

    #[test]
    fn a_child_starts_as_its_parent_and_an_exec_wipes_it() {
        let mut table = ProcessTable::default();
        table.insert(10, Process::met_now());
        let exec = change(13, ChangeKind::Exec(b"new"[..].into()));
        for change in [map(10, "a"), fork(11, 10), fork(12, 10), fork(13, 10), map(12, "b"), exec] {
            table.apply(change);
        }
        let path =
            |pid| table.processes[&pid].space.find(0x1000).map(|found| found.file.path.to_vec());
        let a = Some(b"a".to_vec());
        let b = Some(b"b".to_vec());
        assert_eq!([10, 11, 12, 13].map(path), [a.clone(), a, b, None]);
        assert!(table.processes[&11].blind && !table.processes[&13].blind);
    }

    #[test]
    fn a_pid_that_a_stranger_reuses_is_not_followed() {
        let mut table = ProcessTable::default();
        table.insert(10, Process::met_now());
        table.apply(fork(10, 99));
        table.apply(map(10, "a"));
        assert!(table.processes.is_empty());
    }

    #[test]
    fn a_process_outlives_its_main_thread_but_not_itself() {
        let mut table = ProcessTable::default();
        let me = std::process::id();
        let nobody = i32::MAX as u32;
        for pid in [me, nobody] {
            table.insert(pid, Process::met_now());
            table.apply(change(pid, ChangeKind::Exit));
        }
        table.sweep(10 * SECOND, 0, false);
        assert_eq!(table.processes.len(), 2);
        table.sweep(20 * SECOND, 0, false);
        assert_eq!(table.processes.keys().collect::<Vec<_>>(), [&me]);
    }
}
