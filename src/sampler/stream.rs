//! One session's samples, from every CPU, merged by time.

use super::calls::CallTally;
use super::fitting::{CopyFit, FITTED_STACK_BYTES};
use super::off_cpu::{OffCpu, Switch};
use super::opening::{self, Opened};
use super::{CallCounter, Plan, Setup, ThreadSearch, Watched};
use crate::image::Images;
use crate::model::{
    CallGraph, IntMap, IntSet, Nanos, Result, Sample, Tick, MB, MILLISECOND, SECOND,
};
use crate::perf::record::{self, Header};
use crate::perf::{read_in_order, Channel, OpenFault, RawSample, Reach, RingEntry, Tally};
use crate::process::{Launched, MapSources, Scope};
use crate::stacks::{Loader, Stacks};
use crate::sys::clock::{self, CpuAccount};
use crate::sys::cpu::CpuChanges;
use crate::sys::perf::record::{
    MISC_PREEMPTED, MISC_SWITCH_OUT, SWITCH, SWITCH_CPU_WIDE, THROTTLE, UNTHROTTLE,
};
use crate::sys::{procfs, thread, wait};
use std::os::fd::BorrowedFd;
use std::sync::Arc;

/// How soon an offline CPU's return is noticed.
const UPKEEP: Nanos = 250 * MILLISECOND;
/// A watch runs for days, so it wakes less.
const WATCH_UPKEEP: Nanos = SECOND;
/// How finely the scheduler's totals place a thread's time off a CPU.
const SCHEDULER_POLL: Nanos = 50 * MILLISECOND;
const TABLE_POLL: Nanos = 2 * MILLISECOND;
/// How long the end of a session waits for tables.
const TABLE_PATIENCE: Nanos = 2 * SECOND;
const MAX_QUEUE_BYTES: u64 = 16 * MB;
const MAX_KNOWN_THREADS: usize = 1 << 16;

pub struct Sampler {
    pub setup: Setup,
    pub tally: Tally,
    /// How often a thread that it follows has left a CPU.
    pub switches: u64,
    samples: Channel,
    fit: CopyFit,
    scope: Scope,
    stacks: Stacks,
    /// A thread may both inherit an event and be given one. Only the first to fire is heard.
    /// The key is a thread, a CPU and a feed; the value is that event's id.
    first_events: IntMap<(u32, u32, u32), u64>,
    off_cpu: Option<OffCpu>,
    pub calls: Option<CallCounter>,
    calls_event: u8,
    /// When the last round's records ended.
    read_until: Nanos,
    /// Which threads are wanted, if not all, and those that have been found.
    watched: Option<(Watched, IntSet<u32>)>,
    search: ThreadSearch,
    upkeep_due: Nanos,
    resumes: CpuChanges,
}

impl Sampler {
    /// Sampling has begun when this returns.
    pub fn start(
        plan: &Plan,
        sources: Arc<MapSources>,
        images: Arc<Images>,
        account: CpuAccount,
    ) -> Result<Self> {
        let Opened { mut setup, samples, changes, is_halved } =
            match plan.watched.as_ref().zip(plan.aim.first()) {
                Some((watched, target)) => watched.open(plan, target.pid)?,
                None => opening::open(plan)?,
            };
        opening::leave_descriptors(samples.descriptors() + changes.channel.descriptors())?;
        let calls = plan.calls.clone().map(CallCounter::start).transpose()?;
        let calls_event = calls.as_ref().map_or(0, |_| setup.add_calls());
        let ring_bytes = (samples.memory_bytes() << u8::from(is_halved))
            + changes.channel.memory_bytes()
            + calls.as_ref().map_or(0, CallCounter::memory_bytes);
        let spare = plan.memory_bytes.saturating_sub(ring_bytes);
        let queue_bytes = MAX_QUEUE_BYTES.min(spare / 4);
        let loader = Loader::start(images, sources.clone(), spare * 3 / 4 - queue_bytes, account)?;
        let mut sampler = Self {
            off_cpu: setup.asleep().map(|asleep| OffCpu::new(asleep, setup.off_cpu_is_polled)),
            watched: plan.watched.clone().map(|watched| (watched, IntSet::default())),
            setup,
            tally: Tally::default(),
            switches: 0,
            calls,
            calls_event,
            read_until: 0,
            samples,
            fit: if is_halved {
                CopyFit::OnTrial { since: clock::monotonic() }
            } else {
                CopyFit::Whole
            },
            search: ThreadSearch::default(),
            scope: Scope::new(changes, sources, plan.aim.clone(), plan.gate.clone()),
            stacks: Stacks::new(plan.call_graph, loader, queue_bytes),
            first_events: IntMap::default(),
            upkeep_due: clock::monotonic() + UPKEEP,
            resumes: CpuChanges::of_resumes(),
        };
        if let Some(watched) = &plan.watched {
            sampler.scope.wanted_names = watched.kernel_names().collect();
            sampler.scope.keep_small();
        }
        if sampler.off_cpu.is_some() {
            sampler.scope.begin_round(&mut sampler.tally);
            sampler.meet_threads()?;
        }
        Ok(sampler)
    }

    /// Starts on the watched threads that are new. Off-CPU time is counted from now, for those
    /// and for a target's threads at the start.
    fn meet_threads(&mut self) -> Result<()> {
        let Self { scope, samples, off_cpu: Some(off_cpu), tally, .. } = self else {
            return Ok(());
        };
        let Some(first) = scope.first_target() else { return Ok(()) };
        let has_changed = std::mem::take(&mut scope.threads_changed);
        let of = |pid, tids: Vec<u32>| tids.into_iter().map(move |tid| (pid, tid));
        let find = || match &mut self.watched {
            Some((watched, found)) => Vec::from_iter(of(first, watched.find(first, found))),
            None => {
                let threads = |pid| of(pid, procfs::threads(pid).unwrap_or_default());
                scope.target_pids().into_iter().flat_map(threads).collect()
            }
        };
        let threads = self.search.run(has_changed, find);
        let mut outcome = Ok(());
        for (pid, tid) in threads.unwrap_or_default() {
            let tick = Tick { time: clock::monotonic(), pid, tid, ..Tick::default() };
            match (self.watched.is_some() && self.setup.per_thread).then(|| samples.add_thread(tid))
            {
                // It is on its way out, or is a main thread that has left the others running.
                Some(Err(OpenFault::Event(error))) if error.raw_os_error() == Some(libc::ESRCH) => {
                }
                Some(Err(fault)) if procfs::has_thread(pid, tid) => {
                    outcome = Err(super::watched::thread_refusal(fault))
                }
                _ => scope
                    .subject(tick, tally)
                    .into_iter()
                    .for_each(|subject| off_cpu.meet(tick, &subject)),
            }
        }
        outcome
    }

    /// Call after `drain`. From then on it samples only that process.
    pub fn find_launch(&mut self) -> Option<Launched> {
        self.scope.find_launch(self.read_until)
    }

    pub fn has_candidate(&self, pid: u32) -> bool {
        self.scope.has_candidate(pid)
    }

    pub fn watched_threads(&self) -> usize {
        self.watched.as_ref().map_or(0, |(_, found)| found.len())
    }

    pub fn set_paused(&mut self, paused: bool) {
        self.samples.set_paused(paused);
    }

    /// Whether it should make way for one that starts afresh.
    pub fn is_crowded(&self) -> bool {
        self.stacks.is_crowded()
    }

    /// Keeps kernel addresses out of the samples.
    pub fn hide_kernel(&mut self) {
        self.stacks.hide_kernel = true;
    }

    pub fn ring_memory_bytes(&self) -> u64 {
        self.samples.memory_bytes() + self.scope.changes.channel.memory_bytes()
    }

    fn upkeep(&self) -> Nanos {
        if self.watched.is_some() {
            WATCH_UPKEEP
        } else {
            UPKEEP
        }
    }

    /// Sleeps until there is work, the time is up, or one of `others` is readable. Says whether one
    /// is.
    pub fn wait<'a>(
        &'a self,
        others: impl IntoIterator<Item = BorrowedFd<'a>>,
        timeout: Nanos,
    ) -> bool {
        let longest = match self.stacks.is_in_a_hurry() {
            true => TABLE_POLL,
            false if self.setup.off_cpu_is_polled && !self.samples.is_paused() => SCHEDULER_POLL,
            false => self.upkeep(),
        };
        let rings = self.samples.wakers().chain(self.scope.changes.channel.wakers());
        let calls = self.calls.iter().flat_map(CallCounter::wakers);
        let own: Vec<_> = rings.chain(calls).chain(self.resumes.signs()).collect();
        wait::which_readable(own.iter().copied().chain(others), timeout.min(longest))[own.len()..]
            .contains(&true)
    }

    /// Hands over, in time order, the samples taken until now.
    pub fn drain(&mut self, sink: &mut dyn FnMut(&Sample)) {
        let now = self.read(false, sink);
        self.samples.drop_exited();
        self.fit_copy(now, sink);
        if self.watched.is_some() {
            self.tally.lost_records += u64::from(self.meet_threads().is_err());
        }
        if self.resumes.take() || now >= self.upkeep_due {
            self.upkeep_due = now + self.upkeep();
            self.scope.changes.revive();
            self.calls.iter_mut().for_each(CallCounter::revive);
            self.pass_on_calls(sink);
            self.samples.revive().into_iter().for_each(|gap| self.tally.add_gap(gap));
            self.scope.sweep(now, &mut self.tally);
            self.off_cpu
                .iter_mut()
                .for_each(|off_cpu| off_cpu.retain(|pid, tid| self.scope.may_be_alive(pid, tid)));
        }
    }

    fn pass_on_calls(&mut self, sink: &mut dyn FnMut(&Sample)) {
        let tick = Tick { time: self.read_until, event: self.calls_event, ..Tick::default() };
        if let Some(calls) = &mut self.calls {
            pass_on_calls(
                &mut calls.tally,
                tick,
                &mut self.stacks,
                &mut through(&mut self.off_cpu, sink),
            );
        }
    }

    /// Stops the probes, and hands over the last of their calls.
    pub fn stop_counting_calls(&mut self, sink: &mut dyn FnMut(&Sample)) -> Option<CallCounter> {
        self.calls.as_ref()?.disable();
        self.read(false, sink);
        self.pass_on_calls(sink);
        self.calls.take()
    }

    fn fit_copy(&mut self, now: Nanos, sink: &mut dyn FnMut(&Sample)) {
        let fit = self.fit.next(self.stacks.depths, now);
        if std::mem::replace(&mut self.fit, fit) == fit {
            return;
        }
        let stack_bytes =
            if fit == CopyFit::Half { FITTED_STACK_BYTES } else { CallGraph::MAX_STACK_BYTES };
        self.stacks.call_graph = CallGraph::Dwarf { stack_bytes };
        if fit == CopyFit::Half || self.double_rings(sink).is_none() {
            self.samples.set_stack_bytes(stack_bytes);
        }
    }

    /// With the whole copy. None if they are refused, and nothing has changed.
    fn double_rings(&mut self, sink: &mut dyn FnMut(&Sample)) -> Option<()> {
        self.samples.feeds.set_stack_bytes(CallGraph::MAX_STACK_BYTES);
        let feeds = self.samples.feeds.to_vec();
        let mut doubled = Channel::open(feeds, Reach::PerCpu, self.setup.ring_bytes).ok()?;
        self.samples.revive().into_iter().for_each(|gap| self.tally.add_gap(gap));
        self.samples.disable();
        // An event that cannot be enabled is dead, and is revived.
        let _ = doubled.enable();
        self.read_until(clock::monotonic(), sink);
        count_unreported(&self.samples, &mut self.tally);
        thread::close_later(std::mem::replace(&mut self.samples, doubled));
        Some(())
    }

    /// The same as `drain`, with those that wait for tables, and with off-CPU spans that have not ended.
    pub fn drain_fully(&mut self, sink: &mut dyn FnMut(&Sample)) {
        self.read(true, sink);
    }

    fn read(&mut self, fully: bool, sink: &mut dyn FnMut(&Sample)) -> Nanos {
        let now = clock::monotonic();
        self.read_until(now, sink);
        if fully {
            self.stacks.flush(now + TABLE_PATIENCE, &mut through(&mut self.off_cpu, sink));
        }
        if let Some(off_cpu) = &mut self.off_cpu {
            off_cpu.release(
                if self.stacks.is_waiting() { off_cpu.heard_until() } else { now },
                fully,
                sink,
            );
            self.tally.lost_samples += std::mem::take(&mut off_cpu.dropped);
        }
        now
    }

    fn read_until(&mut self, now: Nanos, sink: &mut dyn FnMut(&Sample)) {
        let Self {
            samples,
            scope,
            stacks,
            tally,
            first_events,
            off_cpu,
            watched,
            switches,
            calls,
            ..
        } = self;
        self.read_until = now;
        let is_wanted =
            |tick: Tick| watched.as_ref().is_none_or(|(_, found)| found.contains(&tick.tid));
        let inherits = self.setup.per_thread && watched.is_none();
        samples.refresh();
        calls.iter_mut().for_each(CallCounter::refresh);
        scope.begin_round(tally);
        stacks.catch_up(&mut through(off_cpu, sink));
        let (probes, mut counter) =
            calls.as_mut().map(|it| (&mut it.channels, &mut it.tally)).unzip();
        let mut channels =
            Vec::from_iter([samples].into_iter().chain(probes.into_iter().flatten()));
        read_in_order(&mut channels, now, tally, |channel, entry, tally| match entry {
            entry if channel > 0 => {
                let Some(counter) = &mut counter else { return };
                if let Some(time) = counter.take(channel - 1, entry, scope, tally, true) {
                    let tick = Tick { time, event: self.calls_event, ..Tick::default() };
                    pass_on_calls(counter, tick, stacks, &mut through(off_cpu, sink));
                }
            }
            RingEntry::Sample(raw) => {
                if !is_wanted(raw.tick) || (inherits && !is_first_event(first_events, &raw)) {
                    return;
                }
                scope.advance_to(raw.tick.time, tally);
                if let Some(subject) = scope.subject(raw.tick, tally) {
                    stacks.add(&raw, subject, &mut through(off_cpu, sink));
                }
            }
            RingEntry::Loss(_, lost) => tally.lost_samples += lost,
            RingEntry::Other(Header { kind: SWITCH | SWITCH_CPU_WIDE, misc, .. }, body) => {
                let Some((tick, off_cpu)) = record::trailer_tick(body).zip(off_cpu.as_mut()) else {
                    return;
                };
                scope.advance_to(tick.time, tally);
                // A switch that is withheld is no sample.
                let withheld = tally.withheld_samples;
                if let Some(subject) = scope.subject(tick, tally) {
                    *switches += u64::from(switch_of(misc) != Switch::In);
                    off_cpu.switch(tick, switch_of(misc), &subject);
                }
                tally.withheld_samples = withheld;
            }
            RingEntry::Other(Header { kind: THROTTLE, .. }, _) => tally.throttles += 1,
            RingEntry::Other(Header { kind: UNTHROTTLE, .. }, _) => {}
            RingEntry::Other(..) => tally.skipped_records += 1,
        });
        scope.advance_to(now, tally);
    }

    /// With all that has been counted so far.
    pub fn tally_now(&self) -> Tally {
        let Self { samples, scope, .. } = self;
        let mut tally = self.tally.clone();
        count_unreported(samples, &mut tally);
        tally.lost_by_event = samples.losses_by_feed();
        tally.lost_records += scope.changes.channel.unreported_losses();
        tally.shares_run =
            (0..self.setup.events.len()).map(|feed| samples.share_run(feed)).collect();
        tally.command_name.clone_from(&scope.command_name);
        self.stacks.count_in(&mut tally);
        tally
    }

    /// Stops sampling, and hands over the rest.
    pub fn finish(mut self, sink: &mut dyn FnMut(&Sample)) -> Tally {
        self.samples.revive().into_iter().for_each(|gap| self.tally.add_gap(gap));
        self.samples.disable();
        self.drain_fully(sink);
        let tally = self.tally_now();
        let Self { samples, scope, .. } = self;
        thread::close_later((samples, scope.changes));
        tally
    }
}

/// They go the way of samples, to keep their order and to have their mappings named.
fn pass_on_calls(
    calls: &mut CallTally,
    Tick { time, event, .. }: Tick,
    stacks: &mut Stacks,
    sink: &mut dyn FnMut(&Sample),
) {
    for arc in calls.take_arcs() {
        stacks.add_walked(Sample { tick: Tick { time, event, ..arc.tick }, ..arc.sample() }, sink);
    }
}

fn count_unreported(samples: &Channel, tally: &mut Tally) {
    samples.open_gaps().for_each(|gap| tally.add_gap(gap));
    tally.lost_samples += samples.unreported_losses();
}

/// Samples go by way of the off-CPU accounts, where there are any.
fn through<'a>(
    off_cpu: &'a mut Option<OffCpu>,
    sink: &'a mut dyn FnMut(&Sample),
) -> impl FnMut(&Sample) + 'a {
    move |sample| match off_cpu {
        Some(off_cpu) => off_cpu.sample(sample),
        None => sink(sample),
    }
}

fn switch_of(misc: u16) -> Switch {
    match (misc & MISC_SWITCH_OUT != 0, misc & MISC_PREEMPTED != 0) {
        (false, _) => Switch::In,
        (true, false) => Switch::Blocked,
        (true, true) => Switch::Preempted,
    }
}

fn is_first_event(first_events: &mut IntMap<(u32, u32, u32), u64>, raw: &RawSample) -> bool {
    if first_events.len() >= MAX_KNOWN_THREADS {
        first_events.clear();
    }
    *first_events.entry((raw.tick.tid, raw.tick.cpu, raw.tick.event.into())).or_insert(raw.event_id)
        == raw.event_id
}
