//! One build on the host: its code, symbols and debug information, which may be in two files.

use std::fs::File;
use std::ops::Range;
use std::path::PathBuf;

use addr2line::Loader;
use elf::abi::SHT_SYMTAB;

use crate::analysis::build_id::BuildId;
use crate::analysis::catalog::CodeAddress;
use crate::analysis::read::demangle;
use crate::image::Elf;
use crate::symbolize::SymbolTable;

/// Damaged debug information could nest without end.
const MAX_INLINE_DEPTH: usize = 256;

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
}

impl Binary {
    /// Of the files at `paths`, only those of this build are looked at.
    pub fn open(paths: &[PathBuf], build_id: BuildId) -> Option<Self> {
        let files = paths.iter().filter_map(|path| {
            let size = path.metadata().ok()?.len();
            let elf = Elf::from_file(File::open(path).ok()?)?;
            (BuildId::new(&elf.build_id) == Some(build_id)).then_some((path, size, elf))
        });
        let files: Vec<_> = files.collect();
        let (path, _, richest) = files
            .iter()
            .rev()
            .max_by_key(|(_, size, elf)| (elf.symbol_table(SHT_SYMTAB).is_some(), *size))?;
        let path = path.to_path_buf();
        let symbols = SymbolTable::of_elf(richest);
        let code =
            files.into_iter().map(|(.., elf)| elf).find(|elf| elf.section(".text").is_some());
        Some(Self { debug: Loader::new(&path).ok(), path, code, symbols })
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
