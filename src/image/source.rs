//! An image's bytes. They are read on demand, and never mapped: a mapped file that shrinks would
//! kill the daemon.

use super::elf::Xz;
use crate::model::{checksum, KB};
use std::fs::File;
use std::os::unix::fs::{FileExt, MetadataExt};

pub enum ImageSource {
    File { file: File, stamp: Stamp },
    Memory(Vec<u8>),
    Xz(Xz),
}

/// A file's length and modification time.
type Stamp = (u64, i64, i64);

fn stamp(file: &File) -> Option<Stamp> {
    file.metadata().ok().map(|file| (file.len(), file.mtime(), file.mtime_nsec()))
}

impl ImageSource {
    pub fn from_file(file: File) -> Option<Self> {
        Some(Self::File { stamp: stamp(&file)?, file })
    }

    pub(super) fn size(&self) -> u64 {
        match self {
            Self::File { stamp: (bytes, ..), .. } => *bytes,
            Self::Memory(bytes) => bytes.len() as u64,
            Self::Xz(xz) => xz.size(),
        }
    }

    pub(super) fn read(&self, offset: u64, length: u64) -> Option<Vec<u8>> {
        let end = offset.checked_add(length).filter(|&end| end <= self.size())?;
        match self {
            Self::File { file, .. } => {
                let mut bytes = vec![0; length as usize];
                file.read_exact_at(&mut bytes, offset).ok().map(|()| bytes)
            }
            Self::Memory(bytes) => Some(bytes[offset as usize..end as usize].to_vec()),
            Self::Xz(xz) => xz.read(offset, end),
        }
    }

    /// Tells one build of a file from another, across reboots. System images give all their files
    /// one time, but archives and DEX files have checksums at one end, and ELF files their names.
    pub fn fingerprint(&self, with_time: bool) -> Option<u64> {
        let time = match *self {
            Self::File { stamp: (_, seconds, nanoseconds), .. } if with_time => {
                [seconds, nanoseconds]
            }
            _ => [0, 0],
        };
        let bytes = self.size();
        let end = self.size().min(16 * KB);
        let stamp = [bytes, time[0] as u64, time[1] as u64].map(u64::to_le_bytes).concat();
        Some(checksum(&[stamp, self.read(0, end)?, self.read(bytes - end, end)?].concat()))
    }

    pub(super) fn was_overwritten(&self) -> bool {
        matches!(self, Self::File { file, stamp: then } if stamp(file) != Some(*then))
    }
}
