//! Finds the very file that a process has mapped, and holds it open for the session.

use super::Elf;
use crate::model::{lock, FileIdentity, MappedFile, Mapping};
use std::collections::HashMap;
use std::ffi::OsStr;
use std::fs::{File, Metadata};
use std::os::unix::ffi::OsStrExt;
use std::os::unix::fs::{MetadataExt, OpenOptionsExt};
use std::path::PathBuf;
use std::sync::{Arc, Mutex};

/// A whole phone runs about two thousand.
const MAX_IMAGES: usize = 4096;

/// Shared by a session's threads. An open file keeps its inode number from being reused.
#[derive(Default)]
pub struct Images(Mutex<HashMap<FileIdentity, Option<Arc<Elf>>>>);

impl Images {
    /// May wait on the disk. None if the file cannot be reached, or is not ELF.
    pub fn open(&self, pid: u32, mapping: &Mapping) -> Option<Arc<Elf>> {
        let key = mapping.file.identity()?;
        match lock(&self.0) {
            known if known.contains_key(&key) || known.len() >= MAX_IMAGES => {
                return known.get(&key).cloned().flatten();
            }
            _ => {}
        }
        let elf = match mapping.file.is_vdso() {
            true => crate::sys::memory::vdso().ok().and_then(Elf::from_memory),
            false => find(pid, mapping).and_then(Elf::from_file),
        };
        lock(&self.0).entry(key).or_insert(elf.map(Arc::new)).clone()
    }
}

fn find(pid: u32, mapping: &Mapping) -> Option<File> {
    let MappedFile { device, inode, .. } = *mapping.file;
    let under = |root: &str| {
        PathBuf::from(OsStr::from_bytes(&[root.as_bytes(), mapping.file.name()].concat()))
    };
    let routes = [
        under(""),
        // The process may have a mount namespace of its own.
        under(&format!("/proc/{pid}/root")),
        // Reaches a deleted file, but only for root.
        format!("/proc/{pid}/map_files/{:x}-{:x}", mapping.start, mapping.end).into(),
    ];
    let same_inode = |file: &Metadata| file.is_file() && file.ino() == inode;
    let device = libc::makedev((device >> 32) as u32, device as u32);
    let same_device = |file: &Metadata| file.dev() == device;
    let open = |is_it: &dyn Fn(&Metadata) -> bool| {
        // Looks first, since opening a device or a pipe has effects.
        let mut found = routes.iter().filter(|path| path.metadata().is_ok_and(|file| is_it(&file)));
        found.find_map(|path| {
            let file = File::options().read(true).custom_flags(libc::O_NONBLOCK).open(path).ok()?;
            is_it(&file.metadata().ok()?).then_some(file)
        })
    };
    // On overlayfs and btrfs, stat gives another device than the mapping does.
    open(&|file| same_inode(file) && same_device(file)).or_else(|| open(&same_inode))
}
