//! This machine's binaries and kernel, which name the frames of recordings that embed no symbols.

use std::ffi::OsStr;
use std::fs::File;
use std::os::unix::ffi::OsStrExt;
use std::path::Path;

use crate::image::{Elf, KernelSymbols};

/// Whichever build is at the recorded path.
pub fn binary(path: &[u8]) -> Option<Elf> {
    // The recording chooses the path, and opening a pipe or a device could wait or do harm.
    let path =
        Some(Path::new(OsStr::from_bytes(path))).filter(|it| it.is_absolute() && it.is_file());
    Elf::from_file(File::open(path?).ok()?)
}

/// The running kernel's symbols, if it is that build and its code begins at that address.
pub fn kernel(build_id: &[u8], text_address: u64) -> Option<KernelSymbols> {
    let notes = std::fs::read("/sys/kernel/notes").ok()?;
    let is_same = !build_id.is_empty()
        && notes.windows(build_id.len()).any(|bytes| bytes == build_id)
        && KernelSymbols::text_address() == Some(text_address);
    is_same.then(KernelSymbols::read)
}
