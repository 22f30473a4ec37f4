//! One image's symbols, and the search for the one that holds an address.

use crate::image::{ElfLayout, Symbol};
use crate::model::Mapping;

/// How a run-time address becomes one that a table's symbols use.
#[derive(Clone, Default)]
pub enum Placement {
    #[default]
    Absolute,
    /// The file offset, plus this.
    FileOffset(u64),
    /// The distance into the mapping, plus this. simpleperf's files place kernel modules so.
    #[cfg(feature = "host")]
    MappingOffset(u64),
    Segments(ElfLayout),
}

impl Placement {
    pub fn translate(&self, mapping: &Mapping, address: u64) -> Option<u64> {
        let offset = mapping.file_offset(address);
        Some(match self {
            Self::Absolute => address,
            Self::FileOffset(bias) => offset.wrapping_add(*bias),
            #[cfg(feature = "host")]
            Self::MappingOffset(bias) => address.wrapping_sub(mapping.start).wrapping_add(*bias),
            Self::Segments(layout) => layout.address_of(offset)?,
        })
    }
}

#[derive(Clone, Default)]
pub struct SymbolTable {
    pub placement: Placement,
    /// In address order.
    symbols: Vec<Symbol>,
}

impl SymbolTable {
    /// Of several symbols at one address, the last names it.
    pub fn new(placement: Placement, symbols: impl IntoIterator<Item = Symbol>) -> Self {
        let mut table = Self { placement, symbols: Vec::new() };
        table.extend(symbols);
        table
    }

    /// Every function, since a stream does not know which addresses are still to come.
    #[cfg(feature = "host")]
    pub fn of_elf(elf: &crate::image::Elf) -> Option<Self> {
        let symbols = crate::image::all_symbols(elf);
        (!symbols.is_empty()).then(|| Self::new(Placement::Segments(elf.layout.clone()), symbols))
    }

    pub fn extend(&mut self, symbols: impl IntoIterator<Item = Symbol>) {
        self.symbols.extend(symbols.into_iter().filter(|symbol| symbol.length > 0));
        self.symbols.sort_by_key(|symbol| symbol.address);
    }

    pub fn symbols(&self) -> &[Symbol] {
        &self.symbols
    }

    pub fn into_symbols(self) -> Vec<Symbol> {
        self.symbols
    }

    /// For an address as the table counts them.
    pub fn index_at(&self, address: u64) -> Option<usize> {
        let index = self.symbols.partition_point(|symbol| symbol.address <= address).checked_sub(1);
        index.filter(|&index| address - self.symbols[index].address < self.symbols[index].length)
    }

    pub fn at(&self, address: u64) -> Option<&Symbol> {
        self.symbols.get(self.index_at(address)?)
    }

    /// For an address as the process saw it.
    pub fn find(&self, mapping: &Mapping, address: u64) -> Option<&Symbol> {
        self.at(self.placement.translate(mapping, address)?)
    }
}
