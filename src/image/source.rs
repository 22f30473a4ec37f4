//! An image's bytes. They are read on demand, and never mapped: a mapped file that shrinks would
//! kill the daemon.

use super::elf::Xz;
use crate::model::{checksum, KB};
use crate::sys::files::FileRange;
use std::fs::File;
use std::io::Read;
use std::time::{Duration, UNIX_EPOCH};

pub enum ImageSource {
    File { file: File, stamp: Stamp },
    Memory(Vec<u8>),
    Xz(Xz),
}

#[derive(Clone, Copy, PartialEq)]
pub struct Stamp {
    bytes: u64,
    /// Since 1970.
    modified: Duration,
}

fn stamp(file: &File) -> Option<Stamp> {
    let file = file.metadata().ok()?;
    let modified = file.modified().ok()?.duration_since(UNIX_EPOCH).unwrap_or_default();
    Some(Stamp { bytes: file.len(), modified })
}

impl ImageSource {
    pub fn from_file(file: File) -> Option<Self> {
        Some(Self::File { stamp: stamp(&file)?, file })
    }

    pub(super) fn size(&self) -> u64 {
        match self {
            Self::File { stamp, .. } => stamp.bytes,
            Self::Memory(bytes) => bytes.len() as u64,
            Self::Xz(xz) => xz.size(),
        }
    }

    pub fn read(&self, offset: u64, length: u64) -> Option<Vec<u8>> {
        let end = offset.checked_add(length).filter(|&end| end <= self.size())?;
        match self {
            Self::File { file, .. } => {
                let mut bytes = vec![0; length as usize];
                FileRange { file, at: offset, end }.read_exact(&mut bytes).ok().map(|()| bytes)
            }
            Self::Memory(bytes) => Some(bytes[offset as usize..end as usize].to_vec()),
            Self::Xz(xz) => xz.read(offset, end),
        }
    }

    /// Tells one build of a file from another, across reboots. System images give all their files
    /// one time, but archives and DEX files have checksums at one end, and ELF files their names.
    pub fn fingerprint(&self, with_time: bool) -> Option<u64> {
        let time = match self {
            Self::File { stamp, .. } if with_time => stamp.modified,
            _ => Duration::ZERO,
        };
        let bytes = self.size();
        let end = self.size().min(16 * KB);
        let stamp =
            [bytes, time.as_secs(), time.subsec_nanos().into()].map(u64::to_le_bytes).concat();
        Some(checksum(&[stamp, self.read(0, end)?, self.read(bytes - end, end)?].concat()))
    }

    pub(super) fn was_overwritten(&self) -> bool {
        matches!(self, Self::File { file, stamp: then } if stamp(file) != Some(*then))
    }
}
