//! Symbols from a binary on this machine, for recordings that embed none.

use std::ffi::OsStr;
use std::os::unix::ffi::OsStrExt;
use std::path::Path;

use elf::abi::{EM_ARM, PF_X, PT_LOAD, PT_NOTE, STB_GLOBAL, STT_FUNC, STT_GNU_IFUNC};
use elf::endian::LittleEndian;
use elf::note::Note;
use elf::ElfBytes;

use super::symbols::{Placement, Segment, Symbol, SymbolTable};

/// The recording chooses the path, and it may not be a binary's.
const MAX_FILE_BYTES: u64 = 4 << 30;
/// perf.data has room for this much of a build id.
const BUILD_ID_BYTES: usize = 20;

pub enum Found {
    Match(SymbolTable),
    OtherBuild,
    Nothing,
}

pub fn symbols(path: &[u8], build_id: &[u8]) -> Found {
    let path = Path::new(OsStr::from_bytes(path));
    let plausible = path.is_absolute()
        && path.metadata().is_ok_and(|it| it.is_file() && (1..MAX_FILE_BYTES).contains(&it.len()));
    let bytes = plausible.then(|| std::fs::read(path).ok()).flatten().unwrap_or_default();
    let Ok(elf) = ElfBytes::<LittleEndian>::minimal_parse(&bytes) else { return Found::Nothing };
    if own_build_id(&elf).map(padded) != Some(padded(build_id)) {
        return Found::OtherBuild;
    }
    table(&elf).map_or(Found::Nothing, Found::Match)
}

/// Older recorders do not keep an id's length.
fn padded(build_id: &[u8]) -> [u8; BUILD_ID_BYTES] {
    std::array::from_fn(|index| build_id.get(index).copied().unwrap_or(0))
}

fn own_build_id<'a>(elf: &ElfBytes<'a, LittleEndian>) -> Option<&'a [u8]> {
    let segments = elf.segments()?.iter().filter(|segment| segment.p_type == PT_NOTE);
    let mut notes = segments.filter_map(|it| elf.segment_data_as_notes(&it).ok()).flatten();
    notes.find_map(|note| match note {
        Note::GnuBuildId(id) => Some(id.0),
        _ => None,
    })
}

fn table(elf: &ElfBytes<LittleEndian>) -> Option<SymbolTable> {
    let code = elf.segments()?.iter().filter(|it| it.p_type == PT_LOAD && it.p_flags & PF_X != 0);
    let segments = code.map(|it| Segment {
        offsets: it.p_offset..it.p_offset.saturating_add(it.p_filesz),
        bias: it.p_vaddr.wrapping_sub(it.p_offset),
    });
    let (symbols, names) = elf.symbol_table().ok()?.or(elf.dynamic_symbol_table().ok()?)?;
    let mut functions: Vec<_> = (symbols.iter())
        .filter(|it| !it.is_undefined() && matches!(it.st_symtype(), STT_FUNC | STT_GNU_IFUNC))
        .filter_map(|it| Some((names.get_raw(it.st_name as usize).ok()?, it)))
        .collect();
    // Among aliases the public one should come last: `malloc`, not `__libc_malloc`.
    functions.sort_by_key(|(name, it)| (!name.starts_with(b"_"), it.st_bind() == STB_GLOBAL));
    let thumb_bit = u64::from(elf.ehdr.e_machine == EM_ARM);
    let symbols = (functions.into_iter())
        .map(|(name, it)| Symbol::new(it.st_value & !thumb_bit, it.st_size, name.into()));
    Some(SymbolTable::new(Placement::Segments(segments.collect()), symbols))
}
