//! Follows a file's records, so as to know each sample's thread and mappings.

use linux_perf_data::linux_perf_event_reader::constants::{PERF_CONTEXT_KERNEL, PERF_CONTEXT_MAX};
use linux_perf_data::{PerfFileRecord, UserRecordType};

use super::events::Events;
use super::images::RecordedImages;
use super::java::Folder;
use super::record::{decode, Record, StoredSample};
use super::{FileSample, Flaw, Parsed, SampleFields, SampledThread, Summary};
use crate::analysis::catalog::{Catalog, FrameId, NameId};
use crate::model::proto::manifest::Manifest;
use crate::model::{AddressSpace, IntMap};

pub struct Replay<'a> {
    events: Events,
    images: RecordedImages,
    folder: Option<Folder>,
    /// Until then there is nothing to fold.
    has_mapped_art: bool,
    catalog: &'a mut Catalog,
    spaces: IntMap<u32, AddressSpace>,
    /// Outlasts an exec, and hides the anonymous mapping that holds it.
    listed_code: IntMap<u32, AddressSpace>,
    thread_names: IntMap<u32, NameId>,
    frames: Vec<FrameId>,
    /// For a wall-clock event: each thread's last sample, whose period the next one decides.
    held: IntMap<u32, FileSample>,
    samples: Vec<u64>,
    lost: u64,
    /// By event.
    lost_in_all: Vec<u64>,
    stack_copies: u64,
}

impl<'a> Replay<'a> {
    pub fn new(
        events: Events,
        images: RecordedImages,
        folder: Option<Folder>,
        catalog: &'a mut Catalog,
    ) -> Self {
        Self {
            samples: vec![0; events.names().len()],
            lost_in_all: vec![0; events.names().len()],
            // No record names the idle task.
            thread_names: [(0, catalog.name("swapper"))].into_iter().collect(),
            listed_code: images.listed_code(),
            spaces: IntMap::default(),
            events,
            images,
            folder,
            has_mapped_art: false,
            catalog,
            frames: Vec::new(),
            held: IntMap::default(),
            lost: 0,
            stack_copies: 0,
        }
    }

    /// Gives the record's size, roughly.
    pub(super) fn apply(
        &mut self,
        record: PerfFileRecord,
        visit: &mut impl FnMut(FileSample),
    ) -> Parsed<u64> {
        let record = match record {
            PerfFileRecord::EventRecord { record, .. } => record,
            PerfFileRecord::UserRecord(record) => {
                if record.record_type == UserRecordType::SIMPLEPERF_EVENT_ID {
                    self.add_event_ids(SampleFields(&record.data.as_slice()));
                }
                return Ok(0);
            }
        };
        let (event, encoding) = self.events.of(|| record.id());
        let body = record.data.as_slice();
        let too_short = || Flaw::damaged(format!("a malformed {:?} record", record.record_type));
        match decode(record.record_type, record.misc, &body, encoding).ok_or_else(too_short)? {
            Record::Sample(raw) => self.sample(&raw, event, visit),
            Record::Map(raw) if raw.in_kernel => self.images.map_kernel(&raw),
            Record::Map(raw) => {
                let space = self.spaces.entry(raw.pid).or_default();
                self.images.map(space, &raw);
                self.has_mapped_art |= space.libart().is_some();
            }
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
                let event = if self.events.wall_clock { 0 } else { event };
                self.lost_in_all[event] = self.lost_in_all[event].saturating_add(count);
            }
            Record::Other => {}
        }
        Ok(body.len() as u64 + 8)
    }

    /// simpleperf lists the events that it opened after writing the header: a count, then pairs.
    fn add_event_ids(&mut self, mut fields: SampleFields) {
        fields.u64();
        while let Some((event, id)) = fields.u64().zip(fields.u64()) {
            self.events.add_id(id, event as usize);
        }
    }

    fn sample(&mut self, raw: &StoredSample, event: usize, visit: &mut impl FnMut(FileSample)) {
        self.name_frames(raw);
        let name = |tid| self.thread_names.get(&tid).copied().unwrap_or(NameId::UNKNOWN);
        let StoredSample { pid, tid, time, cpu, period, .. } = *raw;
        let thread = SampledThread { pid, tid, name: name(tid), process_name: name(pid) };
        let time = time.unwrap_or(0);
        let stack = self.catalog.stack(&self.frames);
        let sample = FileSample { time, cpu, thread, event, period, stack };
        if !self.events.wall_clock {
            self.samples[event] += 1;
            visit(sample);
        } else if let Some(last) = self.held.insert(tid, sample) {
            self.samples[0] += 1;
            visit(FileSample { event: 0, period: time.saturating_sub(last.time).max(1), ..last });
        }
    }

    fn name_frames(&mut self, raw: &StoredSample) {
        let space = &*self.spaces.entry(raw.pid).or_default();
        let listed = self.listed_code.get(&raw.pid);
        let mut frame = |in_kernel: bool, address| {
            let space = listed.filter(|code| code.find(address).is_some()).unwrap_or(space);
            self.images.frame((!in_kernel).then_some(space), address, self.catalog)
        };
        self.frames.clear();
        self.frames.extend(raw.address.map(|address| frame(raw.in_kernel, address)));

        let mut chain = SampleFields(raw.chain);
        let mut in_kernel = raw.in_kernel;
        // A context begins with the address at which it was interrupted. Callers follow.
        let mut is_first = true;
        let mut is_caller = false;
        while let Some(address) = chain.u64() {
            if address >= PERF_CONTEXT_MAX {
                in_kernel = address == PERF_CONTEXT_KERNEL;
                is_caller = false;
                continue;
            }
            if !(is_first && raw.address == Some(address)) {
                // A return address may be the first of the next function.
                let into_call = u64::from(is_caller && self.events.has_return_addresses);
                self.frames.push(frame(in_kernel, address.wrapping_sub(into_call)));
            }
            is_first = false;
            is_caller = true;
        }

        if let Some(folder) = self.folder.as_mut().filter(|_| self.has_mapped_art) {
            folder.fold(&mut self.frames, self.catalog);
        }
        if self.frames.is_empty() {
            self.frames.push(FrameId::UNKNOWN);
        }
        if raw.has_stack_copy {
            self.stack_copies += 1;
            self.frames.push(FrameId::TRUNCATED);
        }
    }

    pub fn finish(self, manifest: Option<Manifest>) -> Summary {
        let mut notes = manifest.as_ref().map(|own| own.notes.clone()).unwrap_or_default();
        if self.stack_copies > 0 {
            notes.push(format!(
                "{} samples hold a raw copy of the stack in place of their callers; record with \
                 `profiler record`, or with frame pointers",
                self.stack_copies
            ));
        }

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
            rebuilt: self.images.rebuilt.into_iter().collect(),
            recorded_empty_reason: manifest.as_ref().and_then(|own| own.empty_reason.clone()),
            manifest,
        }
    }
}
