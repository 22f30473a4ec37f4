//! Turns samples into records. A name or a mapping is written just before the first sample that
//! needs it, so a capture says nothing of what was never sampled.

use super::format::{TRUNCATED, TRUNCATED_ADDRESS};
use super::inventory::News;
use super::records::{self, Form};
use super::Inventory;
use crate::model::proto::manifest as proto;
use crate::model::{AddressSpace, Cut, IntMap, MappedFile, Mapping, Nanos, Sample, Stack, Tick};
use std::collections::BTreeMap;
use std::sync::Arc;

/// Past this many, readers are told everything again.
const MAX_TOLD_THREADS: usize = 1 << 13;
const SEEN_ENTRIES: usize = 1 << 12;

#[derive(Clone, Debug, Default)]
pub struct Counts {
    pub samples: u64,
    pub cuts: BTreeMap<Cut, u64>,
}

impl Counts {
    pub fn add(&mut self, more: &Self) {
        self.samples += more.samples;
        more.cuts.iter().for_each(|(&cut, stacks)| *self.cuts.entry(cut).or_default() += stacks);
    }

    pub fn to_proto(&self) -> proto::Counts {
        let truncation = |(cut, &stacks): (&Cut, &u64)| proto::Truncation {
            cause: Some(cut.name().into()),
            stacks: Some(stacks),
            ..Default::default()
        };
        proto::Counts {
            samples: Some(self.samples),
            truncated_stacks: Some(self.cuts.values().sum()),
            truncations: self.cuts.iter().map(truncation).collect(),
            ..Default::default()
        }
    }
}

/// Whole records, which may rely on all the chunks before.
#[derive(Default)]
pub struct Chunk {
    pub bytes: Vec<u8>,
    pub counts: Counts,
    pub(super) news: News,
    pub needs_kernel_symbols: bool,
    /// The room to keep for the feature sections.
    pub trailer_bytes: u64,
}

pub struct Encoder {
    chunk: Chunk,
    inventory: Inventory,
    form: Form,
    /// The address of `_text`, unless kernel addresses are hidden.
    kernel_text: Option<u64>,
    told_kernel: bool,
    /// What readers believe of each thread (its pid and name), and of each process.
    told_threads: IntMap<u32, (u32, Box<[u8]>)>,
    told_spaces: IntMap<u32, AddressSpace>,
    /// Addresses that need nothing more, each with the epoch of its address space.
    seen: Box<[(u64, u64)]>,
    truncated: Mapping,
    last_time: Nanos,
}

impl Encoder {
    pub fn new(events: usize, kernel_text: Option<u64>) -> Self {
        let file = Arc::new(MappedFile::named(TRUNCATED.as_bytes()));
        Self {
            chunk: Chunk::default(),
            inventory: Inventory::default(),
            form: Form::of(events),
            kernel_text,
            told_kernel: false,
            told_threads: IntMap::default(),
            told_spaces: IntMap::default(),
            seen: vec![(0, 0); SEEN_ENTRIES].into(),
            truncated: Mapping {
                start: TRUNCATED_ADDRESS,
                end: TRUNCATED_ADDRESS + 8,
                offset: 0,
                file,
            },
            last_time: 0,
        }
    }

    pub fn pending_bytes(&self) -> u64 {
        self.chunk.bytes.len() as u64
    }

    pub fn pending_counts(&self) -> &Counts {
        &self.chunk.counts
    }

    pub fn into_inventory(self) -> Inventory {
        self.inventory
    }

    /// Adds a sample, unless its records and the feature sections would pass `room` bytes.
    pub fn push(&mut self, sample: &Sample, room: u64) -> bool {
        let stack = sample.stack;
        let before = self.chunk.bytes.len();
        // perf sorts by time and simpleperf does not, so the two orders must be one.
        self.last_time = self.last_time.max(sample.tick.time);
        let tick = Tick { time: self.last_time, ..sample.tick };
        self.tell_names(tick, sample);
        if !stack.kernel.is_empty() {
            self.tell_kernel(tick, stack);
        }
        for &address in &stack.user {
            let seen = &mut self.seen[(address ^ (address >> 12)) as usize % SEEN_ENTRIES];
            if *seen != (address, sample.space.epoch()) {
                let mapping = sample.space.find(address);
                *seen = (address, mapping.map_or(0, |_| sample.space.epoch()));
                match mapping {
                    Some(mapping) => self.tell_mapping(tick, address, mapping),
                    None => self.tell_mapping(tick, address, &unknown_at(address)),
                }
            }
        }
        if stack.cut.is_some() {
            self.tell_mapping(tick, TRUNCATED_ADDRESS, &self.truncated.clone());
        }
        self.form.sample(&mut self.chunk.bytes, tick, stack, stack.cut.map(|_| TRUNCATED_ADDRESS));
        if self.pending_bytes() + self.inventory.trailer_bytes() > room {
            self.chunk.bytes.truncate(before);
            self.forget_what_was_told();
            return false;
        }
        self.chunk.counts.samples += 1;
        stack.cut.into_iter().for_each(|cut| *self.chunk.counts.cuts.entry(cut).or_default() += 1);
        true
    }

    fn forget_what_was_told(&mut self) {
        self.told_threads.clear();
        self.told_spaces.clear();
        self.seen.fill((0, 0));
        self.told_kernel = false;
    }

    fn tell_names(&mut self, tick: Tick, sample: &Sample) {
        if self.told_threads.len() >= MAX_TOLD_THREADS {
            self.forget_what_was_told();
        }
        for (tid, name) in [(tick.pid, sample.process_name), (tick.tid, sample.thread_name)] {
            let tick = Tick { tid, ..tick };
            let name = if name.is_empty() { b"[unknown]" } else { name };
            match self.told_threads.get(&tid) {
                Some((pid, told)) if *pid == tick.pid && **told == *name => continue,
                Some((pid, _)) if *pid != tick.pid => {
                    self.form.new_thread(&mut self.chunk.bytes, tick);
                    self.told_spaces.remove(&tid);
                }
                _ => {}
            }
            self.form.name(&mut self.chunk.bytes, tick, name);
            self.told_threads.insert(tid, (tick.pid, name.into()));
        }
    }

    fn tell_kernel(&mut self, tick: Tick, stack: &Stack) {
        if !std::mem::replace(&mut self.told_kernel, true) {
            // arm64 may load its modules below the kernel, anywhere in the upper half.
            let start =
                self.kernel_text.map_or(Stack::HIDDEN_KERNEL, |text| text & !((1 << 47) - 1));
            let text = self.kernel_text.filter(|&text| text != Stack::UNKNOWN_KERNEL_TEXT);
            self.form.kernel_mapping(&mut self.chunk.bytes, tick, start, text.unwrap_or(0));
            self.chunk.needs_kernel_symbols = text.is_some();
        }
        stack.kernel.iter().for_each(|&address| self.inventory.add_kernel(address));
    }

    fn tell_mapping(&mut self, tick: Tick, address: u64, mapping: &Mapping) {
        let name = self.inventory.add(tick.pid, mapping, address);
        let told = self.told_spaces.entry(tick.pid).or_default();
        if !told.find(address).is_some_and(|told| told.agrees_with(mapping)) {
            self.form.mapping(&mut self.chunk.bytes, tick, mapping, name);
            let epoch = told.epoch();
            told.insert(mapping.clone());
            // History mixes samples of several epochs, and this may have covered one of theirs.
            if told.epoch() != epoch {
                self.seen.fill((0, 0));
            }
        }
    }

    /// Whether the writer has something to look up that had better not wait.
    pub fn has_news(&self) -> bool {
        self.chunk.needs_kernel_symbols || self.inventory.has_new_images()
    }

    pub fn take_chunk(&mut self) -> Chunk {
        if !self.chunk.bytes.is_empty() {
            records::finished_round(&mut self.chunk.bytes);
        }
        self.chunk.news = self.inventory.take_news();
        self.chunk.trailer_bytes = self.inventory.trailer_bytes();
        std::mem::take(&mut self.chunk)
    }
}

/// Covers a leaf in no known mapping, which a reader would else name from an older one.
fn unknown_at(address: u64) -> Mapping {
    let start = address & !0x7ff;
    Mapping {
        start,
        end: start.saturating_add(0x800),
        offset: start,
        file: Arc::new(MappedFile::named(b"[unknown]")),
    }
}
