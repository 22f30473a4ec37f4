//! Finds the very file that a process has mapped, and holds it open for the session.

use super::{LentFiles, PerfMap};
use crate::image::{Elf, ImageSource, Symbol};
use crate::model::{lock, Contents, ImageKey, IntMap, MappedFile, Mapping, Nanos};
use crate::sys::{clock, memory, procfs};
use std::collections::{BTreeSet, HashMap};
use std::ffi::OsStr;
use std::fs::{File, Metadata};
use std::io;
use std::os::fd::AsRawFd;
use std::os::unix::ffi::OsStrExt;
use std::os::unix::fs::{MetadataExt, OpenOptionsExt};
use std::path::{Path, PathBuf};
use std::sync::atomic::{AtomicU64, Ordering::Relaxed};
use std::sync::{Arc, Mutex};

/// A whole phone runs about two thousand.
const MAX_IMAGES: usize = 4096;
const MAX_PERF_MAPS: usize = 256;
/// Left for calls, so that a target with many libraries cannot lock the callers out.
const SPARE_DESCRIPTORS: usize = 6;
const MAX_PASSING_IMAGES: usize = 8;

struct FoundFile {
    source: ImageSource,
    path: PathBuf,
}

/// Shared by a session's threads. An open file keeps its inode number from being reused.
#[derive(Default)]
pub struct Images {
    files: Mutex<HashMap<ImageKey, Option<Arc<Elf>>>>,
    perf_maps: Mutex<IntMap<u32, Arc<PerfMap>>>,
    /// Files of bytecode are not held open, so each is known by its first fingerprint.
    bytecode: Mutex<HashMap<Arc<MappedFile>, Option<u64>>>,
    /// Files that could not be opened while the daemon had no descriptor left.
    pub starved: AtomicU64,
    /// The paths of those that the daemon may not read.
    closed: Mutex<BTreeSet<Box<[u8]>>>,
    lent: Arc<LentFiles>,
    is_passing: bool,
}

impl Images {
    pub fn new(lent: Arc<LentFiles>) -> Arc<Self> {
        Arc::new(Self { lent, ..Self::default() })
    }

    /// For loading unwind tables with no end in sight: it holds only the last few files open.
    pub fn passing(lent: Arc<LentFiles>) -> Arc<Self> {
        Arc::new(Self { lent, is_passing: true, ..Self::default() })
    }

    pub fn closed_files(&self) -> Vec<Box<[u8]>> {
        lock(&self.closed).iter().cloned().collect()
    }

    fn find(&self, pid: u32, mapping: &Mapping) -> Option<FoundFile> {
        let lent = || {
            let source = ImageSource::from_file(self.lent.find(|it| is_mapped_file(it, mapping))?)?;
            Some(FoundFile { source, path: path_of(mapping).into() })
        };
        let found = find(pid, mapping).or_else(lent);
        if found.is_none() && is_closed(mapping) {
            let mut closed = lock(&self.closed);
            if closed.len() < MAX_IMAGES {
                closed.insert(mapping.file.outer_name().into());
            }
        }
        found
    }

    /// May wait on the disk. None if the file cannot be reached, or is not ELF.
    pub fn open(&self, pid: u32, mapping: &Mapping) -> Option<Arc<Elf>> {
        // ART's cache is a memory file, and ART writes no perf map.
        if mapping.file.is_generated() && mapping.file.inode == 0 {
            self.find_perf_map(pid);
        }
        let key = mapping.image_key()?;
        match lock(&self.files) {
            known if known.contains_key(&key) || known.len() >= MAX_IMAGES => {
                return known.get(&key).cloned().flatten();
            }
            _ => {}
        }
        let elf = match memory::try_descriptors(SPARE_DESCRIPTORS) {
            Err(_) => {
                self.starved.fetch_add(1, Relaxed);
                None
            }
            Ok(()) if mapping.file.is_vdso() => memory::vdso().ok().and_then(Elf::from_memory),
            Ok(()) => self.find(pid, mapping).and_then(|FoundFile { source, path }| {
                Some(Elf::mapped_by(mapping, source)?.found_at(path))
            }),
        };
        let mut files = lock(&self.files);
        let is_full = self.is_passing && files.len() >= MAX_PASSING_IMAGES;
        let passed = is_full.then(|| std::mem::take(&mut *files));
        let elf = files.entry(key).or_insert(elf.map(Arc::new)).clone();
        drop((files, passed));
        elf
    }

    /// None if it has changed since it was first asked for, or if there are too many to tell.
    pub fn bytecode(&self, pid: u32, mapping: &Mapping) -> Option<ImageSource> {
        let source = self.find(pid, mapping)?.source;
        let now = source.fingerprint(true);
        let mut known = lock(&self.bytecode);
        if known.len() < MAX_IMAGES {
            known.entry(mapping.file.clone()).or_insert(now);
        }
        (known.get(&mapping.file) == Some(&now)).then_some(source)
    }

    /// From the perf map of a process whose generated code has been opened.
    pub fn listed_symbols(&self, pid: u32, addresses: &[u64]) -> Vec<Symbol> {
        let list = lock(&self.perf_maps).get(&pid).cloned();
        list.map_or(Vec::new(), |list| list.symbols_at(addresses))
    }

    fn find_perf_map(&self, pid: u32) {
        let is_wanted =
            |known: &IntMap<_, _>| known.len() < MAX_PERF_MAPS && !known.contains_key(&pid);
        if is_wanted(&lock(&self.perf_maps)) {
            let list = Arc::new(PerfMap::of(pid));
            lock(&self.perf_maps).entry(pid).or_insert(list);
        }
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
pub fn namesakes(pid: u32, mapping: &Mapping) -> impl Iterator<Item = ImageSource> + '_ {
    let open = |path: PathBuf| ImageSource::from_file(open_if(&path, &Metadata::is_file)?);
    routes(pid, mapping).filter_map(open)
}

fn has_inode_of(file: &Metadata, mapping: &Mapping) -> bool {
    let is_newer =
        matches!(mapping.file.contents, Contents::CodeAsOf(then) if modified_at(file) > then);
    file.is_file() && file.ino() == mapping.file.inode && !is_newer
}

/// On overlayfs and btrfs, stat gives another device than the mapping does.
fn has_device_of(file: &Metadata, mapping: &Mapping) -> bool {
    let device = mapping.file.device;
    file.dev() == crate::sys::widen(libc::makedev((device >> 32) as u32, device as u32))
}

fn path_of(mapping: &Mapping) -> &Path {
    Path::new(OsStr::from_bytes(mapping.file.outer_name()))
}

/// For a file that was not opened by the mapping's path.
fn is_mapped_file(file: &File, mapping: &Mapping) -> bool {
    let has_path = || {
        let path = std::fs::read_link(format!("/proc/self/fd/{}", file.as_raw_fd()));
        path.is_ok_and(|path| path == path_of(mapping))
    };
    let is_it = |it| has_inode_of(&it, mapping) && (has_device_of(&it, mapping) || has_path());
    file.metadata().is_ok_and(is_it)
}

fn is_closed(mapping: &Mapping) -> bool {
    let path = path_of(mapping);
    let opened =
        path.metadata().and_then(|file| file.is_file().then(|| File::open(path)).transpose());
    opened.is_err_and(|error| error.kind() == io::ErrorKind::PermissionDenied)
}

fn find(pid: u32, mapping: &Mapping) -> Option<FoundFile> {
    let open = |is_it: &dyn Fn(&Metadata) -> bool| {
        routes(pid, mapping).find_map(|path| {
            Some(FoundFile { source: ImageSource::from_file(open_if(&path, is_it)?)?, path })
        })
    };
    open(&|file| has_inode_of(file, mapping) && has_device_of(file, mapping))
        .or_else(|| open(&|file| has_inode_of(file, mapping)))
}
