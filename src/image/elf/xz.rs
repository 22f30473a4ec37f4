//! Reads parts of an xz stream. Android writes MiniDebugInfo in small blocks, and only those that
//! hold what is asked for are unpacked.

use crate::image::fields::Fields;
use crate::model::{lock, KB, MB};
use lzma_rust2::Lzma2Reader;
use std::io::Read;
use std::ops::Range;
use std::sync::Mutex;

/// xz's own default is one block for the whole file.
const MAX_BLOCK_BYTES: u64 = 32 * MB;
const MAX_BLOCKS: u64 = 1 << 15;
/// Beside the newest block, whatever its size.
const CACHE_BYTES: usize = 256 * KB as usize;
const HEADER_BYTES: usize = 12;
const LZMA2: u64 = 0x21;

struct Block {
    packed: Range<usize>,
    plain: Range<u64>,
}

pub struct Xz {
    packed: Vec<u8>,
    blocks: Vec<Block>,
    work: Mutex<XzWork>,
}

struct XzWork {
    /// Blocks by their numbers, oldest first.
    cache: Vec<(usize, Vec<u8>)>,
    /// How much more may be unpacked. Honest tables need each block about once.
    allowance: u64,
}

impl Xz {
    /// None if it is damaged, or holds more than `max_bytes`.
    pub fn open(packed: Vec<u8>, max_bytes: u64) -> Option<Self> {
        let footer = packed.iter().rposition(|&byte| byte != 0)?.checked_sub(HEADER_BYTES - 1)?;
        (packed.starts_with(b"\xfd7zXZ\0") && packed[footer + 10..].starts_with(b"YZ"))
            .then_some(())?;
        let mut at = footer.checked_sub(4 * (packed.u32_at(footer + 4)? + 1))? + 1;
        let count = packed.varint(&mut at).filter(|&count| count <= MAX_BLOCKS)?;
        let mut blocks = Vec::new();
        let mut from = HEADER_BYTES;
        let mut size = 0;
        for _ in 0..count {
            let packed_bytes = packed.varint(&mut at)? as usize;
            let bytes = packed.varint(&mut at).filter(|&bytes| bytes <= MAX_BLOCK_BYTES)?;
            blocks.push(Block { packed: from..from + packed_bytes, plain: size..size + bytes });
            from += packed_bytes.next_multiple_of(4);
            size += bytes;
        }
        let work = Mutex::new(XzWork { cache: Vec::new(), allowance: 4 * size });
        (size <= max_bytes).then_some(Self { packed, blocks, work })
    }

    pub fn size(&self) -> u64 {
        self.blocks.last().map_or(0, |last| last.plain.end)
    }

    pub fn read(&self, start: u64, end: u64) -> Option<Vec<u8>> {
        let mut bytes = Vec::with_capacity((end - start) as usize);
        let mut work = lock(&self.work);
        let first = self.blocks.partition_point(|block| block.plain.end <= start);
        let blocks = (first..).zip(&self.blocks[first..]);
        for (number, block) in blocks.take_while(|(_, block)| block.plain.start < end) {
            let Range { start: from, end: to } = block.plain;
            let wanted = start.saturating_sub(from) as usize..(end.min(to) - from) as usize;
            if let Some((_, plain)) = work.cache.iter().find(|(cached, _)| *cached == number) {
                bytes.extend_from_slice(&plain[wanted]);
                continue;
            }
            work.allowance = work.allowance.checked_sub(to - from)?;
            let held = |cache: &[(_, Vec<u8>)]| cache.iter().map(|it| it.1.len()).sum::<usize>();
            while work.cache.len() > 16 || held(&work.cache) > CACHE_BYTES {
                work.cache.remove(0);
            }
            let plain = unpack(self.packed.get(block.packed.clone())?, to - from)?;
            bytes.extend_from_slice(&plain[wanted]);
            work.cache.push((number, plain));
        }
        Some(bytes)
    }
}

/// The block's checksum is not verified: its reader trusts none of the bytes anyway.
fn unpack(block: &[u8], bytes: u64) -> Option<Vec<u8>> {
    let (header, data) = block.split_at_checked(4 * (usize::from(*block.first()?) + 1))?;
    let flags = header[1];
    let mut at = 2;
    // Two sizes may come before the filters, of which LZMA2 must be the only one.
    for _ in 0..(flags >> 6).count_ones() {
        header.varint(&mut at)?;
    }
    (flags & 3 == 0 && header.varint(&mut at)? == LZMA2).then_some(())?;
    let order = header.get(at + 1)? & 0x3f;
    let dictionary = (u64::from(2 | (order & 1)) << (order / 2 + 11)).min(bytes).max(4 * KB);
    let mut plain = vec![0; bytes as usize];
    Lzma2Reader::new(data, dictionary as u32, None).read_exact(&mut plain).ok().map(|()| plain)
}
