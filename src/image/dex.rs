//! Names for Dalvik bytecode, from the DEX files in a file or in memory.

use super::source::{Fields, Source};
use super::{zip, Symbol};
use crate::model::{KB, MB};

/// A file has at most 65,536 methods, which come to about 10 MB.
pub const MAX_DEX_BYTES: u64 = 32 * MB;
/// A large app has a few dozen.
const MAX_FILES: usize = 256;
/// How far a DEX file may lie from the start of a vdex, or from the one before it.
const MAX_GAP_BYTES: u64 = 64 * KB;
const MAX_NAME_BYTES: usize = 1024;
const MAX_ALL_NAME_BYTES: usize = 8 * MB as usize;
const HEADER_BYTES: usize = 0x78;

/// The methods that hold any of `offsets`, which are sorted, in a DEX, vdex, APK or JAR file.
pub fn methods_at(file: &Source, offsets: &[u64]) -> Vec<Symbol> {
    let (mut found, mut rest, mut from) = (Vec::new(), offsets, 0);
    for _ in 0..MAX_FILES {
        let Some(&first) = rest.first() else { break };
        from = zip::entry_at(file, first).map_or(from, |entry| entry.start);
        let Some((start, size)) = next_dex(file, from).filter(|&(start, _)| start <= first) else {
            rest = &rest[1..];
            continue;
        };
        from = start + size.next_multiple_of(4);
        let (inside, after) = rest.split_at(rest.partition_point(|&offset| offset < from));
        let is_sampled = |address: u64, length| {
            let next = inside.get(inside.partition_point(|&offset| offset < address));
            next.is_some_and(|offset| offset - address < length)
        };
        if !inside.is_empty() && size <= MAX_DEX_BYTES {
            found.extend(methods(&file.read(start, size).unwrap_or_default(), start, is_sampled));
        }
        rest = after;
    }
    found
}

/// Where one starts, and its size.
fn next_dex(file: &Source, from: u64) -> Option<(u64, u64)> {
    let window = file.read(from, file.size().checked_sub(from)?.min(MAX_GAP_BYTES))?;
    let (steps, header) =
        window.windows(HEADER_BYTES).step_by(4).enumerate().find(|(_, bytes)| is_header(bytes))?;
    let size = header.u32_at(if is_container(header) { 0x70 } else { 0x20 })?;
    Some((from + 4 * steps as u64, size.max(HEADER_BYTES) as u64))
}

fn is_header(bytes: &[u8]) -> bool {
    bytes.starts_with(b"dex\n0") && bytes.u32_at(0x28) == Some(0x1234_5678)
}

/// From version 41, several files share one container, from whose start their offsets count.
fn is_container(header: &[u8]) -> bool {
    header.get(4..7) >= Some(b"041")
}

/// The wanted methods' bytecode, in address order, for a DEX file that lies at `base`.
pub fn methods(bytes: &[u8], base: u64, is_wanted: impl Fn(u64, u64) -> bool) -> Vec<Symbol> {
    let (mut found, mut name_bytes) = (Vec::new(), 0);
    // Classes that all point to one long list would else take quadratic time.
    let mut steps = 0..bytes.len();
    let next = |header: &&[u8]| header.u32_at(0x20).filter(|_| is_container(header));
    let headers = std::iter::successors(Some(bytes), |header| header.get(next(header)?..));
    for header in headers.take_while(|header| is_header(header)).take(MAX_FILES) {
        let dex = Dex { bytes, header };
        dex.each_method(&mut steps, |method, code| {
            let (address, length) = (base.checked_add(code as u64 + 16)?, bytes.u32_at(code + 12)?);
            if is_wanted(address, 2 * length as u64) {
                let name = dex.method_name(method)?;
                name_bytes += name.len() + size_of::<Symbol>();
                found.push(Symbol { address, length: 2 * length as u64, name });
            }
            (name_bytes < MAX_ALL_NAME_BYTES).then_some(())
        });
    }
    found.sort_by_key(|method| method.address);
    found.dedup_by_key(|method| method.address);
    found
}

struct Dex<'a> {
    bytes: &'a [u8],
    header: &'a [u8],
}

impl Dex<'_> {
    // Where the header has each table's length, and then its offset.
    const STRINGS: usize = 0x38;
    const TYPES: usize = 0x40;
    const METHODS: usize = 0x58;
    const CLASSES: usize = 0x60;

    fn row(&self, table: usize, row_bytes: usize, index: usize) -> Option<&[u8]> {
        (index < self.header.u32_at(table)?).then_some(())?;
        self.bytes.get(self.header.u32_at(table + 4)? + row_bytes * index..)
    }

    /// Gives the index and the code's offset of each that has code, until something is None.
    fn each_method(
        &self,
        steps: &mut impl Iterator,
        mut visit: impl FnMut(usize, usize) -> Option<()>,
    ) -> Option<()> {
        for class in 0..self.header.u32_at(Self::CLASSES)? {
            steps.next()?;
            let mut at = self.row(Self::CLASSES, 32, class)?.u32_at(24)?;
            if at == 0 {
                continue;
            }
            let mut number = || steps.next().and(self.bytes.varint(&mut at)).map(|it| it as usize);
            let (fields, direct_and_virtual) = (number()? + number()?, [number()?, number()?]);
            for _ in 0..2 * fields {
                number()?;
            }
            for count in direct_and_virtual {
                let mut method = 0;
                for _ in 0..count {
                    let (step, _access, code) = (number()?, number()?, number()?);
                    method += step;
                    if code != 0 {
                        visit(method, code)?;
                    }
                }
            }
        }
        Some(())
    }

    /// As ART spells it: `java.lang.Thread.run`.
    fn method_name(&self, index: usize) -> Option<Vec<u8>> {
        let method = self.row(Self::METHODS, 8, index)?;
        let class = self.string(self.row(Self::TYPES, 4, method.u16_at(0)?)?.u32_at(0)?)?;
        let class = class.strip_prefix(b"L").and_then(|it| it.strip_suffix(b";")).unwrap_or(class);
        let class = class.iter().map(|&byte| if byte == b'/' { b'.' } else { byte });
        Some(class.chain([b'.']).chain(self.string(method.u32_at(4)?)?.iter().copied()).collect())
    }

    fn string(&self, index: usize) -> Option<&[u8]> {
        let mut at = self.row(Self::STRINGS, 4, index)?.u32_at(0)?;
        self.bytes.varint(&mut at)?;
        let rest = self.bytes.get(at..)?;
        rest[..rest.len().min(MAX_NAME_BYTES)].split(|&byte| byte == 0).next()
    }
}
