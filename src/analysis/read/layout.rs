//! Checks every size in a perf.data before `linux-perf-data` sees it. That crate allocates
//! whatever a file asks for, and a failed allocation aborts.

use std::fs::File;
use std::io::{BufReader, Read, Seek};
use std::os::unix::fs::FileExt;

use linux_perf_data::UserRecordType;

use super::{Flaw, Parsed, SampleFields};
use crate::capture::format::{feature, HEADER_BYTES, MAGIC};

const PIPE_HEADER_BYTES: u64 = 16;
const SECTION_BYTES: u64 = 16;
const SMALLEST_ATTRIBUTE_BYTES: u64 = 64;
const RECORD_HEADER_BYTES: u64 = 8;
const READ_FORMAT_OFFSET: usize = 32;

/// What the crate drops of an attribute entry.
pub struct EventEntry {
    pub ids: Vec<u64>,
    pub read_format: u64,
}

#[derive(Clone, Copy)]
struct FileSection {
    offset: u64,
    size: u64,
}

struct FileBytes<'a> {
    file: &'a File,
    length: u64,
}

impl FileBytes<'_> {
    fn within(&self, section: FileSection) -> Parsed<FileSection> {
        let fits = section.offset.checked_add(section.size).is_some_and(|end| end <= self.length);
        fits.then_some(section).ok_or(Flaw::Cut)
    }

    fn section(&self, fields: &mut SampleFields) -> Parsed<FileSection> {
        let (offset, size) = fields.u64().zip(fields.u64()).ok_or(Flaw::Cut)?;
        self.within(FileSection { offset, size })
    }

    /// Sections do not overlap, so theirs is no more memory than the file's length.
    fn claim(&self, claimed: &mut u64, section: FileSection) -> Parsed<FileSection> {
        *claimed += section.size;
        (*claimed <= self.length).then_some(section).ok_or(Flaw::damaged("its sections overlap"))
    }

    fn read(&self, section: FileSection) -> Parsed<Vec<u8>> {
        let mut bytes = vec![0; self.within(section)?.size as usize];
        self.file.read_exact_at(&mut bytes, section.offset)?;
        Ok(bytes)
    }
}

/// Leaves the reader at the start.
pub(super) fn check(reader: &mut BufReader<File>) -> Parsed<Vec<EventEntry>> {
    let source = FileBytes { file: reader.get_ref(), length: reader.get_ref().metadata()?.len() };
    let header = source.read(FileSection { offset: 0, size: HEADER_BYTES.min(source.length) })?;
    let mut header = SampleFields(&header);
    if header.bytes(8) != Some(MAGIC) {
        return Err(Flaw::Foreign);
    }
    match header.u64().ok_or(Flaw::Cut)? {
        HEADER_BYTES => {}
        PIPE_HEADER_BYTES => {
            let why = "is in perf's pipe format; record to a file, with -o FILE";
            return Err(Flaw::Unsupported(why.into()));
        }
        size => return Err(Flaw::damaged(format!("a header of {size} bytes"))),
    }
    let entry_bytes = header.u64().ok_or(Flaw::Cut)?;
    let attributes = source.section(&mut header)?;
    let data = source.section(&mut header)?;
    if source.section(&mut header)?.size != 0 {
        return Err(Flaw::damaged("it has an event type table, which no recorder writes now"));
    }
    let mask = header.bytes(32).ok_or(Flaw::Cut)?;
    let features: Vec<u32> =
        (0..256).filter(|bit| mask[*bit as usize / 8] >> (bit % 8) & 1 != 0).collect();
    // perf and simpleperf fill in the size last.
    if data.size == 0 && !features.contains(&feature::MANIFEST) {
        return Err(Flaw::Cut);
    }

    let mut claimed = 0;
    let size = features.len() as u64 * SECTION_BYTES;
    let table = source.read(FileSection { offset: data.offset + data.size, size })?;
    let mut table = SampleFields(&table);
    for bit in features {
        let section = source.claim(&mut claimed, source.section(&mut table)?)?;
        if bit == feature::EVENT_NAMES {
            check_event_names(SampleFields(&source.read(section)?))
                .ok_or(Flaw::damaged("its event descriptions"))?;
        }
    }

    if !(SMALLEST_ATTRIBUTE_BYTES + SECTION_BYTES..=attributes.size).contains(&entry_bytes) {
        return Err(Flaw::damaged("it describes no event"));
    }
    let mut events = Vec::new();
    for entry in source.read(attributes)?.chunks_exact(entry_bytes as usize) {
        let ids =
            source.section(&mut SampleFields(&entry[entry.len() - SECTION_BYTES as usize..]))?;
        let ids = source.read(source.claim(&mut claimed, ids)?)?;
        let mut ids = SampleFields(&ids);
        let read_format = SampleFields(&entry[READ_FORMAT_OFFSET..]).u64().unwrap_or(0);
        events.push(EventEntry { ids: std::iter::from_fn(|| ids.u64()).collect(), read_format });
    }

    check_records(reader, data)?;
    reader.rewind()?;
    Ok(events)
}

fn check_event_names(mut fields: SampleFields) -> Option<()> {
    let events = fields.u32()?;
    let attribute_bytes = fields.u32()?;
    for _ in 0..events {
        fields.bytes(attribute_bytes.into())?;
        let ids = fields.u32()?;
        let name_bytes = fields.u32()?;
        fields.bytes(u64::from(name_bytes) + u64::from(ids) * 8)?;
    }
    Some(())
}

/// The records must fill their section exactly.
fn check_records(reader: &mut BufReader<File>, data: FileSection) -> Parsed<()> {
    let is = |kind: u32, wanted: UserRecordType| kind == wanted.record_type().0;
    reader.seek(std::io::SeekFrom::Start(data.offset))?;
    let mut left = data.size;
    while left > 0 {
        let mut word = [0; 8];
        reader.read_exact(&mut word)?;
        let header = u64::from_le_bytes(word);
        let kind = header as u32;
        let mut size = header >> 48;
        let mut consumed = RECORD_HEADER_BYTES;
        if is(kind, UserRecordType::PERF_COMPRESSED) || is(kind, UserRecordType::PERF_COMPRESSED2) {
            return Err(Flaw::Unsupported("has compressed records; record without -z".into()));
        }
        let mut sound = size >= RECORD_HEADER_BYTES;
        if is(kind, UserRecordType::PERF_AUXTRACE) {
            // Its trace follows it, outside its own size.
            reader.read_exact(&mut word)?;
            consumed += 8;
            sound = size >= consumed;
            size = size.saturating_add(u64::from_le_bytes(word));
        } else if is(kind, UserRecordType::PERF_FINISHED_ROUND) {
            // The crate would take a body for the next record.
            sound = size == RECORD_HEADER_BYTES;
        }
        if !sound || size > left {
            let offset = data.offset + data.size - left;
            return Err(Flaw::damaged(format!("a record of {size} bytes at offset {offset}")));
        }
        reader.seek_relative((size - consumed) as i64)?;
        left -= size;
    }
    Ok(())
}
