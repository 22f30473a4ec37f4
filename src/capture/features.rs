//! The feature sections that follow the data: build ids, sampled symbols, and the manifest.

use super::format::{feature, KERNEL_IMAGE, TRUNCATED};
use super::inventory::{sorted, SampledImage};
use super::records::{event_id, Form, Put};
use super::{EventInfo, Inventory};
use crate::image::{self, symbols_at, Elf, Images, KernelSymbols, Source, Symbol};
use crate::model::proto::manifest::Manifest;
use crate::model::proto::symbols::{ElfPlacement, ImageSymbols, NamedRange};
use crate::model::{Contents, Stack, SECOND};
use crate::sys::perf::record::MISC_USER;
use crate::sys::perf::Attr;
use protobuf::Message;
use std::io;
use std::sync::Arc;

const STRING_UNIT: usize = 64;

/// How an image's symbols count their addresses.
#[derive(Clone, Copy)]
enum Kind {
    Kernel,
    /// Its lowest executable address, and the file offset of that.
    Elf(u64, u64),
    PerfMap,
}

impl Kind {
    /// DEX files pass as this too, since Perfetto skips the kind that is meant for them.
    const BY_OFFSET: Self = Self::Elf(0, 0);
}

/// What holds the names of a sampled image.
pub(super) enum Found {
    Elf(Arc<Elf>),
    Bytecode(Source),
    Listed(Vec<Symbol>),
    /// An ELF file that is no longer there. A reader that has this build can still name it.
    Gone {
        build_id: Vec<u8>,
    },
}

impl Found {
    pub fn among(images: &Images, image: &SampledImage) -> Option<Self> {
        let SampledImage { pid, mapping, .. } = image;
        match mapping.file.contents {
            Contents::Bytecode => images.bytecode(*pid, mapping).map(Self::Bytecode),
            _ if mapping.file.is_generated() => {
                Some(Self::Listed(images.listed_symbols(*pid, &image.sorted_offsets())))
            }
            _ => images.open(*pid, mapping).map(Self::Elf),
        }
    }
}

pub(super) trait NameSource {
    /// In address order. The addresses are sorted too.
    fn kernel_symbols(&self, addresses: &[u64]) -> Vec<Symbol>;
    fn find(&self, image: &SampledImage) -> Option<Found>;
}

/// The names of a session that is still running.
struct Running<'a> {
    images: &'a Images,
    kernel: &'a KernelSymbols,
}

impl NameSource for Running<'_> {
    fn kernel_symbols(&self, addresses: &[u64]) -> Vec<Symbol> {
        self.kernel.symbols_at(addresses)
    }

    fn find(&self, image: &SampledImage) -> Option<Found> {
        Found::among(self.images, image)
    }
}

/// What names a capture's addresses.
#[derive(Default)]
pub struct Names {
    /// For each image, its build id record and its symbols. The most sampled come first.
    entries: Vec<(Vec<u8>, Vec<u8>)>,
    /// Whether some sampled addresses were never looked up.
    incomplete: bool,
}

impl Names {
    pub fn look_up(
        inventory: &Inventory,
        images: &Images,
        kernel: &KernelSymbols,
    ) -> io::Result<Self> {
        Self::look_up_in(inventory, &Running { images, kernel })
    }

    pub(super) fn look_up_in(inventory: &Inventory, source: &impl NameSource) -> io::Result<Self> {
        let marker = |address, name: &str| vec![Symbol { address, length: 8, name: name.into() }];
        let mut entries =
            vec![(Vec::new(), embed(TRUNCATED.as_bytes(), Kind::BY_OFFSET, marker(0, TRUNCATED))?)];
        if !inventory.kernel_addresses.is_empty() {
            let symbols = match inventory.kernel_addresses.contains(&Stack::HIDDEN_KERNEL) {
                true => marker(Stack::HIDDEN_KERNEL, "[kernel]"),
                false => source.kernel_symbols(&sorted(inventory.kernel_addresses.iter().copied())),
            };
            entries.push((Vec::new(), embed(KERNEL_IMAGE, Kind::Kernel, symbols)?));
        }
        let mut sampled: Vec<_> = inventory.images.iter().collect();
        sampled.sort_by_key(|image| std::cmp::Reverse(image.offsets.len()));
        for image in sampled {
            entries.push(entry(image, source)?);
        }
        Ok(Self { entries, incomplete: inventory.overflowed })
    }

    /// Each image's symbols, as a reader will find them.
    pub(super) fn symbols(&self) -> impl Iterator<Item = ImageSymbols> + '_ {
        let messages = self.entries.iter().filter_map(|(_, entry)| entry.get(size_of::<u32>()..));
        messages.filter_map(|message| ImageSymbols::parse_from_bytes(message).ok())
    }

    /// The most that all the sections can take, with every name.
    pub fn section_bytes(&self, events: &[EventInfo], manifest: &Manifest) -> u64 {
        let names: usize =
            self.entries.iter().map(|(build_id, symbols)| build_id.len() + symbols.len()).sum();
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
        let (mut build_ids, mut symbols, mut incomplete) =
            (Vec::new(), Vec::new(), self.incomplete);
        for (build_id, embedded) in &self.entries {
            for (section, entry) in [(&mut build_ids, build_id), (&mut symbols, embedded)] {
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

/// An image's build id record, and its sampled symbols. Either may be empty.
fn entry(image: &SampledImage, source: &impl NameSource) -> io::Result<(Vec<u8>, Vec<u8>)> {
    let unlinked = |kind, mut symbols: Vec<Symbol>| {
        symbols.sort_by_key(|symbol| symbol.address);
        let embedded = (!symbols.is_empty()).then(|| embed(&image.name, kind, symbols));
        Ok((Vec::new(), embedded.transpose()?.unwrap_or_default()))
    };
    if let Contents::Function(_) = image.mapping.file.contents {
        return unlinked(Kind::BY_OFFSET, image.functions.clone());
    }
    match source.find(image) {
        None => Ok(Default::default()),
        Some(Found::Bytecode(file)) => {
            unlinked(Kind::BY_OFFSET, image::methods_at(&file, &image.sorted_offsets()))
        }
        Some(Found::Listed(symbols)) => unlinked(Kind::PerfMap, symbols),
        Some(Found::Gone { build_id }) => Ok((build_id_record(&image.name, &build_id), Vec::new())),
        Some(Found::Elf(elf)) => {
            let addresses = image.offsets.iter().filter_map(|&at| elf.layout.address_of(at));
            let symbols = symbols_at(&elf, &sorted(addresses));
            let code = elf.layout.first().unwrap_or_default();
            let embedded = match elf.was_overwritten() {
                true => Vec::new(),
                false => embed(&image.name, Kind::Elf(code.address, code.offset), symbols)?,
            };
            Ok((build_id_record(&image.name, &elf.build_id), embedded))
        }
    }
}

fn embed(path: &[u8], kind: Kind, symbols: Vec<Symbol>) -> io::Result<Vec<u8>> {
    let (kind, code) = match kind {
        Kind::Kernel => (0, None),
        Kind::Elf(address, offset) => (2, Some((address, offset))),
        Kind::PerfMap => (4, None),
    };
    let range = |Symbol { address, length, name }| NamedRange {
        address: Some(address),
        length: Some(u32::try_from(length).unwrap_or(u32::MAX)),
        name: Some(name),
        ..Default::default()
    };
    let placement = |(_, offset)| ElfPlacement { code_offset: Some(offset), ..Default::default() };
    let image = ImageSymbols {
        path: Some(path.to_vec()),
        kind: Some(kind),
        code_address: Some(code.map_or(0, |(address, _)| address)),
        symbols: symbols.into_iter().map(range).collect(),
        elf: code.map(placement).into(),
        ..Default::default()
    };
    let mut entry = Vec::new();
    entry.u32(image.compute_size() as u32);
    image.write_to_vec(&mut entry)?;
    Ok(entry)
}

fn build_id_record(path: &[u8], build_id: &[u8]) -> Vec<u8> {
    const MISC_HAS_LENGTH: u16 = 1 << 15;
    let mut record = Vec::new();
    if !build_id.is_empty() {
        record.record(0, MISC_USER | MISC_HAS_LENGTH, |out| {
            let mut id = build_id.to_vec();
            id.resize(20, 0);
            out.u32(u32::MAX);
            out.extend(id);
            out.u32(build_id.len() as u32);
            out.padded(path, STRING_UNIT);
        });
    }
    record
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
