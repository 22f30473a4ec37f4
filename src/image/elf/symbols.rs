//! Chooses among an ELF file's symbols: for a few sampled addresses, or for all.

use super::stubs::{stubs, Callee, Stub, STUB_SUFFIX};
use crate::image::{Elf, Section, MAX_MINI_DEBUG_BYTES};
use crate::model::Arch;
use elf::abi;
use elf::endian::LittleEndian;
use elf::symbol::{Symbol as ElfSymbol, SymbolTable};
use std::cmp::Reverse;
use std::ops::Range;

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

#[cfg(feature = "host")]
impl Symbol {
    pub fn range(&self) -> Range<u64> {
        self.address..self.address.saturating_add(self.length)
    }
}

/// A name, before the choice among those of one address.
struct Alias {
    binding: u8,
    symbol: Symbol,
}

/// The symbols, in address order, that hold any of `addresses`, which are sorted. The table is
/// streamed, never kept.
pub fn symbols_at(elf: &Elf, addresses: &[u64]) -> Vec<Symbol> {
    let is_sampled = |range: &Range<u64>| {
        let next = addresses.partition_point(|&address| address < range.start);
        addresses.get(next).is_some_and(|address| range.contains(address))
    };
    with_stubs(elf, functions_at(elf, addresses), stubs(elf, is_sampled))
}

fn functions_at(elf: &Elf, addresses: &[u64]) -> Vec<Symbol> {
    choose(elf, |elf, kind, has_all| scan(elf, kind, addresses, has_all))
}

/// Every symbol of code, in address order.
#[cfg(feature = "host")]
pub fn all_symbols(elf: &Elf) -> Vec<Symbol> {
    let functions = choose(elf, |elf, kind, has_all| read_whole(elf, kind, has_all, None));
    with_stubs(elf, functions, stubs(elf, |_| true))
}

/// For a relocatable file, whose symbols count from the start of their section.
#[cfg(feature = "host")]
pub fn symbols_by_section(elf: &Elf, section: u16) -> Vec<Symbol> {
    choose(elf, |elf, kind, has_all| read_whole(elf, kind, has_all, Some(section)))
}

/// Of any kind, and whether or not another name is preferred for its address.
#[cfg(feature = "host")]
pub fn address_of_symbol(elf: &Elf, name: &[u8]) -> Option<u64> {
    let (table, names) = elf.symbol_table(abi::SHT_SYMTAB)?;
    let table = elf.read(table.offset, table.size.min(MAX_TABLE_BYTES))?;
    let names = elf.read(names.offset, names.size.min(MAX_TABLE_BYTES))?;
    let wanted = [name, b"\0"].concat();
    let is_it =
        |it: &ElfSymbol| names.get(it.st_name as usize..).is_some_and(|it| it.starts_with(&wanted));
    let found = SymbolTable::new(LittleEndian, elf.class(), &table).iter().find(is_it);
    found.map(|symbol| symbol.st_value)
}

/// A linker's own name for a stub is kept.
fn with_stubs(elf: &Elf, mut symbols: Vec<Symbol>, stubs: Vec<Stub>) -> Vec<Symbol> {
    let chooser = |stub: &Stub| match stub.callee {
        Callee::Indirect(address) => Some(address),
        _ => None,
    };
    let mut choosers: Vec<_> = stubs.iter().filter_map(chooser).collect();
    choosers.sort_unstable();
    let choosers = if choosers.is_empty() { Vec::new() } else { functions_at(elf, &choosers) };
    for Stub { addresses, callee } in stubs {
        let name = match callee {
            Callee::Unknown => None,
            Callee::Imported(index) => imported_name(elf, index),
            Callee::Indirect(address) => {
                let found = choosers.binary_search_by_key(&address, |it| it.address);
                found.ok().map(|index| choosers[index].name.clone())
            }
        };
        let name = [&name.unwrap_or_default(), STUB_SUFFIX.as_bytes()].concat();
        symbols.push(Symbol {
            address: addresses.start,
            length: addresses.end - addresses.start,
            name,
        });
    }
    symbols.sort_by_key(|symbol| symbol.address);
    symbols.dedup_by_key(|symbol| symbol.address);
    symbols
}

fn imported_name(elf: &Elf, index: u32) -> Option<Vec<u8>> {
    const SYMBOL_BYTES: u64 = 24;
    let (table, names) = elf.symbol_table(abi::SHT_DYNSYM)?;
    let into = Some(SYMBOL_BYTES * u64::from(index)).filter(|&into| into < table.size)?;
    let entry = elf.read(table.offset.checked_add(into)?, SYMBOL_BYTES)?;
    let symbol = SymbolTable::new(LittleEndian, elf.class(), &entry).get(0).ok()?;
    read_name(elf, names, symbol.st_name.into())
}

/// Takes the fullest table, and of several names for one address, the one that perf would.
/// `read` is told the table's kind, and whether it has all of the file's functions.
fn choose(elf: &Elf, read: impl Fn(&Elf, u32, bool) -> Option<Vec<Alias>>) -> Vec<Symbol> {
    // MiniDebugInfo has only the functions that are not exported.
    let of_stripped_file = || {
        let exported = read(elf, abi::SHT_DYNSYM, false);
        let mini = elf.mini_debug_info(MAX_MINI_DEBUG_BYTES);
        let hidden = mini.and_then(|mini| read(&mini, abi::SHT_SYMTAB, false));
        [exported, hidden].into_iter().flatten().flatten().collect()
    };
    let mut aliases = read(elf, abi::SHT_SYMTAB, true)
        .or_else(|| read(elf.debug_file()?, abi::SHT_SYMTAB, true))
        .unwrap_or_else(of_stripped_file);
    aliases.sort_by_key(|Alias { binding, symbol }| {
        let is_weak = *binding == abi::STB_WEAK;
        let is_local = *binding != abi::STB_GLOBAL;
        let underscores = symbol.name.iter().take_while(|&&byte| byte == b'_').count();
        (symbol.address, is_weak, is_local, underscores, Reverse(symbol.name.len()))
    });
    let mut symbols: Vec<_> = aliases.into_iter().map(|alias| alias.symbol).collect();
    symbols.dedup_by_key(|symbol| symbol.address);
    symbols
}

#[cfg(feature = "host")]
fn read_whole(elf: &Elf, kind: u32, has_all: bool, section: Option<u16>) -> Option<Vec<Alias>> {
    const MAX_BYTES: u64 = 1 << 30;
    let read = |part: Section| elf.read(part.offset, part.size.min(MAX_BYTES));
    let (table, names) = elf.symbol_table(kind)?;
    let names = read(names)?;
    let mut symbols: Vec<_> = code_symbols(elf, &read(table)?).collect();
    symbols.retain(|symbol| section.is_none_or(|section| symbol.st_shndx == section));
    symbols.sort_by_key(|symbol| symbol.st_value);
    let starts: Vec<_> = symbols.iter().map(|symbol| symbol.st_value).collect();
    let sized: Vec<_> = symbols.iter().filter(|symbol| symbol.st_size > 0).collect();
    let length_of_label = |label: &ElfSymbol| {
        let before = sized[..sized.partition_point(|it| it.st_value <= label.st_value)].last();
        let is_inner = before.is_some_and(|it| label.st_value - it.st_value < it.st_size);
        let section = elf.section_at(label.st_shndx).filter(|it| it.contains(label.st_value))?;
        let next = starts.get(starts.partition_point(|&start| start <= label.st_value));
        let end = section.address.saturating_add(section.size).min(*next.unwrap_or(&u64::MAX));
        (has_all && !is_inner).then_some(end - label.st_value)
    };
    let alias = |symbol: &ElfSymbol| {
        let length = if symbol.st_size > 0 { symbol.st_size } else { length_of_label(symbol)? };
        let name = first_name(names.get(symbol.st_name as usize..)?)?;
        let named = Symbol { address: symbol.st_value, length, name };
        Some(Alias { binding: symbol.st_bind(), symbol: named })
    };
    Some(symbols.iter().filter_map(alias).collect())
}

/// Shows every symbol of a table, with its name, until `visit` returns None.
fn visit_all(
    elf: &Elf,
    kind: u32,
    max_bytes: u64,
    mut visit: impl FnMut(ElfSymbol, &[u8]) -> Option<()>,
) -> Option<()> {
    let read = |part: Section| elf.read(part.offset, part.size.min(max_bytes));
    let (table, names) = elf.symbol_table(kind)?;
    let table = read(table)?;
    let names = read(names)?;
    SymbolTable::new(LittleEndian, elf.class(), &table).iter().try_for_each(|symbol| {
        let name = names.get(symbol.st_name as usize..)?;
        visit(symbol, name[..name.len().min(MAX_NAME_BYTES as _)].split(|&byte| byte == 0).next()?)
    })
}

/// The addresses of a library's variables.
pub fn exported<const N: usize>(elf: &Elf, names: [&str; N]) -> Option<[Option<u64>; N]> {
    let mut addresses = [None; N];
    visit_all(elf, abi::SHT_DYNSYM, MAX_WHOLE_BYTES, |symbol, name| {
        if let Some(index) = names.iter().position(|wanted| wanted.as_bytes() == name) {
            addresses[index] = (!symbol.is_undefined()).then_some(symbol.st_value);
        }
        Some(())
    })?;
    Some(addresses)
}

#[cfg(not(analysis_only))]
pub struct EntryPoint {
    pub address: u64,
    pub name: Vec<u8>,
    /// The code there only chooses among the function's variants.
    pub is_indirect: bool,
}

/// The functions whose names hold one of these words, from all of the file's tables.
#[cfg(not(analysis_only))]
pub fn entry_points(elf: &Elf, words: &[&str]) -> Vec<EntryPoint> {
    const MAX_BYTES: u64 = 32 << 20;
    let mini = elf.mini_debug_info(MAX_MINI_DEBUG_BYTES);
    let hidden = std::iter::once(elf).chain(&mini).chain(elf.debug_file());
    let mut found = Vec::new();
    for (holder, kind) in hidden.map(|it| (it, abi::SHT_SYMTAB)).chain([(elf, abi::SHT_DYNSYM)]) {
        visit_all(holder, kind, MAX_BYTES, |symbol, name| {
            let is_indirect = symbol.st_symtype() == abi::STT_GNU_IFUNC;
            let is_function =
                !symbol.is_undefined() && (is_indirect || symbol.st_symtype() == abi::STT_FUNC);
            let holds = |name: &str| words.iter().any(|word| name.contains(word));
            if is_function && std::str::from_utf8(name).is_ok_and(holds) {
                found.extend(first_name(name).map(|name| EntryPoint {
                    address: symbol.st_value,
                    name,
                    is_indirect,
                }));
            }
            (found.len() < 1 << 16).then_some(())
        });
    }
    found
}

/// All those of a JIT's file, in address order.
pub fn functions(elf: &Elf) -> Option<Vec<Symbol>> {
    let mut found = Vec::new();
    let mut room = MAX_WHOLE_BYTES as usize;
    visit_all(elf, abi::SHT_SYMTAB, MAX_WHOLE_BYTES, |symbol, name| {
        room = room.checked_sub(name.len())?;
        if symbol.st_symtype() == abi::STT_FUNC && symbol.st_size > 0 {
            found.push(Symbol {
                address: symbol.st_value & !u64::from(elf.is_thumb_capable()),
                length: symbol.st_size,
                name: name.into(),
            });
        }
        Some(())
    })?;
    found.sort_by_key(|function| function.address);
    Some(found)
}

fn scan(elf: &Elf, kind: u32, addresses: &[u64], has_all: bool) -> Option<Vec<Alias>> {
    let (table, names) = elf.symbol_table(kind)?;
    let mut holders = Vec::new();
    let mut aliases = vec![0; addresses.len()];
    // For each address, the last symbol that starts after the address before it.
    let mut nearest: Vec<Option<ElfSymbol>> = vec![None; addresses.len()];
    for into in (0..table.size.min(MAX_TABLE_BYTES)).step_by(BLOCK_BYTES as usize) {
        let block =
            elf.read(table.offset.checked_add(into)?, BLOCK_BYTES.min(table.size - into))?;
        for symbol in code_symbols(elf, &block) {
            let next = addresses.partition_point(|&address| address < symbol.st_value);
            let Some(address) = addresses.get(next) else { continue };
            if address - symbol.st_value < symbol.st_size && aliases[next] < MAX_ALIASES {
                aliases[next] += 1;
                holders.push(symbol.clone());
            }
            let place = |symbol: &ElfSymbol| (symbol.st_value, symbol.st_size);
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
    let named = |symbol: &ElfSymbol| {
        let name = read_name(elf, names, symbol.st_name.into())?;
        let named = Symbol { address: symbol.st_value, length: symbol.st_size, name };
        Some(Alias { binding: symbol.st_bind(), symbol: named })
    };
    // In this order, compressed names are unpacked once.
    holders.sort_by_key(|symbol| symbol.st_name);
    Some(holders.iter().filter_map(named).collect())
}

fn code_symbols<'a>(elf: &'a Elf, table: &'a [u8]) -> impl Iterator<Item = ElfSymbol> + 'a {
    let symbols = SymbolTable::new(LittleEndian, elf.class(), table).into_iter();
    symbols.filter(|symbol| is_code(elf, symbol)).map(|mut symbol| {
        symbol.st_value &= !u64::from(elf.is_thumb_capable());
        symbol
    })
}

fn is_code(elf: &Elf, symbol: &ElfSymbol) -> bool {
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
    first_name(&bytes)
}

fn first_name(names: &[u8]) -> Option<Vec<u8>> {
    let names = &names[..names.len().min(MAX_NAME_BYTES as usize)];
    // A linker may add a version, as in `memcpy@@GLIBC_2.14`.
    let name = names.split(|&byte| byte == 0 || byte == b'@').next()?;
    (!name.is_empty()).then(|| name.to_vec())
}

#[cfg(all(test, feature = "host"))]
mod tests {
    use super::*;

    #[test]
    fn the_device_and_the_host_choose_the_same_names() {
        let maps = std::fs::read_to_string("/proc/self/maps").unwrap();
        let libc = maps.split_whitespace().find(|word| word.contains("/libc.so")).unwrap();
        for path in [libc, "/proc/self/exe"] {
            let elf = Elf::from_file(std::fs::File::open(path).unwrap()).unwrap();
            let text = elf.section(".text").unwrap();
            let mut random = fastrand::Rng::with_seed(1);
            let mut addresses: Vec<_> =
                (0..3000).map(|_| text.address + random.u64(..text.size)).collect();
            let stubs = [".plt", ".plt.got"].into_iter().filter_map(|name| elf.section(name));
            addresses.extend(stubs.flat_map(|it| (it.address..it.address + it.size).step_by(5)));
            addresses.sort_unstable();
            let names = |symbols: Vec<Symbol>| -> Vec<_> {
                let name = |&at: &u64| {
                    let last = symbols[..symbols.partition_point(|it| it.address <= at)].last();
                    let holder = last.filter(|it| at - it.address < it.length);
                    holder.map(|it| String::from_utf8_lossy(&it.name).into_owned())
                };
                addresses.iter().map(name).collect()
            };
            let on_device = names(symbols_at(&elf, &addresses));
            assert!(on_device.iter().flatten().count() > 300, "{path}");
            for (device, host) in on_device.iter().zip(names(all_symbols(&elf))) {
                assert_eq!(*device, host, "{path}");
            }
        }
    }
}
