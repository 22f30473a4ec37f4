//! The symbol tables that a perf.data embeds, in either encoding, and their names in the catalog.

use linux_perf_data::simpleperf_dso_type::{DSO_DEX_FILE, DSO_ELF_FILE, DSO_KERNEL_MODULE};
use linux_perf_data::{Feature, PerfFile, SimpleperfFileRecord, SimpleperfTypeSpecificInfo};
use protobuf::{Message, UnknownValueRef};

use super::demangle::demangle;
use super::{Flaw, Parsed, SampleFields};
use crate::analysis::catalog::{Catalog, NameId};
use crate::capture::format::feature;
use crate::image::Symbol;
use crate::model::proto::symbols::{ElfPlacement, ImageSymbols};
use crate::model::Mapping;
use crate::symbolize::{Placement, SymbolTable};

/// simpleperf's field for a kernel module's placement, which has the shape of `ElfPlacement`.
const MODULE_PLACEMENT_FIELD: u32 = 7;

/// A symbol is demangled at its first use.
pub struct CatalogedSymbols {
    pub table: SymbolTable,
    names: Vec<Option<NameId>>,
}

impl From<SymbolTable> for CatalogedSymbols {
    fn from(table: SymbolTable) -> Self {
        Self { names: vec![None; table.symbols().len()], table }
    }
}

impl CatalogedSymbols {
    pub fn find(&mut self, mapping: &Mapping, address: u64, names: &mut Catalog) -> Option<NameId> {
        let index = self.table.index_at(self.table.placement.translate(mapping, address)?)?;
        let demangled = || names.name(demangle(&self.table.symbols()[index].name));
        Some(*self.names[index].get_or_insert_with(demangled))
    }
}

/// `code_offset` is where `code_address` lies: in an ELF file, or in a module's memory.
fn placement(kind: u32, code_address: u64, code_offset: Option<u64>) -> Placement {
    // Old files have no offset, which later ones spell as all ones.
    let code_offset = code_offset.filter(|&offset| offset != u64::MAX);
    let bias = code_address.wrapping_sub(code_offset.unwrap_or(0));
    match kind {
        DSO_ELF_FILE if code_offset.is_some() => Placement::FileOffset(bias),
        DSO_ELF_FILE | DSO_KERNEL_MODULE => Placement::MappingOffset(bias),
        DSO_DEX_FILE => Placement::FileOffset(0),
        _ => Placement::Absolute,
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
    let mut fields = SampleFields(section);
    let mut tables = Vec::new();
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
    let placement = placement(image.kind(), image.code_address(), code_offset);
    let path = image.take_path();
    let symbols = (image.symbols.into_iter()).map(|mut range| Symbol {
        address: range.address(),
        length: range.length().into(),
        name: range.take_name(),
    });
    (path, SymbolTable::new(placement, symbols))
}

fn from_older_encoding(image: SimpleperfFileRecord) -> (Vec<u8>, SymbolTable) {
    use SimpleperfTypeSpecificInfo::{ElfFile, KernelModule};
    let code_offset = match image.type_specific_msg {
        Some(ElfFile(elf)) => Some(elf.file_offset_of_min_vaddr),
        Some(KernelModule(module)) => Some(module.memory_offset_of_min_vaddr),
        _ => None,
    };
    let placement = placement(image.r#type, image.min_vaddr, code_offset);
    let symbols = (image.symbol.into_iter()).map(|symbol| Symbol {
        address: symbol.vaddr,
        length: symbol.len.into(),
        name: symbol.name.into(),
    });
    (image.path.into(), SymbolTable::new(placement, symbols))
}
