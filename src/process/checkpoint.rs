//! The followed process table on disk, so that it outlives the daemon within one boot.

use super::table::{Process, ProcessTable};
use crate::model::proto::checkpoint as proto;
use crate::model::{AddressSpace, Contents, IntMap, MappedFile, Mapping};
use crate::sys::{disk, procfs};
use protobuf::Message;
use std::io;
use std::path::Path;
use std::sync::Arc;

pub fn to_bytes(table: &ProcessTable) -> io::Result<Vec<u8>> {
    let mut saved = proto::Checkpoint { boot_id: procfs::boot_id(), ..Default::default() };
    let mut files = IntMap::default();
    let mut chunks = IntMap::default();
    for (&pid, process) in &table.processes {
        let mut index_of = |chunk: &Arc<Vec<Mapping>>| {
            *chunks.entry(Arc::as_ptr(chunk)).or_insert_with(|| {
                saved.chunks.push(save_chunk(chunk, &mut files, &mut saved.files));
                saved.chunks.len() as u32 - 1
            })
        };
        saved.processes.push(proto::Process {
            pid: Some(pid),
            started_by_boottime_ns: Some(process.started_by_boottime),
            name: Some(process.comm.to_vec()),
            chunks: process.space.chunks().iter().map(&mut index_of).collect(),
            ..Default::default()
        });
    }
    match saved.write_to_bytes()? {
        bytes if bytes.len() as u64 > disk::MAX_STATE_BYTES => {
            Err(io::Error::other("it is over 16 MB"))
        }
        bytes => Ok(bytes),
    }
}

fn save_chunk(
    chunk: &[Mapping],
    indexes: &mut IntMap<*const MappedFile, u32>,
    files: &mut Vec<proto::File>,
) -> proto::Chunk {
    let mut index_of = |mapping: &Mapping| {
        *indexes.entry(Arc::as_ptr(&mapping.file)).or_insert_with(|| {
            let MappedFile { path, device, inode, contents } = &*mapping.file;
            let is_bytecode = (*contents == Contents::Bytecode).then_some(true);
            let path = Some(path.to_vec());
            let device = Some(*device);
            let inode = Some(*inode);
            files.push(proto::File { path, device, inode, is_bytecode, ..Default::default() });
            files.len() as u32 - 1
        })
    };
    proto::Chunk {
        start: chunk.iter().map(|mapping| mapping.start).collect(),
        length: chunk.iter().map(|mapping| mapping.end - mapping.start).collect(),
        offset: chunk.iter().map(|mapping| mapping.offset).collect(),
        file: chunk.iter().map(&mut index_of).collect(),
        ..Default::default()
    }
}

/// None if there is none from this boot, or it is damaged.
pub fn load(path: &Path) -> Option<ProcessTable> {
    let saved = proto::Checkpoint::parse_from_bytes(&disk::read_state(path).ok()?).ok()?;
    (saved.boot_id() == procfs::boot_id()?).then_some(())?;

    let mut table = ProcessTable::default();
    let file = |file: &proto::File| MappedFile {
        path: file.path().into(),
        device: file.device(),
        inode: file.inode(),
        contents: if file.is_bytecode() { Contents::Bytecode } else { Contents::Code },
    };
    let files: Vec<_> = saved.files.iter().map(|saved| table.intern(file(saved))).collect();
    let chunks: Vec<_> =
        saved.chunks.iter().map(|chunk| load_chunk(chunk, &files)).collect::<Option<_>>()?;
    for saved in &saved.processes {
        let own = saved.chunks.iter().map(|&index| chunks.get(index as usize).cloned());
        let mut process = Process::met_now();
        process.space = AddressSpace::from_chunks(own.collect::<Option<_>>()?)?;
        process.comm = saved.name().into();
        process.started_by_boottime = saved.started_by_boottime_ns();
        table.insert(saved.pid(), process);
    }
    Some(table)
}

fn load_chunk(chunk: &proto::Chunk, files: &[Arc<MappedFile>]) -> Option<Arc<Vec<Mapping>>> {
    let mapping = |(index, &start): (usize, &u64)| {
        let end = start.checked_add(*chunk.length.get(index)?)?;
        let offset = *chunk.offset.get(index)?;
        Some(Mapping {
            start,
            end,
            offset,
            file: files.get(*chunk.file.get(index)? as usize)?.clone(),
        })
    };
    chunk.start.iter().enumerate().map(mapping).collect::<Option<_>>().map(Arc::new)
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn mappings_come_back_shared_and_only_within_one_boot() {
        let directory = tempfile::tempdir().unwrap();
        let path = directory.path().join("processes");
        let space = procfs::maps(std::process::id()).unwrap();
        let mut table = ProcessTable::default();
        for pid in [1, 2] {
            let mut process = Process::met_now();
            process.space = space.fork();
            table.insert(pid, process);
        }
        disk::replace(&path, &to_bytes(&table).unwrap()).unwrap();
        let loaded = load(&path).unwrap().processes;
        assert_eq!(loaded[&1].space.chunks(), space.chunks());
        assert!(Arc::ptr_eq(&loaded[&1].space.chunks()[0], &loaded[&2].space.chunks()[0]));

        let mut saved =
            proto::Checkpoint::parse_from_bytes(&std::fs::read(&path).unwrap()).unwrap();
        saved.set_boot_id("another".into());
        std::fs::write(&path, saved.write_to_bytes().unwrap()).unwrap();
        assert!(load(&path).is_none());
    }
}
