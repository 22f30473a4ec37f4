//! Reads files alike on every host.

use std::fs::File;
use std::io::{self, Read};
use std::path::Path;

/// Only a regular file: opening a pipe or a device could wait, or do harm.
pub fn open_regular(path: &Path) -> Option<File> {
    path.is_file().then_some(())?;
    let mut options = File::options();
    // It may have been swapped since.
    #[cfg(unix)]
    std::os::unix::fs::OpenOptionsExt::custom_flags(&mut options, libc::O_NONBLOCK);
    let file = options.read(true).open(path).ok()?;
    file.metadata().ok()?.is_file().then_some(file)
}

/// A path from a recording or a binary.
pub fn path_of(bytes: &[u8]) -> &Path {
    #[cfg(unix)]
    return Path::new(<std::ffi::OsStr as std::os::unix::ffi::OsStrExt>::from_bytes(bytes));
    #[cfg(windows)]
    return Path::new(std::str::from_utf8(bytes).unwrap_or_default());
}

/// Part of a file, read without the file's own position, which others may share.
pub struct FileRange<'a> {
    pub file: &'a File,
    pub at: u64,
    pub end: u64,
}

impl<'a> FileRange<'a> {
    pub fn whole(file: &'a File) -> Self {
        Self { file, at: 0, end: u64::MAX }
    }
}

impl Read for FileRange<'_> {
    fn read(&mut self, buffer: &mut [u8]) -> io::Result<usize> {
        let wanted = self.end.saturating_sub(self.at).min(buffer.len() as u64);
        let buffer = &mut buffer[..wanted as usize];
        #[cfg(unix)]
        let length = std::os::unix::fs::FileExt::read_at(self.file, buffer, self.at)?;
        #[cfg(windows)]
        let length = std::os::windows::fs::FileExt::seek_read(self.file, buffer, self.at)?;
        self.at += length as u64;
        Ok(length)
    }
}

#[cfg(feature = "host")]
pub fn inode(file: &std::fs::Metadata) -> Option<u64> {
    #[cfg(unix)]
    return Some(std::os::unix::fs::MetadataExt::ino(file));
    #[cfg(windows)]
    return Some(file).and(None);
}
