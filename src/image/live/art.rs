//! The lists in which ART publishes its JIT code and its DEX files, read from its memory while it
//! goes on changing them.

use crate::image::fields::Fields;
use crate::image::{dex, Symbol};
use crate::model::{untagged, IntSet, Nanos};
use std::fs::File;
use std::os::unix::fs::FileExt;

/// ART packs its methods into one entry for each 64 KB of code, in a cache of at most 64 MB.
const MAX_ENTRIES: usize = 1 << 14;
const TRIES: usize = 4;

pub struct TargetMemory {
    pub file: File,
    /// The size of the target's pointers.
    pub word_bytes: usize,
}

/// One ELF or DEX file in a list.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash)]
pub struct ListEntry {
    /// Where the entry itself is.
    at: u64,
    /// Odd while the entry is free, and never the same for two of its uses.
    seqlock: usize,
    pub address: u64,
    pub size: u64,
    pub registered: Nanos,
}

pub struct ArtListing {
    /// Newest first.
    pub entries: Vec<ListEntry>,
    /// The list's version, unless it changed during every reading, and some may be missing.
    pub version: Option<usize>,
}

impl TargetMemory {
    fn read(&self, address: u64, length: usize) -> Option<Vec<u8>> {
        let mut bytes = vec![0; length];
        self.file.read_exact_at(&mut bytes, address).ok().map(|()| bytes)
    }

    fn pointer(&self, bytes: &[u8], at: usize) -> Option<u64> {
        match self.word_bytes {
            4 => bytes.u32_at(at).map(|it| it as u64),
            _ => bytes.u64_at(at).map(untagged),
        }
    }

    /// A list's version, which is odd during a change, and its first entry.
    pub fn head(&self, descriptor: u64) -> Option<(usize, u64)> {
        // Two numbers and two pointers come first.
        let magic_at = 8 + 2 * self.word_bytes;
        let bytes = self.read(descriptor, magic_at + 24)?;
        (bytes.u32_at(0)? == 1 && bytes[magic_at..].starts_with(b"Android2")).then_some(())?;
        Some((bytes.u32_at(magic_at + 20)?, self.pointer(&bytes, 8 + self.word_bytes)?))
    }

    /// A live entry, and where the next is.
    fn entry(&self, at: u64) -> Option<(ListEntry, u64)> {
        // Three pointers come first.
        let size_at = (3 * self.word_bytes).next_multiple_of(8);
        let bytes = self.read(at, size_at + 20)?;
        let entry = ListEntry {
            at,
            address: self.pointer(&bytes, 2 * self.word_bytes)?,
            size: bytes.u64_at(size_at)?,
            registered: bytes.u64_at(size_at + 8)?,
            seqlock: bytes.u32_at(size_at + 16).filter(|seqlock| seqlock % 2 == 0)?,
        };
        Some((entry, self.pointer(&bytes, 0)?))
    }

    /// The entries before the first that `is_old`. None if there is no list to read.
    pub fn list(&self, descriptor: u64, is_old: impl Fn(&ListEntry) -> bool) -> Option<ArtListing> {
        let mut entries = Vec::new();
        for _ in 0..TRIES {
            let ((version, mut at), mut visited) = (self.head(descriptor)?, IntSet::default());
            entries.clear();
            while at != 0 && entries.len() < MAX_ENTRIES && visited.insert(at) {
                let Some((entry, next)) = self.entry(at).filter(|it| !is_old(&it.0)) else { break };
                entries.push(entry);
                at = next;
            }
            if version % 2 == 0 && self.head(descriptor)?.0 == version {
                return Some(ArtListing { entries, version: Some(version) });
            }
        }
        Some(ArtListing { entries, version: None })
    }

    /// An entry's file, unless it is too large, or was freed before the copy was whole.
    pub fn copy(&self, entry: &ListEntry, max_bytes: u64) -> Option<Vec<u8>> {
        let mut bytes = (entry.size <= max_bytes).then(|| vec![0; entry.size as usize])?;
        self.file.read_exact_at(&mut bytes, entry.address).ok()?;
        self.is_listed(entry).then_some(bytes)
    }

    /// The methods of an entry's DEX file. The entry of a file in a container runs from that file's
    /// header to the container's end.
    pub fn methods(&self, entry: &ListEntry, max_bytes: u64) -> Vec<Symbol> {
        let read = |address: u64, length: u64| {
            let end = address.checked_sub(entry.address)?.checked_add(length)?;
            let mut bytes = (end <= entry.size).then(|| vec![0; length as usize])?;
            self.file.read_exact_at(&mut bytes, address).ok().map(|()| bytes)
        };
        let methods = dex::methods_of(&read, entry.address, max_bytes);
        if self.is_listed(entry) {
            methods
        } else {
            Vec::new()
        }
    }

    fn is_listed(&self, entry: &ListEntry) -> bool {
        self.entry(entry.at).is_some_and(|(now, _)| now == *entry)
    }
}

#[cfg(test)]
mod tests {
    use super::*;
    use crate::image::fixture::words;

    const DESCRIPTOR: u64 = 0x100;

    /// A file stands for the memory. Each entry is `(place, next, seqlock)`.
    fn memory(version: u64, entries: &[(u64, u64, u64)]) -> TargetMemory {
        let file = tempfile::tempfile().unwrap();
        let tag = 0xb4 << 56;
        let magic = u64::from_le_bytes(*b"Android2");
        let descriptor = words(&[1, 0, entries[0].0 | tag, magic, 0, version << 32]);
        file.write_all_at(&descriptor, DESCRIPTOR).unwrap();
        for &(at, next, seqlock) in entries {
            file.write_all_at(&words(&[next, 0, DESCRIPTOR + 24, 7, at, seqlock]), at).unwrap();
        }
        TargetMemory { file, word_bytes: 8 }
    }

    fn places(memory: &TargetMemory) -> (Vec<u64>, Option<usize>) {
        let listing = memory.list(DESCRIPTOR, |_| false).unwrap();
        (listing.entries.iter().map(|entry| entry.at).collect(), listing.version)
    }

    #[test]
    fn a_32_bit_list_has_narrow_pointers_and_wide_sizes() {
        let file = tempfile::tempfile().unwrap();
        let magic = u64::from_le_bytes(*b"Android2");
        file.write_all_at(&words(&[1, 0x200 << 32, magic, 0, 6 << 32]), DESCRIPTOR).unwrap();
        file.write_all_at(&words(&[0xbad << 32, 0xbad_0000_0300, 7, 99, 2]), 0x200).unwrap();
        let listing = TargetMemory { file, word_bytes: 4 }.list(DESCRIPTOR, |_| false).unwrap();
        let entry = ListEntry { at: 0x200, seqlock: 2, address: 0x300, size: 7, registered: 99 };
        assert_eq!((listing.entries, listing.version), (vec![entry], Some(6)));
    }

    #[test]
    fn a_cyclic_list_is_read_once() {
        let memory = memory(4, &[(0x200, 0x300, 0), (0x300, 0x200, 2)]);
        assert_eq!(places(&memory), (vec![0x200, 0x300], Some(4)));
    }

    #[test]
    fn a_list_in_mid_change_gives_its_live_entries_and_no_version() {
        let memory = memory(5, &[(0x200, 0x300, 0), (0x300, 0, 3)]);
        assert_eq!(places(&memory), (vec![0x200], None));
    }

    #[test]
    fn a_copy_is_refused_once_its_entry_has_been_reused() {
        let before = memory(2, &[(0x200, 0, 0)]);
        let entry = before.list(DESCRIPTOR, |_| false).unwrap().entries[0];
        assert_eq!(before.copy(&entry, 7).unwrap(), b"Android");
        assert_eq!(before.copy(&entry, 6), None);
        assert_eq!(memory(6, &[(0x200, 0, 2)]).copy(&entry, 7), None);
    }
}
