//! Reads what a file says before and after its records. Every size in it is checked against the
//! file's own before anything is allocated.

use std::fs::File;
use std::io::Read;
use std::ops::Range;

use super::{feature, has_magic, piped, Attribute, Features, PartKind, StoredEvent};
use crate::analysis::read::{summary, Flaw, Parsed, SampleFields};
use crate::capture::format::{HEADER_BYTES, SUMMARY_MAGIC};
use crate::sys::files::FileRange;

const PIPE_HEADER_BYTES: u64 = 16;
const SECTION_BYTES: u64 = 16;
const EVENT_TYPE_BYTES: usize = 72;
pub(super) const MAX_EVENTS: usize = 1 << 14;

pub(super) struct Header {
    pub events: Vec<StoredEvent>,
    pub features: Features,
    pub data: Range<u64>,
    pub kind: PartKind,
}

struct FileBytes<'a> {
    file: &'a File,
    length: u64,
    /// Sections do not overlap, so theirs is no more memory than the file's length.
    claimed: u64,
}

impl FileBytes<'_> {
    fn within(&self, offset: u64, size: u64) -> Parsed<Range<u64>> {
        let end = offset.checked_add(size).filter(|&end| end <= self.length);
        Ok(offset..end.ok_or(Flaw::Cut)?)
    }

    fn section(&self, fields: &mut SampleFields) -> Parsed<Range<u64>> {
        let (offset, size) = fields.u64().zip(fields.u64()).ok_or(Flaw::Cut)?;
        self.within(offset, size)
    }

    fn read(&mut self, Range { start, end }: Range<u64>) -> Parsed<Vec<u8>> {
        self.claimed += end - start;
        if self.claimed > self.length {
            return Err(Flaw::damaged("its sections overlap"));
        }
        let mut bytes = vec![0; (end - start) as usize];
        FileRange { file: self.file, at: start, end }.read_exact(&mut bytes)?;
        Ok(bytes)
    }
}

pub(super) fn read(file: &File, length: u64) -> Parsed<Header> {
    let mut source = FileBytes { file, length, claimed: 0 };
    let head = source.read(0..HEADER_BYTES.min(length))?;
    if head.starts_with(b"2ELIFREP") {
        return Err(Flaw::Unsupported("is from a big-endian machine; read it with perf".into()));
    } else if head.starts_with(SUMMARY_MAGIC) {
        return of_summary(file, length);
    } else if !has_magic(&head) {
        return Err(Flaw::Foreign);
    }
    let mut head = SampleFields(&head[8..]);
    match head.u64().ok_or(Flaw::Cut)? {
        HEADER_BYTES => {}
        PIPE_HEADER_BYTES => return piped::read_header(file, PIPE_HEADER_BYTES..length),
        size => return Err(Flaw::damaged(format!("a header of {size} bytes"))),
    }
    let entry_bytes = head.u64().ok_or(Flaw::Cut)?;
    let attributes = source.section(&mut head)?;
    let data = source.section(&mut head)?;
    let event_types = source.section(&mut head)?;
    let mask = head.bytes(32).ok_or(Flaw::Cut)?;
    let bits: Vec<u32> =
        (0..256).filter(|bit| mask[*bit as usize / 8] >> (bit % 8) & 1 != 0).collect();
    // perf and simpleperf fill in the size last.
    if data.is_empty() && !bits.contains(&feature::MANIFEST) {
        return Err(Flaw::Cut);
    }
    let features = read_features(&mut source, &bits, data.end)?;
    let mut events = read_events(&mut source, attributes, entry_bytes)?;
    for entry in source.read(event_types)?.chunks_exact(EVENT_TYPE_BYTES).take(MAX_EVENTS) {
        name_by_type(&mut events, SampleFields(entry));
    }
    Ok(Header { events, features, data, kind: PartKind::Section })
}

/// It has a manifest, and no records.
fn of_summary(file: &File, length: u64) -> Parsed<Header> {
    const MAX_BYTES: u64 = 1 << 20;
    if length > MAX_BYTES {
        return Err(Flaw::damaged("a summary of over 1 MB"));
    }
    let manifest =
        FileBytes { file, length, claimed: 0 }.read(SUMMARY_MAGIC.len() as u64..length)?;
    let event = |name: &str| StoredEvent {
        attribute: Attribute::parse(&[]),
        ids: Vec::new(),
        name: Some(name.into()),
    };
    Ok(Header {
        events: summary::EVENTS.map(event).into(),
        features: Features([(feature::MANIFEST, manifest)].into()),
        data: 0..0,
        kind: PartKind::Summary,
    })
}

fn read_features(source: &mut FileBytes, bits: &[u32], table_at: u64) -> Parsed<Features> {
    let table = source.read(source.within(table_at, bits.len() as u64 * SECTION_BYTES)?)?;
    let mut table = SampleFields(&table);
    let mut features = Features::default();
    for &bit in bits {
        let section = source.section(&mut table)?;
        if feature::USED.contains(&bit) {
            features.0.insert(bit, source.read(section)?);
        }
    }
    Ok(features)
}

fn read_events(
    source: &mut FileBytes,
    table: Range<u64>,
    entry_bytes: u64,
) -> Parsed<Vec<StoredEvent>> {
    if entry_bytes < Attribute::SMALLEST_BYTES + SECTION_BYTES {
        return Ok(Vec::new());
    } else if (table.end - table.start) / entry_bytes > MAX_EVENTS as u64 {
        return Err(Flaw::damaged(format!("it describes over {MAX_EVENTS} events")));
    }
    let mut events = Vec::new();
    for entry in source.read(table)?.chunks_exact(entry_bytes as usize) {
        let (attribute, ids) = entry.split_at(entry.len() - SECTION_BYTES as usize);
        let ids = source.read(source.section(&mut SampleFields(ids))?)?;
        let ids = SampleFields(&ids).words().collect();
        events.push(StoredEvent { attribute: Attribute::parse(attribute), ids, name: None });
    }
    Ok(events)
}

/// perf 3 listed the names by each event's `config`.
pub(super) fn name_by_type(events: &mut [StoredEvent], mut entry: SampleFields) {
    let config = entry.u64();
    let is_it =
        |event: &&mut StoredEvent| event.name.is_none() && Some(event.attribute.config) == config;
    if let Some(event) = events.iter_mut().find(is_it) {
        event.name = Some(entry.text()).filter(|name| !name.is_empty());
    }
}
