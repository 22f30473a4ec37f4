//! Every sample, and the prefix tree of their stacks, as columns of small numbers.

use std::borrow::Cow;
use std::hash::Hash;

use serde_json::{json, Value};

use super::code::CodeListings;
use super::pack::PackedColumn;
use crate::analysis::catalog::{Catalog, FunctionId, ImageId, StackId};
use crate::analysis::profile::{is_timer, Profile, Source};
use crate::analysis::read::{FileSample, SampledThread};
use crate::explain::State;
use crate::model::{printable, IntMap, ASLEEP};

/// What simpleperf's one event with `--trace-offcpu` is split into.
const WALL_CLOCK_EVENTS: [&str; 2] = ["cpu-clock", ASLEEP];

/// Numbers things in the order in which they are first seen.
struct Numbering<T> {
    numbers: IntMap<T, u32>,
    items: Vec<T>,
}

impl<T> Default for Numbering<T> {
    fn default() -> Self {
        Self { numbers: IntMap::default(), items: Vec::new() }
    }
}

impl<T: Copy + Eq + Hash> Numbering<T> {
    fn number(&mut self, item: T) -> u32 {
        *self.numbers.entry(item).or_insert_with(|| {
            self.items.push(item);
            self.items.len() as u32 - 1
        })
    }

    fn find(&self, item: T) -> Option<u32> {
        self.numbers.get(&item).copied()
    }
}

#[derive(Clone, Copy, Default, PartialEq, Eq, Hash)]
struct StackNode {
    parent: u32,
    function: u32,
    is_inlined: bool,
    instruction: u32,
}

#[derive(Default)]
pub struct Columns<'a> {
    events: Numbering<&'a str>,
    /// None for the wall clock.
    first_event: Option<u32>,
    /// With the index of its source.
    threads: Numbering<(usize, SampledThread)>,
    functions: Numbering<FunctionId>,
    /// Without the root, so a node's number is one more than here.
    nodes: Numbering<StackNode>,
    leaves: IntMap<StackId, u32>,
    sample_count: usize,
    truncated_stacks: u64,
    /// In the order of `unpack.js`.
    node_columns: [PackedColumn; 4],
    sample_columns: [PackedColumn; 6],
}

impl<'a> Columns<'a> {
    pub fn of(profile: &'a Profile, code: &CodeListings) -> Self {
        let mut columns = Self::default();
        for (index, source) in profile.sources.iter().enumerate() {
            columns.add_source(index, source, profile, code);
        }
        columns.first_event =
            (!profile.hides_sleep()).then(|| columns.events.number(&profile.event));
        let nodes = [StackNode::default()].into_iter().chain(columns.nodes.items.iter().copied());
        for (number, it) in (0..).zip(nodes) {
            let values = [number - it.parent, it.function, it.is_inlined.into(), it.instruction];
            push_row(&mut columns.node_columns, values.map(u64::from));
        }
        columns
    }

    fn add_source(
        &mut self,
        index: usize,
        source: &'a Source,
        profile: &'a Profile,
        code: &CodeListings,
    ) {
        // Files may spell the chosen event differently, as `cycles` and `cpu-cycles:u`.
        let name =
            |event| if event == source.event { &profile.event } else { &source.events[event] };
        let mut names: Vec<_> = (0..source.events.len()).map(|it| name(it).as_str()).collect();
        let mut tells_time = source.events_that_tell_time();
        let mut samples = Cow::from(&source.samples);
        if source.is_wall_clock {
            (names, tells_time) = (WALL_CLOCK_EVENTS.into(), vec![true; 2]);
            samples = as_ended_spans(source).into();
        }
        let events: Vec<_> = names.into_iter().map(|name| self.events.number(name)).collect();
        let mut previous = 0;
        for sample in samples.iter() {
            let micros = sample.time.saturating_sub(source.start).div_ceil(1000);
            let length = match tells_time[sample.event] {
                true if source.is_wall_clock => sample.period,
                true => source.length(sample),
                false => 0,
            };
            let values = [
                micros.saturating_sub(previous),
                self.threads.number((index, sample.thread)).into(),
                events[sample.event].into(),
                self.leaf(sample.stack, &profile.catalog, code).into(),
                sample.period,
                length,
            ];
            push_row(&mut self.sample_columns, values);
            previous = micros;
            self.truncated_stacks += u64::from(profile.catalog.is_truncated(sample.stack));
        }
        self.sample_count += source.samples.len();
    }

    fn leaf(&mut self, stack: StackId, catalog: &Catalog, code: &CodeListings) -> u32 {
        *self.leaves.entry(stack).or_insert_with(|| {
            catalog[stack].iter().rev().fold(0, |parent, &frame| {
                let function = self.functions.number(catalog.function_of(frame));
                let is_inlined = catalog[frame].is_inlined;
                let instruction = code.instruction(frame);
                1 + self.nodes.number(StackNode { parent, function, is_inlined, instruction })
            })
        })
    }

    pub fn number_of(&self, function: FunctionId) -> Option<u32> {
        self.functions.find(function)
    }

    /// What the columns' numbers stand for.
    pub fn tables(&self, catalog: &Catalog) -> Value {
        let event = |&name: &&str| {
            let (activity, is_span) = match State::of_event(name) {
                State::Running => ("running", false),
                State::Asleep => ("asleep", true),
                State::Runnable => ("runnable", true),
                State::Waking => ("waking", false),
            };
            let is_span = is_span || self.first_event.is_none();
            let is_time = is_span || is_timer(name);
            json!({ "name": printable(name), "activity": activity, "isTime": is_time, "isSpan": is_span })
        };
        let thread = |(capture, it): &(usize, SampledThread)| {
            let [name, process] = [it.name, it.process_name].map(|name| printable(&catalog[name]));
            json!({ "capture": capture, "pid": it.pid, "tid": it.tid, "name": name, "process": process })
        };
        let functions = &self.functions.items;
        let mut images = Numbering::<ImageId>::default();
        let names: Value = functions.iter().map(|&it| printable(catalog.symbol(it))).collect();
        let owners: Value = functions.iter().map(|&it| images.number(catalog[it].image)).collect();
        json!({
            "events": self.events.items.iter().map(event).collect::<Value>(),
            "firstEvent": self.first_event,
            "threads": self.threads.items.iter().map(thread).collect::<Value>(),
            "functions": { "names": names, "images": owners },
            "images": images.items.iter().map(|&it| printable(catalog.path(it))).collect::<Value>(),
            "nodeCount": self.nodes.items.len() + 1,
            "sampleCount": self.sample_count,
            "truncatedStacks": self.truncated_stacks,
        })
    }

    pub fn in_order(&self) -> impl Iterator<Item = &PackedColumn> {
        self.node_columns.iter().chain(&self.sample_columns)
    }
}

/// simpleperf's samples with `--trace-offcpu`, as the page has every other span: timed by its end.
fn as_ended_spans(source: &Source) -> Vec<FileSample> {
    let ended = |it: &FileSample| FileSample {
        time: it.time.saturating_add(it.period),
        event: it.is_switch.into(),
        ..*it
    };
    let mut samples: Vec<_> = source.samples.iter().map(ended).collect();
    samples.sort_by_key(|sample| sample.time);
    samples
}

fn push_row<const N: usize>(columns: &mut [PackedColumn; N], values: [u64; N]) {
    columns.iter_mut().zip(values).for_each(|(column, value)| column.push(value));
}
