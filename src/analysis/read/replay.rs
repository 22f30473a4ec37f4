//! Follows a file's records, so as to know each sample's thread and mappings.

use super::events::{EventShare, Events};
use super::file::{RawRecord, RecordSink};
use super::frames::FrameNamer;
use super::record::{decode, time_of, Record, StoredSample};
use super::{summary, FileSample, Flaw, Parsed, SampledThread, Summary};
use crate::analysis::catalog::{Catalog, NameId};
use crate::model::proto::manifest::{Digest, Manifest};
use crate::model::{AddressSpace, IntMap, Nanos};

pub struct Replay<'a, V> {
    events: Events,
    namer: FrameNamer<'a>,
    catalog: &'a mut Catalog,
    visit: V,
    spaces: IntMap<u32, AddressSpace>,
    thread_names: IntMap<u32, NameId>,
    /// For a wall-clock event: each thread's last sample, whose period the next one decides.
    held: IntMap<u32, FileSample>,
    first_time: Option<Nanos>,
    samples: Vec<u64>,
    lost: u64,
    /// By event.
    lost_in_all: Vec<u64>,
}

impl<V: FnMut(FileSample, Nanos)> RecordSink for Replay<'_, V> {
    fn time_of(&self, record: RawRecord) -> Option<Nanos> {
        time_of(record, self.events.attribute(self.events.stored_index(record)))
    }

    fn take(&mut self, record: RawRecord) -> Parsed<()> {
        let stored = self.events.stored_index(record);
        let malformed = || Flaw::damaged(format!("a malformed record of type {}", record.kind));
        match decode(record, self.events.attribute(stored)).ok_or_else(malformed)? {
            Record::Sample(raw) => self.sample(&raw, stored),
            Record::Map(raw) if raw.in_kernel => self.namer.images.map_kernel(&raw),
            Record::Map(raw) => self.namer.map(self.spaces.entry(raw.pid).or_default(), &raw),
            Record::Name { pid, tid, name, is_exec } => {
                self.thread_names.insert(tid, self.catalog.name(name));
                if is_exec {
                    self.spaces.remove(&pid);
                }
            }
            Record::Fork { pid, parent_pid, tid, parent_tid } => {
                if let Some(&name) = self.thread_names.get(&parent_tid) {
                    self.thread_names.insert(tid, name);
                }
                if pid != parent_pid {
                    let space = self.spaces.get(&parent_pid).map(AddressSpace::fork);
                    self.spaces.insert(pid, space.unwrap_or_default());
                }
            }
            Record::Lost(count) => self.lost = self.lost.saturating_add(count),
            Record::LostInAll(count) => {
                let lost = &mut self.lost_in_all[self.events.shown_index(stored)];
                *lost = lost.saturating_add(count);
            }
            Record::Other => self.events.learn_ids(record),
        }
        Ok(())
    }
}

impl<'a, V: FnMut(FileSample, Nanos)> Replay<'a, V> {
    pub fn new(events: Events, namer: FrameNamer<'a>, catalog: &'a mut Catalog, visit: V) -> Self {
        Self {
            samples: vec![0; events.names().len()],
            lost_in_all: vec![0; events.names().len()],
            // No record names the idle task.
            thread_names: [(0, catalog.name("swapper"))].into_iter().collect(),
            spaces: IntMap::default(),
            events,
            namer,
            catalog,
            visit,
            held: IntMap::default(),
            first_time: None,
            lost: 0,
        }
    }

    fn sample(&mut self, raw: &StoredSample, stored: usize) {
        let stack = self.namer.stack(raw, self.spaces.entry(raw.pid).or_default(), self.catalog);
        let name = |tid| self.thread_names.get(&tid).copied().unwrap_or(NameId::UNKNOWN);
        let StoredSample { pid, tid, time, cpu, period, .. } = *raw;
        let thread = SampledThread { pid, tid, name: name(tid), process_name: name(pid) };
        let time = time.unwrap_or(0);
        let first_time = *self.first_time.get_or_insert(time);
        let is_switch = self.events.wall_clock && stored > 0;
        let sample = FileSample { time, cpu, thread, event: 0, period, stack, is_switch };
        if !self.events.wall_clock {
            self.events.share_out(stored, raw, |EventShare { event, period }| {
                self.samples[event] += 1;
                (self.visit)(FileSample { event, period, ..sample }, first_time);
            });
        } else if let Some(last) = self.held.insert(tid, sample) {
            self.samples[0] += 1;
            let period = time.saturating_sub(last.time).max(1);
            (self.visit)(FileSample { period, ..last }, first_time);
        }
    }

    pub(super) fn add_digest(&mut self, digest: &Digest) -> Parsed<()> {
        for sample in
            summary::samples(digest, self.catalog).ok_or(Flaw::damaged("its call stacks"))?
        {
            self.samples[sample.event] += 1;
            (self.visit)(sample, sample.time);
        }
        Ok(())
    }

    pub fn finish(self, manifest: Option<Manifest>) -> Summary {
        let mut notes = manifest.as_ref().map(|own| own.notes.clone()).unwrap_or_default();
        notes.extend(self.namer.notes());

        let recorded_loss = manifest.as_ref().and_then(|own| own.counts.lost_samples);
        let lost_in_all = self.lost_in_all.iter().copied().fold(0, u64::saturating_add);
        let counted_loss = self.lost.max(lost_in_all).max(self.events.stated_loss);
        let own_loss = |own: &Manifest, name: &str| {
            let losses = own.counts.lost_by_event.iter().filter(|it| it.event() == name);
            losses.map(|it| it.samples()).fold(0, u64::saturating_add)
        };
        let names = self.events.names().iter();
        let lost_by_event = match &manifest {
            Some(own) => names.map(|name| own_loss(own, name)).collect(),
            None => self.lost_in_all,
        };
        Summary {
            events: self.events.names().iter().cloned().zip(self.samples).collect(),
            lost_samples: recorded_loss.unwrap_or(counted_loss),
            lost_by_event,
            notes,
            unnamed: self.namer.images.unnamed,
            kernel: self.namer.images.kernel,
            has_used_kernel_files: false,
            recorded_empty_reason: manifest.as_ref().and_then(|own| own.empty_reason.clone()),
            manifest,
        }
    }
}
