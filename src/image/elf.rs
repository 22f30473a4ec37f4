//! An ELF file's headers. The rest is read on demand, and never mapped: a mapped file that
//! shrinks would kill the daemon.

use crate::model::Arch;
use elf::abi;
use elf::endian::LittleEndian;
use elf::file::{parse_ident, Class, FileHeader};
use elf::note::{Note, NoteIterator};
use elf::section::{SectionHeader, SectionHeaderTable};
use elf::segment::{ProgramHeader, SegmentTable};
use elf::string_table::StringTable;
use std::fs::File;
use std::os::unix::fs::{FileExt, MetadataExt};

/// Real files have a few dozen headers of each kind, and one short note a segment.
const MAX_HEADERS: u16 = 1024;
const MAX_SMALL_PART_BYTES: u64 = 64 << 10;
/// All that a perf.data has room for.
const MAX_BUILD_ID_BYTES: usize = 20;

enum Source {
    File { file: File, stamp: Stamp },
    Memory(Vec<u8>),
}

/// A file's length and modification time.
type Stamp = (u64, i64, i64);

fn stamp(file: &File) -> Option<Stamp> {
    file.metadata().ok().map(|file| (file.len(), file.mtime(), file.mtime_nsec()))
}

impl Source {
    fn read(&self, offset: u64, length: u64) -> Option<Vec<u8>> {
        let end = offset.checked_add(length)?;
        match self {
            Self::Memory(bytes) => Some(bytes.get(offset as usize..end as usize)?.to_vec()),
            Self::File { file, stamp: (file_bytes, ..) } => {
                let mut bytes = (end <= *file_bytes).then(|| vec![0; length as usize])?;
                file.read_exact_at(&mut bytes, offset).ok().map(|()| bytes)
            }
        }
    }

    fn read_small(&self, offset: u64, length: u64) -> Option<Vec<u8>> {
        self.read(offset, length.min(MAX_SMALL_PART_BYTES))
    }
}

/// A part of the file, and the address that the file's own headers give it.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq)]
pub struct Section {
    pub address: u64,
    pub offset: u64,
    pub size: u64,
}

impl Section {
    pub fn contains(&self, address: u64) -> bool {
        address.checked_sub(self.address).is_some_and(|into| into < self.size)
    }

    fn of_segment(segment: &ProgramHeader) -> Self {
        Self { address: segment.p_vaddr, offset: segment.p_offset, size: segment.p_filesz }
    }

    fn of_header(header: &SectionHeader) -> Self {
        Self { address: header.sh_addr, offset: header.sh_offset, size: header.sh_size }
    }
}

/// The executable segments, lowest first.
#[derive(Clone, Debug, Default)]
pub struct Layout(Vec<Section>);

impl Layout {
    /// The address that the file gives to the code at a file offset.
    pub fn address_of(&self, offset: u64) -> Option<u64> {
        self.0.iter().find_map(|segment| {
            let into = offset.checked_sub(segment.offset).filter(|&into| into < segment.size)?;
            segment.address.checked_add(into)
        })
    }

    pub fn first(&self) -> Option<Section> {
        self.0.first().copied()
    }
}

pub struct Elf {
    source: Source,
    header: FileHeader<LittleEndian>,
    segments: Vec<ProgramHeader>,
    sections: Vec<SectionHeader>,
    section_names: Vec<u8>,
    pub layout: Layout,
    pub build_id: Vec<u8>,
}

impl Elf {
    pub fn from_file(file: File) -> Option<Self> {
        Self::parse(Source::File { stamp: stamp(&file)?, file })
    }

    pub fn from_memory(bytes: Vec<u8>) -> Option<Self> {
        Self::parse(Source::Memory(bytes))
    }

    fn parse(source: Source) -> Option<Self> {
        let head = source.read(0, 64)?;
        let (ident, tail) = head.split_at(abi::EI_NIDENT);
        let header = FileHeader::parse_tail(parse_ident(ident).ok()?, tail).ok()?;
        let table = |offset, count: u16, entry_bytes: u16| {
            source.read_small(offset, u64::from(count.min(MAX_HEADERS)) * u64::from(entry_bytes))
        };
        let segments = table(header.e_phoff, header.e_phnum, header.e_phentsize)?;
        let segments: Vec<_> =
            SegmentTable::new(LittleEndian, header.class, &segments).iter().collect();
        // A program runs, and unwinds, without its section headers.
        let sections =
            table(header.e_shoff, header.e_shnum, header.e_shentsize).unwrap_or_default();
        let sections: Vec<_> =
            SectionHeaderTable::new(LittleEndian, header.class, &sections).iter().collect();
        let names = sections.get(usize::from(header.e_shstrndx));
        let section_names =
            names.and_then(|names| source.read_small(names.sh_offset, names.sh_size));

        let is_code = |s: &&ProgramHeader| s.p_type == abi::PT_LOAD && s.p_flags & abi::PF_X != 0;
        let mut code: Vec<_> = segments.iter().filter(is_code).map(Section::of_segment).collect();
        code.sort_by_key(|segment| segment.address);
        let mut notes = segments.iter().filter(|segment| segment.p_type == abi::PT_NOTE).take(8);
        let build_id = notes.find_map(|notes| build_id(&source, header.class, notes));
        Some(Self {
            source,
            header,
            segments,
            sections,
            section_names: section_names.unwrap_or_default(),
            layout: Layout(code),
            build_id: build_id.unwrap_or_default(),
        })
    }

    /// None for code that the walker does not know, which includes all 32-bit code.
    pub fn arch(&self) -> Option<Arch> {
        match (self.header.class, self.header.e_machine) {
            (Class::ELF64, abi::EM_X86_64) => Some(Arch::X86_64),
            (Class::ELF64, abi::EM_AARCH64) => Some(Arch::Arm64),
            _ => None,
        }
    }

    /// Where a program starts. A library's entry point means nothing, but a loader's does.
    pub fn entry(&self) -> Option<u64> {
        let has = |kind| self.segments.iter().any(|segment| segment.p_type == kind);
        let is_program = self.header.e_type == abi::ET_EXEC || has(abi::PT_INTERP);
        // Old linkers give a library the start of its code as its entry point.
        let is_default =
            self.section(".text").is_some_and(|text| text.address == self.header.e_entry);
        Some(self.header.e_entry).filter(|&entry| entry != 0 && (is_program || !is_default))
    }

    pub fn class(&self) -> Class {
        self.header.class
    }

    pub fn is_thumb_capable(&self) -> bool {
        self.header.e_machine == abi::EM_ARM
    }

    /// The whole image, if it was never a file.
    pub fn memory(&self) -> Option<&[u8]> {
        match &self.source {
            Source::Memory(bytes) => Some(bytes),
            Source::File { .. } => None,
        }
    }

    /// Whether the file was written over after it was opened, so that its contents are another's.
    pub fn was_overwritten(&self) -> bool {
        matches!(&self.source, Source::File { file, stamp: then } if stamp(file) != Some(*then))
    }

    pub fn read(&self, offset: u64, length: u64) -> Option<Vec<u8>> {
        self.source.read(offset, length)
    }

    /// A section whose bytes are in the file as they are.
    pub fn section(&self, name: &str) -> Option<Section> {
        let names = StringTable::new(&self.section_names);
        let is_it = |header: &&SectionHeader| {
            names.get_raw(header.sh_name as usize).is_ok_and(|found| found == name.as_bytes())
                && header.sh_type != abi::SHT_NOBITS
                && header.sh_flags & u64::from(abi::SHF_COMPRESSED) == 0
        };
        self.sections.iter().find(is_it).map(Section::of_header)
    }

    pub fn section_at(&self, index: u16) -> Option<Section> {
        self.sections.get(usize::from(index)).map(Section::of_header)
    }

    /// A symbol table of this type, and its names.
    pub fn symbol_table(&self, kind: u32) -> Option<(Section, Section)> {
        let table = self.sections.iter().find(|header| header.sh_type == kind)?;
        let names = self.sections.get(table.sh_link as usize)?;
        Some((Section::of_header(table), Section::of_header(names)))
    }

    pub fn eh_frame_hdr(&self) -> Option<Section> {
        let is_it = |segment: &&ProgramHeader| segment.p_type == abi::PT_GNU_EH_FRAME;
        self.segments.iter().find(is_it).map(Section::of_segment)
    }

    /// From an address to the end of its segment.
    pub fn rest_of_segment(&self, address: u64) -> Option<Section> {
        let loaded = self.segments.iter().filter(|segment| segment.p_type == abi::PT_LOAD);
        let segment = loaded.map(Section::of_segment).find(|segment| segment.contains(address))?;
        let into = address - segment.address;
        Some(Section {
            address,
            offset: segment.offset.checked_add(into)?,
            size: segment.size - into,
        })
    }
}

fn build_id(source: &Source, class: Class, notes: &ProgramHeader) -> Option<Vec<u8>> {
    let bytes = source.read_small(notes.p_offset, notes.p_filesz)?;
    let align = if notes.p_align == 8 { 8 } else { 4 };
    NoteIterator::new(LittleEndian, class, align, &bytes).find_map(|note| match note {
        Note::GnuBuildId(id) => Some(id.0.iter().copied().take(MAX_BUILD_ID_BYTES).collect()),
        _ => None,
    })
}
