//! Names for the sampled addresses of one ELF file. Its symbol table is streamed, never kept.

use crate::image::{Elf, Section, MAX_MINI_DEBUG_BYTES};
use crate::model::Arch;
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
/// Nearly every name is shorter.
const USUAL_NAME_BYTES: u64 = 256;
/// For a table, or its names, that is read whole.
const MAX_WHOLE_BYTES: u64 = 8 << 20;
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
    let from = |elf: &Elf, kind| scan(elf, kind, addresses, kind == abi::SHT_SYMTAB);
    // MiniDebugInfo has only the functions that are not exported.
    let stripped = || {
        let mini = elf.mini_debug_info(MAX_MINI_DEBUG_BYTES);
        let hidden = mini.and_then(|mini| scan(&mini, abi::SHT_SYMTAB, addresses, false));
        [from(elf, abi::SHT_DYNSYM), hidden].into_iter().flatten().flatten().collect()
    };
    let mut symbols = from(elf, abi::SHT_SYMTAB)
        .or_else(|| from(&debug_file(elf)?, abi::SHT_SYMTAB))
        .unwrap_or_else(stripped);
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

/// Shows every symbol of a small table, with its name, until `visit` returns None.
fn visit_all(
    elf: &Elf,
    kind: u32,
    mut visit: impl FnMut(elf::symbol::Symbol, &[u8]) -> Option<()>,
) -> Option<()> {
    let read = |part: Section| elf.read(part.offset, part.size.min(MAX_WHOLE_BYTES));
    let (table, names) = elf.symbol_table(kind)?;
    let (table, names) = (read(table)?, read(names)?);
    SymbolTable::new(LittleEndian, elf.class(), &table).iter().try_for_each(|symbol| {
        let name = names.get(symbol.st_name as usize..)?;
        visit(symbol, name[..name.len().min(MAX_NAME_BYTES as _)].split(|&byte| byte == 0).next()?)
    })
}

/// The addresses of a library's variables.
pub fn exported<const N: usize>(elf: &Elf, names: [&str; N]) -> Option<[Option<u64>; N]> {
    let mut addresses = [None; N];
    visit_all(elf, abi::SHT_DYNSYM, |symbol, name| {
        if let Some(index) = names.iter().position(|wanted| wanted.as_bytes() == name) {
            addresses[index] = (!symbol.is_undefined()).then_some(symbol.st_value);
        }
        Some(())
    })?;
    Some(addresses)
}

/// All those of a JIT's file, in address order.
pub fn functions(elf: &Elf) -> Option<Vec<Symbol>> {
    let (mut found, mut room) = (Vec::new(), MAX_WHOLE_BYTES as usize);
    visit_all(elf, abi::SHT_SYMTAB, |symbol, name| {
        room = room.checked_sub(name.len())?;
        if symbol.st_symtype() == abi::STT_FUNC && symbol.st_size > 0 {
            found.push(Symbol {
                address: symbol.st_value,
                length: symbol.st_size,
                name: name.into(),
            });
        }
        Some(())
    })?;
    found.sort_by_key(|function| function.address);
    Some(found)
}

/// Where Linux distributions put the symbols that they strip.
fn debug_file(elf: &Elf) -> Option<Elf> {
    let (first, rest) = elf.build_id.split_first().filter(|_| !ON_ANDROID)?;
    let mut path = format!("/usr/lib/debug/.build-id/{first:02x}/");
    rest.iter().try_for_each(|byte| write!(path, "{byte:02x}")).ok()?;
    Elf::from_file(std::fs::File::open(path + ".debug").ok()?)
}

fn scan(elf: &Elf, kind: u32, addresses: &[u64], has_all: bool) -> Option<Vec<Symbol>> {
    let (table, names) = elf.symbol_table(kind)?;
    let mut holders = Vec::new();
    let mut aliases = vec![0; addresses.len()];
    // For each address, the last symbol that starts after the address before it.
    let mut nearest: Vec<Option<elf::symbol::Symbol>> = vec![None; addresses.len()];
    for into in (0..table.size.min(MAX_TABLE_BYTES)).step_by(BLOCK_BYTES as usize) {
        let block =
            elf.read(table.offset.checked_add(into)?, BLOCK_BYTES.min(table.size - into))?;
        for mut symbol in
            SymbolTable::new(LittleEndian, elf.class(), &block).iter().filter(|it| is_code(elf, it))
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
    if has_all {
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
    // In this order, compressed names are unpacked once.
    holders.sort_by_key(|symbol| symbol.st_name);
    let mut symbols: Vec<_> = holders.iter().filter_map(named).collect();
    // Of several names, the one that perf would choose comes first.
    symbols.sort_by_key(|(binding, Symbol { address, name, .. })| {
        let underscores = name.iter().take_while(|&&byte| byte == b'_').count();
        let (weak, local) = (*binding == abi::STB_WEAK, *binding != abi::STB_GLOBAL);
        (*address, weak, local, underscores, Reverse(name.len()))
    });
    Some(symbols.into_iter().map(|(_, symbol)| symbol).collect())
}

fn is_code(elf: &Elf, symbol: &elf::symbol::Symbol) -> bool {
    !symbol.is_undefined()
        && match symbol.st_symtype() {
            abi::STT_FUNC | abi::STT_GNU_IFUNC => true,
            // Arm's `$x` and `$d` markers are local ones.
            abi::STT_NOTYPE => {
                symbol.st_bind() != abi::STB_LOCAL || elf.arch() == Some(Arch::X86_64)
            }
            _ => false,
        }
}

fn read_name(elf: &Elf, names: Section, at: u64) -> Option<Vec<u8>> {
    let read =
        |most| elf.read(names.offset.checked_add(at)?, names.size.checked_sub(at)?.min(most));
    let bytes =
        read(USUAL_NAME_BYTES).filter(|it| it.contains(&0)).or_else(|| read(MAX_NAME_BYTES))?;
    // A linker may add a version, as in `memcpy@@GLIBC_2.14`.
    bytes
        .split(|&byte| byte == 0 || byte == b'@')
        .next()
        .filter(|name| !name.is_empty())
        .map(<[u8]>::to_vec)
}
