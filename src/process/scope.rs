//! Which processes a session covers, and what each looked like at the moment of a sample.

use super::latecomers::Latecomers;
use super::launch::{Launch, Launched};
use super::quota::TableQuota;
use super::rewrites;
use super::sources::MapSources;
use super::table::{Process, ProcessTable};
use super::Aim;
use crate::model::{AddressSpace, Gate, IntSet, Nanos, ProcessId, Tick};
use crate::perf::{Change, ChangeKind, Changes, Tally};
use crate::platform::packages;
use crate::sys::{clock, procfs};
use std::sync::Arc;

pub struct Scope {
    pub changes: Changes,
    table: ProcessTable,
    sources: Arc<MapSources>,
    aim: Aim,
    /// While it waits, it follows every process, and covers only the candidates.
    launch: Option<Launch>,
    latecomers: Option<Latecomers>,
    /// The target is a launcher, and has not run its command yet.
    awaits_exec: bool,
    /// The command's name, once it has.
    pub command_name: Option<Box<[u8]>>,
    gate: Option<Gate>,
    /// A process may change its uid at any time, so a verdict holds for one round of reading.
    round: u64,
    began: Nanos,
    /// Whether it covers a process only from its first sample on.
    grows: bool,
    /// The target, or the processes that are watched.
    pub named_pids: IntSet<u32>,
    /// Names of threads, cut as the kernel cuts them.
    pub wanted_names: Vec<Box<[u8]>>,
    /// Whether a thread of one of those processes may have taken one of those names.
    pub threads_changed: bool,
}

/// A sampled thread, as it was.
pub struct Subject<'a> {
    pub space: &'a AddressSpace,
    pub process_name: &'a [u8],
    pub thread_name: &'a [u8],
    pub blind: bool,
    pub has_exited: bool,
}

impl Scope {
    pub fn new(changes: Changes, sources: Arc<MapSources>, aim: Aim, gate: Option<Gate>) -> Self {
        Self {
            changes,
            table: ProcessTable::within(TableQuota::OF_SESSION),
            sources,
            launch: aim.awaited.clone().map(Launch::new),
            latecomers: aim.package.clone().map(Latecomers::of),
            awaits_exec: aim.from_exec,
            command_name: None,
            gate,
            round: 0,
            began: clock::monotonic(),
            grows: false,
            named_pids: aim.processes.iter().map(|target| target.pid).collect(),
            aim,
            wanted_names: Vec::new(),
            threads_changed: true,
        }
    }

    /// Covers any process that it is asked about, and spends nothing on the others.
    pub fn growing(changes: Changes, sources: Arc<MapSources>, gate: Option<Gate>) -> Self {
        let mut scope = Self { grows: true, ..Self::new(changes, sources, Aim::default(), gate) };
        scope.keep_small();
        scope
    }

    /// Its mappings are read when they are first needed.
    fn take_in(&mut self, pid: u32, started_by_boottime: Nanos) {
        if !self.table.processes.contains_key(&pid) {
            let mut process = Process::met_now();
            process.started_by_boottime = started_by_boottime;
            process.stale = true;
            self.table.insert(pid, process);
        }
    }

    fn is_open_to_all(&self) -> bool {
        self.aim.processes.is_empty()
    }

    /// Whether the samples of this process may yet turn out to be the awaited one's.
    pub fn has_candidate(&self, pid: u32) -> bool {
        self.launch.as_ref().is_some_and(|launch| launch.has_candidate(pid))
    }

    /// Once it has found the awaited process, that is its target.
    pub fn find_launch(&mut self, now: Nanos) -> Option<Launched> {
        let launched = self.launch.as_mut()?.find(now, self.gate.as_ref())?;
        let pid = launched.pid;
        self.launch = None;
        self.table.processes.retain(|pid, _| launched.family.contains(pid));
        self.take_in(pid, clock::boottime());
        let process = self.table.processes.get_mut(&pid)?;
        process.verdict = Some((true, self.round));
        process.full_name = None;
        self.aim.processes = vec![ProcessId { pid, started_boottime: process.started_by_boottime }];
        self.latecomers = self.aim.awaited.take().map(|mut package| {
            package.android_user = procfs::uid(pid).ok().map(packages::android_user);
            Latecomers::of(package)
        });
        Some(launched)
    }

    /// For one that has no end.
    pub fn keep_small(&mut self) {
        self.table.quota = TableQuota::STANDING;
    }

    /// Call after refreshing the sample rings: every change that a sample in them depends on was
    /// published before it.
    pub fn begin_round(&mut self, tally: &mut Tally) {
        self.round += 1;
        // Not before, so that it does not hold up the caller.
        if self.round == 1 {
            self.aim.running().into_iter().for_each(|it| self.take_in(it.pid, it.started_boottime));
        }
        let latecomers = self.latecomers.as_mut().map(|it| it.take(clock::monotonic()));
        latecomers.into_iter().flatten().for_each(|pid| self.take_in(pid, clock::boottime()));
        self.changes.read(tally);
        if self.changes.take_missed() {
            self.table.mark_stale();
            self.threads_changed = true;
            // The exec may be among the missed, and then the command would never be heard.
            self.awaits_exec = false;
        }
        // While it is still there to be read.
        if let (1, Some(target)) = (self.round, self.aim.first()) {
            self.look_up(target.pid, tally);
        }
    }

    pub fn advance_to(&mut self, time: Nanos, tally: &mut Tally) {
        while let Some(mut change) = self.changes.next_until(time) {
            self.launch.iter_mut().for_each(|launch| launch.hear(&change));
            match change.kind {
                ChangeKind::Fork { .. } | ChangeKind::Exec(_) if self.grows => {}
                ChangeKind::Fork { parent_pid, .. } if parent_pid != change.pid => {
                    self.look_up(parent_pid, tally)
                }
                ChangeKind::Exec(ref name) => self.meet_at_exec(&change, name),
                ChangeKind::Map { .. } if self.table.processes.contains_key(&change.pid) => {
                    rewrites::date(&mut change, self.began)
                }
                ChangeKind::Rename(ref name) if self.wanted_names.contains(name) => {
                    self.threads_changed |= self.named_pids.contains(&change.pid)
                }
                ChangeKind::Rename(_) if change.tid == change.pid => self.meet_at_rename(&change),
                _ => {}
            }
            let pid = change.pid;
            self.table.apply(change);
            if let Some(process) = self.table.processes.get_mut(&pid) {
                process.stale |= std::mem::take(&mut process.may_have_moved_code) && !process.blind;
            }
        }
    }

    /// The targets, and from the first round on, the children that they had.
    pub fn target_pids(&self) -> Vec<u32> {
        self.table.processes.keys().copied().filter(|_| !self.is_open_to_all()).collect()
    }

    pub fn first_target(&self) -> Option<u32> {
        self.aim.first().map(|target| target.pid)
    }

    fn meet_at_rename(&mut self, &Change { pid, time, .. }: &Change) {
        let latecomers =
            self.latecomers.as_mut().filter(|_| !self.table.processes.contains_key(&pid));
        if latecomers.is_some_and(|it| it.meet(pid, time)) {
            self.take_in(pid, clock::boottime());
        }
    }

    /// False once a thread is known to have exited and has been forgotten.
    pub fn may_be_alive(&self, pid: u32, tid: u32) -> bool {
        self.table
            .processes
            .get(&pid)
            .is_some_and(|process| tid == pid || process.threads.contains_key(&tid))
    }

    fn meet_at_exec(&mut self, exec: &Change, name: &[u8]) {
        match self.aim.first() {
            Some(target) if self.awaits_exec && target.pid == exec.pid => {
                self.awaits_exec = false;
                self.command_name = Some(name.into());
            }
            Some(_) => {}
            None if self.table.processes.contains_key(&exec.pid) => {}
            None => self.table.insert(exec.pid, Process::met_now()),
        }
    }

    /// Makes the table's entry for the pid as good as it can be, if the session covers it.
    fn look_up(&mut self, pid: u32, tally: &mut Tally) {
        let is_gone = match self.table.processes.get(&pid) {
            Some(known) if !known.stale => return,
            None if !self.is_open_to_all() => return,
            known => known.is_some_and(|known| known.stat(pid).is_none()),
        };
        if is_gone && (procfs::stat(pid).is_err() || self.is_replaced_later(pid, tally)) {
            // What is known of it will have to do.
            self.table.processes.entry(pid).and_modify(|known| known.stale = false);
            return;
        }
        if is_gone {
            // Another process has its pid, and the record of that was missed.
            self.table.processes.remove(&pid);
            if !self.is_open_to_all() {
                return;
            }
        }
        let mut process = self.sources.load(pid);
        process.stale = false;
        // What was just read is ahead of the samples by the changes that are still pending.
        if self.is_replaced_later(pid, tally) {
            process.space = AddressSpace::default();
        }
        for change in self.changes.pending_for(pid) {
            if let ChangeKind::Map { start, end, .. } = change.kind {
                process.space.remove(start, end);
            }
        }
        match self.table.processes.get_mut(&pid) {
            Some(known) if process.space.is_empty() && !known.space.is_empty() => {
                known.stale = false
            }
            _ => self.table.insert(pid, process),
        }
    }

    fn is_replaced_later(&mut self, pid: u32, tally: &mut Tally) -> bool {
        self.changes.read(tally);
        self.changes.pending_for(pid).any(Change::replaces_space)
    }

    /// None if the sample is not to be kept.
    pub fn subject(&mut self, tick: Tick, tally: &mut Tally) -> Option<Subject<'_>> {
        let Tick { pid, tid, .. } = tick;
        let is_ruled_out = self.launch.is_some() && !self.has_candidate(pid);
        if self.awaits_exec || is_ruled_out || !tick.has_thread() {
            return None;
        }
        self.look_up(pid, tally);
        if !self.is_allowed(pid, tally)? {
            tally.withheld_samples += 1;
            return None;
        }
        let process = self.table.processes.get_mut(&pid)?;
        if process.full_name.is_none() {
            process.full_name = Some(procfs::full_name(pid, &process.comm).into());
        }
        if tid != pid && process.thread(tid).name.is_none() {
            let name =
                procfs::thread_name(pid, tid).map_or_else(|_| process.comm.clone(), Into::into);
            process.thread(tid).name = Some(name);
        }
        let thread = process.threads.get(&tid);
        let process_name = process.full_name.as_deref().unwrap_or_default();
        Some(Subject {
            space: &process.space,
            process_name,
            thread_name: thread.and_then(|thread| thread.name.as_deref()).unwrap_or(process_name),
            blind: process.blind,
            has_exited: thread.is_some_and(|thread| thread.exited.is_some()),
        })
    }

    /// None if the session does not cover the pid.
    fn is_allowed(&mut self, pid: u32, tally: &mut Tally) -> Option<bool> {
        let last = self.table.processes.get(&pid)?.verdict;
        // A candidate has not got its uid yet. It is asked for when one is found.
        let Some(gate) = self.gate.as_ref().filter(|_| self.launch.is_none()) else {
            return Some(true);
        };
        if let Some((allowed, _)) = last.filter(|&(_, round)| round == self.round) {
            return Some(allowed);
        }
        // An answer about the pid's next program or owner says nothing of this one.
        let allowed = gate(pid).filter(|_| !self.is_replaced_later(pid, tally));
        let allowed = allowed.or(last.map(|(allowed, _)| allowed)).unwrap_or(false);
        self.table.processes.get_mut(&pid)?.verdict = Some((allowed, self.round));
        Some(allowed)
    }

    pub fn sweep(&mut self, now: Nanos, tally: &mut Tally) {
        self.table.sweep(now, 0, false);
        tally.lost_records += std::mem::take(&mut self.table.dropped);
    }
}

#[cfg(test)]
mod tests {
    use super::*;
    use crate::perf::{Channel, Reach};
    use std::sync::atomic::{AtomicBool, Ordering::Relaxed};

    /// It has no events, so it hears of no change.
    fn no_changes() -> Changes {
        Changes::on(Channel::open(Vec::new(), Reach::Listed, 4096).unwrap())
    }

    fn covers(scope: &mut Scope, pid: u32, tally: &mut Tally) -> bool {
        scope.subject(Tick { pid, tid: pid, ..Tick::default() }, tally).is_some()
    }

    #[test]
    fn a_target_shuts_out_strangers_and_a_growing_scope_takes_them_in() {
        let me = procfs::stat(std::process::id()).unwrap().id;
        let parent = std::os::unix::process::parent_id();
        let tally = &mut Tally::default();
        let mut of_me = Scope::new(no_changes(), Arc::default(), Aim::at(me), None);
        of_me.begin_round(tally);
        assert_eq!(
            [me.pid, parent, 0].map(|pid| covers(&mut of_me, pid, tally)),
            [true, false, false]
        );
        let mut of_launcher =
            Scope::new(no_changes(), Arc::default(), Aim { from_exec: true, ..Aim::at(me) }, None);
        of_launcher.begin_round(tally);
        assert!(!covers(&mut of_launcher, me.pid, tally));
        let mut growing = Scope::growing(no_changes(), Arc::default(), None);
        assert!(!growing.may_be_alive(me.pid, me.pid));
        assert!(covers(&mut growing, me.pid, tally) && growing.may_be_alive(me.pid, me.pid));
    }

    #[test]
    fn the_gate_is_asked_again_each_round_and_what_it_refuses_is_counted() {
        let is_open = Arc::new(AtomicBool::new(true));
        let asked = is_open.clone();
        let gate: Gate = Arc::new(move |_| Some(asked.load(Relaxed)));
        let mut scope = Scope::new(no_changes(), Arc::default(), Aim::default(), Some(gate));
        let tally = &mut Tally::default();
        assert!(covers(&mut scope, std::process::id(), tally));
        is_open.store(false, Relaxed);
        scope.begin_round(tally);
        assert!(!covers(&mut scope, std::process::id(), tally));
        assert_eq!(tally.withheld_samples, 1);
    }
}
