//! Names for Dalvik bytecode, from the DEX files in a file or in memory.

use super::elf::Symbol;
use super::fields::Fields;
use super::source::ImageSource;
use super::zip;
use crate::model::{KB, MB};
use std::cell::OnceCell;
use std::ops::Range;

/// A file has at most 65,536 methods, which come to about 10 MB.
const MAX_DEX_BYTES: u64 = 32 * MB;
/// One file of a container, and the later one that holds the strings of all.
const MAX_HELD_BYTES: u64 = 2 * MAX_DEX_BYTES;
/// A large app has a few dozen.
const MAX_FILES: usize = 256;
/// How far a DEX file may lie from the start of a vdex, or from the one before it.
const MAX_GAP_BYTES: u64 = 64 * KB;
const MAX_NAME_BYTES: usize = 1024;
const MAX_ALL_NAME_BYTES: usize = 8 * MB as usize;
const HEADER_BYTES: usize = 0x78;

/// Gives the bytes with an address and a length. In a file, addresses are offsets.
pub type Read<'a> = &'a dyn Fn(u64, u64) -> Option<Vec<u8>>;

/// The methods that hold any of `offsets`, which are sorted, in a DEX, vdex, APK or JAR file.
pub fn methods_at(file: &ImageSource, offsets: &[u64]) -> Vec<Symbol> {
    let read = |offset, length| file.read(offset, length);
    let mut found = Vec::new();
    let mut rest = offsets;
    let mut from = 0;
    for _ in 0..MAX_FILES {
        let Some(&first) = rest.first() else { break };
        from = zip::entry_at(file, first).map_or(from, |entry| entry.start);
        let start = next_header(file, from).filter(|&start| start <= first);
        let Some(container) = start.and_then(|start| Container::open(&read, start, MAX_HELD_BYTES))
        else {
            rest = &rest[1..];
            continue;
        };
        from = container.end.next_multiple_of(4);
        let (inside, after) = rest.split_at(rest.partition_point(|&offset| offset < from));
        let is_sampled = |address: u64, length| {
            let next = inside.get(inside.partition_point(|&offset| offset < address));
            next.is_some_and(|offset| offset - address < length)
        };
        if let Some(&last) = inside.last() {
            found.extend(container.methods(last, is_sampled));
        }
        rest = after;
    }
    found
}

/// All the methods of the one file whose header is at `address`. At most `room` bytes are copied.
pub fn methods_of(read: Read, address: u64, room: u64) -> Vec<Symbol> {
    let container = Container::open(read, address, room.min(MAX_HELD_BYTES));
    container.map_or(Vec::new(), |container| container.methods(address, |_, _| true))
}

fn next_header(file: &ImageSource, from: u64) -> Option<u64> {
    let window = file.read(from, file.size().checked_sub(from)?.min(MAX_GAP_BYTES))?;
    let steps = window.windows(HEADER_BYTES).step_by(4).position(is_header)?;
    Some(from + 4 * steps as u64)
}

fn is_header(bytes: &[u8]) -> bool {
    bytes.starts_with(b"dex\n0") && bytes.u32_at(0x28) == Some(0x1234_5678)
}

/// From version 41, several files share one container, from whose start their offsets count. A file
/// may point into later ones, but never into earlier ones. An older file is a container of one.
struct Container<'a> {
    read: Read<'a>,
    start: u64,
    end: u64,
    /// From the file that was asked for, which need not be the container's first.
    files: Vec<Member>,
    max_held_bytes: u64,
}

struct Member {
    addresses: Range<u64>,
    /// Read when first needed, since a whole container may be many times a file's size.
    bytes: OnceCell<Vec<u8>>,
}

impl<'a> Container<'a> {
    // Where a header has them.
    const VERSION: Range<usize> = 4..7;
    const FILE_SIZE: usize = 0x20;
    const CONTAINER_SIZE: usize = 0x70;
    const HEADER_OFFSET: usize = 0x74;

    fn open(read: Read<'a>, address: u64, max_held_bytes: u64) -> Option<Self> {
        let header_at = |address| read(address, HEADER_BYTES as u64).filter(|it| is_header(it));
        let size_in = |header: &[u8], field| Some(header.u32_at(field)?.max(HEADER_BYTES) as u64);
        let header = header_at(address)?;
        let mut start = address;
        let mut size = size_in(&header, Self::FILE_SIZE)?;
        if header.get(Self::VERSION) >= Some(b"041") {
            start = address.checked_sub(header.u32_at(Self::HEADER_OFFSET)? as u64)?;
            size = size_in(&header, Self::CONTAINER_SIZE)?;
        }
        let end = start.checked_add(size).filter(|&end| end > address)?;
        let member_at = |address: u64| {
            let header = (address < end).then(|| header_at(address))??;
            let addresses = address..address.checked_add(size_in(&header, Self::FILE_SIZE)?)?;
            Some(Member { addresses, bytes: OnceCell::new() })
        };
        let members = std::iter::successors(member_at(address), |it| member_at(it.addresses.end));
        Some(Self { read, start, end, files: members.take(MAX_FILES).collect(), max_held_bytes })
    }

    /// The wanted methods' bytecode, in address order, of the files that start by `last_start`.
    fn methods(mut self, last_start: u64, is_wanted: impl Fn(u64, u64) -> bool) -> Vec<Symbol> {
        let mut found = Vec::new();
        let mut name_bytes = 0;
        while let Some(file) = self.files.first().filter(|it| it.addresses.start <= last_start) {
            let dex = Dex { container: &self, header: self.bytes_of(file) };
            // Classes that all point to one long list would else take quadratic time.
            let mut steps = 0..dex.header.len();
            dex.each_method(&mut steps, |method, code| {
                let address = self.start.checked_add(code as u64 + 16)?;
                let length = 2 * self.bytes_from(code)?.u32_at(12)? as u64;
                if is_wanted(address, length) {
                    let name = dex.method_name(method)?;
                    name_bytes += name.len() + size_of::<Symbol>();
                    found.push(Symbol { address, length, name });
                }
                (name_bytes < MAX_ALL_NAME_BYTES).then_some(())
            });
            self.files.remove(0);
        }
        found.sort_by_key(|method| method.address);
        found.dedup_by_key(|method| method.address);
        found
    }

    /// From an offset to the end of the file that it lies in.
    fn bytes_from(&self, offset: usize) -> Option<&[u8]> {
        let address = self.start.checked_add(offset as u64)?;
        let file = self.files.get(self.files.partition_point(|it| it.addresses.end <= address))?;
        self.bytes_of(file).get(address.checked_sub(file.addresses.start)? as usize..)
    }

    /// Empty if it cannot be read, or is too large.
    fn bytes_of<'b>(&self, file: &'b Member) -> &'b [u8] {
        file.bytes.get_or_init(|| {
            let held: usize = self.files.iter().filter_map(|it| it.bytes.get()).map(Vec::len).sum();
            let size = file.addresses.end - file.addresses.start;
            let fits = size <= MAX_DEX_BYTES && held as u64 + size <= self.max_held_bytes;
            fits.then(|| (self.read)(file.addresses.start, size)).flatten().unwrap_or_default()
        })
    }
}

struct Dex<'a> {
    container: &'a Container<'a>,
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
        self.container.bytes_from(self.header.u32_at(table + 4)? + row_bytes * index)
    }

    /// Gives the index and the code's offset of each that has code, until something is None.
    fn each_method(
        &self,
        steps: &mut impl Iterator,
        mut visit: impl FnMut(usize, usize) -> Option<()>,
    ) -> Option<()> {
        for class in 0..self.header.u32_at(Self::CLASSES)? {
            steps.next()?;
            let members = match self.row(Self::CLASSES, 32, class)?.u32_at(24)? {
                0 => continue,
                offset => self.container.bytes_from(offset)?,
            };
            let mut at = 0;
            let mut number = || steps.next().and(members.varint(&mut at)).map(|it| it as usize);
            let fields = number()? + number()?;
            let direct_and_virtual = [number()?, number()?];
            for _ in 0..2 * fields {
                number()?;
            }
            for count in direct_and_virtual {
                let mut method = 0;
                for _ in 0..count {
                    let step = number()?;
                    let _access = number()?;
                    let code = number()?;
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
        let string = self.container.bytes_from(self.row(Self::STRINGS, 4, index)?.u32_at(0)?)?;
        let mut after_length = 0;
        string.varint(&mut after_length)?;
        let rest = string.get(after_length..)?;
        rest[..rest.len().min(MAX_NAME_BYTES)].split(|&byte| byte == 0).next()
    }
}
