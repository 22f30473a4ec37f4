//! One image's symbols, from its ELF file or either encoding in which a perf.data embeds them.

use std::ops::Range;

use elf::abi::{SHT_DYNSYM, SHT_SYMTAB, STB_GLOBAL, STT_FUNC, STT_GNU_IFUNC};
use elf::endian::LittleEndian;
use elf::string_table::StringTable;
use linux_perf_data::simpleperf_dso_type::{DSO_DEX_FILE, DSO_ELF_FILE, DSO_KERNEL_MODULE};
use linux_perf_data::{Feature, PerfFile, SimpleperfFileRecord, SimpleperfTypeSpecificInfo};
use protobuf::{Message, UnknownValueRef};

use super::demangle::demangle;
use super::{Fields, Flaw, Parsed};
use crate::analysis::catalog::{Catalog, NameId};
use crate::capture::format::feature;
use crate::image::{Elf, Layout, Section};
use crate::model::proto::symbols::{ElfPlacement, ImageSymbols};
use crate::model::Mapping;

/// simpleperf's field for a kernel module's placement, which has the shape of `ElfPlacement`.
const MODULE_PLACEMENT_FIELD: u32 = 7;
const MAX_TABLE_BYTES: u64 = 1 << 30;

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

    pub fn range(&self) -> Range<u64> {
        self.address..self.address.saturating_add(self.length)
    }

    pub fn demangled(&self) -> String {
        demangle(&self.mangled)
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

    pub fn translate(&self, mapping: &Mapping, address: u64) -> Option<u64> {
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

    /// Every function, since a stream does not know which addresses are still to come.
    pub fn of_elf(elf: &Elf) -> Option<Self> {
        let (symbols, names) = elf.symbol_table(SHT_SYMTAB).or(elf.symbol_table(SHT_DYNSYM))?;
        let read = |part: Section| elf.read(part.offset, part.size.min(MAX_TABLE_BYTES));
        let (symbols, names) = (read(symbols)?, read(names)?);
        let names = StringTable::new(&names);
        let mut functions: Vec<_> =
            elf::symbol::SymbolTable::new(LittleEndian, elf.class(), &symbols)
                .iter()
                .filter(|it| {
                    !it.is_undefined() && matches!(it.st_symtype(), STT_FUNC | STT_GNU_IFUNC)
                })
                .filter_map(|it| Some((names.get_raw(it.st_name as usize).ok()?, it)))
                .collect();
        // Among aliases the public one should come last: `malloc`, not `__libc_malloc`.
        functions.sort_by_key(|(name, it)| (!name.starts_with(b"_"), it.st_bind() == STB_GLOBAL));
        let thumb_bit = u64::from(elf.is_thumb_capable());
        let symbols = (functions.into_iter())
            .map(|(name, it)| Symbol::new(it.st_value & !thumb_bit, it.st_size, name.into()));
        Some(Self::new(Placement::Segments(elf.layout.clone()), symbols))
    }

    pub fn ranges(&self) -> impl Iterator<Item = Range<u64>> + '_ {
        self.symbols.iter().map(Symbol::range)
    }

    /// For an address as the table counts them.
    pub fn at(&self, address: u64) -> Option<&Symbol> {
        self.symbols.get(self.index_at(address)?)
    }

    fn index_at(&self, address: u64) -> Option<usize> {
        let index = self.symbols.partition_point(|symbol| symbol.address <= address).checked_sub(1);
        index.filter(|&index| self.symbols[index].range().contains(&address))
    }

    pub fn find(&mut self, mapping: &Mapping, address: u64, names: &mut Catalog) -> Option<NameId> {
        let index = self.index_at(self.placement.translate(mapping, address)?)?;
        let symbol = &mut self.symbols[index];
        symbol.name = symbol.name.or_else(|| Some(names.name(symbol.demangled())));
        symbol.name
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
