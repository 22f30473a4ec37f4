//! The id that a linker gives to one build of a binary.

use std::fmt;
use std::hash::{Hash, Hasher};

/// perf.data has room for this much of one.
const MAX_BYTES: usize = 20;

/// Two are equal if they are once padded with zeros, since older recorders keep no length.
#[derive(Clone, Copy, Debug, Eq)]
pub struct BuildId {
    padded: [u8; MAX_BYTES],
    length: u8,
}

impl BuildId {
    /// None for no bytes, or only zeros.
    pub fn new(bytes: &[u8]) -> Option<Self> {
        let padded = std::array::from_fn(|index| bytes.get(index).copied().unwrap_or(0));
        let length = bytes.len().min(MAX_BYTES) as u8;
        (padded != [0; MAX_BYTES]).then_some(Self { padded, length })
    }

    pub fn bytes(&self) -> &[u8] {
        &self.padded[..self.length.into()]
    }
}

impl PartialEq for BuildId {
    fn eq(&self, other: &Self) -> bool {
        self.padded == other.padded
    }
}

impl Hash for BuildId {
    fn hash<H: Hasher>(&self, state: &mut H) {
        self.padded.hash(state);
    }
}

impl fmt::Display for BuildId {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        self.bytes().iter().try_for_each(|byte| write!(f, "{byte:02x}"))
    }
}
