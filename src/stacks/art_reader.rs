//! Copies what one ART process has published, on the loader's thread.

use crate::image::{self, Elf, Images, ListEntry, Symbol, TargetMemory};
use crate::model::{IntSet, Mapping, Nanos, MB, SECOND};
use crate::process::MapSources;
use crate::sys::clock;
use crate::unwind::Tables;
use std::collections::BTreeSet;
use std::sync::atomic::{AtomicU64, Ordering};

pub const PAGE_BITS: u32 = 12;
/// An entry describes at most 64 KB of code.
const MAX_JIT_FILE_BYTES: u64 = 4 * MB;
/// Only a whole reading shows what was removed, and what zygote added at the list's far end.
const WHOLE_READING: Nanos = SECOND;
/// A process whose lists cost more CPU time than this, and a tenth of a core, is left alone.
const FREE_CPU_TIME: Nanos = SECOND;

/// An ELF file that describes JIT code, or a DEX file in memory.
pub struct Published {
    pub entry: ListEntry,
    /// In address order. There is at least one.
    pub functions: Vec<Symbol>,
    /// None for bytecode.
    pub tables: Option<Tables>,
    /// Where a capture puts its first function, in an image that has no file.
    pub offset: u64,
    pub memory_bytes: u64,
}

#[derive(Default)]
pub struct ArtNews {
    /// It covers the samples that were taken until then.
    pub read_at: Nanos,
    pub has_memory: bool,
    /// The pid is running another program, so all that came before is void.
    pub has_restarted: bool,
    pub added: Vec<Published>,
    /// After a whole reading, every entry of JIT code.
    pub listed: Option<IntSet<ListEntry>>,
}

pub struct ArtReader {
    pub pid: u32,
    libart: Mapping,
    /// The addresses of the descriptors of JIT code and of DEX files.
    descriptors: Option<[u64; 2]>,
    memory: Option<TargetMemory>,
    /// Those of the lists when they were last read in full.
    jit_version: Option<usize>,
    dex_version: Option<usize>,
    jit_entries: IntSet<ListEntry>,
    dex_entries: IntSet<ListEntry>,
    whole_reading_due: Nanos,
    began: Nanos,
    cpu_time: Nanos,
    /// The pages of dex pcs that lie in no known mapping.
    wanted_pages: BTreeSet<u64>,
}

impl ArtReader {
    pub fn new(pid: u32, libart: Mapping) -> Self {
        Self {
            pid,
            libart,
            descriptors: None,
            memory: None,
            jit_version: None,
            dex_version: None,
            jit_entries: IntSet::default(),
            dex_entries: IntSet::default(),
            whole_reading_due: 0,
            began: clock::monotonic(),
            cpu_time: 0,
            wanted_pages: BTreeSet::new(),
        }
    }

    pub fn is_for(&self, libart: &Mapping) -> bool {
        self.libart.agrees_with(libart)
    }

    pub fn want_bytecode_in(&mut self, page: u64) {
        self.wanted_pages.insert(page);
        self.dex_version = None;
    }

    /// What it adds takes at most `room` bytes.
    pub fn read(&mut self, images: &Images, sources: &MapSources, room: u64) -> ArtNews {
        let read_at = clock::monotonic();
        let cpu_began = clock::thread_cpu_time();
        let allowed = (FREE_CPU_TIME + (read_at - self.began) / 10).saturating_sub(self.cpu_time);
        let mut budget = Budget { room, cpu_deadline: cpu_began + allowed };
        let mut news = ArtNews { read_at, ..ArtNews::default() };
        if let Some([jit, dex]) = self.reach(images, sources, &mut news) {
            news.has_memory = true;
            if allowed > 0 {
                self.read_jit(jit, &mut budget, &mut news);
                self.read_dex(dex, &mut budget, &mut news);
            }
        }
        self.cpu_time += clock::thread_cpu_time() - cpu_began;
        news
    }

    /// Opens the memory if need be, and returns the descriptors' addresses.
    fn reach(
        &mut self,
        images: &Images,
        from: &MapSources,
        news: &mut ArtNews,
    ) -> Option<[u64; 2]> {
        let is_live = |memory: &TargetMemory, [jit, _]: [u64; 2]| memory.head(jit).is_some();
        if self.memory.as_ref().zip(self.descriptors).is_some_and(|(it, at)| is_live(it, at)) {
            return self.descriptors;
        }
        let word_bytes = if self.libart.end > 1 << 32 { 8 } else { 4 };
        let mut memories =
            from.memories(self.pid).map(|file| TargetMemory { file, word_bytes }).peekable();
        memories.peek()?;
        let descriptors = self.descriptors.or_else(|| self.find_descriptors(images))?;
        self.descriptors = Some(descriptors);
        let memory = memories.find(|memory| is_live(memory, descriptors))?;
        news.has_restarted = self.memory.is_some();
        self.memory = Some(memory);
        self.jit_version = None;
        self.dex_version = None;
        (self.jit_entries, self.dex_entries) = Default::default();
        self.descriptors
    }

    fn find_descriptors(&self, images: &Images) -> Option<[u64; 2]> {
        let elf = images.open(self.pid, &self.libart)?;
        let code = elf.layout.first()?;
        let bias = code.offset.wrapping_sub(self.libart.file_offset(code.address));
        let names = ["__jit_debug_descriptor", "__dex_debug_descriptor"];
        let [jit, dex] = image::exported(&elf, names)?.map(|at| at.map(|it| it.wrapping_add(bias)));
        Some([jit?, dex.unwrap_or(0)])
    }

    fn read_jit(&mut self, descriptor: u64, budget: &mut Budget, news: &mut ArtNews) -> Option<()> {
        let memory = self.memory.as_ref()?;
        let is_whole = self.jit_version.is_none() || news.read_at >= self.whole_reading_due;
        if !is_whole && self.jit_version == Some(memory.head(descriptor)?.0) {
            return None;
        }
        self.jit_version = None;
        let known = &mut self.jit_entries;
        let listing = memory.list(descriptor, |entry| !is_whole && known.contains(entry))?;
        let mut is_complete = true;
        for entry in &listing.entries {
            if !known.contains(entry) {
                budget.has_time().then_some(())?;
                // One that was freed meanwhile may have been packed into a newer one.
                let bytes = memory.copy(entry, MAX_JIT_FILE_BYTES);
                is_complete &= bytes.is_some();
                news.added.extend(bytes.and_then(|bytes| budget.spend(jit_code(*entry, bytes)?)));
                known.insert(*entry);
            }
        }
        self.jit_version = listing.version.filter(|_| is_complete);
        if is_whole {
            self.whole_reading_due = news.read_at + WHOLE_READING;
            let listed: IntSet<_> = listing.entries.into_iter().collect();
            if listing.version.is_some() || known.len() > 4 * listed.len() + 4096 {
                known.retain(|entry| listed.contains(entry));
                news.listed = Some(listed);
            }
        }
        Some(())
    }

    fn read_dex(&mut self, descriptor: u64, budget: &mut Budget, news: &mut ArtNews) -> Option<()> {
        let memory = self.memory.as_ref().filter(|_| !self.wanted_pages.is_empty())?;
        (self.dex_version != Some(memory.head(descriptor)?.0)).then_some(())?;
        let listing = memory.list(descriptor, |_| false)?;
        self.dex_version = listing.version;
        let listed: IntSet<_> = listing.entries.into_iter().collect();
        self.dex_entries.retain(|entry| listed.contains(entry));
        for entry in listed {
            let end = entry.address.saturating_add(entry.size);
            let mut wanted = self.wanted_pages.range(entry.address >> PAGE_BITS..=end >> PAGE_BITS);
            if wanted.next().is_some() && self.dex_entries.insert(entry) {
                budget.has_time().then_some(())?;
                let methods = memory.methods(&entry, budget.room);
                news.added
                    .extend(Published::new(entry, methods, None).and_then(|it| budget.spend(it)));
            }
        }
        Some(())
    }
}

struct Budget {
    room: u64,
    cpu_deadline: Nanos,
}

impl Budget {
    fn has_time(&self) -> bool {
        clock::thread_cpu_time() < self.cpu_deadline
    }

    fn spend(&mut self, published: Published) -> Option<Published> {
        self.room = self.room.checked_sub(published.memory_bytes)?;
        Some(published)
    }
}

pub fn jit_code(entry: ListEntry, bytes: Vec<u8>) -> Option<Published> {
    let outer = Elf::from_memory(bytes)?;
    // ART compresses the entries that it has packed.
    let elf = outer.mini_debug_info(MAX_JIT_FILE_BYTES).unwrap_or(outer);
    let tables = Tables::load(&elf, MAX_JIT_FILE_BYTES).ok()?;
    Published::new(entry, image::functions(&elf)?, Some(tables))
}

impl Published {
    pub fn new(entry: ListEntry, functions: Vec<Symbol>, tables: Option<Tables>) -> Option<Self> {
        static NEXT_OFFSET: AtomicU64 = AtomicU64::new(0x1000);
        let end = functions.iter().map(|it| it.address.saturating_add(it.length)).max()?;
        let span = u32::try_from(end - functions[0].address).ok()?;
        let names: usize = functions.iter().map(|it| size_of::<Symbol>() + it.name.len()).sum();
        let memory_bytes =
            (size_of::<Self>() + names) as u64 + tables.as_ref().map_or(0, Tables::memory_bytes);
        let offset = NEXT_OFFSET.fetch_add(span.into(), Ordering::Relaxed);
        Some(Self { entry, functions, tables, offset, memory_bytes })
    }

    pub fn function_at(&self, address: u64) -> Option<&Symbol> {
        let after = self.functions.partition_point(|function| function.address <= address);
        self.functions.get(after.checked_sub(1)?).filter(|it| address - it.address < it.length)
    }
}
