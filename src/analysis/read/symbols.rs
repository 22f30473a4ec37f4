//! The symbol tables that a perf.data embeds, in either encoding, and their names in the catalog.

use protobuf::{Message, UnknownValueRef};

use super::demangle::demangle;
use super::file::{feature, Features};
use super::{Flaw, Parsed, SampleFields};
use crate::analysis::catalog::{Catalog, NameId};
use crate::image::Symbol;
use crate::model::proto::symbols::{ElfPlacement, ImageSymbols};
use crate::model::Mapping;
use crate::symbolize::{Placement, SymbolTable};

/// simpleperf's kinds of image.
const DSO_KERNEL_MODULE: u32 = 1;
const DSO_ELF_FILE: u32 = 2;
const DSO_DEX_FILE: u32 = 3;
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
pub(super) fn embedded(features: &Features) -> Parsed<Vec<(Vec<u8>, SymbolTable)>> {
    let newer = features.get(feature::SYMBOLS);
    let mut fields =
        SampleFields(newer.or(features.get(feature::OLDER_SYMBOLS)).unwrap_or_default());
    let mut tables = Vec::new();
    while !fields.0.is_empty() {
        let bytes = fields.u32().and_then(|length| fields.bytes(length.into()));
        let table = bytes.and_then(|bytes| match newer {
            Some(_) => ImageSymbols::parse_from_bytes(bytes).ok().map(from_protobuf),
            None => from_older_encoding(SampleFields(bytes)),
        });
        tables.push(table.ok_or(Flaw::damaged("its symbol tables"))?);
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

fn from_older_encoding(mut fields: SampleFields) -> Option<(Vec<u8>, SymbolTable)> {
    let path = fields.terminated()?.to_vec();
    let kind = fields.u32()?;
    let code_address = fields.u64()?;
    let count = fields.u32()?;
    let mut next = || {
        let address = fields.u64()?;
        let length = fields.u32()?.into();
        Some(Symbol { address, length, name: fields.terminated()?.into() })
    };
    let symbols: Vec<_> = (0..count).map(|_| next()).collect::<Option<_>>()?;
    let code_offset = fields.u64().filter(|_| kind != DSO_DEX_FILE);
    Some((path, SymbolTable::new(placement(kind, code_address, code_offset), symbols)))
}
