//! One build on the host: its code, symbols and debug information, which may be in two files.

use std::ops::Range;
use std::path::{Path, PathBuf};

use addr2line::Loader;
use elf::abi::SHT_SYMTAB;

use crate::analysis::binaries::{places, BuildId, Folders};
use crate::analysis::catalog::CodeAddress;
use crate::analysis::read::demangle;
use crate::image::{DebugSection, Elf};
use crate::model::printable_path;
use crate::symbolize::SymbolTable;
use crate::sys::files::path_of;

/// Damaged debug information could nest without end.
const MAX_INLINE_DEPTH: usize = 256;
/// Compressed debug information is unpacked whole.
const MAX_UNPACKED_BYTES: u64 = 2 << 30;
const DWARF_SECTIONS: [&str; 13] = [
    "abbrev",
    "addr",
    "aranges",
    "info",
    "line",
    "line_str",
    "loc",
    "loclists",
    "ranges",
    "rnglists",
    "str",
    "str_offsets",
    "types",
];

/// A function, inlined or not, that an address is in, and how far it has got.
pub struct InlineScope {
    pub name: Option<String>,
    /// A source file, and a line of it.
    pub line: Option<(String, u32)>,
}

pub struct Binary {
    /// Of the file with the most symbols.
    pub path: PathBuf,
    /// The file with the instructions, if any has them.
    pub code: Option<Elf>,
    symbols: Option<SymbolTable>,
    debug: Option<Loader>,
    /// Why its debug information is not read.
    pub refusal: Option<String>,
}

impl Binary {
    /// Of the files at `paths`, only those of this build are looked at.
    pub fn open(paths: &[PathBuf], build_id: BuildId, folders: &Folders) -> Option<Self> {
        let files: Vec<_> = paths.iter().filter_map(|path| of_build(path, build_id)).collect();
        let richness = |elf: &&Elf| {
            let size = elf.path.as_ref().and_then(|it| Some(it.metadata().ok()?.len()));
            (has_dwarf(elf), elf.symbol_table(SHT_SYMTAB).is_some(), size)
        };
        let linked = files.iter().filter(|elf| !has_dwarf(elf)).filter_map(Elf::debug_file);
        let richest = files.iter().chain(linked).rev().max_by_key(richness)?;
        let path = richest.path.clone()?;
        let named =
            files.iter().chain([richest]).rfind(|elf| elf.symbol_table(SHT_SYMTAB).is_some());
        let symbols = SymbolTable::of_elf(named.unwrap_or(richest));
        let shared = shared_debug_file(richest, &path, folders);
        let is_too_large = std::iter::once(richest).chain(&shared).any(unpacks_past_limit);
        let refusal = is_too_large.then(|| {
            format!(
                "{} gives no lines: its debug information unpacks to over {} GB; unpack it with \
                 `objcopy --decompress-debug-sections`",
                printable_path(&path),
                MAX_UNPACKED_BYTES >> 30
            )
        });
        let load = || Loader::new_with_sup(&path, shared.and_then(|it| it.path)).ok();
        let debug = (!is_too_large).then(load).flatten();
        let code = files.into_iter().find(|elf| elf.section(".text").is_some());
        Some(Self { debug, path, code, symbols, refusal })
    }

    pub fn linked(&self, address: CodeAddress) -> Option<u64> {
        match address {
            CodeAddress::Linked(address) => Some(address),
            CodeAddress::FileOffset(offset) => self.code.as_ref()?.layout.address_of(offset),
        }
    }

    /// The extent and the name of the function at an address.
    pub fn function_at(&self, address: u64) -> Option<(Range<u64>, String)> {
        let symbol = self.symbols.as_ref()?.at(address)?;
        Some((symbol.range(), demangle(&symbol.name)))
    }

    /// Innermost first. The last, which is always there, is the one that was not inlined.
    pub fn scopes(&self, address: u64) -> Vec<InlineScope> {
        let mut frames = self.debug.as_ref().and_then(|debug| debug.find_frames(address).ok());
        let frames = std::iter::from_fn(|| frames.as_mut()?.next().ok()?).take(MAX_INLINE_DEPTH);
        let scope = |frame: addr2line::Frame<_>| InlineScope {
            name: frame.function.and_then(|it| Some(demangle(it.raw_name().ok()?.as_bytes()))),
            line: frame
                .location
                .and_then(|it| Some((it.file?.into(), it.line.filter(|&it| it > 0)?))),
        };
        let mut scopes: Vec<_> = frames.map(scope).collect();
        let outer = scopes.pop().unwrap_or(InlineScope { name: None, line: None });
        let name = self.function_at(address).map(|(_, name)| name).or(outer.name);
        scopes.push(InlineScope { name, ..outer });
        scopes
    }
}

fn of_build(path: &Path, build_id: BuildId) -> Option<Elf> {
    Elf::open(path).filter(|elf| BuildId::new(&elf.build_id) == Some(build_id))
}

fn has_dwarf(elf: &Elf) -> bool {
    DebugSection::find(elf, "info").is_some()
}

fn unpacks_past_limit(elf: &Elf) -> bool {
    let sections = DWARF_SECTIONS.iter().filter_map(|name| DebugSection::find(elf, name));
    let sizes = sections.filter(DebugSection::is_compressed).map(|section| section.size);
    sizes.fold(0, u64::saturating_add) > MAX_UNPACKED_BYTES
}

/// dwz moves what several programs have in common into one file, names of inlined functions too.
fn shared_debug_file(elf: &Elf, path: &Path, folders: &Folders) -> Option<Elf> {
    let link = elf.small_section(".gnu_debugaltlink")?;
    let (name, id) = link.split_at(link.iter().position(|&byte| byte == 0)?);
    let build_id = BuildId::new(&id[1..])?;
    let beside = path.canonicalize().ok()?.with_file_name(path_of(name));
    let paths = [folders.with(build_id), &[beside], &places(name, build_id)].concat();
    paths.iter().find_map(|path| of_build(path, build_id))
}
