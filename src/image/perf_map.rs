//! `perf-PID.map`, in which a JIT lists its functions, one `START SIZE NAME` a line.

use super::elf::Symbol;
use crate::model::MB;
use std::collections::BTreeMap;
use std::io::{BufRead, BufReader, Read};

const MAX_FILE_BYTES: u64 = 256 * MB;
const MAX_LINE_BYTES: u64 = 4096;
const MAX_SAMPLED_BYTES: u64 = 16 * MB;

/// The functions, in address order, that hold any of `addresses`, which are sorted.
pub fn listed_at(list: impl Read, addresses: &[u64]) -> Vec<Symbol> {
    parse(list, MAX_SAMPLED_BYTES, |address, length| {
        let next = addresses.get(addresses.partition_point(|&sampled| sampled < address));
        next.is_some_and(|next| next - address < length)
    })
}

/// In address order.
#[cfg(feature = "host")]
pub fn all_listed(list: impl Read) -> Vec<Symbol> {
    parse(list, MAX_FILE_BYTES, |_, length| length > 0)
}

fn parse_line(line: &[u8]) -> Option<(u64, u64, &[u8])> {
    let mut fields = line.strip_suffix(b"\n")?.splitn(3, |&byte| byte == b' ');
    let mut hex = || {
        let digits = std::str::from_utf8(fields.next()?).ok()?;
        u64::from_str_radix(digits.trim_start_matches("0x"), 16).ok()
    };
    Some((hex()?, hex()?, fields.next()?.trim_ascii_end()))
}

/// The lines have no times, so where code was replaced, the later line names it throughout.
fn parse(list: impl Read, max_bytes: u64, is_wanted: impl Fn(u64, u64) -> bool) -> Vec<Symbol> {
    let mut list = BufReader::new(list.take(MAX_FILE_BYTES));
    let mut line = Vec::new();
    let mut sampled = Vec::new();
    let mut name_bytes = 0;
    while name_bytes < max_bytes as usize
        && (&mut list).take(MAX_LINE_BYTES).read_until(b'\n', &mut line).is_ok_and(|read| read > 0)
    {
        if let Some((address, length, name)) = parse_line(&line) {
            if is_wanted(address, length) {
                name_bytes += name.len() + size_of::<Symbol>();
                sampled.push(Symbol { address, length, name: name.into() });
            }
        }
        line.clear();
    }
    let mut kept = BTreeMap::<u64, Symbol>::new();
    for symbol in sampled.into_iter().rev() {
        let end = |symbol: &Symbol| symbol.address.saturating_add(symbol.length);
        let before = kept.range(..end(&symbol)).next_back();
        if before.is_none_or(|(_, later)| end(later) <= symbol.address) {
            kept.insert(symbol.address, symbol);
        }
    }
    kept.into_values().collect()
}

#[cfg(test)]
#[test]
fn a_later_line_replaces_an_earlier_and_junk_is_skipped() {
    let list = b"100 20 old\nnonsense\n0x200 0x10 void a.B.c(int, long)\n300 8 unsampled\n\
                 108 40 new\nffffffffffffffff ffffffffffffffff last\n400 8 half a li";
    let names = listed_at(&list[..], &[0x110, 0x20f, 0x400]).into_iter().map(|symbol| symbol.name);
    assert_eq!(names.collect::<Vec<_>>(), [&b"new"[..], b"void a.B.c(int, long)"]);
}
