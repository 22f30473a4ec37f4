//! The Firefox Profiler's processed format.

use std::collections::HashMap;
use std::io::{self, Write};
use std::time::Duration;

use fx::{CategoryColor, CategoryHandle, MarkerTiming, MarkerTypeHandle, StringHandle, Timestamp};
use fxprof_processed_profile as fx;

use super::marks::{gauges, marks};
use crate::analysis::catalog::{Catalog, StackId};
use crate::analysis::profile::{is_span, Profile, Source};
use crate::analysis::read::{is_java, SampledThread};
use crate::analysis::view::counts;
use crate::model::{IntMap, Nanos, MILLISECOND};

/// Needs the sources' samples. Each file's time counts from its own start.
pub fn write_firefox(profile: &Profile, out: &mut dyn Write) -> io::Result<()> {
    let manifest = profile.sources.first().and_then(|source| source.manifest.as_ref());
    let began = Duration::from_nanos(manifest.map_or(0, |it| it.start.realtime_ns()));
    let usual_period = (profile.total.weight / profile.total.samples.max(1)).max(1);
    let interval = if profile.counts_time() { usual_period } else { MILLISECOND };
    let mut fx = fx::Profile::new(
        &counts(profile),
        fx::ReferenceTimestamp::from_duration_since_unix_epoch(began),
        fx::SamplingInterval::from_nanos(interval),
    );
    fx.set_symbolicated(true);
    let colours = [
        ("Native", CategoryColor::Blue),
        ("Java", CategoryColor::Green),
        ("Kernel", CategoryColor::Orange),
    ];
    let categories = colours.map(|(name, colour)| fx.add_category(name, colour));
    let span = fx.register_marker_type(schema("Span", None));
    let mut in_overview = schema("Mark", None);
    in_overview.locations |= fx::MarkerLocations::TIMELINE_OVERVIEW;
    let mark = fx.register_marker_type(in_overview);
    let mut builder = FirefoxBuilder {
        fx,
        profile,
        categories,
        span,
        mark,
        gauges: HashMap::new(),
        usual_period,
        threads: IntMap::default(),
        processes: IntMap::default(),
        stacks: IntMap::default(),
        device: None,
    };
    for source in &profile.sources {
        builder.add_samples(source);
        builder.add_timeline(source);
        builder.threads.clear();
        builder.processes.clear();
        builder.device = None;
    }
    Ok(serde_json::to_writer(out, &builder.fx)?)
}

/// With a unit, that of a gauge, which is drawn as a graph.
fn schema(name: &str, unit: Option<&str>) -> fx::RuntimeSchemaMarkerSchema {
    let field = |unit: &str| fx::RuntimeSchemaMarkerField {
        key: "value".into(),
        label: unit.into(),
        format: fx::MarkerFieldFormat::Decimal,
        flags: fx::MarkerFieldFlags::empty(),
    };
    let graph = |_| fx::RuntimeSchemaMarkerGraph {
        key: "value".into(),
        graph_type: fx::MarkerGraphType::LineFilled,
        color: None,
    };
    let locations = fx::MarkerLocations::MARKER_CHART | fx::MarkerLocations::MARKER_TABLE;
    fx::RuntimeSchemaMarkerSchema {
        type_name: name.into(),
        description: None,
        locations,
        chart_label: None,
        tooltip_label: None,
        table_label: None,
        fields: unit.map(field).into_iter().collect(),
        graphs: unit.map(graph).into_iter().collect(),
    }
}

struct Marker {
    schema: MarkerTypeHandle,
    name: StringHandle,
    value: f64,
}

impl fx::Marker for Marker {
    fn marker_type(&self, _: &mut fx::Profile) -> MarkerTypeHandle {
        self.schema
    }

    fn name(&self, _: &mut fx::Profile) -> StringHandle {
        self.name
    }

    fn category(&self, _: &mut fx::Profile) -> CategoryHandle {
        CategoryHandle::OTHER
    }

    fn string_field_value(&self, _: u32) -> StringHandle {
        self.name
    }

    fn number_field_value(&self, _: u32) -> f64 {
        self.value
    }
}

struct FirefoxBuilder<'a> {
    fx: fx::Profile,
    profile: &'a Profile,
    /// Native, Java and kernel.
    categories: [CategoryHandle; 3],
    span: MarkerTypeHandle,
    mark: MarkerTypeHandle,
    /// By unit.
    gauges: HashMap<String, MarkerTypeHandle>,
    usual_period: u64,
    processes: IntMap<u32, fx::ProcessHandle>,
    threads: IntMap<(u32, u32), fx::ThreadHandle>,
    stacks: IntMap<(fx::ThreadHandle, StackId), Option<fx::StackHandle>>,
    /// Holds what is of no sampled thread.
    device: Option<fx::ThreadHandle>,
}

fn timestamp(time: Nanos, source: &Source) -> Timestamp {
    Timestamp::from_nanos_since_reference(time.saturating_sub(source.start))
}

impl FirefoxBuilder<'_> {
    fn thread(&mut self, thread: SampledThread) -> fx::ThreadHandle {
        let catalog = &self.profile.catalog;
        let zero = Timestamp::from_nanos_since_reference(0);
        let SampledThread { pid, tid, .. } = thread;
        let process =
            *self.processes.entry(pid).or_insert_with(|| self.fx.add_process("", pid, zero));
        let handle = *self
            .threads
            .entry((pid, tid))
            .or_insert_with(|| self.fx.add_thread(process, tid, zero, pid == tid));
        self.fx.set_process_name(process, &catalog[thread.process_name]);
        self.fx.set_thread_name(handle, &catalog[thread.name]);
        handle
    }

    fn device(&mut self) -> fx::ThreadHandle {
        *self.device.get_or_insert_with(|| {
            // Processes are listed in the order of their starts.
            let last = Timestamp::from_nanos_since_reference(1);
            let process = self.fx.add_process("Device", 0, last);
            self.fx.add_thread(process, 0, last, true)
        })
    }

    fn stack(&mut self, thread: fx::ThreadHandle, stack: StackId) -> Option<fx::StackHandle> {
        let catalog: &Catalog = &self.profile.catalog;
        let [native, java, kernel] = self.categories;
        *self.stacks.entry((thread, stack)).or_insert_with(|| {
            catalog[stack].iter().rev().fold(None, |parent, &frame| {
                let category = match catalog.image_of(frame) {
                    image if catalog.is_kernel(image) => kernel,
                    image if is_java(catalog.path(image)) => java,
                    _ => native,
                };
                let frame = fx::Frame::Label(
                    self.fx.intern_string(catalog.symbol(catalog.function_of(frame))),
                );
                let info = fx::FrameInfo {
                    frame,
                    category_pair: category.into(),
                    flags: fx::FrameFlags::empty(),
                };
                let frame = self.fx.intern_frame(thread, info);
                Some(self.fx.intern_stack(thread, parent, frame))
            })
        })
    }

    fn add_samples(&mut self, source: &Source) {
        // Weights are whole numbers. What rounding leaves goes to the stack's next sample.
        let mut remainders = IntMap::<_, f64>::default();
        let mut named = IntMap::default();
        for sample in &source.samples {
            let event = &source.events[sample.event];
            let is_span = is_span(event);
            if sample.event != source.event && !is_span {
                continue;
            }
            let thread = *named.entry(sample.thread).or_insert_with(|| self.thread(sample.thread));
            let stack = self.stack(thread, sample.stack);
            let time = timestamp(sample.time, source);
            if is_span {
                let timing = MarkerTiming::Interval(
                    timestamp(sample.time.saturating_sub(sample.period), source),
                    time,
                );
                let marker =
                    Marker { schema: self.span, name: self.fx.intern_string(event), value: 0.0 };
                let marker = self.fx.add_marker(thread, timing, marker);
                self.fx.set_marker_stack(thread, marker, stack);
            }
            if sample.event == source.event {
                let owed = remainders.entry((thread, sample.stack)).or_default();
                *owed += sample.period as f64 / self.usual_period as f64;
                let weight = owed.round();
                *owed -= weight;
                let running =
                    if self.profile.counts_time() && !is_span { sample.period } else { 0 };
                self.fx.add_sample(
                    thread,
                    time,
                    stack,
                    fx::CpuDelta::from_nanos(running),
                    weight as i32,
                );
            }
        }
    }

    fn add_timeline(&mut self, source: &Source) {
        // Without it, the reader would show nothing before the first sample or after the last.
        if let Some(length) = source.manifest.as_ref().and_then(|it| it.duration_ns) {
            let [from, to] = [0, length].map(Timestamp::from_nanos_since_reference);
            let marker =
                Marker { schema: self.span, name: self.fx.intern_string("Recording"), value: 0.0 };
            let thread = self.device();
            self.fx.add_marker(thread, MarkerTiming::Interval(from, to), marker);
        }
        for (gauge, readings) in gauges(source) {
            let schema =
                *self.gauges.entry(format!("Gauge in {}", gauge.unit())).or_insert_with_key(
                    |kind| self.fx.register_marker_type(schema(kind, Some(gauge.unit()))),
                );
            let thread = self.device();
            let name = self.fx.intern_string(gauge.name());
            for (time, value) in readings {
                self.fx.add_marker(
                    thread,
                    MarkerTiming::Instant(timestamp(time, source)),
                    Marker { schema, name, value },
                );
            }
        }
        for mark in marks(source) {
            let tid = if mark.tid == 0 { mark.pid } else { mark.tid };
            let thread = self.threads.get(&(mark.pid, tid)).copied().filter(|_| mark.pid != 0);
            let thread = thread.unwrap_or_else(|| self.device());
            let timing = match [mark.from, mark.to].map(|it| timestamp(it, source)) {
                [from, _] if mark.from == mark.to => MarkerTiming::Instant(from),
                [from, to] => MarkerTiming::Interval(from, to),
            };
            let marker =
                Marker { schema: self.mark, name: self.fx.intern_string(&mark.name), value: 0.0 };
            self.fx.add_marker(thread, timing, marker);
            self.fx.set_thread_show_markers_in_timeline(thread, true);
        }
    }
}
