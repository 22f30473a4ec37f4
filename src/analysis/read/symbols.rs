//! One image's symbols, and the two encodings in which a perf.data embeds them.

use std::ops::Range;

use linux_perf_data::simpleperf_dso_type::{DSO_DEX_FILE, DSO_ELF_FILE, DSO_KERNEL_MODULE};
use linux_perf_data::{Feature, PerfFile, SimpleperfFileRecord, SimpleperfTypeSpecificInfo};
use protobuf::{Message, UnknownValueRef};

use super::demangle::demangle;
use super::{Fields, Flaw, Parsed};
use crate::analysis::catalog::{Catalog, NameId};
use crate::capture::format::feature;
use crate::image::Layout;
use crate::model::proto::symbols::{ElfPlacement, ImageSymbols};
use crate::model::Mapping;

/// simpleperf's field for a kernel module's placement, which has the shape of `ElfPlacement`.
const MODULE_PLACEMENT_FIELD: u32 = 7;

pub struct Symbol {
    address: u64,
    length: u64,
    mangled: Vec<u8>,
    /// Demangled at first use.
    name: Option<NameId>,
}

impl Symbol {
    pub fn new(address: u64, length: u64, mangled: Vec<u8>) -> Self {
        Self { address, length, mangled, name: None }
    }
}

/// How a run-time address becomes one that a table's symbols use.
pub enum Placement {
    Absolute,
    /// The file offset, plus this.
    FileOffset(u64),
    /// The distance into the mapping, plus this.
    MappingOffset(u64),
    Segments(Layout),
}

impl Placement {
    /// `code_offset` is where `code_address` lies: in an ELF file, or in a module's memory.
    fn embedded(kind: u32, code_address: u64, code_offset: Option<u64>) -> Self {
        // Old files have no offset, which later ones spell as all ones.
        let code_offset = code_offset.filter(|&offset| offset != u64::MAX);
        let bias = code_address.wrapping_sub(code_offset.unwrap_or(0));
        match kind {
            DSO_ELF_FILE if code_offset.is_some() => Self::FileOffset(bias),
            DSO_ELF_FILE | DSO_KERNEL_MODULE => Self::MappingOffset(bias),
            DSO_DEX_FILE => Self::FileOffset(0),
            _ => Self::Absolute,
        }
    }

    fn translate(&self, mapping: &Mapping, address: u64) -> Option<u64> {
        let offset = mapping.file_offset(address);
        Some(match self {
            Self::Absolute => address,
            Self::FileOffset(bias) => offset.wrapping_add(*bias),
            Self::MappingOffset(bias) => address.wrapping_sub(mapping.start).wrapping_add(*bias),
            Self::Segments(layout) => layout.address_of(offset)?,
        })
    }
}

pub struct SymbolTable {
    pub placement: Placement,
    symbols: Vec<Symbol>,
}

impl SymbolTable {
    /// Of several symbols at one address, the last names it.
    pub fn new(placement: Placement, symbols: impl Iterator<Item = Symbol>) -> Self {
        let mut symbols: Vec<_> = symbols.filter(|symbol| symbol.length > 0).collect();
        symbols.sort_by_key(|symbol| symbol.address);
        Self { placement, symbols }
    }

    pub fn ranges(&self) -> impl Iterator<Item = Range<u64>> + '_ {
        self.symbols.iter().map(|it| it.address..it.address.saturating_add(it.length))
    }

    pub fn find(&mut self, mapping: &Mapping, address: u64, names: &mut Catalog) -> Option<NameId> {
        let address = self.placement.translate(mapping, address)?;
        let after = self.symbols.partition_point(|symbol| symbol.address <= address);
        let symbol = &mut self.symbols[after.checked_sub(1)?];
        (address - symbol.address < symbol.length)
            .then(|| *symbol.name.get_or_insert_with(|| names.name(demangle(&symbol.mangled))))
    }
}

/// The tables inside a file, each with its image's path.
pub(super) fn embedded(file: &PerfFile) -> Parsed<Vec<(Vec<u8>, SymbolTable)>> {
    let damaged = || Flaw::damaged("its symbol tables");
    let Some(section) = file.feature_section_data(Feature(feature::SYMBOLS)) else {
        let images = file.simpleperf_symbol_tables().map_err(|_| damaged())?;
        return Ok(images.into_iter().flatten().map(from_older_encoding).collect());
    };
    // The crate would refuse the whole section for one name that is not UTF-8.
    let (mut fields, mut tables) = (Fields(section), Vec::new());
    while !fields.0.is_empty() {
        let bytes = fields.u32().and_then(|length| fields.bytes(length.into()));
        let image = bytes.and_then(|bytes| ImageSymbols::parse_from_bytes(bytes).ok());
        tables.push(from_protobuf(image.ok_or_else(damaged)?));
    }
    Ok(tables)
}

fn from_protobuf(mut image: ImageSymbols) -> (Vec<u8>, SymbolTable) {
    let module = match image.unknown_fields().get(MODULE_PLACEMENT_FIELD) {
        Some(UnknownValueRef::LengthDelimited(bytes)) => ElfPlacement::parse_from_bytes(bytes).ok(),
        _ => None,
    };
    let code_offset = image.elf.take().or(module).map(|placement| placement.code_offset());
    let placement = Placement::embedded(image.kind(), image.code_address(), code_offset);
    let path = image.take_path();
    let symbols = (image.symbols.into_iter())
        .map(|mut range| Symbol::new(range.address(), range.length().into(), range.take_name()));
    (path, SymbolTable::new(placement, symbols))
}

fn from_older_encoding(image: SimpleperfFileRecord) -> (Vec<u8>, SymbolTable) {
    use SimpleperfTypeSpecificInfo::{ElfFile, KernelModule};
    let code_offset = match image.type_specific_msg {
        Some(ElfFile(elf)) => Some(elf.file_offset_of_min_vaddr),
        Some(KernelModule(module)) => Some(module.memory_offset_of_min_vaddr),
        _ => None,
    };
    let placement = Placement::embedded(image.r#type, image.min_vaddr, code_offset);
    let symbols = (image.symbol.into_iter())
        .map(|symbol| Symbol::new(symbol.vaddr, symbol.len.into(), symbol.name.into()));
    (image.path.into(), SymbolTable::new(placement, symbols))
}
