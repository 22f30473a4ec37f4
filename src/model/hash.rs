//! Maps keyed by pids and addresses, which are looked up for every frame, and a checksum.

use std::collections::{HashMap, HashSet};
use std::hash::{BuildHasherDefault, Hasher};

pub type IntMap<K, V> = HashMap<K, V, BuildHasherDefault<IntHasher>>;
pub type IntSet<K> = HashSet<K, BuildHasherDefault<IntHasher>>;

/// One multiplication a word, where the standard hasher takes longer than unwinding a frame.
#[derive(Clone, Copy, Default)]
pub struct IntHasher(u64);

impl Hasher for IntHasher {
    fn write(&mut self, bytes: &[u8]) {
        // A slice of addresses, such as a stack, comes this way too.
        let words = bytes.chunks_exact(8);
        words.remainder().iter().for_each(|&byte| self.write_u64(byte.into()));
        for word in words.filter_map(<[u8]>::first_chunk) {
            self.write_u64(u64::from_ne_bytes(*word));
        }
    }

    fn write_u32(&mut self, word: u32) {
        self.write_u64(word.into());
    }

    fn write_usize(&mut self, word: usize) {
        self.write_u64(word as u64);
    }

    fn write_u64(&mut self, word: u64) {
        self.0 = (self.0.rotate_left(26) ^ word).wrapping_mul(0x9e37_79b9_7f4a_7c15);
    }

    fn finish(&self) -> u64 {
        // The product's best bits are its highest; the table indexes by the lowest.
        self.0.rotate_left(26)
    }
}

/// Finds accidents, not forgeries. It is stored, so it must never change.
pub fn checksum(bytes: &[u8]) -> u64 {
    let mix =
        |sum: u64, word: u64| (sum.rotate_left(29) ^ word).wrapping_mul(0xff51_afd7_ed55_8ccd);
    let words = bytes.chunks_exact(8);
    // Never zero at the start, so that zeroes do not pass for their own checksum.
    let rest = words.remainder().iter().fold(!(bytes.len() as u64), |sum, &it| mix(sum, it.into()));
    words.filter_map(<[u8]>::first_chunk).fold(rest, |sum, it| mix(sum, u64::from_le_bytes(*it)))
}
