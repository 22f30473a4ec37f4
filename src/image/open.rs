//! Finds the very file that a process has mapped, and holds it open for the session.

use super::{Elf, PerfMap, Source, Symbol};
use crate::model::{lock, Contents, ImageKey, IntMap, MappedFile, Mapping, Nanos};
use crate::sys::{clock, memory, procfs};
use std::collections::HashMap;
use std::ffi::OsStr;
use std::fs::{File, Metadata};
use std::os::unix::ffi::OsStrExt;
use std::os::unix::fs::{MetadataExt, OpenOptionsExt};
use std::path::{Path, PathBuf};
use std::sync::atomic::{AtomicU64, Ordering::Relaxed};
use std::sync::{Arc, Mutex};

/// A whole phone runs about two thousand.
const MAX_IMAGES: usize = 4096;
const MAX_PERF_MAPS: usize = 256;

/// Shared by a session's threads. An open file keeps its inode number from being reused.
#[derive(Default)]
pub struct Images {
    files: Mutex<HashMap<ImageKey, Option<Arc<Elf>>>>,
    perf_maps: Mutex<IntMap<u32, PerfMap>>,
    /// Files of bytecode are not held open, so each is known by its first fingerprint.
    bytecode: Mutex<HashMap<Arc<MappedFile>, Option<u64>>>,
    /// Files that could not be opened while the daemon had no descriptor left.
    pub starved: AtomicU64,
}

impl Images {
    /// May wait on the disk. None if the file cannot be reached, or is not ELF.
    pub fn open(&self, pid: u32, mapping: &Mapping) -> Option<Arc<Elf>> {
        // ART's cache is a memory file, and ART writes no perf map.
        if mapping.file.is_generated() && mapping.file.inode == 0 {
            let mut known = lock(&self.perf_maps);
            if known.len() < MAX_PERF_MAPS {
                known.entry(pid).or_insert_with(|| PerfMap::of(pid));
            }
        }
        let key = mapping.image_key()?;
        match lock(&self.files) {
            known if known.contains_key(&key) || known.len() >= MAX_IMAGES => {
                return known.get(&key).cloned().flatten();
            }
            _ => {}
        }
        let elf = match mapping.file.is_vdso() {
            true => memory::vdso().ok().and_then(Elf::from_memory),
            false => find(pid, mapping).and_then(|file| Elf::mapped_by(mapping, file)),
        };
        if elf.is_none() && memory::try_descriptors(2).is_err() {
            self.starved.fetch_add(1, Relaxed);
        }
        lock(&self.files).entry(key).or_insert(elf.map(Arc::new)).clone()
    }

    /// None if it has changed since it was first asked for, or if there are too many to tell.
    pub fn bytecode(&self, pid: u32, mapping: &Mapping) -> Option<Source> {
        let source = find(pid, mapping)?;
        let now = source.fingerprint(true);
        let mut known = lock(&self.bytecode);
        if known.len() < MAX_IMAGES {
            known.entry(mapping.file.clone()).or_insert(now);
        }
        (known.get(&mapping.file) == Some(&now)).then_some(source)
    }

    /// From the perf map of a process whose generated code has been opened.
    pub fn listed_symbols(&self, pid: u32, addresses: &[u64]) -> Vec<Symbol> {
        lock(&self.perf_maps).get(&pid).map_or(Vec::new(), |list| list.symbols_at(addresses))
    }
}

pub fn modified_at(file: &Metadata) -> Nanos {
    clock::from_parts(file.mtime(), file.mtime_nsec())
}

fn routes(pid: u32, mapping: &Mapping) -> impl Iterator<Item = PathBuf> + '_ {
    let under = |root: &str| {
        PathBuf::from(OsStr::from_bytes(&[root.as_bytes(), mapping.file.outer_name()].concat()))
    };
    let through_process = move || {
        let tid = procfs::living_thread(pid);
        [
            // The process may have a mount namespace of its own.
            under(&format!("/proc/{tid}/root")),
            // Reaches a deleted file, but only for root.
            format!("/proc/{tid}/map_files/{:x}-{:x}", mapping.start, mapping.end).into(),
        ]
    };
    [under("")].into_iter().chain(std::iter::once_with(through_process).flatten())
}

fn open_if(path: &Path, is_it: &dyn Fn(&Metadata) -> bool) -> Option<File> {
    // Looks first, since opening a device or a pipe has effects.
    path.metadata().ok().filter(is_it)?;
    let file = File::options().read(true).custom_flags(libc::O_NONBLOCK).open(path).ok()?;
    is_it(&file.metadata().ok()?).then_some(file)
}

/// The files that are now where a mapping's was. Only their contents can say whether one is it.
pub fn namesakes(pid: u32, mapping: &Mapping) -> impl Iterator<Item = Source> + '_ {
    let open = |path: PathBuf| Source::from_file(open_if(&path, &Metadata::is_file)?);
    routes(pid, mapping).filter_map(open)
}

pub fn find(pid: u32, mapping: &Mapping) -> Option<Source> {
    let MappedFile { device, inode, .. } = *mapping.file;

    let same_inode = |file: &Metadata| {
        let is_newer =
            matches!(mapping.file.contents, Contents::CodeAsOf(then) if modified_at(file) > then);
        file.is_file() && file.ino() == inode && !is_newer
    };
    let device = libc::makedev((device >> 32) as u32, device as u32);
    let same_device = |file: &Metadata| file.dev() == device;
    let open =
        |is_it: &dyn Fn(&Metadata) -> bool| routes(pid, mapping).find_map(|it| open_if(&it, is_it));
    // On overlayfs and btrfs, stat gives another device than the mapping does.
    let file = open(&|file| same_inode(file) && same_device(file)).or_else(|| open(&same_inode));
    Source::from_file(file?)
}
