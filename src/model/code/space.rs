//! A process's mappings of code and bytecode, shared in chunks with its forked children.

use crate::model::{Contents, IntMap, MappedFile, Nanos};
use std::sync::atomic::{AtomicU64, Ordering};
use std::sync::Arc;

#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash)]
pub struct ImageKey {
    device: u64,
    inode: u64,
    /// When its contents were replaced in place, or zero.
    date: Nanos,
    /// Where a library lies in an archive.
    offset: u64,
}

/// Clears the tag that MTE and HWASan keep in a pointer's top byte.
#[inline]
pub fn untagged(pointer: u64) -> u64 {
    pointer & (u64::MAX >> 8)
}

#[derive(Clone, Debug, PartialEq, Eq)]
pub struct Mapping {
    pub start: u64,
    pub end: u64,
    /// The file offset of `start`.
    pub offset: u64,
    pub file: Arc<MappedFile>,
}

impl Mapping {
    /// With its share of its file's name.
    pub fn memory_bytes(&self) -> usize {
        // The table that interns the file holds it too.
        let sharers = Arc::strong_count(&self.file).saturating_sub(1).max(1);
        size_of::<Self>() + (2 * size_of::<MappedFile>() + self.file.path.len()) / sharers
    }

    pub fn file_offset(&self, address: u64) -> u64 {
        address.wrapping_sub(self.start).wrapping_add(self.offset)
    }

    /// The same for every path to one ELF image. None for anything else.
    pub fn image_key(&self) -> Option<ImageKey> {
        let file = &*self.file;
        let date = match file.contents {
            Contents::Code => 0,
            Contents::CodeAsOf(time) => time,
            Contents::Bytecode | Contents::Function(_) => return None,
        };
        // The daemon has only its own vDSO to read, and a process of another width has another.
        let is_as_wide = (self.end > 1 << 32) == (usize::BITS == 64);
        let has_file = file.inode != 0 || (file.is_vdso() && is_as_wide);
        let offset = if file.is_archived_code() { self.offset } else { 0 };
        (has_file && !file.is_generated()).then_some(ImageKey {
            device: file.device,
            inode: file.inode,
            date,
            offset,
        })
    }

    /// Whether an address in both would show the same byte of the same file.
    pub fn agrees_with(&self, other: &Self) -> bool {
        self.file == other.file && self.file_offset(0) == other.file_offset(0)
    }

    /// Anonymous code that exactly fills a hole in one file's mappings is that file's, which has been
    /// moved onto huge pages. Gives the mapping that was there before.
    pub fn before_its_move(&self, below: &Self, above: &Self) -> Option<Self> {
        let fills_hole = below.end == self.start && self.end == above.start;
        let is_one_file = below.file.path == above.file.path && below.file.path.starts_with(b"/");
        (fills_hole && is_one_file && self.file.is_anonymous() && !below.file.is_generated())
            .then_some(())?;
        // Each segment may lie at its own distance from its place in the file.
        let is_one_piece = below.file_offset(0) == above.file_offset(0);
        let code = [below, above].into_iter().find(|it| it.file.contents == Contents::Code);
        let guide = code.or(is_one_piece.then_some(below))?;
        let file =
            Arc::new(MappedFile { contents: Contents::Code, ..MappedFile::clone(&guide.file) });
        Some(Self { offset: guide.file_offset(self.start), file, ..*self })
    }
}

/// Mappings in address order, none overlapping.
#[derive(Clone, Debug)]
pub struct AddressSpace {
    /// No chunk is empty.
    chunks: Vec<Arc<Vec<Mapping>>>,
    epoch: u64,
    /// An address in ART, or zero.
    libart: u64,
    has_archived_code: bool,
    has_jit_with_frame_records: bool,
}

/// A change copies one chunk, so a child that loads a library costs about a kilobyte.
const CHUNK_MAPPINGS: usize = 32;
/// Splitting leaves chunks half full, so this holds the kernel's default `vm.max_map_count`.
const MAX_CHUNKS: usize = 4096;

fn new_epoch() -> u64 {
    static NEXT: AtomicU64 = AtomicU64::new(1);
    NEXT.fetch_add(1, Ordering::Relaxed)
}

impl Default for AddressSpace {
    fn default() -> Self {
        Self {
            chunks: Vec::new(),
            epoch: new_epoch(),
            libart: 0,
            has_archived_code: false,
            has_jit_with_frame_records: false,
        }
    }
}

impl AddressSpace {
    /// Rebuilds a space from `chunks()`, unless they are empty or out of order.
    pub fn from_chunks(chunks: Vec<Arc<Vec<Mapping>>>) -> Option<Self> {
        let mut space = Self::default();
        let mut floor = 0;
        for mapping in chunks.iter().flat_map(|chunk| chunk.iter()) {
            if mapping.start < floor || mapping.end <= mapping.start {
                return None;
            }
            floor = mapping.end;
            space.notice(mapping);
        }
        chunks.iter().all(|chunk| !chunk.is_empty()).then_some(Self { chunks, ..space })
    }

    pub fn chunks(&self) -> &[Arc<Vec<Mapping>>] {
        &self.chunks
    }

    /// Never zero. While it stays the same, every mapped address keeps its meaning.
    pub fn epoch(&self) -> u64 {
        self.epoch
    }

    /// A copy that may go its own way.
    pub fn fork(&self) -> Self {
        Self { epoch: new_epoch(), ..self.clone() }
    }

    /// Whether one is a clone of the other, and neither has changed since.
    pub fn is_copy_of(&self, other: &Self) -> bool {
        self.epoch == other.epoch
            && self.chunks.iter().map(Arc::as_ptr).eq(other.chunks.iter().map(Arc::as_ptr))
    }

    pub fn is_empty(&self) -> bool {
        self.chunks.is_empty()
    }

    pub fn find(&self, address: u64) -> Option<&Mapping> {
        let (chunk, index) = self.first_ending_after(address)?;
        Some(&self.chunks[chunk][index]).filter(|mapping| mapping.start <= address)
    }

    pub fn find_code(&self, address: u64) -> Option<&Mapping> {
        self.find(address).filter(|mapping| !matches!(mapping.file.contents, Contents::Bytecode))
    }

    pub fn libart(&self) -> Option<&Mapping> {
        Some(self.libart).filter(|&address| address != 0).and_then(|address| self.find(address))
    }

    /// Whether one mapping's file may hold several images.
    pub fn has_nested_code(&self) -> bool {
        self.libart != 0 || self.has_archived_code
    }

    pub fn has_jit_with_frame_records(&self) -> bool {
        self.has_jit_with_frame_records
    }

    /// The file whose code an anonymous mapping would lie within. No record tells of an `munmap`, so
    /// it may be a library that has been unloaded.
    pub fn file_under(&self, new: &Mapping) -> Option<&Mapping> {
        let old = self.find_code(new.start).filter(|_| new.file.is_anonymous())?;
        (new.end <= old.end && !old.file.is_generated()).then_some(old)
    }

    /// Whether a new mapping only moves the program's own code onto huge pages. The program, which is
    /// the lowest file, is never unloaded.
    pub fn is_moved_program(&self, new: &Mapping) -> bool {
        let Some(old) = self.file_under(new) else { return false };
        let mut mappings = self.chunks.iter().flat_map(|chunk| chunk.iter());
        let is_file = |it: &&Mapping| it.file.path.starts_with(b"/") && !it.file.is_generated();
        mappings.find(is_file).is_some_and(|lowest| lowest.file.path == old.file.path)
    }

    fn notice(&mut self, mapping: &Mapping) {
        self.has_jit_with_frame_records |= mapping.file.is_jit_with_frame_records();
        self.has_archived_code |= mapping.file.is_archived_code();
        if mapping.file.is_libart() {
            self.libart = mapping.start;
        }
    }

    /// Adds a mapping in place of whatever it overlaps. False if the space is full.
    pub fn insert(&mut self, mapping: Mapping) -> bool {
        if mapping.start >= mapping.end {
            return true;
        }
        self.carve(mapping.start, mapping.end, Some(&mapping));
        if self.chunks.len() >= MAX_CHUNKS {
            self.epoch = new_epoch();
            return false;
        }
        self.notice(&mapping);
        self.place(mapping);
        true
    }

    /// Its share of what it holds. `chunk_bytes` remembers the chunks that other spaces share.
    pub fn memory_bytes(&self, chunk_bytes: &mut IntMap<usize, usize>) -> usize {
        let share = |chunk: &Arc<Vec<Mapping>>| {
            let measure = || chunk.iter().map(Mapping::memory_bytes).sum();
            *chunk_bytes.entry(Arc::as_ptr(chunk) as usize).or_insert_with(measure)
                / Arc::strong_count(chunk)
        };
        size_of_val(self.chunks()) + self.chunks.iter().map(share).sum::<usize>()
    }

    pub fn retain(&mut self, is_kept: impl Fn(&Mapping) -> bool) {
        let old = std::mem::take(self);
        let mappings = old.chunks.iter().flat_map(|chunk| chunk.iter());
        mappings.filter(|mapping| is_kept(mapping)).for_each(|it| _ = self.insert(it.clone()));
    }

    pub fn remove(&mut self, start: u64, end: u64) {
        if start < end {
            self.carve(start, end, None);
        }
    }

    fn first_ending_after(&self, address: u64) -> Option<(usize, usize)> {
        let ends_by = |mapping: &Mapping| mapping.end <= address;
        let chunk = self.chunks.partition_point(|chunk| chunk.last().is_some_and(ends_by));
        Some((chunk, self.chunks.get(chunk)?.partition_point(ends_by)))
    }

    fn carve(&mut self, start: u64, end: u64, successor: Option<&Mapping>) {
        while let Some((chunk, index)) = self.first_ending_after(start) {
            if self.chunks[chunk][index].start >= end {
                break;
            }
            let old = Arc::make_mut(&mut self.chunks[chunk]).remove(index);
            if self.chunks[chunk].is_empty() {
                self.chunks.remove(chunk);
            }
            // A JIT's mprotect reports the same mapping again and again; that changes nothing.
            if !successor.is_some_and(|new| new.agrees_with(&old)) {
                self.epoch = new_epoch();
            }
            if old.end > end {
                self.place(Mapping { start: end, offset: old.file_offset(end), ..old.clone() });
            }
            if old.start < start {
                self.place(Mapping { end: start, ..old });
            }
        }
    }

    /// Adds a mapping that overlaps none.
    fn place(&mut self, mapping: Mapping) {
        let at_end = || self.chunks.last().map(|last| (self.chunks.len() - 1, last.len()));
        let Some((chunk, index)) = self.first_ending_after(mapping.start).or_else(at_end) else {
            self.chunks.push(Arc::new(vec![mapping]));
            return;
        };
        let mappings = Arc::make_mut(&mut self.chunks[chunk]);
        mappings.reserve_exact(1);
        mappings.insert(index, mapping);
        if mappings.len() > CHUNK_MAPPINGS {
            let upper = mappings.split_off(CHUNK_MAPPINGS / 2);
            mappings.shrink_to_fit();
            self.chunks.insert(chunk + 1, Arc::new(upper));
        }
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    fn mapping(start: u64, end: u64, offset: u64, path: &str) -> Mapping {
        Mapping { start, end, offset, file: Arc::new(MappedFile::named(path.as_bytes())) }
    }

    #[test]
    fn agrees_with_a_flat_model_and_leaves_its_parent_alone() {
        const PAGES: u64 = 600;
        let mut seed = 1u64;
        let mut below = |bound: u64| {
            seed = seed.wrapping_mul(6364136223846793005).wrapping_add(1442695040888963407);
            (seed >> 33) % bound
        };
        let view = |space: &AddressSpace| -> Vec<_> {
            let at = |page| space.find(page).map(|m| (m.file.clone(), m.file_offset(page)));
            (0..PAGES).map(at).collect()
        };
        let mut space = AddressSpace::default();
        let mut model = vec![None; PAGES as usize];
        for step in 0..1500 {
            let parent = space.clone();
            let parent_model = model.clone();
            let start = below(PAGES);
            let longest = if step % 100 == 99 { 200 } else { 5 };
            let end = PAGES.min(start + 1 + below(longest));
            let new = mapping(start, end, below(9), &format!("lib{step}"));
            let removes = below(6) == 0;
            for page in start..end {
                model[page as usize] =
                    (!removes).then(|| (new.file.clone(), new.file_offset(page)));
            }
            if removes {
                space.remove(start, end);
            } else {
                assert!(space.insert(new));
            }
            assert_eq!(view(&space), model, "step {step}");
            assert_eq!(view(&parent), parent_model, "step {step}");
        }
        assert!(space.chunks().len() > 2);
        assert!(AddressSpace::from_chunks(space.chunks().to_vec()).is_some());
    }

    #[test]
    fn the_epoch_moves_only_when_an_address_changes_meaning() {
        let mut space = AddressSpace::default();
        let first = space.epoch();
        space.insert(mapping(0x1000, 0x5000, 0, "a"));
        space.insert(mapping(0x2000, 0x3000, 0x1000, "a"));
        assert_eq!(space.epoch(), first);
        assert_ne!(space.fork().epoch(), first);
        space.insert(mapping(0x2000, 0x3000, 0x1000, "b"));
        assert_ne!(space.epoch(), first);
    }
}
