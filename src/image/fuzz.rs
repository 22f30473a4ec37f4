//! Entries for fuzzers: the files that hold code and its names.

use super::elf::{Symbol, Xz};
use super::{Elf, ImageSource, KernelSymbols};
use crate::model::{MappedFile, Mapping, MB};

/// Sorted places all over a range, as samples would be.
pub fn spread(start: u64, length: u64) -> Vec<u64> {
    (0..64).map(|step| start.saturating_add(length / 64 * step)).collect()
}

/// Readers search them by address.
fn are_any(symbols: &[Symbol]) -> bool {
    assert!(symbols.is_sorted_by_key(|symbol| symbol.address), "{symbols:?}");
    !symbols.is_empty()
}

pub fn elf(bytes: &[u8]) -> bool {
    let Some(elf) = Elf::from_memory(bytes.into()) else { return false };
    let code = elf.layout.first().unwrap_or_default();
    super::exported(&elf, ["__jit_debug_descriptor"]);
    are_any(&super::functions(&elf).unwrap_or_default())
        | are_any(&super::symbols_at(&elf, &spread(code.address, code.size)))
}

pub fn zip(bytes: &[u8]) -> bool {
    let file = std::sync::Arc::new(MappedFile::named(b"base.apk"));
    let library_at = |offset: u64| {
        let mapping = Mapping { start: 0x1000, end: 0x2000, offset, file: file.clone() };
        Elf::mapped_by(&mapping, ImageSource::Memory(bytes.into()))
    };
    spread(0, bytes.len() as u64).into_iter().step_by(16).filter_map(library_at).count() > 0
}

pub fn xz(bytes: &[u8]) -> bool {
    let Some(xz) = Xz::open(bytes.into(), 4 * MB) else { return false };
    let size = xz.size();
    let source = ImageSource::Xz(xz);
    let read = |(offset, length)| {
        source.read(offset, length).inspect(|read| assert_eq!(read.len() as u64, length))
    };
    [(size / 2, size / 4), (0, size), (size, 0), (size, 1)].into_iter().filter_map(read).count() > 1
}

pub fn dex(bytes: &[u8]) -> bool {
    let sampled: Vec<_> = spread(0, bytes.len() as u64).into_iter().step_by(4).collect();
    let file = ImageSource::Memory(bytes.into());
    let base = 0x7000_0000;
    let in_memory = |address: u64, length| file.read(address.checked_sub(base)?, length);
    !super::methods_at(&file, &sampled).is_empty()
        | are_any(&super::dex::methods_of(&in_memory, base, u64::MAX))
}

pub fn perf_map(bytes: &[u8]) -> bool {
    let addresses = [spread(0, 0x1000), vec![u64::MAX]].concat();
    let symbols = super::perf_map::listed_at(bytes, &addresses);
    assert!(symbols.windows(2).all(|pair| pair[1].address - pair[0].address >= pair[0].length));
    are_any(&symbols)
}

pub fn kallsyms(bytes: &[u8]) -> bool {
    let addresses = [spread(0xffff_ffff_8100_0000, 0x1000), vec![u64::MAX]].concat();
    KernelSymbols::parse(bytes).is_ok_and(|symbols| are_any(&symbols.symbols_at(&addresses)))
}
