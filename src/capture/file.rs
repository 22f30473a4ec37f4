//! Where things are in a capture: the header, the events, the data, then the feature sections.

use super::format::{feature, HEADER_BYTES, MAGIC};
use super::records::{event_id, Form, Put};
use super::Names;
use crate::model::proto::manifest::Manifest;
use crate::sys::perf::{flag, Attr, TYPE_RAW, TYPE_TRACEPOINT};
use protobuf::Message;
use std::fs::File;
use std::io::{self, BufReader, Read, Seek, SeekFrom};
use std::os::unix::fs::FileExt;

const ATTR_ENTRY_BYTES: u64 = Attr::BYTES as u64 + 16;
/// Offsets in the header.
const DATA_PLACE: usize = 40;
const FEATURE_MASK: usize = 72;
const MAX_MANIFEST_BYTES: u64 = 4 << 20;
/// Its number in proto/manifest.proto.
const TIMELINE_FIELD: u64 = 22;

#[derive(Clone)]
pub struct EventInfo {
    pub name: String,
    pub attr: Attr,
}

impl EventInfo {
    /// Describes the records as they are stored, with their stacks unwound.
    pub(super) fn stored_attr(&self, form: Form) -> [u8; Attr::BYTES] {
        let flags = self.attr.flags & (flag::FREQ | flag::EXCLUDE_KERNEL | flag::EXCLUDE_USER)
            | flag::MMAP
            | flag::MMAP2
            | flag::COMM;
        let Attr { kind, config, period_or_frequency, .. } = self.attr;
        // perf refuses a file that has a tracepoint and lacks its format. The name still says what
        // it is.
        let kind = if kind == TYPE_TRACEPOINT { TYPE_RAW } else { kind };
        Attr {
            kind,
            config,
            period_or_frequency,
            sample_type: form.sample_type(),
            flags,
            ..Attr::default()
        }
        .to_bytes(0)
    }
}

#[derive(Clone)]
pub struct Layout {
    pub events: Vec<EventInfo>,
}

impl Layout {
    fn attrs_start(&self) -> u64 {
        HEADER_BYTES + 8 * self.events.len() as u64
    }

    pub fn data_start(&self) -> u64 {
        self.attrs_start() + ATTR_ENTRY_BYTES * self.events.len() as u64
    }

    /// All that comes before the data.
    pub fn head(&self, data_end: u64, features: impl Iterator<Item = u32>) -> Vec<u8> {
        let attrs = self.attrs_start();
        let data = self.data_start();
        let mut head = MAGIC.to_vec();
        for word in [HEADER_BYTES, ATTR_ENTRY_BYTES, attrs, data - attrs, data, data_end - data] {
            head.u64(word);
        }
        // The rest is the place of a section that perf no longer uses, and the feature mask.
        head.resize(HEADER_BYTES as usize, 0);
        features.for_each(|bit| head[FEATURE_MASK + bit as usize / 8] |= 1 << (bit % 8));
        (0..self.events.len()).for_each(|index| head.u64(event_id(index)));
        for (index, event) in self.events.iter().enumerate() {
            head.extend(event.stored_attr(Form::of(self.events.len())));
            head.u64(HEADER_BYTES + 8 * index as u64);
            head.u64(8);
        }
        head
    }

    /// Completes a file whose data has been written, within `max_bytes`, and returns its length.
    pub fn finish(
        &self,
        file: &File,
        data_end: u64,
        names: &Names,
        manifest: &mut Manifest,
        max_bytes: u64,
    ) -> io::Result<u64> {
        // Both perf and simpleperf refuse a file with no data at all.
        let mut tail = Vec::new();
        super::records::finished_round(&mut tail);
        let table = data_end + tail.len() as u64;
        let sections =
            names.sections(&self.events, manifest, max_bytes.saturating_sub(data_end))?;
        let mut end = table + 16 * sections.len() as u64;
        for (_, bytes) in &sections {
            tail.u64(end);
            tail.u64(bytes.len() as u64);
            end += bytes.len() as u64;
        }
        sections.iter().for_each(|(_, bytes)| tail.extend_from_slice(bytes));
        file.write_all_at(&tail, data_end)?;
        file.write_all_at(&self.head(table, sections.iter().map(|&(bit, _)| bit)), 0)?;
        // Also frees the blocks that were set aside and not needed.
        file.set_len(end).map(|()| end)
    }
}

/// All of it but the timeline. None unless the file is a whole capture.
pub fn read_manifest(file: &File) -> Option<Manifest> {
    let read = |offset, length: u64| {
        let mut bytes = vec![0; length as usize];
        file.read_exact_at(&mut bytes, offset).ok().map(|()| bytes)
    };
    let word =
        |bytes: &[u8], at: usize| bytes.get(at..)?.first_chunk().copied().map(u64::from_le_bytes);
    let head = read(0, HEADER_BYTES).filter(|head| head.starts_with(MAGIC))?;
    let has = |bit: u32| (head[FEATURE_MASK + bit as usize / 8] >> (bit % 8)) & 1 == 1;
    let index =
        has(feature::MANIFEST).then(|| (0..feature::MANIFEST).filter(|&bit| has(bit)).count())?;
    let table = word(&head, DATA_PLACE)?.checked_add(word(&head, DATA_PLACE + 8)?)?;
    let place = read(table.checked_add(16 * index as u64)?, 16)?;
    let length = word(&place, 8).filter(|&length| length <= MAX_MANIFEST_BYTES)?;
    let start = word(&place, 0)?;
    start.checked_add(length).filter(|&end| file.metadata().is_ok_and(|file| end <= file.len()))?;
    let mut input = BufReader::new(file);
    input.seek(SeekFrom::Start(start)).ok()?;
    Manifest::parse_from_bytes(&without_timeline(input.take(length))?).ok()
}

/// Copies a manifest field by field. The timeline is nearly all of one, so it is not even read.
fn without_timeline(mut input: io::Take<BufReader<&File>>) -> Option<Vec<u8>> {
    fn varint(input: &mut impl Read, kept: &mut Vec<u8>) -> Option<u64> {
        let mut value = 0;
        let mut byte = [0];
        (0..64).step_by(7).find_map(|shift| {
            input.read_exact(&mut byte).ok()?;
            kept.push(byte[0]);
            value |= u64::from(byte[0] & 0x7f) << shift;
            (byte[0] < 0x80).then_some(value)
        })
    }
    let mut kept = Vec::new();
    while input.limit() > 0 {
        let start = kept.len();
        let tag = varint(&mut input, &mut kept)?;
        let length = match tag & 7 {
            0 => varint(&mut input, &mut kept).map(|_| 0)?,
            1 => 8,
            2 => varint(&mut input, &mut kept)?,
            5 => 4,
            _ => return None,
        };
        let rest = input.limit().checked_sub(length)?;
        if tag >> 3 == TIMELINE_FIELD {
            kept.truncate(start);
            input.get_mut().seek_relative(length as i64).ok()?;
            input.set_limit(rest);
        } else {
            input.by_ref().take(length).read_to_end(&mut kept).ok()?;
        }
    }
    Some(kept)
}
