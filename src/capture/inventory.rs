//! The images and addresses that a capture's samples touch, which are all that it has to name.

use crate::image::{PerfMap, Symbol};
use crate::model::{Contents, IntSet, MappedFile, Mapping};
use std::collections::{HashMap, HashSet};
use std::sync::Arc;

const MAX_IMAGES: usize = 8192;
/// About 9 MB of them.
const MAX_ADDRESSES: usize = 1 << 19;
/// What an address may come to in the feature sections.
const ADDRESS_BYTES: usize = 48;

pub struct SampledImage {
    /// Its path, unless another file had that first.
    pub name: Vec<u8>,
    /// The first place where it was seen.
    pub pid: u32,
    pub mapping: Mapping,
    /// Addresses themselves, for code that only a perf map can name.
    pub offsets: IntSet<u64>,
    /// Those that came with their names.
    pub functions: Vec<Symbol>,
}

#[derive(Default)]
pub struct Inventory {
    pub(super) images: Vec<SampledImage>,
    pub(super) kernel_addresses: IntSet<u64>,
    /// Whether some were left out.
    pub(super) overflowed: bool,
    indexes: HashMap<Arc<MappedFile>, usize>,
    names: HashSet<Vec<u8>>,
    addresses: usize,
}

impl Inventory {
    /// Notes an address, and returns the name by which the capture knows its mapping.
    pub(super) fn add<'a>(&'a mut self, pid: u32, mapping: &'a Mapping, address: u64) -> &'a [u8] {
        let named = |path: &[u8]| Arc::new(MappedFile::named(path));
        let is_listed = mapping.file.is_generated();
        let (file, offset) = match mapping.file.contents {
            Contents::Function(_) => (named(&mapping.file.path), mapping.offset),
            _ if is_listed => (named(PerfMap::path(pid).as_bytes()), address),
            Contents::Code if mapping.image_key().is_none() => {
                return if mapping.file.is_vdso() { b"[vdso32]" } else { &mapping.file.path };
            }
            _ => (mapping.file.clone(), mapping.file_offset(address)),
        };
        let known = self.indexes.get(&file).copied();
        let Some(index) = known.or_else(|| self.add_image(&file, pid, mapping)) else {
            self.overflowed = true;
            return b"[unknown]";
        };
        if self.has_room() && self.images[index].offsets.insert(offset) {
            self.addresses += 1;
            if let Contents::Function(name) = &mapping.file.contents {
                let (length, name) = (mapping.end - mapping.start, name.to_vec());
                self.addresses += name.len().div_ceil(ADDRESS_BYTES);
                self.images[index].functions.push(Symbol { address: offset, length, name });
            }
        }
        if is_listed {
            &mapping.file.path
        } else {
            &self.images[index].name
        }
    }

    pub(super) fn add_kernel(&mut self, address: u64) {
        if self.has_room() {
            self.addresses += usize::from(self.kernel_addresses.insert(address));
        }
    }

    fn has_room(&mut self) -> bool {
        self.overflowed |= self.addresses >= MAX_ADDRESSES;
        self.addresses < MAX_ADDRESSES
    }

    fn add_image(&mut self, file: &Arc<MappedFile>, pid: u32, mapping: &Mapping) -> Option<usize> {
        let index = Some(self.images.len()).filter(|&index| index < MAX_IMAGES)?;
        // Readers know an image by its name alone, and a replaced library keeps its path.
        let mut name = file.path.to_vec();
        if !self.names.insert(name.clone()) {
            name.extend_from_slice(format!(" #{index}").as_bytes());
        }
        self.indexes.insert(file.clone(), index);
        self.images.push(SampledImage {
            name,
            pid,
            mapping: mapping.clone(),
            offsets: IntSet::default(),
            functions: Vec::new(),
        });
        Some(index)
    }

    /// Where each image from the `first` on was seen.
    pub(super) fn places_from(&self, first: usize) -> Vec<(u32, Mapping)> {
        self.images.iter().skip(first).map(|image| (image.pid, image.mapping.clone())).collect()
    }

    /// About the most that the feature sections will take.
    pub fn trailer_bytes(&self) -> u64 {
        (8192 + 400 * self.images.len() + ADDRESS_BYTES * self.addresses) as u64
    }
}
