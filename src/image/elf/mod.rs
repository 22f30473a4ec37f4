//! An ELF image's headers. The rest is read on demand.

mod compressed;
mod debug_file;
mod stubs;
mod symbols;
mod xz;

pub use compressed::DebugSection;
pub use stubs::STUB_SUFFIX;
#[cfg(not(analysis_only))]
pub use symbols::entry_points;
#[cfg(feature = "host")]
pub use symbols::{address_of_symbol, all_symbols, symbols_by_section};
pub use symbols::{exported, functions, symbols_at, Symbol};
pub use xz::Xz;

use super::source::ImageSource;
use super::zip;
use crate::model::{Arch, Mapping, KB, MB};
use crate::sys::files::open_regular;
use elf::abi;
use elf::endian::LittleEndian;
use elf::file::{parse_ident, Class, FileHeader};
use elf::note::{Note, NoteIterator};
use elf::section::{SectionHeader, SectionHeaderTable};
use elf::segment::{ProgramHeader, SegmentTable};
use elf::string_table::StringTable;
use std::fs::File;
use std::path::{Path, PathBuf};
use std::sync::OnceLock;

/// Real files have a few dozen headers of each kind, and one short note a segment.
const MAX_HEADERS: u16 = 1024;
const MAX_SMALL_PART_BYTES: u64 = 64 << 10;
/// All that a perf.data has room for.
const MAX_BUILD_ID_BYTES: usize = 20;
/// The odex of a 120 MB app has 19 MB.
pub const MAX_MINI_DEBUG_BYTES: u64 = 128 * MB;
const MAX_PACKED_BYTES: u64 = 16 * MB;
const MAX_ENTRY_NAME_BYTES: usize = 255;
/// The smallest page. A library in an archive starts on one.
const PAGE_BYTES: u64 = 4 * KB;
/// How much read-only data may come before the code of a library that no directory lists.
const MAX_SEARCHED_PAGES: u64 = 4096;

/// The part of a source from where an image starts.
struct FileWindow {
    source: ImageSource,
    start: u64,
}

impl FileWindow {
    fn read(&self, offset: u64, length: u64) -> Option<Vec<u8>> {
        self.source.read(self.start.checked_add(offset)?, length)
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

#[cfg(feature = "host")]
#[derive(Clone, Copy)]
pub struct NamedSection<'a> {
    pub index: u16,
    pub name: &'a [u8],
    pub place: Section,
    pub alignment: u64,
    /// A file of debug information keeps only the headers of the code.
    pub has_bytes: bool,
}

/// The executable segments, lowest first. In an archive, their offsets count from its start.
#[derive(Clone, Debug, Default)]
pub struct ElfLayout(Vec<Section>);

impl ElfLayout {
    /// The address that the file gives to the code at a file offset.
    pub fn address_of(&self, offset: u64) -> Option<u64> {
        self.0.iter().find_map(|segment| {
            let into = offset.checked_sub(segment.offset).filter(|&into| into < segment.size)?;
            segment.address.checked_add(into)
        })
    }

    #[cfg(not(analysis_only))]
    pub fn offset_of(&self, address: u64) -> Option<u64> {
        let segment = self.0.iter().find(|segment| segment.contains(address))?;
        segment.offset.checked_add(address - segment.address)
    }

    /// Whether any of these file offsets is code.
    #[cfg(feature = "host")]
    pub fn overlaps(&self, offsets: std::ops::Range<u64>) -> bool {
        self.0
            .iter()
            .any(|it| it.offset < offsets.end && offsets.start < it.offset.saturating_add(it.size))
    }

    pub fn first(&self) -> Option<Section> {
        self.0.first().copied()
    }
}

pub struct Elf {
    source: FileWindow,
    header: FileHeader<LittleEndian>,
    segments: Vec<ProgramHeader>,
    sections: Vec<SectionHeader>,
    section_names: Vec<u8>,
    pub layout: ElfLayout,
    pub build_id: Vec<u8>,
    /// Its name in its archive.
    pub entry_name: Option<Vec<u8>>,
    /// By which it was opened.
    pub path: Option<PathBuf>,
    debug_file: OnceLock<Option<Box<Elf>>>,
}

impl Elf {
    pub fn open(path: &Path) -> Option<Self> {
        Some(Self::from_file(open_regular(path)?)?.found_at(path.into()))
    }

    pub fn found_at(self, path: PathBuf) -> Self {
        Self { path: Some(path), ..self }
    }

    pub fn from_file(file: File) -> Option<Self> {
        Self::parse(ImageSource::from_file(file)?, 0)
    }

    pub fn from_memory(bytes: Vec<u8>) -> Option<Self> {
        Self::parse(ImageSource::Memory(bytes), 0)
    }

    /// The file itself, or the library that a mapping shows of an archive.
    pub fn mapped_by(mapping: &Mapping, file: ImageSource) -> Option<Self> {
        if !mapping.file.is_archived_code() {
            return Self::parse(file, 0);
        }
        let mut entry = zip::entry_at(&file, mapping.offset).or_else(|| {
            // Saved stacks come with their archives cut down to the library.
            let mut pages = (0..=mapping.offset / PAGE_BYTES).rev().take(MAX_SEARCHED_PAGES as _);
            let is_elf = |page: &u64| file.read(page * PAGE_BYTES, 4) == Some(abi::ELFMAGIC.into());
            let start = pages.find(is_elf)? * PAGE_BYTES;
            Some(zip::ZipEntry { name: format!("{start:#x}").into(), start })
        })?;
        entry.name.truncate(MAX_ENTRY_NAME_BYTES);
        Some(Self { entry_name: Some(entry.name), ..Self::parse(file, entry.start)? })
    }

    /// The image in `.gnu_debugdata`, with the symbols and tables that were stripped from this one.
    pub fn mini_debug_info(&self, max_bytes: u64) -> Option<Self> {
        let packed = self.section(".gnu_debugdata").filter(|it| it.size <= MAX_PACKED_BYTES)?;
        Self::parse(
            ImageSource::Xz(Xz::open(self.read(packed.offset, packed.size)?, max_bytes)?),
            0,
        )
    }

    /// The separate file with what was stripped from this one. May wait on the disk.
    pub fn debug_file(&self) -> Option<&Self> {
        self.debug_file.get_or_init(|| debug_file::find(self).map(Box::new)).as_deref()
    }

    fn parse(source: ImageSource, start: u64) -> Option<Self> {
        let source = FileWindow { source, start };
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
        // As in the files that `perf inject --jit` writes.
        if segments.is_empty() && header.e_type != abi::ET_REL {
            code.extend(sections.iter().filter(|it| holds_code(it)).map(Section::of_header));
        }
        code.iter_mut().for_each(|segment| segment.offset = segment.offset.saturating_add(start));
        code.sort_by_key(|segment| segment.address);
        let note_segments = segments.iter().filter(|it| it.p_type == abi::PT_NOTE);
        let note_sections = sections.iter().filter(|it| it.sh_type == abi::SHT_NOTE);
        let build_id = (note_segments.take(8).map(|it| (Section::of_segment(it), it.p_align)))
            .chain(note_sections.take(8).map(|it| (Section::of_header(it), it.sh_addralign)))
            .find_map(|(notes, alignment)| build_id(&source, header.class, notes, alignment));
        Some(Self {
            source,
            header,
            segments,
            sections,
            section_names: section_names.unwrap_or_default(),
            layout: ElfLayout(code),
            build_id: build_id.unwrap_or_default(),
            entry_name: None,
            path: None,
            debug_file: OnceLock::new(),
        })
    }

    /// None for code that the walker does not know, such as 32-bit x86.
    pub fn arch(&self) -> Option<Arch> {
        match (self.header.class, self.header.e_machine) {
            (Class::ELF64, abi::EM_X86_64) => Some(Arch::X86_64),
            (Class::ELF64, abi::EM_AARCH64) => Some(Arch::Arm64),
            (Class::ELF32, abi::EM_ARM) => Some(Arch::Arm),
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
        Some(self.header.e_entry & !u64::from(self.is_thumb_capable()))
            .filter(|&entry| entry != 0 && (is_program || !is_default))
    }

    pub fn class(&self) -> Class {
        self.header.class
    }

    pub fn is_thumb_capable(&self) -> bool {
        self.header.e_machine == abi::EM_ARM
    }

    /// The whole image, if it was never a file.
    pub fn memory(&self) -> Option<&[u8]> {
        match &self.source.source {
            ImageSource::Memory(bytes) => Some(bytes),
            ImageSource::File { .. } | ImageSource::Xz(_) => None,
        }
    }

    /// Whether the file was written over after it was opened, so that its contents are another's.
    pub fn was_overwritten(&self) -> bool {
        self.source.source.was_overwritten()
    }

    /// Adds to the build id, which GNU ld keeps when only the names have changed.
    pub fn fingerprint(&self) -> Option<u64> {
        self.source.source.fingerprint(self.build_id.is_empty())
    }

    pub fn read(&self, offset: u64, length: u64) -> Option<Vec<u8>> {
        self.source.read(offset, length)
    }

    /// A section whose bytes are in the file as they are.
    pub fn section(&self, name: &str) -> Option<Section> {
        let header = self.section_header(name)?;
        (header.sh_flags & u64::from(abi::SHF_COMPRESSED) == 0).then(|| Section::of_header(header))
    }

    fn section_header(&self, name: &str) -> Option<&SectionHeader> {
        let is_it = |it: &&SectionHeader| self.name_of(it) == name.as_bytes();
        self.sections.iter().filter(|it| it.sh_type != abi::SHT_NOBITS).find(is_it)
    }

    fn name_of(&self, header: &SectionHeader) -> &[u8] {
        StringTable::new(&self.section_names).get_raw(header.sh_name as usize).unwrap_or_default()
    }

    /// The start of a section that should be small.
    pub fn small_section(&self, name: &str) -> Option<Vec<u8>> {
        let section = self.section(name)?;
        self.source.read_small(section.offset, section.size)
    }

    /// In the file's order.
    #[cfg(feature = "host")]
    pub fn code_sections(&self) -> impl Iterator<Item = NamedSection<'_>> {
        let code = (0..).zip(&self.sections).filter(|(_, header)| holds_code(header));
        code.map(|(index, header)| NamedSection {
            index,
            name: self.name_of(header),
            place: Section::of_header(header),
            alignment: header.sh_addralign,
            has_bytes: header.sh_type != abi::SHT_NOBITS,
        })
    }

    /// As a kernel module is.
    #[cfg(feature = "host")]
    pub fn is_relocatable(&self) -> bool {
        self.header.e_type == abi::ET_REL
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

    pub fn arm_exidx(&self) -> Option<Section> {
        const PT_ARM_EXIDX: u32 = 0x7000_0001;
        self.segments.iter().find(|it| it.p_type == PT_ARM_EXIDX).map(Section::of_segment)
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

fn holds_code(section: &SectionHeader) -> bool {
    section.sh_flags & u64::from(abi::SHF_EXECINSTR) != 0
}

fn build_id(source: &FileWindow, class: Class, notes: Section, alignment: u64) -> Option<Vec<u8>> {
    let bytes = source.read_small(notes.offset, notes.size)?;
    let align = if alignment == 8 { 8 } else { 4 };
    NoteIterator::new(LittleEndian, class, align, &bytes).find_map(|note| match note {
        Note::GnuBuildId(id) => Some(id.0.iter().copied().take(MAX_BUILD_ID_BYTES).collect()),
        _ => None,
    })
}
