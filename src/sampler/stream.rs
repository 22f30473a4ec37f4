//! One session's samples, from every CPU, merged by time.

use super::channel::Channel;
use super::loader::Loader;
use super::opening::{self, Opened, Setup};
use super::record::RawSample;
use super::scope::Scope;
use super::stacks::Stacks;
use super::{Gate, MapSources, Tally};
use crate::image::Images;
use crate::model::{CallGraph, IntMap, Nanos, ProcessId, Result, Sample, MB, MILLISECOND, SECOND};
use crate::pmu::Event;
use crate::sys::clock::{self, CpuAccount};
use crate::sys::perf::record::{SAMPLE, THROTTLE, UNTHROTTLE};
use crate::sys::wait;
use std::os::fd::BorrowedFd;
use std::sync::Arc;

/// How soon an offline CPU's return is noticed.
const UPKEEP: Nanos = 250 * MILLISECOND;
const TABLE_POLL: Nanos = 2 * MILLISECOND;
/// How long the end of a session waits for tables.
const TABLE_PATIENCE: Nanos = 2 * SECOND;
const MAX_QUEUE_BYTES: u64 = 16 * MB;
const MAX_KNOWN_THREADS: usize = 1 << 16;

#[derive(Clone)]
pub struct Plan {
    /// None for the whole system.
    pub target: Option<ProcessId>,
    pub from_exec: bool,
    /// Empty for cycles where a counter is free, and else the timer.
    pub events: Vec<Event>,
    pub frequency_hz: u64,
    /// A sample for every this many events, in place of the frequency.
    pub period: Option<u64>,
    pub call_graph: CallGraph,
    /// Half is for the rings; the rest for tables, waiting samples and the capture's buffers.
    pub memory_bytes: u64,
    pub gate: Option<Gate>,
}

pub struct Sampler {
    pub setup: Setup,
    pub tally: Tally,
    samples: Channel,
    scope: Scope,
    stacks: Stacks,
    /// A thread may both inherit an event and be given one. Only the first to fire is heard.
    first_events: IntMap<(u32, u32, u32), u64>,
    upkeep_due: Nanos,
    scratch: Vec<u8>,
}

impl Sampler {
    /// Sampling has begun when this returns.
    pub fn start(
        plan: &Plan,
        sources: Arc<MapSources>,
        images: Arc<Images>,
        account: CpuAccount,
    ) -> Result<Self> {
        let Opened { setup, samples, changes } = opening::open(plan)?;
        let spare = plan
            .memory_bytes
            .saturating_sub(samples.memory_bytes() + changes.channel.memory_bytes());
        let queue_bytes = MAX_QUEUE_BYTES.min(spare / 4);
        let loader = Loader::start(images, sources.clone(), spare * 3 / 4 - queue_bytes, account)?;
        Ok(Self {
            setup,
            tally: Tally::default(),
            samples,
            scope: Scope::new(changes, sources, plan.target, plan.from_exec, plan.gate.clone()),
            stacks: Stacks::new(plan.call_graph, loader, queue_bytes),
            first_events: IntMap::default(),
            upkeep_due: clock::monotonic() + UPKEEP,
            scratch: Vec::new(),
        })
    }

    /// Keeps kernel addresses out of the samples.
    pub fn hide_kernel(&mut self) {
        self.stacks.hide_kernel = true;
    }

    pub fn ring_memory_bytes(&self) -> u64 {
        self.samples.memory_bytes() + self.scope.changes.channel.memory_bytes()
    }

    /// Sleeps until there is work, the time is up, or one of `others` is readable.
    pub fn wait<'a>(&'a self, others: impl IntoIterator<Item = BorrowedFd<'a>>, timeout: Nanos) {
        let timeout = timeout.min(if self.stacks.is_waiting() { TABLE_POLL } else { UPKEEP });
        let rings = self.samples.wakers().chain(self.scope.changes.channel.wakers());
        wait::readable(rings.chain(others), timeout);
    }

    /// Hands over, in time order, the samples taken until now.
    pub fn drain(&mut self, sink: &mut dyn FnMut(&Sample)) {
        let now = clock::monotonic();
        self.read_until(now, sink);
        if now >= self.upkeep_due {
            self.upkeep_due = now + UPKEEP;
            self.scope.changes.revive();
            self.samples.revive().into_iter().for_each(|gap| self.tally.add_gap(gap));
            self.scope.sweep(now, &mut self.tally);
        }
    }

    fn read_until(&mut self, now: Nanos, sink: &mut dyn FnMut(&Sample)) {
        let Self { samples, scope, stacks, tally, scratch, first_events, .. } = self;
        samples.lanes.iter_mut().for_each(|lane| lane.refresh());
        scope.begin_round(tally);
        stacks.catch_up(sink);
        let mut heads: Vec<_> =
            samples.lanes.iter_mut().map(|lane| lane.peek(scratch, tally)).collect();
        loop {
            let due =
                heads.iter().enumerate().filter_map(|(index, head)| head.map(|head| (index, head)));
            let Some((index, (header, time))) = due.min_by_key(|&(_, (_, time))| time) else {
                break;
            };
            // Another CPU may yet publish an earlier one. A time far ahead is garbage.
            if time > now && time - now < SECOND {
                break;
            }
            let (lane, feeds) = (&mut samples.lanes[index], &samples.feeds);
            if let Some(lost) = lane.take_loss(header, time, scratch, tally) {
                tally.lost_samples += lost;
            } else {
                lane.take(header, time, scratch, |body| {
                    match (header.kind, RawSample::parse(header.misc, body, |id| feeds.origin(id)))
                    {
                        (SAMPLE, Some(raw)) => {
                            if self.setup.per_thread && !is_first_event(first_events, &raw) {
                                return;
                            }
                            scope.advance_to(time, tally);
                            if let Some(subject) = scope.subject(raw.tick, tally) {
                                stacks.add(&raw, subject, sink);
                            }
                        }
                        (THROTTLE, _) => tally.throttles += 1,
                        (UNTHROTTLE, _) => {}
                        _ => tally.skipped_records += 1,
                    }
                });
            }
            heads[index] = lane.peek(scratch, tally);
        }
        scope.advance_to(now, tally);
    }

    /// Stops sampling, and hands over the rest.
    pub fn finish(mut self, sink: &mut dyn FnMut(&Sample)) -> Tally {
        self.samples.revive().into_iter().for_each(|gap| self.tally.add_gap(gap));
        self.samples.disable();
        self.read_until(clock::monotonic(), sink);
        self.stacks.flush(clock::monotonic() + TABLE_PATIENCE, sink);
        let Self { mut tally, samples, scope, stacks, .. } = self;
        samples.open_gaps().for_each(|gap| tally.add_gap(gap));
        tally.lost_samples = samples.lost();
        tally.lost_records = tally.lost_records.max(scope.changes.channel.lost());
        tally.shares_run =
            (0..self.setup.events.len()).map(|feed| samples.share_run(feed)).collect();
        tally.command_name = scope.command_name;
        stacks.count_in(&mut tally);
        // Closing an event waits for every CPU to pass through the scheduler; the capture need not.
        // If there is no thread to be had, they are closed here.
        let _ = std::thread::Builder::new()
            .name("close".into())
            .spawn(move || drop((samples, scope.changes)));
        tally
    }
}

fn is_first_event(first_events: &mut IntMap<(u32, u32, u32), u64>, raw: &RawSample) -> bool {
    if first_events.len() >= MAX_KNOWN_THREADS {
        first_events.clear();
    }
    *first_events.entry((raw.tick.tid, raw.tick.cpu, raw.tick.event.into())).or_insert(raw.event_id)
        == raw.event_id
}
