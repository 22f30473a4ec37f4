//! Follows every process's mappings through the kernel's own records, from early boot on. Where
//! policy closes /proc/PID/maps, nothing else can name another uid's frames.

use super::checkpoint;
use super::past::{Era, Past};
use super::table::{Process, ProcessTable, Thread};
use crate::model::{lock, Error, ErrorKind, IntMap, Nanos, Result, KB, MB, SECOND};
use crate::perf::{refusal, ChangeKind, Changes, OpenFault, Reach, Tally};
use crate::sys::cpu::Upkeep;
use crate::sys::errands::{self, Errand, Errands};
use crate::sys::{clock, cpu, disk, procfs, thread};
use std::os::fd::{AsFd, OwnedFd};
use std::path::PathBuf;
use std::sync::{Arc, Mutex};
use std::time::Duration;

/// An aborted suspend costs the mappings that are made until the next look.
const POLL: Nanos = 4 * SECOND;
/// Until init has allowed perf events. A lasting refusal is retried less often: SELinux logs each.
const RETRY: Nanos = SECOND / 4;
const SLOWEST_RETRY: Nanos = 60 * SECOND;
/// Checkpoints and thorough sweeps each take at most this share of a core.
const UPKEEP_SHARE: u64 = 5000;
/// Mappings read from /proc are not shared between processes.
const MAX_MET_RUNNING: usize = 256;

pub struct Follower {
    state: Mutex<FollowerState>,
    checkpoint: PathBuf,
    /// A slow disk must not keep the ring buffers from being read.
    saving: Errands,
}

#[derive(Default)]
struct FollowerState {
    changes: Option<Changes>,
    /// Why there are none.
    fault: Option<Error>,
    table: ProcessTable,
    tally: Tally,
    unsaved: bool,
    /// Exit records may have been missed.
    unswept: bool,
    /// How far back history may ask about a pid. Zero without system-wide history.
    keep: Nanos,
    past: Past,
}

/// What a pid used to mean.
#[derive(Default)]
pub struct Recollection {
    pub eras: Vec<Era>,
    pub threads: IntMap<u32, Thread>,
    pub known_from: Nanos,
}

pub struct FollowerStatus {
    pub processes: usize,
    pub gaps: u64,
    pub fault: Option<Error>,
}

impl Follower {
    /// Never fails for want of permission: that may come later in the boot.
    pub fn start(checkpoint: PathBuf, keep: Nanos) -> Result<Arc<Self>> {
        let mut state = FollowerState { keep, ..FollowerState::default() };
        state.open();
        if let Some(table) = checkpoint::load(&checkpoint) {
            log::info!("restored the mappings of {} processes", table.processes.len());
            state.table = table;
            state.tally.gap_count += 1;
            state.distrust();
        }
        if keep > 0 {
            state.meet_running();
        }
        let follower =
            Arc::new(Self { state: Mutex::new(state), checkpoint, saving: Errands::default() });
        let running = follower.clone();
        thread::spawn("follow", move || running.run())?;
        Ok(follower)
    }

    fn run(&self) {
        let mut upkeep = Upkeep::every(POLL);
        let mut save_due = 0;
        let mut sweep_due = 0;
        let mut rings = Vec::new();
        let began = clock::monotonic();
        loop {
            let is_upkeep_due = upkeep.take_turn();
            let now = clock::monotonic();
            let mut state = lock(&self.state);
            state.catch_up();
            if is_upkeep_due {
                state.revive(&mut rings);
                if state.changes.is_none() {
                    upkeep.next_turn_in(((now - began) / 16).clamp(RETRY, SLOWEST_RETRY));
                }
                match state.unswept && now >= sweep_due {
                    true => sweep_due = rationed(|| state.sweep(true)),
                    false => state.sweep(false),
                }
            }
            let unsaved = state.unsaved;
            drop(state);
            if unsaved && now >= save_due && self.saving.is_idle() {
                save_due = rationed(|| drop(self.start_saving())).max(now + SECOND);
            }
            upkeep.wait(rings.iter().map(AsFd::as_fd));
        }
    }

    pub fn save(&self, patience: Duration) -> Result<()> {
        self.start_saving()?.wait_for(patience).unwrap_or_else(|| Err(errands::stalled()))
    }

    fn start_saving(&self) -> Result<Errand<()>> {
        let mut state = lock(&self.state);
        state.catch_up();
        state.unsaved = false;
        let bytes = checkpoint::to_bytes(&state.table);
        drop(state);
        let path = self.checkpoint.clone();
        self.saving.start(move || {
            let saved = bytes.and_then(|bytes| disk::replace(&path, &bytes)).map_err(|error| {
                ErrorKind::Storage.because(format!(
                    "cannot save the process table to {}: {error}; check follow.checkpoint_dir, \
                     and that folder's `mkdir` line in profilerd.rc",
                    path.display()
                ))
            });
            saved.inspect_err(|error| log::warn!("{error}"))
        })
    }

    /// The process as it is now, or as it was when it exited a moment ago.
    pub fn process(&self, pid: u32) -> Option<Process> {
        let mut state = lock(&self.state);
        state.catch_up();
        let known = state.table.processes.get(&pid)?;
        // A missed exec, or a missed reuse of the pid, would leave another program's mappings.
        let is_another = |stat: procfs::Stat| {
            stat.id.started_boottime > known.started_by_boottime
                || (!known.comm.is_empty() && *stat.comm != *known.comm)
        };
        if known.stale && procfs::stat(pid).is_ok_and(is_another) {
            return None;
        }
        let mut process = Process::met_now();
        process.space = known.space.fork();
        process.comm = known.comm.clone();
        process.blind = known.blind || known.stale;
        Some(process)
    }

    pub fn recall(&self, pid: u32) -> Recollection {
        let mut state = lock(&self.state);
        state.catch_up();
        let known = state.table.processes.get(&pid);
        Recollection {
            eras: state.past.eras_of(pid),
            threads: known.map(|process| process.threads.clone()).unwrap_or_default(),
            known_from: known.map_or(0, |process| process.known_from),
        }
    }

    pub fn status(&self) -> FollowerStatus {
        let mut state = lock(&self.state);
        state.catch_up();
        FollowerStatus {
            processes: state.table.processes.len(),
            gaps: state.tally.gap_count,
            fault: state.fault.clone(),
        }
    }
}

/// Does a chore, and returns when it may be done again.
fn rationed(chore: impl FnOnce()) -> Nanos {
    let began = clock::thread_cpu_time();
    chore();
    clock::monotonic() + (clock::thread_cpu_time() - began) * UPKEEP_SHARE
}

impl FollowerState {
    fn open(&mut self) {
        // At least 2,000 records a CPU: the start of a few large programs.
        let ring_bytes = cpu::share_of(2 * MB, 256 * KB..=512 * KB);
        let opened = Changes::open(Reach::PerCpu, ring_bytes).and_then(|mut changes| {
            changes.channel.enable().map(|()| changes).map_err(OpenFault::Event)
        });
        let fault = match opened {
            Ok(changes) => {
                self.changes = Some(changes);
                self.fault = None;
                return;
            }
            Err(fault) => refusal::of_cpu_channel(fault, ring_bytes),
        };
        if self.fault.as_ref() != Some(&fault) {
            log::warn!("not following mappings yet: {fault}");
        }
        self.fault = Some(fault);
    }

    /// `rings` gets descriptors of its own, to be slept on without the lock.
    fn revive(&mut self, rings: &mut Vec<OwnedFd>) {
        if self.changes.is_none() {
            self.open();
        }
        let Some(changes) = &mut self.changes else { return };
        for gap in changes.revive() {
            log::debug!("following CPU {} again", gap.cpu);
            self.tally.add_gap(gap);
        }
        if rings.len() != changes.channel.lanes.len() {
            *rings = changes
                .channel
                .wakers()
                .filter_map(|ring| ring.try_clone_to_owned().ok())
                .collect();
        }
    }

    fn catch_up(&mut self) {
        let Some(changes) = &mut self.changes else { return };
        // One that is being published as we read is later than this, and so are all that need it.
        let now = clock::monotonic();
        changes.read(&mut self.tally);
        while let Some(change) = changes.next_until(now) {
            let pid = match change.kind {
                ChangeKind::Fork { parent_pid, .. } => parent_pid,
                _ => change.pid,
            };
            // Zero stands for every process outside our pid namespace.
            if pid != 0
                && !self.table.processes.contains_key(&pid)
                && change.kind != ChangeKind::Exit
            {
                self.table.insert(pid, Process::met_now());
            }
            self.unsaved |= change.replaces_space()
                || matches!(change.kind, ChangeKind::Map { .. } | ChangeKind::Rename(_));
            match self.keep {
                0 => self.table.apply(change),
                _ => self.past.apply(change, &mut self.table),
            }
        }
        changes.shrink();
        if changes.take_missed() {
            self.distrust();
        }
    }

    /// So that history can name a process that was here before the daemon, and has exited since.
    fn meet_running(&mut self) {
        let unknown: Vec<_> = procfs::pids()
            .unwrap_or_default()
            .into_iter()
            .rev()
            .filter(|pid| !self.table.processes.contains_key(pid))
            .collect();
        let listed = unknown.into_iter().filter_map(|pid| {
            Some((
                pid,
                procfs::maps(pid).ok().filter(|space| !space.is_empty())?,
                procfs::stat(pid).ok()?,
            ))
        });
        for (pid, space, stat) in listed.take(MAX_MET_RUNNING) {
            let mut process = Process::met_now();
            process.space = space;
            process.comm = stat.comm.into();
            process.blind = false;
            self.table.insert(pid, process);
        }
    }

    fn distrust(&mut self) {
        self.table.mark_stale();
        self.unswept = true;
    }

    fn sweep(&mut self, thorough: bool) {
        self.table.sweep(clock::monotonic(), self.keep, thorough);
        self.past.forget_before(clock::monotonic().saturating_sub(self.keep));
        self.tally.gap_count += u64::from(std::mem::take(&mut self.table.dropped) > 0);
        self.unswept &= !thorough;
    }
}
