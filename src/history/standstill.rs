//! Finds the threads of a hung process that stand still, and where. A thread that blocked before
//! anyone looked fires no event, so this reads /proc. It never stops or signals the process.

use crate::model::{
    Arch, CallGraph, Cut, Keeper, Kept, Nanos, Result, Sample, Sleep, Span, Stack, Tick, WakerKind,
    MB, MILLISECOND, SECOND,
};
use crate::process::{MapSources, Subject};
use crate::sampler::HistoryEvent;
use crate::stacks::{Loader, Stacks};
use crate::sys::clock::{self, CpuAccount};
use crate::sys::procfs::{self, tasks};
use crate::unwind::Registers;
use std::fs::File;
use std::os::unix::fs::FileExt;
use std::sync::Arc;
use std::time::Duration;

/// A thread stands still if it does not run for this long.
const LOOK: Nanos = 50 * MILLISECOND;
const MAX_THREADS: usize = 512;
const TABLE_BYTES: u64 = 48 * MB;
const QUEUE_BYTES: u64 = 16 * MB;
const TABLE_PATIENCE: Nanos = 2 * SECOND;

/// Each sleep has its `asleep` sample.
#[derive(Clone, Default)]
pub struct Standstill {
    pub samples: Vec<Kept>,
    pub sleeps: Vec<Sleep>,
}

impl Standstill {
    pub fn take(pid: u32, sources: &Arc<MapSources>, account: CpuAccount) -> Result<Self> {
        let threads = procfs::threads(pid).unwrap_or_default().into_iter().take(MAX_THREADS);
        let totals: Vec<_> =
            threads.filter_map(|tid| Some((tid, procfs::schedstat(pid, tid).ok()?))).collect();
        let from = clock::monotonic();
        std::thread::sleep(Duration::from_nanos(LOOK));
        let span = Span { from, to: clock::monotonic() };

        let space = &sources.load(pid).space;
        let process_name = sources.name_of(pid);
        let memory = sources.memories(pid).next();
        let loader = Loader::start(sources.images(), sources.clone(), TABLE_BYTES, account)?;
        let mut stacks = Stacks::new(CallGraph::default(), loader, QUEUE_BYTES);
        let mut keeper = Keeper::default();
        let mut samples = Vec::new();
        let mut keep = |sample: &Sample| samples.push(keeper.keep(sample));
        let mut sleeps = Vec::new();
        for (tid, before) in totals {
            let Some(state) = tasks::sleep_state(pid, tid) else { continue };
            let copy = memory.as_ref().and_then(|memory| copy_stack(pid, tid, memory));
            // Last, so that the copy is known to be of one moment.
            if procfs::schedstat(pid, tid).ok() != Some(before) {
                continue;
            }
            let event = HistoryEvent::Asleep as u8;
            let tick = Tick { time: span.to, pid, tid, period: span.length(), event, cpu: 0 };
            let process_name = process_name.as_bytes();
            let own_name = procfs::thread_name(pid, tid).ok().filter(|_| tid != pid);
            let thread_name = own_name.as_deref().unwrap_or(process_name);
            match copy {
                Some((registers, bytes)) => {
                    let subject = Subject {
                        space,
                        process_name,
                        thread_name,
                        blind: false,
                        has_exited: false,
                    };
                    stacks.add_copy(tick, registers, bytes, subject, &mut keep);
                }
                None => {
                    let stack = &Stack { cut: Some(Cut::NoSwitchSample), ..Stack::default() };
                    keep(&Sample { tick, process_name, thread_name, space, stack });
                }
            }
            sleeps.push(Sleep {
                pid,
                tid,
                span,
                state,
                waker: WakerKind::NotYet.into(),
                is_snapshot: true,
            });
        }
        stacks.flush(clock::monotonic() + TABLE_PATIENCE, &mut keep);
        Ok(Self { samples, sleeps })
    }
}

fn copy_stack(pid: u32, tid: u32, memory: &File) -> Option<(Registers, Vec<u8>)> {
    let place = tasks::resting_place(pid, tid)?;
    let mut bytes = vec![0; CallGraph::MAX_STACK_BYTES as usize];
    // The read ends where the stack does.
    let length = memory.read_at(&mut bytes, place.sp).ok()?;
    bytes.truncate(length);
    let is_arm = Arch::NATIVE == Arch::Arm64 && place.sp < 1 << 32;
    Some((Registers::at(if is_arm { Arch::Arm } else { Arch::NATIVE }, place.pc, place.sp), bytes))
}
