//! Names for the sampled addresses of one ELF file. Its symbol table is streamed, never kept.

use super::{Elf, Section};
use crate::platform::ON_ANDROID;
use elf::abi;
use elf::endian::LittleEndian;
use elf::symbol::SymbolTable;
use std::cmp::Reverse;
use std::fmt::Write;

/// A multiple of a symbol's size, in 32-bit files and in 64-bit ones.
const BLOCK_BYTES: u64 = 48 << 10;
const MAX_TABLE_BYTES: u64 = 256 << 20;
const MAX_NAME_BYTES: u64 = 4096;
/// Identical code folding gives one function many names.
const MAX_ALIASES: u8 = 8;

#[derive(Clone, Debug, PartialEq, Eq)]
pub struct Symbol {
    pub address: u64,
    pub length: u64,
    pub name: Vec<u8>,
}

/// The symbols, in address order, that hold any of `addresses`, which are sorted.
pub fn symbols_at(elf: &Elf, addresses: &[u64]) -> Vec<Symbol> {
    let from = |elf: &Elf, kind| scan(elf, kind, addresses);
    let mut symbols = from(elf, abi::SHT_SYMTAB)
        .or_else(|| from(&debug_file(elf)?, abi::SHT_SYMTAB))
        .or_else(|| from(elf, abi::SHT_DYNSYM))
        .unwrap_or_default();
    for stubs in [".plt", ".plt.sec", ".plt.got"].into_iter().filter_map(|name| elf.section(name)) {
        if addresses.iter().any(|&address| stubs.contains(address)) {
            symbols.push(Symbol {
                address: stubs.address,
                length: stubs.size,
                name: b"@plt".into(),
            });
        }
    }
    symbols.sort_by_key(|symbol| symbol.address);
    symbols.dedup_by_key(|symbol| symbol.address);
    symbols
}

/// Where Linux distributions put the symbols that they strip.
fn debug_file(elf: &Elf) -> Option<Elf> {
    let (first, rest) = elf.build_id.split_first().filter(|_| !ON_ANDROID)?;
    let mut path = format!("/usr/lib/debug/.build-id/{first:02x}/");
    rest.iter().try_for_each(|byte| write!(path, "{byte:02x}")).ok()?;
    Elf::from_file(std::fs::File::open(path + ".debug").ok()?)
}

fn scan(elf: &Elf, kind: u32, addresses: &[u64]) -> Option<Vec<Symbol>> {
    let (table, names) = elf.symbol_table(kind)?;
    let mut holders = Vec::new();
    let mut aliases = vec![0; addresses.len()];
    // For each address, the last symbol that starts after the address before it.
    let mut nearest: Vec<Option<elf::symbol::Symbol>> = vec![None; addresses.len()];
    for into in (0..table.size.min(MAX_TABLE_BYTES)).step_by(BLOCK_BYTES as usize) {
        let block =
            elf.read(table.offset.checked_add(into)?, BLOCK_BYTES.min(table.size - into))?;
        for mut symbol in SymbolTable::new(LittleEndian, elf.class(), &block).iter().filter(is_code)
        {
            symbol.st_value &= !u64::from(elf.is_thumb_capable());
            let next = addresses.partition_point(|&address| address < symbol.st_value);
            let Some(address) = addresses.get(next) else { continue };
            if address - symbol.st_value < symbol.st_size && aliases[next] < MAX_ALIASES {
                aliases[next] += 1;
                holders.push(symbol.clone());
            }
            let place = |symbol: &elf::symbol::Symbol| (symbol.st_value, symbol.st_size);
            if nearest[next].as_ref().is_none_or(|known| place(known) < place(&symbol)) {
                nearest[next] = Some(symbol);
            }
        }
    }
    // An assembler's label has no size. It runs to the next symbol, if the table has them all.
    if kind == abi::SHT_SYMTAB {
        for (index, label) in nearest.iter().enumerate() {
            let Some(label) = label.as_ref().filter(|symbol| symbol.st_size == 0) else { continue };
            let section = elf.section_at(label.st_shndx).unwrap_or_default();
            let run = 1 + nearest[index + 1..].iter().take_while(|next| next.is_none()).count();
            let last = addresses[index..index + run].iter().rfind(|&&at| section.contains(at));
            let is_inner = aliases[index] > 0;
            if let (Some(last), false) = (last, is_inner) {
                let mut holder = label.clone();
                holder.st_size = (last - label.st_value).saturating_add(1);
                holders.push(holder);
            }
        }
    }
    let named = |symbol: &elf::symbol::Symbol| {
        let name = read_name(elf, names, symbol.st_name.into())?;
        Some((symbol.st_bind(), Symbol { address: symbol.st_value, length: symbol.st_size, name }))
    };
    let mut symbols: Vec<_> = holders.iter().filter_map(named).collect();
    // Of several names, the one that perf would choose comes first.
    symbols.sort_by_key(|(binding, Symbol { address, name, .. })| {
        let underscores = name.iter().take_while(|&&byte| byte == b'_').count();
        let (weak, local) = (*binding == abi::STB_WEAK, *binding != abi::STB_GLOBAL);
        (*address, weak, local, underscores, Reverse(name.len()))
    });
    Some(symbols.into_iter().map(|(_, symbol)| symbol).collect())
}

fn is_code(symbol: &elf::symbol::Symbol) -> bool {
    !symbol.is_undefined()
        && match symbol.st_symtype() {
            abi::STT_FUNC | abi::STT_GNU_IFUNC => true,
            // Arm's `$x` and `$d` markers are the local ones.
            abi::STT_NOTYPE => symbol.st_bind() != abi::STB_LOCAL,
            _ => false,
        }
}

fn read_name(elf: &Elf, names: Section, at: u64) -> Option<Vec<u8>> {
    let length = names.size.checked_sub(at)?.min(MAX_NAME_BYTES);
    let bytes = elf.read(names.offset.checked_add(at)?, length)?;
    // A linker may add a version, as in `memcpy@@GLIBC_2.14`.
    bytes
        .split(|&byte| byte == 0 || byte == b'@')
        .next()
        .filter(|name| !name.is_empty())
        .map(<[u8]>::to_vec)
}
