//! Symbols from this machine's binaries and kernel, for recordings that embed none. Each is used
//! only if it is the build that was sampled.

use std::ffi::OsStr;
use std::fs::File;
use std::os::unix::ffi::OsStrExt;
use std::path::Path;

use elf::abi::{SHT_DYNSYM, SHT_SYMTAB, STB_GLOBAL, STT_FUNC, STT_GNU_IFUNC};
use elf::endian::LittleEndian;
use elf::string_table::StringTable;

use super::symbols::{Placement, Symbol, SymbolTable};
use crate::image::{Elf, KernelSymbols, Section};

const MAX_TABLE_BYTES: u64 = 1 << 30;
/// perf.data has room for this much of a build id.
const BUILD_ID_BYTES: usize = 20;

pub enum Found {
    Match(SymbolTable),
    OtherBuild,
    Nothing,
}

pub fn binary(path: &[u8], build_id: &[u8]) -> Found {
    // The recording chooses the path, and opening a pipe or a device could wait or do harm.
    let path =
        Some(Path::new(OsStr::from_bytes(path))).filter(|it| it.is_absolute() && it.is_file());
    match path.and_then(|path| Elf::from_file(File::open(path).ok()?)) {
        None => Found::Nothing,
        Some(elf) if elf.build_id.is_empty() || padded(&elf.build_id) != padded(build_id) => {
            Found::OtherBuild
        }
        Some(elf) => table(&elf).map_or(Found::Nothing, Found::Match),
    }
}

/// The running kernel's symbols, if it is that build and its code begins at that address.
pub fn kernel(build_id: &[u8], text_address: u64) -> Option<KernelSymbols> {
    let notes = std::fs::read("/sys/kernel/notes").ok()?;
    let is_same = !build_id.is_empty()
        && notes.windows(build_id.len()).any(|bytes| bytes == build_id)
        && KernelSymbols::text_address() == Some(text_address);
    is_same.then(KernelSymbols::read)
}

/// Older recorders do not keep an id's length.
fn padded(build_id: &[u8]) -> [u8; BUILD_ID_BYTES] {
    std::array::from_fn(|index| build_id.get(index).copied().unwrap_or(0))
}

/// Every function, since a stream does not know which addresses are still to come.
fn table(elf: &Elf) -> Option<SymbolTable> {
    let (symbols, names) = elf.symbol_table(SHT_SYMTAB).or(elf.symbol_table(SHT_DYNSYM))?;
    let read = |part: Section| elf.read(part.offset, part.size.min(MAX_TABLE_BYTES));
    let (symbols, names) = (read(symbols)?, read(names)?);
    let names = StringTable::new(&names);
    let mut functions: Vec<_> = elf::symbol::SymbolTable::new(LittleEndian, elf.class(), &symbols)
        .iter()
        .filter(|it| !it.is_undefined() && matches!(it.st_symtype(), STT_FUNC | STT_GNU_IFUNC))
        .filter_map(|it| Some((names.get_raw(it.st_name as usize).ok()?, it)))
        .collect();
    // Among aliases the public one should come last: `malloc`, not `__libc_malloc`.
    functions.sort_by_key(|(name, it)| (!name.starts_with(b"_"), it.st_bind() == STB_GLOBAL));
    let thumb_bit = u64::from(elf.is_thumb_capable());
    let symbols = (functions.into_iter())
        .map(|(name, it)| Symbol::new(it.st_value & !thumb_bit, it.st_size, name.into()));
    Some(SymbolTable::new(Placement::Segments(elf.layout.clone()), symbols))
}
