//! The records of one part of a file, as they are stored, unpacked where `-z` compressed them.

use std::io::Read;

use zstd::stream::raw::{Decoder, Operation};

use super::PartKind;
use crate::analysis::read::{Flaw, Parsed, SampleFields};
use crate::model::{KB, MB};
use crate::sys::files::FileRange;

/// The types of record that are read.
pub mod kind {
    pub const MMAP: u32 = 1;
    pub const LOST: u32 = 2;
    pub const COMM: u32 = 3;
    pub const FORK: u32 = 7;
    pub const SAMPLE: u32 = 9;
    pub const MMAP2: u32 = 10;
    pub const LOST_SAMPLES: u32 = 13;
    /// From here on they are a recorder's own, and not the kernel's.
    pub const ATTRIBUTE: u32 = 64;
    pub const EVENT_TYPE: u32 = 65;
    pub const TRACING_DATA: u32 = 66;
    pub const BUILD_ID: u32 = 67;
    pub const FINISHED_ROUND: u32 = 68;
    pub const AUXTRACE: u32 = 71;
    pub const EVENT_UPDATE: u32 = 78;
    pub const FEATURE: u32 = 80;
    pub const COMPRESSED: u32 = 81;
    pub const PADDED_COMPRESSED: u32 = 83;
    pub const SIMPLEPERF_EVENT_ID: u32 = 32_774;
}

const HEADER_BYTES: usize = 8;
const BLOCK_BYTES: usize = 64 * KB as usize;
/// Records may unpack to this much, and then to so many times their packed size. Copies of one
/// stack pack to about a five-hundredth.
const FREELY_UNPACKED_BYTES: u64 = 256 * MB;
const MAX_RATIO: u64 = 2000;

#[derive(Clone, Copy)]
pub struct RawRecord<'a> {
    pub kind: u32,
    pub misc: u16,
    pub body: &'a [u8],
}

/// Bytes that have come, of which those before `at` have been taken.
#[derive(Default)]
struct Buffer {
    bytes: Vec<u8>,
    at: usize,
    end: usize,
}

impl Buffer {
    fn rest(&self) -> &[u8] {
        &self.bytes[self.at..self.end]
    }

    /// The next record's type, if all of it has come.
    fn peek(&self) -> Parsed<Option<u32>> {
        let Some(header) = SampleFields(self.rest()).u64() else { return Ok(None) };
        match (header >> 48) as usize {
            size @ ..HEADER_BYTES => Err(Flaw::damaged(format!("a record of {size} bytes"))),
            size => Ok((size <= self.rest().len()).then_some(header as u32)),
        }
    }

    /// For a record that `peek` has found.
    fn take(&mut self) -> RawRecord<'_> {
        let start = self.at;
        let header = SampleFields(self.rest()).u64().unwrap_or_default();
        self.at += (header >> 48) as usize;
        let body = &self.bytes[start + HEADER_BYTES..self.at];
        RawRecord { kind: header as u32, misc: (header >> 32) as u16, body }
    }

    /// `fill` says how much of the room it has used.
    fn refill(&mut self, fill: impl FnOnce(&mut [u8]) -> Parsed<usize>) -> Parsed<usize> {
        self.bytes.copy_within(self.at..self.end, 0);
        self.end -= std::mem::take(&mut self.at);
        self.bytes.resize(self.bytes.len().max(self.end + BLOCK_BYTES), 0);
        fill(&mut self.bytes[self.end..]).inspect(|added| self.end += added)
    }
}

/// All of a part's compressed records make one stream, and a record in it may span two of them.
struct Unpacker {
    decoder: Decoder<'static>,
    packed: Vec<u8>,
    taken: usize,
    allowance: u64,
}

impl Unpacker {
    fn unpack(&mut self, room: &mut [u8]) -> Parsed<usize> {
        loop {
            let step = self.decoder.run_on_buffers(&self.packed[self.taken..], room);
            let step =
                step.map_err(|cause| Flaw::damaged(format!("its compressed records: {cause}")))?;
            self.taken += step.bytes_read;
            self.allowance =
                self.allowance.checked_sub(step.bytes_written as u64).ok_or_else(|| {
                    Flaw::Unsupported(format!(
                    "unpacks to over {MAX_RATIO} times its size, which no recording does; record \
                     without -z"
                ))
                })?;
            if step.bytes_written > 0 || step.bytes_read == 0 {
                return Ok(step.bytes_written);
            }
        }
    }
}

pub struct RecordStream<'a> {
    source: FileRange<'a>,
    pub(super) kind: PartKind,
    pub skips_compressed: bool,
    stored: Buffer,
    unpacked: Buffer,
    unpacker: Option<Unpacker>,
    /// Whether the unpacker may have more to give.
    is_unpacking: bool,
}

impl<'a> RecordStream<'a> {
    pub(super) fn new(source: FileRange<'a>, kind: PartKind) -> Self {
        Self {
            source,
            kind,
            skips_compressed: false,
            stored: Buffer::default(),
            unpacked: Buffer::default(),
            unpacker: None,
            is_unpacking: false,
        }
    }

    /// The stored bytes that have not been read.
    pub fn bytes_left(&self) -> u64 {
        self.source.end.saturating_sub(self.source.at)
    }

    pub fn next(&mut self) -> Parsed<Option<RawRecord<'_>>> {
        loop {
            if self.is_unpacking && self.has_unpacked_record()? {
                return Ok(Some(self.unpacked.take()));
            }
            match self.stored.peek()? {
                Some(kind::COMPRESSED | kind::PADDED_COMPRESSED) => self.start_unpacking()?,
                Some(kind::AUXTRACE) => self.skip_with_payload()?,
                // In a file it is simpleperf's, which holds its own data.
                Some(kind::TRACING_DATA) if self.kind == PartKind::Piped => {
                    self.skip_with_payload()?
                }
                Some(_) => return Ok(Some(self.stored.take())),
                None if self.stored.refill(|room| Ok(self.source.read(room)?))? > 0 => {}
                None if self.stored.rest().is_empty() && self.bytes_left() == 0 => return Ok(None),
                None => return Err(self.overrun()),
            }
        }
    }

    fn overrun(&self) -> Flaw {
        match self.kind {
            PartKind::Section => Flaw::damaged("a record runs past the end of the data"),
            _ => Flaw::Cut,
        }
    }

    fn has_unpacked_record(&mut self) -> Parsed<bool> {
        while self.is_unpacking && self.unpacked.peek()?.is_none() {
            let Some(unpacker) = &mut self.unpacker else { return Ok(false) };
            self.is_unpacking = self.unpacked.refill(|room| unpacker.unpack(room))? > 0;
        }
        Ok(self.is_unpacking)
    }

    fn start_unpacking(&mut self) -> Parsed<()> {
        let record = self.stored.take();
        let mut fields = SampleFields(record.body);
        let packed = match record.kind {
            _ if self.skips_compressed => return Ok(()),
            kind::PADDED_COMPRESSED => fields.u64().and_then(|length| fields.bytes(length)),
            _ => Some(record.body),
        };
        let packed = packed.ok_or(Flaw::damaged("a malformed compressed record"))?.to_vec();
        let (decoder, allowance) = match self.unpacker.take() {
            Some(last) => (last.decoder, last.allowance),
            None => (Decoder::new()?, FREELY_UNPACKED_BYTES),
        };
        let allowance = allowance.saturating_add(MAX_RATIO * packed.len() as u64);
        self.unpacker = Some(Unpacker { decoder, packed, taken: 0, allowance });
        self.is_unpacking = true;
        Ok(())
    }

    /// Their data follows them, outside their own size.
    fn skip_with_payload(&mut self) -> Parsed<()> {
        let record = self.stored.take();
        let mut fields = SampleFields(record.body);
        let length = match record.kind {
            kind::AUXTRACE => fields.u64(),
            _ => fields.u32().map(|length| u64::from(length).next_multiple_of(8)),
        };
        let buffered = self.stored.rest().len() as u64;
        let length = length.filter(|&length| length <= buffered + self.bytes_left());
        let length = length.ok_or_else(|| self.overrun())?;
        self.stored.at += length.min(buffered) as usize;
        self.source.at += length.saturating_sub(buffered);
        Ok(())
    }
}
