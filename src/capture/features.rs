//! The feature sections that follow the data: build ids, sampled symbols, and the manifest.

use super::format::feature;
use super::records::{event_id, Form, Put};
use super::{EventInfo, Names};
use crate::model::proto::manifest::Manifest;
use crate::model::SECOND;
use crate::sys::perf::Attr;
use protobuf::Message;
use std::io;

pub(super) const STRING_UNIT: usize = 64;

impl Names {
    /// The most that all the sections can take, with every name.
    pub fn section_bytes(&self, events: &[EventInfo], manifest: &Manifest) -> u64 {
        let names: usize =
            self.entries.iter().map(|entry| entry.build_id.len() + entry.symbols.len()).sum();
        (2048 + 512 * events.len() + names) as u64 + manifest.compute_size()
    }

    /// The sections, in ascending order of their bits. Names are left out to keep within `room`.
    pub(super) fn sections(
        &self,
        events: &[EventInfo],
        manifest: &mut Manifest,
        room: u64,
    ) -> io::Result<Vec<(u32, Vec<u8>)>> {
        let mut room = room.saturating_sub(Self::default().section_bytes(events, manifest));
        let mut build_ids = Vec::new();
        let mut symbols = Vec::new();
        let mut incomplete = self.incomplete;
        for image in &self.entries {
            for (section, entry) in
                [(&mut build_ids, &image.build_id), (&mut symbols, &image.symbols)]
            {
                match room.checked_sub(entry.len() as u64) {
                    Some(rest) => {
                        section.extend_from_slice(entry);
                        room = rest;
                    }
                    None => incomplete = true,
                }
            }
        }
        if incomplete {
            let note = "Some frames have no names, for want of room. Record for less time, or \
                        raise the size limit.";
            manifest.notes.push(note.into());
        }
        let mut command_line = Vec::new();
        command_line.u32(1);
        command_line.extend(string("profilerd"));
        let mut sections = vec![
            (feature::BUILD_IDS, build_ids),
            (feature::KERNEL_RELEASE, string(manifest.device.kernel_release())),
            (feature::ARCHITECTURE, string(manifest.device.architecture())),
            (feature::COMMAND_LINE, command_line),
            (feature::EVENT_NAMES, event_names(events)),
            (feature::METADATA, metadata(events, manifest)),
            (feature::SYMBOLS, symbols),
            (feature::MANIFEST, manifest.write_to_bytes()?),
        ];
        sections.retain(|(_, bytes)| !bytes.is_empty());
        Ok(sections)
    }
}

fn string(text: &str) -> Vec<u8> {
    let mut bytes = Vec::new();
    bytes.u32((text.len() + 1).next_multiple_of(STRING_UNIT) as u32);
    bytes.padded(text.as_bytes(), STRING_UNIT);
    bytes
}

fn event_names(events: &[EventInfo]) -> Vec<u8> {
    let mut section = Vec::new();
    section.u32(events.len() as u32);
    section.u32(Attr::BYTES as u32);
    for (index, event) in events.iter().enumerate() {
        section.extend(event.stored_attr(Form::of(events.len())));
        section.u32(1);
        section.extend(string(&event.name));
        section.u64(event_id(index));
    }
    section
}

fn metadata(events: &[EventInfo], manifest: &Manifest) -> Vec<u8> {
    let describe =
        |event: &EventInfo| format!("{},{},{}", event.name, event.attr.kind, event.attr.config);
    let pairs = [
        ("event_type_info", events.iter().map(describe).collect::<Vec<_>>().join("\n")),
        ("clockid", "monotonic".into()),
        ("timestamp", (manifest.start.realtime_ns() / SECOND).to_string()),
        ("system_wide_collection", manifest.target.is_none().to_string()),
        ("trace_offcpu", "false".into()),
        ("kernel_version", manifest.device.kernel_release().into()),
        ("android_build_fingerprint", manifest.device.build_fingerprint().into()),
    ];
    let mut section = Vec::new();
    // simpleperf refuses a file with an empty value.
    for (key, value) in pairs.iter().filter(|(_, value)| !value.is_empty()) {
        section.padded(key.as_bytes(), 1);
        section.padded(value.as_bytes(), 1);
    }
    section
}
