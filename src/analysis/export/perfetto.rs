//! A Perfetto trace: samples, time off a CPU, wakeups, gauges and markers, on the device's boot clock.

use std::collections::{BTreeMap, HashMap, HashSet};
use std::io::{self, Write};

use protobuf::Message;

use super::marks::{gauges, marks};
use super::proto::perfetto::track_event::{Annotation, Kind};
use super::proto::perfetto::{
    self as proto, clock_snapshot, interned, perf_sample, track, Packet, Track, TrackEvent,
};
use crate::analysis::catalog::{Catalog, FunctionId, StackId};
use crate::analysis::profile::{is_span, Profile, Source};
use crate::model::proto::manifest::{Clocks, Manifest};
use crate::model::{printable_path, ErrorKind, IntMap, IntSet, Nanos, Result, Sleep, WAKEUP};

const REALTIME: u32 = 1;
const MONOTONIC: u32 = 3;
const BOOTTIME: u32 = 6;
const STATE_CLEARED: u32 = 1;
const NEEDS_STATE: u32 = 2;

/// A trace has one clock and one process for a pid.
pub fn check_one_boot(profile: &Profile) -> Result<()> {
    let boot = |source: &Source| source.manifest.as_ref().and_then(|it| it.device.boot_id.clone());
    match profile.sources.windows(2).find(|pair| boot(&pair[0]) != boot(&pair[1])) {
        Some([first, second]) => Err(ErrorKind::InvalidArgument.because(format!(
            "{} and {} are not of one boot of one device, and a trace has one clock; export them \
             apart",
            printable_path(&first.path),
            printable_path(&second.path)
        ))),
        _ => Ok(()),
    }
}

/// Needs the sources' samples.
pub fn write_perfetto(profile: &Profile, out: &mut dyn Write) -> io::Result<()> {
    let mut sources: Vec<_> = profile.sources.iter().collect();
    sources.sort_by_key(|source| source.start);
    let mut trace = TraceWriter {
        out,
        catalog: &profile.catalog,
        clocks: Vec::new(),
        tracks: HashMap::new(),
        lanes: IntMap::default(),
        counts: IntMap::default(),
        known: InternedIds::default(),
        wakeups: HashSet::new(),
    };
    let mut first = Packet { sequence_flags: Some(STATE_CLEARED), ..Packet::new() };
    first.timestamp = sources
        .first()
        .map(|it| it.manifest.as_ref().map_or(it.start, |it| it.start.boottime_ns()));
    let of_samples = first.defaults.mut_or_insert_default().of_samples.mut_or_insert_default();
    of_samples.timebase.mut_or_insert_default().set_name(profile.event.clone());
    trace.write(first)?;
    for source in sources {
        trace.write_clocks(source)?;
        trace.write_samples(source)?;
        trace.write_wakeups(source)?;
        trace.write_timeline(source)?;
    }
    Ok(())
}

#[derive(PartialEq, Eq, Hash)]
enum TrackKey {
    Process(u32),
    Thread(u32, u32),
    /// A parent, a name and a lane.
    Named(Option<u64>, String, usize),
}

/// What has been interned. An id is the catalog's index, plus one.
#[derive(Default)]
struct InternedIds {
    stacks: IntSet<StackId>,
    functions: IntSet<FunctionId>,
    images: IntSet<u64>,
}

struct TraceWriter<'a> {
    out: &'a mut dyn Write,
    catalog: &'a Catalog,
    /// The current source's: at its start, and after each suspend or step.
    clocks: Vec<Clocks>,
    tracks: HashMap<TrackKey, u64>,
    /// When each track's last slice ends. Slices that overlap need a track each.
    lanes: IntMap<u64, Nanos>,
    /// Summed periods, by CPU.
    counts: IntMap<u32, u64>,
    known: InternedIds,
    /// Each flow's thread and time. Two captures may hold the same one.
    wakeups: HashSet<(u32, Nanos)>,
}

fn named(name: &str) -> TrackEvent {
    TrackEvent { name: Some(name.into()), ..TrackEvent::new() }
}

impl TraceWriter<'_> {
    /// Traces that follow each other are one trace, so each packet is written as it is made.
    fn write(&mut self, packet: Packet) -> io::Result<()> {
        let packets = vec![Packet { sequence: Some(1), ..packet }];
        self.out.write_all(&proto::Trace { packets, ..Default::default() }.write_to_bytes()?)
    }

    fn at(&self, time: Nanos) -> Packet {
        let clocks =
            self.clocks.iter().rfind(|it| it.monotonic_ns() <= time).or(self.clocks.first());
        let ahead = clocks.map_or(0, |it| it.boottime_ns().wrapping_sub(it.monotonic_ns()));
        Packet { timestamp: Some(time.wrapping_add(ahead)), ..Packet::new() }
    }

    fn write_clocks(&mut self, source: &Source) -> io::Result<()> {
        let of_manifest =
            |it: &Manifest| it.start.iter().chain(&it.clock_changes).cloned().collect();
        self.clocks = source.manifest.as_ref().map_or(Vec::new(), of_manifest);
        for at in self.clocks.clone() {
            let clocks = [
                (BOOTTIME, at.boottime_ns),
                (MONOTONIC, at.monotonic_ns),
                (REALTIME, at.realtime_ns),
            ];
            let clock = |(id, timestamp)| clock_snapshot::Clock {
                id: Some(id),
                timestamp,
                ..Default::default()
            };
            let mut packet = Packet::new();
            packet.clock_snapshot.mut_or_insert_default().clocks = clocks.map(clock).into();
            self.write(packet)?;
        }
        Ok(())
    }

    fn track(&mut self, key: TrackKey, describe: impl FnOnce(&mut Track)) -> io::Result<u64> {
        let next = self.tracks.len() as u64 + 1;
        let uuid = *self.tracks.entry(key).or_insert(next);
        if uuid == next {
            let mut track = Track { uuid: Some(uuid), ..Track::new() };
            describe(&mut track);
            self.write(Packet { track: Some(track).into(), ..Packet::new() })?;
        }
        Ok(uuid)
    }

    fn named_track(
        &mut self,
        parent: Option<u64>,
        name: &str,
        lane: usize,
        unit: Option<&str>,
    ) -> io::Result<u64> {
        self.track(TrackKey::Named(parent, name.into(), lane), |track| {
            track.name = Some(name.into());
            track.parent_uuid = parent;
            track.counter = unit
                .map(|it| track::Counter { unit: Some(it.into()), ..Default::default() })
                .into();
        })
    }

    fn write_event(
        &mut self,
        track: u64,
        kind: Kind,
        time: Nanos,
        about: TrackEvent,
    ) -> io::Result<()> {
        let event = TrackEvent { kind: Some(kind.into()), track_uuid: Some(track), ..about };
        self.write(Packet { track_event: Some(event).into(), ..self.at(time) })
    }

    fn write_slice(
        &mut self,
        track: u64,
        about: TrackEvent,
        from: Nanos,
        to: Nanos,
    ) -> io::Result<()> {
        self.lanes.insert(track, to);
        if from == to {
            return self.write_event(track, Kind::INSTANT, from, about);
        }
        self.write_event(track, Kind::BEGIN, from, about)?;
        self.write_event(track, Kind::END, to, TrackEvent::new())
    }

    /// The viewer shows the call stack among the event's arguments, leaf first.
    fn with_stack(&self, name: &str, stack: StackId) -> TrackEvent {
        let name_of = |&frame| self.catalog.symbol(self.catalog.function_of(frame));
        let names: Vec<_> = self.catalog[stack].iter().map(name_of).collect();
        let stack = Annotation {
            name: Some("call_stack".into()),
            text: Some(names.join("\n")),
            ..Annotation::new()
        };
        TrackEvent { annotations: vec![stack], ..named(name) }
    }

    /// An arrow from each waker to the thread that it woke.
    fn write_wakeups(&mut self, source: &Source) -> io::Result<()> {
        let wakeups = source.samples.iter().filter(|it| source.events[it.event] == WAKEUP);
        let stacks: HashMap<_, _> =
            wakeups.map(|it| ((it.thread.tid, it.time), it.stack)).collect();
        for stored in source.manifest.iter().flat_map(|manifest| &manifest.sleeps) {
            let Sleep { pid, tid, span, waker, .. } = stored.into();
            let track = |pid, tid| self.tracks.get(&TrackKey::Thread(pid, tid)).copied();
            let Some((from, to)) = track(waker.pid, waker.tid).zip(track(pid, tid)) else {
                continue;
            };
            if waker.tid == 0 || !self.wakeups.insert((tid, span.to)) {
                continue;
            }
            let flow = vec![self.wakeups.len() as u64];
            let stack = stacks.get(&(waker.tid, span.to));
            let about = stack.map_or(named(WAKEUP), |&stack| self.with_stack(WAKEUP, stack));
            let start = TrackEvent { flows_from_here: flow.clone(), ..about };
            self.write_event(from, Kind::INSTANT, span.to, start)?;
            let end = TrackEvent { flows_to_here: flow, ..named("woken") };
            self.write_event(to, Kind::INSTANT, span.to, end)?;
        }
        Ok(())
    }

    fn write_samples(&mut self, source: &Source) -> io::Result<()> {
        let catalog = self.catalog;
        // A thread keeps its last name.
        let threads: BTreeMap<_, _> =
            source.samples.iter().map(|it| ((it.thread.pid, it.thread.tid), it.thread)).collect();
        for ((pid, tid), thread) in threads {
            let name = |name| Some(String::from(&catalog[name]));
            let signed_pid = Some(pid as i32);
            let signed_tid = Some(tid as i32);
            self.track(TrackKey::Process(pid), |track| {
                track.process = Some(track::Process {
                    pid: signed_pid,
                    name: name(thread.process_name),
                    ..Default::default()
                })
                .into();
            })?;
            self.track(TrackKey::Thread(pid, tid), |track| {
                track.thread = Some(track::Thread {
                    pid: signed_pid,
                    tid: signed_tid,
                    name: name(thread.name),
                    ..Default::default()
                })
                .into();
            })?;
        }
        for sample in &source.samples {
            let event = &source.events[sample.event];
            let pid = sample.thread.pid;
            let tid = sample.thread.tid;
            if is_span(event) {
                let track = self.tracks[&TrackKey::Thread(pid, tid)];
                let floor = self.lanes.get(&track).copied().unwrap_or(0);
                // Two captures may hold the same span.
                if floor < sample.time {
                    self.write_slice(
                        track,
                        self.with_stack(event, sample.stack),
                        sample.time.saturating_sub(sample.period).max(floor),
                        sample.time,
                    )?;
                }
            }
            if sample.event != source.event {
                continue;
            }
            let cpu = sample.cpu.unwrap_or(0);
            let count = self.counts.entry(cpu).or_default();
            *count = count.saturating_add(sample.period);
            let in_kernel = catalog.is_kernel(catalog.image_of(catalog[sample.stack][0]));
            let perf_sample = proto::PerfSample {
                cpu: Some(cpu),
                pid: Some(pid),
                tid: Some(tid),
                stack: Some(sample.stack.index() as u64 + 1),
                mode: Some(
                    if in_kernel { perf_sample::Mode::KERNEL } else { perf_sample::Mode::USER }
                        .into(),
                ),
                count: Some(*count),
                ..Default::default()
            };
            let interned = self.known.intern(sample.stack, catalog).into();
            let perf_sample = Some(perf_sample).into();
            let sequence_flags = Some(NEEDS_STATE);
            self.write(Packet { perf_sample, interned, sequence_flags, ..self.at(sample.time) })?;
        }
        Ok(())
    }

    fn write_timeline(&mut self, source: &Source) -> io::Result<()> {
        for (gauge, readings) in gauges(source) {
            let device = self.named_track(None, "Device", 0, None)?;
            let track = self.named_track(Some(device), gauge.name(), 0, Some(gauge.unit()))?;
            for (time, value) in readings {
                let reading = TrackEvent { value: Some(value), ..TrackEvent::new() };
                self.write_event(track, Kind::COUNTER, time, reading)?;
            }
        }
        for mark in marks(source) {
            let process =
                self.tracks.get(&TrackKey::Process(mark.pid)).copied().filter(|_| mark.pid != 0);
            for lane in 0.. {
                let track = self.named_track(process, mark.kind.label(), lane, None)?;
                if self.lanes.get(&track).is_none_or(|&end| end <= mark.from) {
                    self.write_slice(track, named(&mark.name), mark.from, mark.to)?;
                    break;
                }
            }
        }
        Ok(())
    }
}

impl InternedIds {
    /// Whatever of the stack is new.
    fn intern(&mut self, stack: StackId, catalog: &Catalog) -> Option<proto::Interned> {
        let mut new = self.stacks.insert(stack).then(proto::Interned::new)?;
        let text = |id, bytes: &[u8]| interned::Text {
            id: Some(id),
            text: Some(bytes.into()),
            ..Default::default()
        };
        let mut frames = Vec::new();
        for function in catalog[stack].iter().rev().map(|&frame| catalog.function_of(frame)) {
            let image = catalog[function].image;
            let id = function.index() as u64 + 1;
            let mapping = image.index() as u64 + 1;
            if self.images.insert(mapping) {
                let build_id = catalog[image].build_id;
                new.build_ids.push(text(mapping, build_id.as_ref().map_or(&[], |it| it.bytes())));
                // The reader puts a slash before each part.
                new.path_parts
                    .push(text(mapping, catalog.path(image).trim_start_matches('/').as_bytes()));
                new.mappings.push(interned::Mapping {
                    id: Some(mapping),
                    build_id: Some(mapping),
                    path_parts: vec![mapping],
                    ..Default::default()
                });
            }
            if self.functions.insert(function) {
                new.function_names.push(text(id, catalog.symbol(function).as_bytes()));
                new.frames.push(interned::Frame {
                    id: Some(id),
                    function_name: Some(id),
                    mapping: Some(mapping),
                    address: Some(0),
                    ..Default::default()
                });
            }
            frames.push(id);
        }
        new.stacks.push(interned::Stack {
            id: Some(stack.index() as u64 + 1),
            frames,
            ..Default::default()
        });
        Some(new)
    }
}
