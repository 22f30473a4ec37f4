//! The stack walker, for `benches/unwind.rs`.

use crate::unwind::SavedStack;
use std::path::Path;

/// A saved stack, with the walker that the daemon uses.
pub struct Unwind(SavedStack);

impl Unwind {
    /// Reads a saved stack's folder.
    pub fn load(folder: &Path) -> Result<Self, String> {
        SavedStack::load(folder).map(Self).map_err(|error| error.message)
    }

    /// The leaf and the call sites, if they reach the root.
    pub fn frames(&mut self) -> Option<&[u64]> {
        self.0.walk();
        self.0.stack.cut.is_none().then_some(&self.0.stack.user)
    }
}
