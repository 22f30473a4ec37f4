//! Looks up the symbols of the addresses that were sampled in one image, and no others.

use super::{Placement, SymbolTable};
use crate::image::{methods_at, symbols_at, Elf, ImageSource, Images, Symbol};
use crate::model::{Contents, IntSet, Mapping, Stack};
use std::sync::Arc;

pub struct SampledImage {
    /// Its path, unless another file had that first.
    pub name: Vec<u8>,
    /// The first place where it was seen.
    pub pid: u32,
    pub mapping: Mapping,
    /// Addresses themselves, for code that only a perf map can name.
    pub offsets: IntSet<u64>,
    /// The functions that came with their names, from ART.
    pub functions: Vec<Symbol>,
}

impl SampledImage {
    pub fn new(name: Vec<u8>, pid: u32, mapping: Mapping) -> Self {
        Self { name, pid, mapping, offsets: IntSet::default(), functions: Vec::new() }
    }

    pub fn sorted_offsets(&self) -> Vec<u64> {
        sorted(self.offsets.iter().copied())
    }
}

pub fn sorted(addresses: impl Iterator<Item = u64>) -> Vec<u64> {
    let mut addresses: Vec<_> = addresses.collect();
    addresses.sort_unstable();
    addresses
}

/// What holds the names of a sampled image.
pub enum NameHolder {
    Elf(Arc<Elf>),
    Bytecode(ImageSource),
    Listed(Vec<Symbol>),
    /// An ELF file that is no longer there. A reader that has this build can still name it.
    Gone {
        build_id: Vec<u8>,
    },
}

impl NameHolder {
    pub fn among(images: &Images, image: &SampledImage) -> Option<Self> {
        let SampledImage { pid, mapping, .. } = image;
        match mapping.file.contents {
            Contents::Bytecode => images.bytecode(*pid, mapping).map(Self::Bytecode),
            _ if mapping.file.is_generated() => {
                Some(Self::Listed(images.listed_symbols(*pid, &image.sorted_offsets())))
            }
            _ => images.open(*pid, mapping).map(Self::Elf),
        }
    }

    pub fn build_id(&self) -> &[u8] {
        match self {
            Self::Elf(elf) => &elf.build_id,
            Self::Gone { build_id } => build_id,
            Self::Bytecode(_) | Self::Listed(_) => &[],
        }
    }

    /// May wait on the disk. None if the file has gone, or changed under the process.
    pub fn into_table(self, image: &SampledImage) -> Option<SymbolTable> {
        match self {
            Self::Bytecode(file) => {
                let methods = methods_at(&file, &image.sorted_offsets());
                Some(SymbolTable::new(Placement::FileOffset(0), methods))
            }
            Self::Listed(symbols) => Some(SymbolTable::new(Placement::Absolute, symbols)),
            Self::Gone { .. } => None,
            Self::Elf(elf) => {
                let addresses = image.offsets.iter().filter_map(|&at| elf.layout.address_of(at));
                let symbols = symbols_at(&elf, &sorted(addresses));
                let placement = Placement::Segments(elf.layout.clone());
                (!elf.was_overwritten()).then(|| SymbolTable::new(placement, symbols))
            }
        }
    }
}

/// `look_up` takes sorted addresses. It is not asked where the kernel is hidden.
pub fn kernel_table(
    addresses: &IntSet<u64>,
    look_up: impl FnOnce(&[u64]) -> Vec<Symbol>,
) -> SymbolTable {
    let unnamed = |address, length| Symbol { address, length, name: Stack::UNNAMED_KERNEL.into() };
    if addresses.contains(&Stack::HIDDEN_KERNEL) {
        return SymbolTable::new(Placement::Absolute, [unnamed(Stack::HIDDEN_KERNEL, 8)]);
    }
    let addresses = sorted(addresses.iter().copied());
    let mut symbols = look_up(&addresses);
    // With no kallsyms they count as one function, until a host names them from vmlinux.
    if symbols.is_empty() {
        symbols.extend(addresses.iter().map(|&address| unnamed(address, 1)));
    }
    SymbolTable::new(Placement::Absolute, symbols)
}
