//! The kernel's own symbols, from /proc/kallsyms.

use super::elf::Symbol;
use crate::model::lock;
use std::io::{self, BufRead, BufReader, Read};
use std::sync::{Arc, Mutex, Weak};

const MAX_SYMBOLS: usize = 1 << 20;
/// An address further than this from a symbol is in code that kallsyms does not list.
const MAX_FUNCTION_BYTES: u64 = 1 << 20;

#[derive(Default)]
pub struct KernelSymbols {
    /// Addresses in order, each with where its name starts.
    starts: Vec<(u64, u32)>,
    /// The rest of each line, in which white space ends the name. Few are ever looked at.
    names: Vec<u8>,
    /// The address of `_text`, by which perf finds the kernel's random offset.
    pub text: u64,
}

impl KernelSymbols {
    /// Those that somebody still holds, unless a module has come or gone since they were read.
    pub fn shared() -> Arc<Self> {
        static HELD: Mutex<(Weak<KernelSymbols>, Vec<String>)> =
            Mutex::new((Weak::new(), Vec::new()));
        let modules = std::fs::read_to_string("/proc/modules").unwrap_or_default();
        // A module's name and size. The count of its users, which follows, keeps changing.
        let modules: Vec<_> =
            modules.lines().map(|line| line.split(' ').take(2).collect()).collect();
        let mut held = lock(&HELD);
        let symbols = held
            .0
            .upgrade()
            .filter(|symbols| held.1 == modules && !symbols.is_empty())
            .unwrap_or_else(|| Arc::new(Self::read()));
        *held = (Arc::downgrade(&symbols), modules);
        symbols
    }

    /// Takes tens of milliseconds, nearly all in the kernel. Empty where addresses are hidden.
    pub fn read() -> Self {
        std::fs::File::open("/proc/kallsyms").and_then(Self::parse).unwrap_or_default()
    }

    /// The address of `_text` alone. None while addresses are hidden, which init can change at any
    /// time, so it is asked afresh.
    pub fn text_address() -> Option<u64> {
        let head = BufReader::new(std::fs::File::open("/proc/kallsyms").ok()?.take(32 << 10));
        let mut text = 0;
        for line in head.split(b'\n').map_while(Result::ok) {
            match parse_code_line(&line) {
                Some((address, b"_text")) => text = address,
                Some((address, b"_stext")) if text == 0 => text = address,
                // The two names, where both are listed, come before all other code's addresses.
                Some((address, _)) if address == 0 || (text != 0 && address > text) => break,
                _ => {}
            }
        }
        Some(text).filter(|&text| text != 0)
    }

    pub(super) fn parse(list: impl Read) -> io::Result<Self> {
        let mut list = BufReader::new(list);
        let mut line = Vec::new();
        let mut symbols = Self::default();
        while symbols.starts.len() < MAX_SYMBOLS && list.read_until(b'\n', &mut line)? > 0 {
            match parse_code_line(&line) {
                // Code is never at zero, unless every address is hidden.
                Some((0, _)) => break,
                Some((address, name)) => {
                    if name == b"_text\n" || (name == b"_stext\n" && symbols.text == 0) {
                        symbols.text = address;
                    }
                    symbols.starts.push((address, symbols.names.len() as u32));
                    symbols.names.extend_from_slice(name);
                }
                None => {}
            }
            line.clear();
        }
        symbols.starts.sort_unstable();
        symbols.starts.shrink_to_fit();
        symbols.names.shrink_to_fit();
        Ok(symbols)
    }

    pub fn is_empty(&self) -> bool {
        self.starts.is_empty()
    }

    /// The symbols, in address order, that hold any of `addresses`, which are sorted.
    pub fn symbols_at(&self, addresses: &[u64]) -> Vec<Symbol> {
        let mut symbols: Vec<_> = addresses.iter().filter_map(|&at| self.symbol_at(at)).collect();
        symbols.dedup_by_key(|symbol| symbol.address);
        symbols
    }

    fn symbol_at(&self, at: u64) -> Option<Symbol> {
        let after = self.starts.partition_point(|&(start, _)| start <= at);
        let (address, name) = self.starts[after.checked_sub(1)?];
        let length = self.starts.get(after).map_or(u64::MAX, |next| next.0 - address);
        let length = length.min(MAX_FUNCTION_BYTES);
        let name = self.names.get(name as usize..)?.split(u8::is_ascii_whitespace).next()?.to_vec();
        (at - address < length).then_some(Symbol { address, length, name })
    }
}

fn parse_code_line(line: &[u8]) -> Option<(u64, &[u8])> {
    let (address, rest) = line.split_at_checked(16)?;
    let [b' ', b't' | b'T' | b'w' | b'W', b' ', name @ ..] = rest else { return None };
    // Padding before a function, which never runs, and half of all the lines.
    if name.starts_with(b"__pfx_") {
        return None;
    }
    // The kernel wrote these digits. A branch on each would be mispredicted half of the time.
    let digit = |byte: u8| u64::from((byte & 0xf) + 9 * (byte >> 6));
    Some((address.iter().fold(0, |address, &byte| (address << 4) | digit(byte)), name))
}

#[cfg(test)]
mod tests {
    use super::KernelSymbols;

    #[test]
    fn an_address_gets_the_code_symbol_before_it() {
        let list = "ffffffff81000000 T _text\nffffffff81000100 t schedule\n\
                    ffffffff81000140 d counter\nffffffffc0000000 t probe\t[wifi]\n";
        let symbols = KernelSymbols::parse(list.as_bytes()).unwrap();
        let at = [0xffffffff81000150, 0xffffffff81000151, 0xffffffffb0000000, 0xffffffffc0000008];
        let names: Vec<_> = symbols.symbols_at(&at).into_iter().map(|found| found.name).collect();
        assert_eq!(names, [&b"schedule"[..], b"probe"]);
        assert_eq!(symbols.text, 0xffffffff81000000);
    }

    #[test]
    fn hidden_addresses_give_no_names() {
        assert!(KernelSymbols::parse(&b"0000000000000000 T _text\n"[..]).unwrap().is_empty());
    }
}
