//! The sections that describe a recording: its machine, build ids, events and embedded symbols.

use std::collections::HashMap;

use crate::analysis::binaries::BuildId;
use crate::analysis::read::SampleFields;

/// Their bits in the header's mask.
pub mod feature {
    pub use crate::capture::format::feature::*;

    pub const HOST_NAME: u32 = 3;
    pub const FOLDER_FORMAT: u32 = 24;
    pub const OLDER_SYMBOLS: u32 = 128;

    /// The others can be large, and are not read.
    pub const USED: [u32; 10] = [
        BUILD_IDS,
        HOST_NAME,
        KERNEL_RELEASE,
        ARCHITECTURE,
        EVENT_NAMES,
        FOLDER_FORMAT,
        OLDER_SYMBOLS,
        METADATA,
        SYMBOLS,
        MANIFEST,
    ];
}

#[derive(Default)]
pub struct Features(pub(super) HashMap<u32, Vec<u8>>);

pub struct EventName {
    pub name: String,
    pub first_id: Option<u64>,
}

impl Features {
    pub fn get(&self, bit: u32) -> Option<&[u8]> {
        self.0.get(&bit).map(Vec::as_slice)
    }

    /// Captures are written as simpleperf writes.
    pub fn are_simpleperfs(&self) -> bool {
        [feature::METADATA, feature::SYMBOLS, feature::OLDER_SYMBOLS]
            .iter()
            .any(|it| self.0.contains_key(it))
    }

    pub fn text(&self, bit: u32) -> Option<String> {
        counted_text(&mut SampleFields(self.get(bit)?))
    }

    /// One of simpleperf's keys.
    pub fn metadata(&self, key: &str) -> Option<&str> {
        let mut words = self.get(feature::METADATA)?.split(|&byte| byte == 0);
        let mut pairs = std::iter::from_fn(|| words.next().zip(words.next()));
        std::str::from_utf8(pairs.find(|(found, _)| *found == key.as_bytes())?.1).ok()
    }

    /// Each with its image's path.
    pub fn build_ids(&self) -> impl Iterator<Item = (&[u8], Option<BuildId>)> {
        const HAS_LENGTH: u32 = 1 << 15;
        let mut section = SampleFields(self.get(feature::BUILD_IDS).unwrap_or_default());
        std::iter::from_fn(move || {
            let _kind = section.u32()?;
            let misc_and_size = section.u32()?;
            let mut entry =
                SampleFields(section.bytes(u64::from(misc_and_size >> 16).checked_sub(8)?)?);
            let _pid = entry.u32()?;
            let id = entry.bytes(24)?;
            let length = match misc_and_size & HAS_LENGTH {
                0 => {
                    4 * (id[..20].chunks(4).rposition(|it| it != [0; 4]).map_or(0, |last| last + 1))
                }
                _ => usize::from(id[20]).min(20),
            };
            Some((entry.string(), BuildId::new(&id[..length])))
        })
    }

    /// None if the section is damaged.
    pub fn event_names(&self) -> Option<Vec<EventName>> {
        let Some(section) = self.get(feature::EVENT_NAMES) else { return Some(Vec::new()) };
        let mut fields = SampleFields(section);
        let events = fields.u32()?;
        let attribute_bytes = fields.u32()?;
        let mut next = || {
            fields.bytes(attribute_bytes.into())?;
            let ids = fields.u32()?;
            let name = counted_text(&mut fields)?;
            let first_id = SampleFields(fields.bytes(8 * u64::from(ids))?).u64();
            Some(EventName { name, first_id })
        };
        (0..events).map(|_| next()).collect()
    }
}

fn counted_text(fields: &mut SampleFields) -> Option<String> {
    let length = fields.u32()?;
    Some(SampleFields(fields.bytes(length.into())?).text())
}
