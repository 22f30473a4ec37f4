//! Makes a journal's entries. It looks up no name in any file, so that recording stays cheap.

use super::FIRST_ENTRY;
use crate::capture::inventory::NewImage;
use crate::capture::records::Put;
use crate::capture::{Chunk, Counts, EventInfo, Layout};
use crate::image::{Images, KernelSymbols, Symbol};
use crate::model::proto::journal::{Function, SampledFile, Step, StoredEvent};
use crate::model::proto::manifest::Manifest;
use crate::model::{checksum, Contents, IntSet, Nanos};
use crate::sys::procfs;
use protobuf::Message;
use std::io;

#[derive(Default)]
pub struct Journal {
    /// The addresses of the kernel's functions that are in it.
    kernel_functions: IntSet<u64>,
    /// Of all the chunks so far.
    counts: Counts,
}

impl Journal {
    /// What the file starts with.
    pub fn opening(layout: &Layout, manifest: &Manifest) -> io::Result<Vec<u8>> {
        let event = |EventInfo { name, attr }: &EventInfo| StoredEvent {
            name: Some(name.clone()),
            type_: Some(attr.kind),
            config: Some(attr.config),
            period_or_frequency: Some(attr.period_or_frequency),
            flags: Some(attr.flags),
            ..Default::default()
        };
        let step = Step {
            opening: Some(manifest.write_to_bytes()?),
            events: layout.events.iter().map(event).collect(),
            ..Default::default()
        };
        Ok([vec![0; FIRST_ENTRY as usize], entry(&step)?].concat())
    }

    /// The entry for the next chunk. It opens the chunk's new images, while they are still there.
    pub fn step(
        &mut self,
        chunk: &Chunk,
        at: Nanos,
        progress: Option<&Manifest>,
        images: &Images,
        kernel: &KernelSymbols,
    ) -> io::Result<Vec<u8>> {
        let news = &chunk.news;
        self.counts.add(&chunk.counts);
        let mut kernel_functions = kernel.symbols_at(&news.kernel_addresses);
        kernel_functions.retain(|symbol| self.kernel_functions.insert(symbol.address));
        entry(&Step {
            data_bytes: Some(chunk.bytes.len() as u64),
            data_checksum: Some(checksum(&chunk.bytes)),
            counts: Some(self.counts.to_proto().write_to_bytes()?),
            monotonic_ns: Some(at),
            progress: progress.map(Message::write_to_bytes).transpose()?,
            files: news.images.iter().map(|image| identify(image, images)).collect(),
            addresses: news.addresses.iter().flat_map(|&(file, at)| [file as u64, at]).collect(),
            functions: news.functions.iter().map(|(file, it)| function(Some(*file), it)).collect(),
            kernel_addresses: news.kernel_addresses.clone(),
            kernel_functions: kernel_functions.iter().map(|it| function(None, it)).collect(),
            overflowed: news.overflowed.then_some(true),
            ..Default::default()
        })
    }
}

pub(super) fn entry(step: &Step) -> io::Result<Vec<u8>> {
    let body = step.write_to_bytes()?;
    let mut entry = Vec::new();
    entry.u32(body.len() as u32);
    entry.u64(checksum(&body));
    entry.extend(body);
    Ok(entry)
}

fn function(file: Option<usize>, symbol: &Symbol) -> Function {
    Function {
        file: file.map(|index| index as u64),
        address: Some(symbol.address),
        length: Some(symbol.length),
        name: Some(symbol.name.clone()),
        ..Default::default()
    }
}

fn identify(NewImage { name, pid, mapping }: &NewImage, images: &Images) -> SampledFile {
    let mut file = SampledFile {
        name: Some(name.clone()),
        pid: Some(*pid),
        start: Some(mapping.start),
        end: Some(mapping.end),
        offset: Some(mapping.offset),
        path: Some(mapping.file.path.to_vec()),
        inode: Some(mapping.file.inode),
        ..Default::default()
    };
    match (&mapping.file.contents, images.open(*pid, mapping)) {
        (Contents::Function(_), _) => file.set_is_functions(true),
        (Contents::Bytecode, _) => {
            file.set_is_bytecode(true);
            file.fingerprint = images.bytecode(*pid, mapping).and_then(|it| it.fingerprint(true));
        }
        (_, Some(elf)) => {
            file.fingerprint = elf.fingerprint().filter(|_| !elf.was_overwritten());
            file.set_build_id(elf.build_id.clone());
        }
        _ if mapping.file.is_generated() => {
            file.started_boottime_ns = procfs::stat(*pid).ok().map(|it| it.id.started_boottime);
        }
        _ => {}
    }
    file
}
