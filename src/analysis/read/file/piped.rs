//! perf's pipe format has no tables: records, anywhere among the others, say what they would.

use std::fs::File;
use std::ops::Range;

use super::header::{name_by_type, Header, MAX_EVENTS};
use super::stream::{kind, RawRecord, RecordStream};
use super::{feature, Attribute, Features, PartKind, StoredEvent};
use crate::analysis::read::{Flaw, Parsed, SampleFields};
use crate::sys::files::FileRange;

const UPDATE_OF_NAME: u64 = 2;

pub(super) fn read_header(file: &File, data: Range<u64>) -> Parsed<Header> {
    let mut stream =
        RecordStream::new(FileRange { file, at: data.start, end: data.end }, PartKind::Piped);
    // perf compresses only what the kernel wrote.
    stream.skips_compressed = true;
    let mut header =
        Header { events: Vec::new(), features: Features::default(), data, kind: PartKind::Piped };
    while let Some(record) = stream.next()? {
        let malformed = || Flaw::damaged(format!("a malformed record of type {}", record.kind));
        header.take(record).ok_or_else(malformed)?;
    }
    Ok(header)
}

impl Header {
    fn take(&mut self, record: RawRecord) -> Option<()> {
        let mut fields = SampleFields(record.body);
        match record.kind {
            kind::ATTRIBUTE => {
                let size = (SampleFields(record.body).u64()? >> 32).max(Attribute::SMALLEST_BYTES);
                let attribute = Attribute::parse(fields.bytes(size)?);
                (self.events.len() < MAX_EVENTS).then_some(())?;
                self.events.push(StoredEvent {
                    attribute,
                    ids: fields.words().collect(),
                    name: None,
                });
            }
            kind::EVENT_TYPE => name_by_type(&mut self.events, fields),
            kind::EVENT_UPDATE => {
                let what = fields.u64()?;
                let id = fields.u64()?;
                let event = self.events.iter_mut().find(|event| event.ids.first() == Some(&id));
                if let Some(event) = event.filter(|_| what == UPDATE_OF_NAME) {
                    event.name = Some(fields.text());
                }
            }
            kind::BUILD_ID => {
                let size = 8 + record.body.len() as u16;
                let head = [[0, 0], [0, 0], record.misc.to_le_bytes(), size.to_le_bytes()];
                let section = self.features.0.entry(feature::BUILD_IDS).or_default();
                section.extend(head.as_flattened().iter().chain(record.body));
            }
            kind::FEATURE => {
                let bit = fields.u64()? as u32;
                if feature::USED.contains(&bit) && bit != feature::FOLDER_FORMAT {
                    self.features.0.insert(bit, fields.0.to_vec());
                }
            }
            _ => {}
        }
        Some(())
    }
}
