//! The images and addresses that a capture's samples touch, which are all that it has to name.

use crate::image::{PerfMap, Symbol};
use crate::model::{Contents, IntSet, MappedFile, Mapping};
use crate::symbolize::SampledImage;
use std::collections::{HashMap, HashSet};
use std::sync::Arc;

const MAX_IMAGES: usize = 8192;
/// About 9 MB of them.
const MAX_ADDRESSES: usize = 1 << 19;
/// What an address may come to in the feature sections.
const ADDRESS_BYTES: usize = 48;

pub(super) struct NewImage {
    pub name: Vec<u8>,
    pub pid: u32,
    pub mapping: Mapping,
}

/// What an inventory has gained. Images go by their indexes in it.
#[derive(Default)]
pub(super) struct News {
    pub images: Vec<NewImage>,
    pub addresses: Vec<(usize, u64)>,
    pub functions: Vec<(usize, Symbol)>,
    pub kernel_addresses: Vec<u64>,
    pub overflowed: bool,
}

#[derive(Default)]
pub struct Inventory {
    news: News,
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
        if self.add_offset(index, offset) {
            self.news.addresses.push((index, offset));
            if let Contents::Function(name) = &mapping.file.contents {
                let length = mapping.end - mapping.start;
                let name = name.to_vec();
                let function = Symbol { address: offset, length, name };
                self.news.functions.push((index, function.clone()));
                self.add_function(index, function);
            }
        }
        if is_listed {
            &mapping.file.path
        } else {
            &self.images[index].name
        }
    }

    /// Says whether it is new.
    fn add_offset(&mut self, index: usize, offset: u64) -> bool {
        let is_new = self.has_room()
            && self.images.get_mut(index).is_some_and(|image| image.offsets.insert(offset));
        self.addresses += usize::from(is_new);
        is_new
    }

    fn add_function(&mut self, index: usize, function: Symbol) {
        self.addresses += function.name.len().div_ceil(ADDRESS_BYTES);
        self.images.get_mut(index).into_iter().for_each(|it| it.functions.push(function.clone()));
    }

    pub(super) fn add_kernel(&mut self, address: u64) {
        if self.has_room() && self.kernel_addresses.insert(address) {
            self.addresses += 1;
            self.news.kernel_addresses.push(address);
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
        self.news.images.push(NewImage { name: name.clone(), pid, mapping: mapping.clone() });
        self.push_image(NewImage { name, pid, mapping: mapping.clone() });
        Some(index)
    }

    fn push_image(&mut self, NewImage { name, pid, mapping }: NewImage) {
        self.images.push(SampledImage::new(name, pid, mapping));
    }

    pub(super) fn has_new_images(&self) -> bool {
        !self.news.images.is_empty()
    }

    pub(super) fn take_news(&mut self) -> News {
        self.news.kernel_addresses.sort_unstable();
        News { overflowed: self.overflowed, ..std::mem::take(&mut self.news) }
    }

    /// Takes in the news of another inventory, within the same limits.
    pub(super) fn restore(&mut self, news: News) {
        let room = MAX_IMAGES - self.images.len();
        news.images.into_iter().take(room).for_each(|image| self.push_image(image));
        for (index, offset) in news.addresses {
            self.add_offset(index, offset);
        }
        for (index, function) in news.functions {
            if self.has_room() {
                self.add_function(index, function);
            }
        }
        news.kernel_addresses.into_iter().for_each(|address| self.add_kernel(address));
        self.overflowed |= news.overflowed;
    }

    /// About the most that the feature sections will take.
    pub fn trailer_bytes(&self) -> u64 {
        (8192 + 400 * self.images.len() + ADDRESS_BYTES * self.addresses) as u64
    }
}
