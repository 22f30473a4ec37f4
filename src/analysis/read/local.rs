//! This machine's binaries and kernel, which name the frames of recordings that embed no symbols.

use std::ffi::OsStr;
use std::fs::File;
use std::os::unix::ffi::OsStrExt;
use std::path::{Path, PathBuf};

use elf::abi::SHT_SYMTAB;

use crate::analysis::build_id::BuildId;
use crate::image::{Elf, KernelSymbols};
use crate::symbolize::{Placement, SymbolTable};

/// Where a build may be: at its recorded path, in perf's cache, or among the distribution's symbols.
pub fn places(path: &[u8], build_id: BuildId) -> Vec<PathBuf> {
    let id = build_id.to_string();
    let by_id = format!(".build-id/{}/{}", &id[..2], &id[2..]);
    let cache = std::env::var_os("HOME").map(|home| Path::new(&home).join(".debug").join(&by_id));
    let mut places =
        vec![OsStr::from_bytes(path).into(), format!("/usr/lib/debug/{by_id}.debug").into()];
    places.extend(cache.iter().flat_map(|folder| ["elf", "debug"].map(|it| folder.join(it))));
    // The recording chooses the path, and opening a pipe or a device could wait or do harm.
    places.retain(|it: &PathBuf| it.is_absolute() && it.is_file());
    places
}

/// The build's symbols, or else whether another build stands in its place.
pub fn symbols(path: &[u8], build_id: BuildId) -> Result<SymbolTable, bool> {
    let files =
        places(path, build_id).into_iter().filter_map(|it| Elf::from_file(File::open(it).ok()?));
    let (own, others): (Vec<_>, Vec<_>) =
        files.partition(|elf| BuildId::new(&elf.build_id) == Some(build_id));
    // A file of debug information does not say where the code lay in the file that ran.
    let code = own.iter().find(|elf| elf.section(".text").is_some()).ok_or(!others.is_empty())?;
    let richest = own.iter().find(|elf| elf.symbol_table(SHT_SYMTAB).is_some()).unwrap_or(code);
    let mut table = SymbolTable::of_elf(richest).ok_or(false)?;
    table.placement = Placement::Segments(code.layout.clone());
    Ok(table)
}

/// The running kernel's symbols, if it is that build and its code begins at that address.
pub fn kernel(build_id: &[u8], text_address: u64) -> Option<KernelSymbols> {
    let notes = std::fs::read("/sys/kernel/notes").ok()?;
    let is_same = !build_id.is_empty()
        && notes.windows(build_id.len()).any(|bytes| bytes == build_id)
        && KernelSymbols::text_address() == Some(text_address);
    is_same.then(KernelSymbols::read)
}
