//! Disk space and durable writes.

use rustix::fs::{fallocate, FallocateFlags};
use rustix::io::Errno;
use std::fs::{self, File};
use std::io::{self, Write};
use std::os::unix::fs::OpenOptionsExt;
use std::path::Path;

pub const MAX_STATE_BYTES: u64 = 16 << 20;

/// Sets blocks aside for the file's first `bytes`, without changing its length.
pub fn preallocate(file: &File, bytes: u64) -> io::Result<()> {
    match fallocate(file, FallocateFlags::KEEP_SIZE, 0, bytes) {
        Err(Errno::OPNOTSUPP) => Ok(()),
        done => Ok(done?),
    }
}

pub fn free_bytes(file: &File) -> io::Result<u64> {
    let stats = nix::sys::statvfs::fstatvfs(file)?;
    Ok(super::widen(stats.blocks_available()).saturating_mul(super::widen(stats.fragment_size())))
}

/// Syncing a new file does not save its entry in its directory.
pub fn sync_name(path: &Path) -> io::Result<()> {
    path.parent().map_or(Ok(()), |directory| File::open(directory)?.sync_all())
}

/// Reads a file of the daemon's own state. One that it could not have written is refused unread.
pub fn read_state(path: &Path) -> io::Result<Vec<u8>> {
    match path.metadata()? {
        file if file.is_file() && file.len() <= MAX_STATE_BYTES => fs::read(path),
        _ => Err(io::Error::new(io::ErrorKind::InvalidData, "it is not a file of up to 16 MB")),
    }
}

/// Replaces a private file at once. It outlives the daemon, but perhaps not a power cut.
pub fn replace(path: &Path, bytes: &[u8]) -> io::Result<()> {
    let draft = path.with_extension("new");
    let mut file =
        File::options().write(true).create(true).truncate(true).mode(0o600).open(&draft)?;
    file.write_all(bytes)?;
    fs::rename(draft, path)
}

/// Writes over the start of a small private file. Unlike `replace`, it forces out no data.
pub fn overwrite(path: &Path, bytes: &[u8]) -> io::Result<()> {
    File::options()
        .write(true)
        .create(true)
        .truncate(false)
        .mode(0o600)
        .open(path)?
        .write_all(bytes)
}
