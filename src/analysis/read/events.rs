//! The events that a file sampled: their names, and which one a record belongs to.

use std::collections::HashMap;

use super::event_names::{self, plain, without_pmu};
use super::file::{kind, Attribute, PerfFile, RawRecord};
use super::record::{id_of, CounterValues, StoredSample};
use super::{Parsed, SampleFields};
use crate::model::IntMap;

/// Past this many, a counter's next reading counts from nothing.
const MAX_READINGS: usize = 1 << 20;

#[derive(Clone)]
pub struct Events {
    /// By the index at which the file stores each.
    attributes: Vec<Attribute>,
    by_id: IntMap<u64, usize>,
    /// For each stored event, its index in `names`.
    shown: Vec<usize>,
    names: Vec<String>,
    /// Each counter's last value, by its id and, where each thread has its own, that thread.
    readings: IntMap<(u64, u32), u64>,
    /// simpleperf's `--trace-offcpu`: the samples of a clock and of context switches make one
    /// event, in which each stands for the time until its thread's next.
    pub wall_clock: bool,
    pub is_perfs: bool,
    /// The samples that simpleperf says it lost. No record counts those from its own buffer.
    pub stated_loss: u64,
}

/// What one stored sample adds to one event.
pub struct EventShare {
    /// An index into `Events::names`.
    pub event: usize,
    pub period: u64,
}

impl Events {
    pub(super) fn new(file: &PerfFile) -> Parsed<Self> {
        let wall_clock = file.features.metadata("trace_offcpu") == Some("true");
        let mut names = event_names::of(file)?;
        names.truncate(if wall_clock { 1 } else { usize::MAX });
        let statistics = file.features.metadata("record_stat").unwrap_or_default().split(',');
        let losses = statistics.filter_map(|statistic| match statistic.split_once('=')? {
            ("kernelspace_lost_records" | "userspace_lost_samples", count) => count.parse().ok(),
            _ => None,
        });
        let ids = (0..)
            .zip(&file.events)
            .flat_map(|(index, it)| it.ids.iter().map(move |&id| (id, index)));
        Ok(Self {
            attributes: file.events.iter().map(|event| event.attribute).collect(),
            by_id: ids.collect(),
            shown: (0..file.events.len()).map(|index| index.min(names.len() - 1)).collect(),
            names,
            readings: IntMap::default(),
            wall_clock,
            is_perfs: !file.features.are_simpleperfs(),
            stated_loss: losses.fold(0, u64::saturating_add),
        })
    }

    pub fn names(&self) -> &[String] {
        &self.names
    }

    /// On a hybrid CPU, perf records an event once for each kind of core. This makes them one.
    pub fn add_up_kinds_of_core(&mut self) {
        let mut counts = HashMap::<String, usize>::new();
        self.names
            .iter()
            .filter_map(|it| without_pmu(it))
            .for_each(|it| *counts.entry(it).or_default() += 1);
        let mut merged = HashMap::<String, usize>::new();
        let mut places = Vec::new();
        for name in std::mem::take(&mut self.names) {
            let common = without_pmu(&name).filter(|common| counts[common] > 1);
            let next = self.names.len();
            let place = common.clone().map_or(next, |common| *merged.entry(common).or_insert(next));
            self.names.extend((place == next).then(|| common.unwrap_or(name)));
            places.push(place);
        }
        self.shown.iter_mut().for_each(|shown| *shown = places[*shown]);
    }

    /// simpleperf lists the events that it opened after writing the header: a count, then pairs.
    pub fn learn_ids(&mut self, record: RawRecord) {
        if record.kind == kind::SIMPLEPERF_EVENT_ID {
            let mut words = SampleFields(record.body).words().skip(1);
            let pairs = std::iter::from_fn(|| words.next().zip(words.next()));
            let known = pairs.filter(|&(event, _)| event < self.attributes.len() as u64);
            self.by_id.extend(known.map(|(event, id)| (id, event as usize)));
        }
    }

    /// The index at which its event is stored. A record with no known id is the first event's.
    pub fn stored_index(&self, record: RawRecord) -> usize {
        let known = || self.by_id.get(&id_of(record, &self.attributes[0])?).copied();
        if self.attributes.len() == 1 {
            0
        } else {
            known().unwrap_or(0)
        }
    }

    pub fn attribute(&self, stored: usize) -> &Attribute {
        &self.attributes[stored]
    }

    pub fn shown_index(&self, stored: usize) -> usize {
        self.shown[stored]
    }

    /// In leader sampling, one sample stands for all that each event of its group has counted since
    /// the last.
    pub fn share_out(
        &mut self,
        stored: usize,
        sample: &StoredSample,
        mut add: impl FnMut(EventShare),
    ) {
        let counters = sample.counters.filter(|_| self.is_perfs).map(CounterValues::iter);
        let Some(counters) = counters else {
            return add(EventShare { event: self.shown[stored], period: sample.period });
        };
        let thread = if self.attributes[stored].is_inherited { sample.tid } else { 0 };
        for counter in counters {
            let Some(&member) = self.by_id.get(&counter.id) else { continue };
            if self.readings.len() == MAX_READINGS {
                self.readings.clear();
            }
            let last = self.readings.insert((counter.id, thread), counter.value).unwrap_or(0);
            // Only a new thread with an old one's id counts from zero again.
            match counter.value.checked_sub(last).unwrap_or(counter.value) {
                0 => {}
                period => add(EventShare { event: self.shown[member], period }),
            }
        }
    }

    /// An exact match, or else one that ignores modifiers, and the PMU unless one is asked for.
    pub fn find(&self, wanted: &str) -> Option<usize> {
        let position =
            |is_it: &dyn Fn(&str) -> bool| self.names.iter().position(|name| is_it(name));
        position(&|name| name == wanted)
            .or_else(|| position(&|name| plain(name) == plain(wanted)))
            .or_else(|| {
                position(&|name| without_pmu(name).is_some_and(|it| plain(&it) == plain(wanted)))
            })
    }
}
