//! System-wide history: frame-pointer chains at a low rate, in rings that the kernel overwrites.
//! They cost the daemon nothing until they are read, and reading takes nothing from them.

use crate::image::Images;
use crate::model::{CallGraph, IntMap, Nanos, Result, Sample, Tick, MB, SECOND};
use crate::perf::{record, refusal, Channel, Gap, OpenFault, RawSample, Reach, Tally};
use crate::pmu::Event;
use crate::process::{Era, MapSources, Process, Recollection, Subject};
use crate::sampler::{opening, Plan};
use crate::stacks::{Loader, Stacks};
use crate::sys::clock::{self, CpuAccount};
use crate::sys::perf::record::SAMPLE;
use crate::sys::perf::ring::IN_FLIGHT_BYTES;
use crate::sys::perf::{flag, Attr};
use crate::sys::{cpu, procfs};
use std::collections::VecDeque;
use std::sync::Arc;

/// The fixed fields and a chain of about twenty frames.
const TYPICAL_SAMPLE_BYTES: u64 = 256;
const MAX_GAPS: usize = 64;
/// Tables serve only to tell whether a chain reached its root.
const TABLE_BYTES: u64 = 8 * MB;
const QUEUE_BYTES: u64 = 8 * MB;
const TABLE_PATIENCE: Nanos = SECOND / 2;

pub struct Background {
    event: Event,
    attr: Attr,
    channel: Channel,
    gaps: VecDeque<Gap>,
    seconds: u64,
    /// What the rings held when the event was last changed, until it is too old.
    earlier: Option<(Snapshot, Nanos)>,
}

/// A copy of the rings.
#[derive(Clone)]
pub struct Snapshot {
    pub event: Event,
    pub attr: Attr,
    rings: Vec<Vec<u8>>,
    ring_bytes: u64,
    gaps: Vec<Gap>,
}

impl Background {
    /// The plan gives the rate.
    pub fn open(plan: &Plan, event: Event, seconds: u64) -> Result<Self> {
        let mut attr = opening::sampling_attr(plan, &event, true);
        attr.flags |= flag::WRITE_BACKWARD;
        let if_busy = (plan.frequency_hz * seconds * TYPICAL_SAMPLE_BYTES).next_power_of_two();
        // Many CPUs are seldom all busy for that long.
        let ring_bytes = cpu::share_of(4 * if_busy, if_busy / 2..=if_busy).clamp(MB / 16, 8 * MB);
        let channel = Channel::open(vec![attr.into()], Reach::PerCpu, ring_bytes)
            .and_then(|mut channel| channel.enable().map(|()| channel).map_err(OpenFault::Event));
        let channel = channel.map_err(|fault| refusal::of_cpu_channel(fault, ring_bytes))?;
        Ok(Self { event, attr, channel, gaps: VecDeque::new(), seconds, earlier: None })
    }

    pub fn event(&self) -> &Event {
        &self.event
    }

    /// If the new event cannot be opened, the old one goes on.
    pub fn switch_to(&mut self, plan: &Plan, event: Event) -> Result<()> {
        let next = Self::open(plan, event, self.seconds)?;
        self.set_paused(true);
        *self = Self {
            earlier: Some((self.snapshot(), clock::monotonic() + self.seconds * SECOND)),
            ..next
        };
        Ok(())
    }

    pub fn snapshots(&mut self) -> Vec<Snapshot> {
        self.revive();
        self.earlier.iter().map(|(earlier, _)| earlier.clone()).chain([self.snapshot()]).collect()
    }

    /// Reopens the events of CPUs that were offline.
    pub fn revive(&mut self) {
        self.earlier.take_if(|(_, until)| clock::monotonic() > *until);
        self.gaps.extend(self.channel.revive());
        self.gaps.drain(..self.gaps.len().saturating_sub(MAX_GAPS));
    }

    pub fn set_paused(&mut self, paused: bool) {
        self.channel.set_paused(paused);
    }

    pub fn memory_bytes(&self) -> u64 {
        self.channel.memory_bytes()
    }

    fn snapshot(&self) -> Snapshot {
        let rings = self.channel.lanes.iter().map(|lane| lane.latest()).collect();
        Snapshot {
            event: self.event.clone(),
            attr: self.attr,
            rings,
            ring_bytes: self.channel.ring_bytes,
            gaps: self.gaps.iter().copied().collect(),
        }
    }
}

impl Snapshot {
    /// The time before which some CPU's samples have been overwritten, if any have.
    pub fn whole_from(&self) -> Option<Nanos> {
        let has_wrapped = |ring: &&Vec<u8>| ring.len() as u64 + IN_FLIGHT_BYTES >= self.ring_bytes;
        let oldest = |ring: &Vec<u8>| samples_since(ring, 0).last().map(|raw| raw.tick.time);
        self.rings.iter().filter(has_wrapped).filter_map(oldest).max()
    }

    /// Hands over, in time order, the samples since `from` that `wanted` takes.
    pub fn replay(
        &self,
        from: Nanos,
        reader: SnapshotReader,
        wanted: impl Fn(Tick) -> bool,
        tally: &mut Tally,
        sink: &mut dyn FnMut(&Sample),
    ) -> Result<()> {
        let mut samples: Vec<_> = self
            .rings
            .iter()
            .flat_map(|ring| samples_since(ring, from))
            .filter(|raw| wanted(raw.tick))
            .collect();
        samples.sort_by_key(|raw| raw.tick.time);
        self.gaps.iter().filter(|gap| gap.to > from).for_each(|gap| tally.add_gap(*gap));

        let images = reader.images.clone();
        let sources = reader.sources.clone();
        let loader = Loader::start(images, sources, TABLE_BYTES, CpuAccount::default())?;
        let mut stacks = Stacks::new(CallGraph::FramePointers, loader, QUEUE_BYTES);
        stacks.hide_kernel = reader.hide_kernel;
        let mut lives = IntMap::default();
        for raw in &samples {
            let life =
                lives.entry(raw.tick.pid).or_insert_with(|| Life::recall(raw.tick.pid, &reader));
            if let Some(subject) = life.subject(raw.tick, reader.gate.is_some(), tally) {
                stacks.add(raw, subject, sink);
            }
        }
        stacks.flush(clock::monotonic() + TABLE_PATIENCE, sink);
        stacks.count_in(tally);
        Ok(())
    }
}

/// Who reads a snapshot, and with what.
pub struct SnapshotReader {
    pub sources: Arc<MapSources>,
    pub images: Arc<Images>,
    pub gate: Option<crate::model::Gate>,
    pub hide_kernel: bool,
}

/// The newest record comes first. The oldest may have lost its end.
fn samples_since(ring: &[u8], from: Nanos) -> impl Iterator<Item = RawSample<'_>> {
    let samples = record::split(ring).filter(|(header, _)| header.kind == SAMPLE);
    let samples = samples
        .filter_map(|(header, body)| RawSample::parse(header.misc, body, |_| Default::default()));
    samples.take_while(move |raw| raw.tick.time >= from).filter(|raw| raw.tick.has_thread())
}

/// All that a pid has meant, as far back as history goes.
struct Life {
    eras: Vec<Era>,
    latest: Process,
    known_from: Nanos,
    allowed: bool,
}

impl Life {
    fn recall(pid: u32, reader: &SnapshotReader) -> Self {
        let mut latest = reader.sources.load(pid);
        let allowed = reader.gate.as_ref().is_none_or(|gate| gate(pid) == Some(true));
        // Read second, so that they cover every change up to the state just read.
        let Recollection { eras, threads, known_from } = reader
            .sources
            .follower
            .as_ref()
            .map(|follower| follower.recall(pid))
            .unwrap_or_default();
        latest.threads = threads;
        latest.full_name = Some(procfs::full_name(pid, &latest.comm).into());
        Self { eras, latest, known_from, allowed }
    }

    fn subject(&mut self, tick: Tick, is_gated: bool, tally: &mut Tally) -> Option<Subject<'_>> {
        let later = &self.eras[self.eras.partition_point(|era| era.until <= tick.time)..];
        let is_same_program = later.iter().all(|era| era.went_on);
        if tick.time < self.known_from {
            tally.forgotten_samples += 1;
            return None;
        } else if !self.allowed || (is_gated && !is_same_program) {
            tally.withheld_samples += 1;
            return None;
        }
        if tick.tid != tick.pid && self.latest.thread(tick.tid).name.is_none() {
            let name = procfs::thread_name(tick.pid, tick.tid)
                .map_or_else(|_| self.latest.comm.clone(), Into::into);
            self.latest.thread(tick.tid).name = Some(name);
        }
        let process_name = match later.first() {
            Some(era) if !is_same_program => &era.comm,
            _ => self.latest.full_name.as_deref().unwrap_or_default(),
        };
        let thread = self.latest.threads.get(&tick.tid).filter(|_| is_same_program);
        Some(Subject {
            space: later.first().map_or(&self.latest.space, |era| &era.space),
            process_name,
            thread_name: thread.and_then(|thread| thread.name.as_deref()).unwrap_or(process_name),
            blind: self.latest.blind,
            has_exited: false,
        })
    }
}
