//! Small ELF files for tests, of either architecture, and damaged copies.

use crate::model::Arch;
use elf::abi;

/// Every file has one executable segment, in which offsets are addresses.
pub const SEGMENT_BYTES: u64 = 0x1_0000;

pub struct ElfBuilder {
    arch: Arch,
    /// Each section's name, type, address and contents.
    sections: Vec<(&'static str, u32, u64, Vec<u8>)>,
}

pub fn words(values: &[u64]) -> Vec<u8> {
    values.iter().flat_map(|value| value.to_le_bytes()).collect()
}

impl ElfBuilder {
    pub fn new(arch: Arch) -> Self {
        Self { arch, sections: vec![("", abi::SHT_NULL, 0, Vec::new())] }
    }

    pub fn section(mut self, name: &'static str, address: u64, bytes: &[u8]) -> Self {
        self.sections.push((name, abi::SHT_PROGBITS, address, bytes.into()));
        self
    }

    /// Each is a function's name, address and size.
    pub fn symbols(mut self, functions: &[(&str, u64, u64)]) -> Self {
        let mut table = vec![0; 24];
        let mut names = vec![0];
        for &(name, address, size) in functions {
            let in_first_section = (u64::from(abi::STT_FUNC) << 32) | (1 << 48);
            table.extend(words(&[names.len() as u64 | in_first_section, address, size]));
            names.extend(name.bytes().chain([0]));
        }
        self.sections.push((".symtab", abi::SHT_SYMTAB, 0, table));
        self.sections.push((".strtab", abi::SHT_STRTAB, 0, names));
        self
    }

    pub fn build(mut self) -> Vec<u8> {
        let names = self.sections.iter().map(|section| section.0).chain([".shstrtab"]);
        let names = names.flat_map(|name| name.bytes().chain([0])).collect();
        self.sections.push((".shstrtab", abi::SHT_STRTAB, 0, names));
        let mut body = Vec::<u8>::new();
        let mut headers = Vec::new();
        let mut name_at = 0;
        for (index, (name, kind, address, bytes)) in (0..).zip(&self.sections) {
            let offset = 120 + body.len() as u64;
            let size = bytes.len() as u64;
            // A symbol table's names are in the next section.
            let name_and_kind = name_at | (u64::from(*kind) << 32);
            let link = index + 1;
            headers.extend(words(&[name_and_kind, 0, *address, offset, size, link, 1, 0]));
            body.extend(bytes);
            name_at += name.len() as u64 + 1;
        }
        let machine = if self.arch == Arch::Arm64 { abi::EM_AARCH64 } else { abi::EM_X86_64 };
        let count = self.sections.len() as u16;
        let mut file = b"\x7fELF\x02\x01\x01\0\0\0\0\0\0\0\0\0".to_vec();
        file.extend([abi::ET_DYN, machine, 1, 0].map(u16::to_le_bytes).concat());
        file.extend(words(&[0, 64, 120 + body.len() as u64]));
        file.extend([0, 0, 64, 56, 1, 64, count, count - 1].map(u16::to_le_bytes).concat());
        file.extend([abi::PT_LOAD, abi::PF_R | abi::PF_X].map(u32::to_le_bytes).concat());
        file.extend(words(&[0, 0, 0, SEGMENT_BYTES, SEGMENT_BYTES, 0x4000]));
        [file, body, headers].concat()
    }
}

fn varint(value: usize) -> [u8; 5] {
    [0, 1, 2, 3, 4].map(|at| (value >> (7 * at)) as u8 & 0x7f | if at < 4 { 0x80 } else { 0 })
}

/// An xz stream of uncompressed blocks, each with the size that the index claims for it.
pub fn xz(blocks: &[(&[u8], usize)]) -> Vec<u8> {
    let mut stream = b"\xfd7zXZ\0\0\0\0\0\0\0".to_vec();
    let mut index = [&[0][..], &varint(blocks.len())].concat();
    for (bytes, claimed) in blocks {
        let header = [2, 0, 0x21, 1, 0, 0, 0, 0, 0, 0, 0, 0, 1];
        let size = bytes.len() as u16 - 1;
        let block = [&header[..], &size.to_be_bytes(), bytes, &[0]].concat();
        index.extend([varint(block.len()), varint(*claimed)].concat());
        stream.extend(block);
        stream.resize(stream.len().next_multiple_of(4), 0);
    }
    index.resize(index.len().next_multiple_of(4) + 4, 0);
    let index_words = (index.len() as u32 / 4 - 1).to_le_bytes();
    [&stream[..], &index, &[0; 4], &index_words, b"\0\0YZ"].concat()
}

/// Every prefix, then copies with a few bytes changed.
pub fn damaged(whole: &[u8]) -> impl Iterator<Item = Vec<u8>> + '_ {
    let mut random = fastrand::Rng::with_seed(6);
    let changed = move || {
        let mut bytes = whole.to_vec();
        for _ in 0..random.usize(1..5) {
            let any = random.u8(..);
            bytes[random.usize(..whole.len())] = random.choice([0, 0x7f, 0xff, any]).unwrap();
        }
        bytes
    };
    let prefixes = (0..whole.len()).map(|length| whole[..length].to_vec());
    prefixes.chain(std::iter::repeat_with(changed).take(5000))
}

/// With its tables, and the function `hidden` at 0x100, in its MiniDebugInfo.
pub fn stripped_library() -> Vec<u8> {
    let elf = || ElfBuilder::new(Arch::Arm64);
    let mini = elf().section(".debug_frame", 0, &[9; 40]).symbols(&[("hidden", 0x100, 8)]).build();
    elf().section(".gnu_debugdata", 0, &xz(&[(&mini, mini.len())])).build()
}
