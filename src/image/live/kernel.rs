//! The kernel's own symbols, from /proc/kallsyms.

use super::packed::PackedSymbols;
use crate::image::Symbol;
use crate::model::{Build, Nanos, Stack, SECOND};
use crate::platform::advice::Advice;
use crate::sys::clock;
use crate::sys::thread::Turns;
use std::io::{self, BufRead, BufReader, Read};
use std::sync::Arc;

const MAX_SYMBOLS: usize = 1 << 20;
/// An address further than this from a symbol is in code that kallsyms does not list.
const MAX_FUNCTION_BYTES: u64 = 1 << 20;
/// BPF programs come and go with no sign, so an older list does not name them.
const BPF_NAME_LIFE: Nanos = 600 * SECOND;

#[derive(Default)]
pub struct KernelSymbols {
    /// Those that are listed in order, as the kernel's own are, and the rest.
    parts: [PackedSymbols; 2],
    /// The address of `_text`, by which perf finds the kernel's random offset.
    pub text: u64,
    read_at: Nanos,
}

struct KeptSymbols {
    symbols: Arc<KernelSymbols>,
    /// Each one's name and size.
    modules: Vec<String>,
}

impl KernelSymbols {
    /// They are read once, and again only after a module has come or gone.
    pub fn shared() -> Arc<Self> {
        static READING: Turns<Option<KeptSymbols>> = Turns::new(None);
        let modules = std::fs::read_to_string("/proc/modules").unwrap_or_default();
        // The count of a module's users, which follows its size, keeps changing.
        let modules: Vec<_> =
            modules.lines().map(|line| line.split(' ').take(2).collect()).collect();
        let mut kept = READING.take();
        kept.take_if(|kept| kept.modules != modules || kept.symbols.is_empty());
        let read = || KeptSymbols { symbols: Arc::new(Self::read()), modules };
        kept.get_or_insert_with(read).symbols.clone()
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

    /// What a capture is to say of `_text`. None if it must hold no kernel address. On a debuggable
    /// build they are no secret, and a host can name them from vmlinux.
    pub fn text_for_capture() -> Option<u64> {
        let is_debuggable = Advice::here().build == Some(Build::Debuggable);
        Self::text_address().or(is_debuggable.then_some(Stack::UNKNOWN_KERNEL_TEXT))
    }

    pub(in crate::image) fn parse(list: impl Read) -> io::Result<Self> {
        let mut list = BufReader::new(list);
        let mut line = Vec::new();
        let mut symbols = Self { read_at: clock::monotonic(), ..Self::default() };
        let [ordered, rest] = &mut symbols.parts;
        let mut unordered = Vec::new();
        for _ in 0..4 * MAX_SYMBOLS {
            line.clear();
            if list.read_until(b'\n', &mut line)? == 0 || unordered.len() == MAX_SYMBOLS {
                break;
            }
            let Some((address, name)) = parse_code_line(&line) else { continue };
            // Code is never at zero, unless every address is hidden.
            if address == 0 {
                break;
            }
            let name = name.split(u8::is_ascii_whitespace).next().unwrap_or_default();
            if name == b"_text" || (name == b"_stext" && symbols.text == 0) {
                symbols.text = address;
            }
            if !ordered.push(address, name) {
                unordered.push((address, name.to_vec()));
            }
        }
        unordered.sort_by_key(|&(address, _)| address);
        unordered.iter().for_each(|(address, name)| _ = rest.push(*address, name));
        symbols.parts.iter_mut().for_each(PackedSymbols::shrink);
        Ok(symbols)
    }

    pub fn is_empty(&self) -> bool {
        self.parts.iter().all(PackedSymbols::is_empty)
    }

    /// The symbols, in address order, that hold any of `addresses`, which are sorted.
    pub fn symbols_at(&self, addresses: &[u64]) -> Vec<Symbol> {
        let mut symbols: Vec<_> = addresses.iter().filter_map(|&at| self.symbol_at(at)).collect();
        symbols.dedup_by_key(|symbol| symbol.address);
        symbols
    }

    fn symbol_at(&self, at: u64) -> Option<Symbol> {
        let around = self.parts.each_ref().map(|part| part.around(at));
        let next = around.iter().filter_map(|it| it.next_address).min().unwrap_or(u64::MAX);
        let (address, name) =
            around.into_iter().filter_map(|it| it.before).max_by_key(|it| it.0)?;
        let length = (next - address).min(MAX_FUNCTION_BYTES);
        let is_stale =
            name.starts_with(b"bpf_prog_") && clock::monotonic() > self.read_at + BPF_NAME_LIFE;
        (at - address < length && !is_stale).then_some(Symbol { address, length, name })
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
                    ffffffff81000140 d counter\nffffffffc0000000 t probe\t[wifi]\n\
                    ffffffffbfff0000 t scan\t[modem]\n";
        let symbols = KernelSymbols::parse(list.as_bytes()).unwrap();
        let at = [
            0xffffffff81000150,
            0xffffffff81000151,
            0xffffffffb0000000,
            0xffffffffbfffffff,
            0xffffffffc0000008,
        ];
        let names: Vec<_> = symbols.symbols_at(&at).into_iter().map(|found| found.name).collect();
        assert_eq!(names, [&b"schedule"[..], b"scan", b"probe"]);
        assert_eq!(symbols.text, 0xffffffff81000000);
    }

    #[test]
    fn hidden_addresses_give_no_names() {
        assert!(KernelSymbols::parse(&b"0000000000000000 T _text\n"[..]).unwrap().is_empty());
    }
}
