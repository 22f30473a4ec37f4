//! A vmlinux or a module, laid out as the kernel would load it.

use std::ops::Range;
use std::sync::OnceLock;

use crate::analysis::binaries::KernelFile;
use crate::image::{address_of_symbol, all_symbols, symbols_by_section, Elf, NamedSection, Symbol};
use crate::model::{Arch, KB, MB};
use crate::symbolize::{Placement, SymbolTable};

const MAX_SECTION_BYTES: u64 = 256 * MB;
const BANNER: &[u8] = b"Linux version ";

/// Its addresses are a vmlinux's own, or count from a module's start.
pub struct KernelCode {
    pub arch: Arch,
    pub extent: Range<u64>,
    /// The kernel moves it by a multiple of this.
    pub alignment: u64,
    /// The address after each call, in the order of their remainders by `alignment`.
    returns: Vec<u64>,
    /// How likely any one place is to follow a call.
    pub call_density: f64,
    pub release: Option<String>,
    symbols: OnceLock<SymbolTable>,
}

impl KernelCode {
    pub fn load(file: &KernelFile) -> Option<Self> {
        let elf = Elf::open(&file.path)?;
        let arch = elf.arch().filter(|&arch| arch != Arch::Arm)?;
        let sections = lay_out(&elf);
        let start = sections.iter().map(|(_, start)| *start).min()?;
        let end = sections.iter().map(|(it, start)| start.saturating_add(it.place.size)).max()?;
        let mut returns = Vec::new();
        let mut room = MAX_SECTION_BYTES;
        for (section, start) in sections.iter().filter(|(section, _)| section.has_bytes) {
            room = room.checked_sub(section.place.size)?;
            let code = elf.read(section.place.offset, section.place.size)?;
            let ends = (1..=code.len()).filter(|&end| ends_with_call(arch, &code[..end]));
            returns.extend(ends.map(|end| start.wrapping_add(end as u64)));
        }
        let places = (MAX_SECTION_BYTES - room) / if arch == Arch::Arm64 { 4 } else { 1 };
        let alignment = if file.is_module { 4 * KB } else { 64 * KB };
        returns.sort_unstable_by_key(|&address| (address % alignment, address));
        Some(Self {
            arch,
            extent: start..end,
            alignment,
            call_density: returns.len() as f64 / places.max(1) as f64,
            returns,
            release: (!file.is_module).then(|| release(&elf)).flatten(),
            symbols: OnceLock::new(),
        })
    }

    /// The return addresses that could have been loaded at `address`.
    pub fn returns_like(&self, address: u64) -> &[u64] {
        let remainder = |address: u64| address % self.alignment;
        let from = self.returns.partition_point(|&it| remainder(it) < remainder(address));
        let to = self.returns.partition_point(|&it| remainder(it) <= remainder(address));
        &self.returns[from..to]
    }

    pub fn is_return(&self, address: u64) -> bool {
        self.returns_like(address).binary_search(&address).is_ok()
    }

    pub fn has_instructions(&self) -> bool {
        !self.returns.is_empty()
    }

    pub fn symbols(&self, file: &KernelFile) -> &SymbolTable {
        self.symbols.get_or_init(|| {
            let symbols = Elf::open(&file.path).map(|elf| match file.is_module {
                true => module_symbols(&elf),
                false => all_symbols(&elf),
            });
            SymbolTable::new(Placement::Absolute, symbols.unwrap_or_default())
        })
    }
}

pub fn address_in(file: &KernelFile, symbol: &[u8]) -> Option<u64> {
    address_of_symbol(&Elf::open(&file.path)?, symbol)
}

/// Each section of code that stays in memory, with its address.
fn lay_out(elf: &Elf) -> Vec<(NamedSection<'_>, u64)> {
    if !elf.is_relocatable() {
        let in_kernel = elf.code_sections().filter(|it| it.place.address >> 63 == 1);
        return in_kernel.map(|it| (it, it.place.address)).collect();
    }
    let mut end = 0u64;
    // The loader decides how large `.plt` is, so nothing after it has a known place.
    let sections = elf.code_sections().take_while(|it| it.name != b".plt");
    let kept = sections.filter(|it| !it.name.starts_with(b".init"));
    kept.map_while(|section| {
        let start = end.checked_next_multiple_of(section.alignment.max(1))?;
        end = start.checked_add(section.place.size)?;
        Some((section, start))
    })
    .collect()
}

fn module_symbols(elf: &Elf) -> Vec<Symbol> {
    let of_section = |(section, start): (NamedSection, u64)| {
        let symbols = symbols_by_section(elf, section.index).into_iter();
        symbols.map(move |it| Symbol { address: it.address.wrapping_add(start), ..it })
    };
    lay_out(elf).into_iter().flat_map(of_section).collect()
}

fn ends_with_call(arch: Arch, code: &[u8]) -> bool {
    match (arch, code) {
        // bl, and blr
        (Arch::Arm64, [.., 0x94..=0x97] | [.., 0x3f, 0xd6]) => code.len() % 4 == 0,
        // A direct call, and those through a register or through memory.
        (Arch::X86_64, [.., 0xe8, _, _, _, _] | [.., 0xff, 0xd0..=0xd7]) => true,
        (Arch::X86_64, [.., 0xff, 0x50..=0x57, _] | [.., 0xff, 0x15 | 0x90..=0x97, _, _, _, _]) => {
            true
        }
        _ => false,
    }
}

/// As `uname -r` gives it.
fn release(elf: &Elf) -> Option<String> {
    let section = elf.section(".rodata")?;
    let data = elf.read(section.offset, section.size.min(MAX_SECTION_BYTES))?;
    let is_banner = |text: &[u8]| text.starts_with(BANNER) && text[BANNER.len()].is_ascii_digit();
    let at = data.windows(BANNER.len() + 1).position(is_banner)? + BANNER.len();
    let release = data[at..].split(|&byte| byte == b' ' || byte == 0).next()?;
    Some(String::from_utf8_lossy(release).into())
}
