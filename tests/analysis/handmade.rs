//! Writes small perf.data files with known answers, sharing no code with the daemon's writer.

use std::collections::BTreeMap;

use protobuf::Message;

use proto::manifest::Manifest;
use proto::symbols::{ImageSymbols, NamedRange};

mod proto {
    include!(concat!(env!("OUT_DIR"), "/proto/mod.rs"));
}

pub const USER: u64 = -512i64 as u64;
pub const KERNEL: u64 = -128i64 as u64;
/// Symbols are this long, and follow one another from the start of their image's code.
pub const FUNCTION_BYTES: u64 = 0x100;
const CODE_OFFSET: u64 = 0x1000;
const CODE_ADDRESS: u64 = 0x20_1000;

/// IP, TID, TIME, CALLCHAIN, CPU, PERIOD and IDENTIFIER.
const SAMPLE_TYPE: u64 = 0x1_01a7;
const SAMPLE_ID_ALL: u64 = 1 << 18;
const ATTRIBUTE_BYTES: u64 = 64;

fn words(words: &[u64]) -> Vec<u8> {
    words.iter().flat_map(|word| word.to_le_bytes()).collect()
}

fn pair(low: u32, high: u32) -> u64 {
    u64::from(low) | u64::from(high) << 32
}

fn padded(text: &[u8]) -> Vec<u8> {
    let mut bytes = text.to_vec();
    bytes.resize((text.len() + 1).next_multiple_of(8), 0);
    bytes
}

pub struct Handmade {
    events: u64,
    records: Vec<u8>,
    time: u64,
    features: BTreeMap<u64, Vec<u8>>,
}

impl Handmade {
    pub fn new(events: &[&str]) -> Self {
        let mut file = Self {
            events: events.len() as u64,
            records: Vec::new(),
            time: 0,
            features: BTreeMap::new(),
        };
        let lines: Vec<_> = events.iter().map(|name| format!("{name},1,0")).collect();
        file.metadata("event_type_info", &lines.join("\n"));
        file
    }

    /// As perf names its events, and with none of simpleperf's sections.
    pub fn of_perf(events: &[&str]) -> Self {
        let mut file = Self::new(events);
        let mut section = words(&[pair(events.len() as u32, 0)]);
        for (name, id) in events.iter().zip(1..) {
            let name = padded(name.as_bytes());
            section.extend([words(&[pair(1, name.len() as u32)]), name, words(&[id])].concat());
        }
        file.features = [(12, section)].into();
        file
    }

    /// Such as the kernel's release, which is feature 4.
    pub fn text_feature(&mut self, bit: u64, text: &str) -> &mut Self {
        let text = padded(text.as_bytes());
        self.features.insert(bit, [&(text.len() as u32).to_le_bytes()[..], &text].concat());
        self
    }

    /// For the kernel itself, the offset is the address of the symbol that ends the path.
    pub fn map_kernel(&mut self, start: u64, length: u64, offset: u64, path: &[u8]) -> &mut Self {
        let body =
            [words(&[pair(u32::MAX, 0), start, length, offset]), padded(path), words(&[0; 4])];
        self.record(1, 1, &body.concat())
    }

    /// As the daemon lists the addresses that it has no names for.
    pub fn unnamed_kernel(&mut self, addresses: &[u64]) -> &mut Self {
        let mut image = ImageSymbols::new();
        image.symbols.extend(addresses.iter().map(|&address| NamedRange {
            address: Some(address),
            length: Some(1),
            name: Some("[kernel]".into()),
            ..NamedRange::new()
        }));
        self.embed(image, b"[kernel.kallsyms]", 0, &[])
    }

    pub fn metadata(&mut self, key: &str, value: &str) -> &mut Self {
        self.features.entry(129).or_default().extend(format!("{key}\0{value}\0").bytes());
        self
    }

    pub fn manifest(&mut self, text: &str) -> &mut Self {
        let manifest: Manifest = protobuf::text_format::parse_from_str(text).unwrap();
        self.features.insert(200, manifest.write_to_bytes().unwrap());
        self
    }

    /// A summary is a manifest alone.
    pub fn summary(manifest: &str) -> Vec<u8> {
        let manifest: Manifest = protobuf::text_format::parse_from_str(manifest).unwrap();
        [&b"PROFSUM1"[..], &manifest.write_to_bytes().unwrap()].concat()
    }

    pub fn elf_symbols(&mut self, path: &[u8], names: &[&[u8]]) -> &mut Self {
        let mut image = ImageSymbols::new();
        image.set_kind(2);
        image.set_code_address(CODE_ADDRESS);
        image.elf.mut_or_insert_default().set_code_offset(CODE_OFFSET);
        self.embed(image, path, CODE_ADDRESS, names)
    }

    /// With no names, and with the image's own addresses as offsets from where it is mapped.
    pub fn stripped(&mut self, path: &[u8]) -> &mut Self {
        let mut image = ImageSymbols::new();
        image.set_kind(2);
        image.elf.mut_or_insert_default().set_code_offset(CODE_OFFSET);
        self.embed(image, path, 0, &[])
    }

    pub fn build_id(&mut self, path: &[u8], id: [u8; 20]) -> &mut Self {
        let body = [&u32::MAX.to_le_bytes()[..], &id, &[0; 4], &padded(path)].concat();
        let header = 2 << 32 | (8 + body.len() as u64) << 48;
        self.features.entry(2).or_default().extend([words(&[header]), body].concat());
        self
    }

    pub fn kernel_symbols(&mut self, start: u64, names: &[&[u8]]) -> &mut Self {
        self.embed(ImageSymbols::new(), b"[kernel.kallsyms]", start, names)
    }

    fn embed(
        &mut self,
        mut image: ImageSymbols,
        path: &[u8],
        at: u64,
        names: &[&[u8]],
    ) -> &mut Self {
        image.set_path(path.into());
        image.symbols.extend(names.iter().zip(0..).map(|(name, index)| NamedRange {
            address: Some(at + index * FUNCTION_BYTES),
            length: Some(FUNCTION_BYTES as u32),
            name: Some(name.to_vec()),
            ..NamedRange::new()
        }));
        let bytes = image.write_to_bytes().unwrap();
        let section = self.features.entry(132).or_default();
        section.extend((bytes.len() as u32).to_le_bytes().into_iter().chain(bytes));
        self
    }

    pub fn record(&mut self, kind: u32, misc: u64, body: &[u8]) -> &mut Self {
        let size = 8 + body.len() as u64;
        self.records.extend(words(&[u64::from(kind) | misc << 32 | size << 48]));
        self.records.extend(body);
        self
    }

    /// With the trailer that `sample_id_all` adds.
    fn side_record(&mut self, kind: u32, fields: &[u64], text: &[u8]) -> &mut Self {
        let trailer = words(&[0, self.time, 0, 1]);
        self.record(kind, 2, &[words(fields), padded(text), trailer].concat())
    }

    pub fn name(&mut self, pid: u32, tid: u32, name: &[u8]) -> &mut Self {
        self.side_record(3, &[pair(pid, tid)], name)
    }

    /// Maps an image's code at `start`.
    pub fn map(&mut self, pid: u32, start: u64, length: u64, path: &[u8]) -> &mut Self {
        self.side_record(10, &[pair(pid, pid), start, length, CODE_OFFSET, 0, 0, 0, 5], path)
    }

    pub fn fork(&mut self, parent: u32, child: u32) -> &mut Self {
        self.side_record(7, &[pair(child, parent), pair(child, parent)], b"")
    }

    /// Sets the time of the next record.
    pub fn at(&mut self, time: u64) -> &mut Self {
        self.time = time;
        self
    }

    pub fn lost(&mut self, count: u64) -> &mut Self {
        self.side_record(2, &[1, count], b"")
    }

    /// The chain begins with a context marker. The next record comes `period` later.
    pub fn sample(
        &mut self,
        event: u64,
        task: (u32, u32),
        period: u64,
        chain: &[u64],
    ) -> &mut Self {
        let head = [event + 1, chain[1], pair(task.0, task.1), self.time, 0, period];
        let body = words(&[&head[..], &[chain.len() as u64], chain].concat());
        self.time += period;
        self.record(9, if chain[0] == KERNEL { 1 } else { 2 }, &body)
    }

    pub fn bytes(&self) -> Vec<u8> {
        let ids_at = 104;
        let entry_bytes = ATTRIBUTE_BYTES + 16;
        let attributes_at = ids_at + 8 * self.events;
        let data_at = attributes_at + entry_bytes * self.events;
        let mut mask = [0; 4];
        self.features.keys().for_each(|bit| mask[*bit as usize / 64] |= 1 << (bit % 64));

        let mut file = b"PERFILE2".to_vec();
        file.extend(words(&[ids_at, entry_bytes, attributes_at, entry_bytes * self.events]));
        file.extend(words(&[data_at, self.records.len() as u64, 0, 0]));
        file.extend(words(&mask));
        file.extend(words(&Vec::from_iter(1..=self.events)));
        for event in 0..self.events {
            let software = pair(1, ATTRIBUTE_BYTES as u32);
            file.extend(words(&[software, 0, 1000, SAMPLE_TYPE, 0, SAMPLE_ID_ALL, 0, 0]));
            file.extend(words(&[ids_at + 8 * event, 8]));
        }
        file.extend(&self.records);
        let mut payload_at = (file.len() + 16 * self.features.len()) as u64;
        for payload in self.features.values() {
            file.extend(words(&[payload_at, payload.len() as u64]));
            payload_at += payload.len() as u64;
        }
        file.extend(self.features.values().flatten());
        file
    }
}
