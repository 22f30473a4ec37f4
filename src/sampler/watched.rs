//! Events for a few threads of one process, cheap enough to leave on.

use super::opening::{self, Opened};
use super::{Plan, Setup};
use crate::model::{Allowance, Error, ErrorKind, IntSet, Nanos, Result, KB, MB, MILLISECOND};
use crate::perf::{refusal, Changes, Channel, OpenFault, Reach};
use crate::platform::advice::Advice;
use crate::pmu::Event;
use crate::sys::{clock, procfs};

/// Holds 32 ms of a busy thread's stacks.
const RING_BYTES: u64 = 2 * MB;
const CHANGE_RING_BYTES: u64 = 128 * KB;
const MAX_THREADS: usize = 6;
/// Where every process's ticks cost a stack copy.
const CPU_WIDE_HZ: u64 = 199;

/// Which threads of the target to sample. The main thread is always one.
#[derive(Clone)]
pub struct Watched {
    pub thread_names: Vec<String>,
    /// Whether to sample CPU-wide where per-thread events are refused.
    pub may_go_cpu_wide: bool,
    /// Per-thread events cost a thread at each of its switches, and this one has too many.
    pub must_go_cpu_wide: bool,
}

/// Looking for threads reads the name of each, so it is held to one part in this many of a core.
const SEARCH_SHARE: u64 = 1000;
const SEARCH_BURST: Nanos = 20 * MILLISECOND;

/// Says when to look for threads again.
pub struct ThreadSearch {
    is_wanted: bool,
    allowance: Allowance,
}

impl Default for ThreadSearch {
    fn default() -> Self {
        let allowance = Allowance::new(SEARCH_BURST, 1000 / SEARCH_SHARE, clock::monotonic());
        Self { is_wanted: false, allowance }
    }
}

impl ThreadSearch {
    /// Searches now, or at a later call, if there has been a change.
    pub fn run<T>(&mut self, has_changed: bool, search: impl FnOnce() -> T) -> Option<T> {
        self.is_wanted |= has_changed;
        let now = self.is_wanted.then(clock::monotonic)?;
        self.allowance.spend(now, 0);
        self.allowance.has_more_than(0).then(|| {
            self.is_wanted = false;
            let began = clock::thread_cpu_time();
            let found = search();
            self.allowance.spend(now, clock::thread_cpu_time() - began);
            found
        })
    }
}

impl Watched {
    pub const HZ: u64 = 997;

    /// The kernel keeps 15 bytes of a name.
    pub fn kernel_names(&self) -> impl Iterator<Item = Box<[u8]>> + '_ {
        self.thread_names.iter().map(|name| name.bytes().take(15).collect())
    }

    fn wants_name(&self, comm: &[u8]) -> bool {
        self.kernel_names().any(|name| *name == *comm)
    }

    /// Those of the process's threads that are to be watched and are not in `known`, which gets
    /// them.
    pub fn find(&self, pid: u32, known: &mut IntSet<u32>) -> Vec<u32> {
        let mut threads = procfs::threads(pid).unwrap_or_default();
        known.retain(|tid| threads.contains(tid));
        threads.retain(|&tid| {
            let is_wanted = || {
                tid == pid || procfs::thread_name(pid, tid).is_ok_and(|comm| self.wants_name(&comm))
            };
            known.len() < MAX_THREADS && !known.contains(&tid) && is_wanted() && known.insert(tid)
        });
        threads
    }

    pub(super) fn open(&self, plan: &Plan, pid: u32) -> Result<Opened> {
        let tid = Some(procfs::living_thread(pid));
        let opens =
            |&with_kernel: &bool| opening::probe(Event::CPU_CLOCK, tid, with_kernel).is_ok();
        match [true, false].into_iter().filter(|_| !self.must_go_cpu_wide).find(opens) {
            Some(with_kernel) => open_per_thread(plan, pid, with_kernel),
            None if self.may_go_cpu_wide || self.must_go_cpu_wide => {
                let mut opened = opening::open(&Plan {
                    frequency_hz: CPU_WIDE_HZ,
                    off_cpu: false,
                    ..plan.clone()
                })?;
                if opened.setup.per_thread {
                    return Err(refusal::of_permission(None));
                }
                opened.setup.add_off_cpu();
                opened.setup.off_cpu_is_polled = true;
                Ok(opened)
            }
            None => Err(ErrorKind::PermissionDenied.because(format!(
                "per-thread events on it are refused; {}",
                Advice::here().or_more_rights("set history.watch_cpu_wide in the config")
            ))),
        }
    }
}

fn open_per_thread(plan: &Plan, pid: u32, with_kernel: bool) -> Result<Opened> {
    let refused = |fault| refusal::of_cpu_channel(fault, CHANGE_RING_BYTES);
    let mut changes = Changes::open(Reach::PerCpu, CHANGE_RING_BYTES).or_else(|_| {
        let mut changes = Changes::open(Reach::PerThread, CHANGE_RING_BYTES).map_err(refused)?;
        let each = changes.channel.lanes.len();
        let attach = |tid| changes.channel.attach(tid);
        opening::attach_to_threads(pid, &[Event::CPU_CLOCK], each, attach).map(|()| changes)
    })?;
    changes.channel.enable().map_err(OpenFault::Event).map_err(refused)?;
    let timer = opening::sampling_attr(plan, &Event::CPU_CLOCK, with_kernel);
    let feeds = vec![timer.into(), opening::switch_attr(timer).into()];
    let events = vec![(Event::CPU_CLOCK, timer)];
    let mut setup =
        Setup { events, per_thread: true, with_kernel, ring_bytes: RING_BYTES, ..Setup::default() };
    setup.add_off_cpu();
    Ok(Opened {
        setup,
        samples: Channel::open(feeds, Reach::Listed, RING_BYTES).map_err(thread_refusal)?,
        changes,
        is_halved: false,
    })
}

/// Why a thread could not be watched. Each takes a ring, the ring's owner and two events.
pub(super) fn thread_refusal(fault: OpenFault) -> Error {
    refusal::of_channel(fault, 3, RING_BYTES)
}
