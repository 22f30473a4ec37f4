//! Stands in for `terminal.rs` on Windows.

use console::Term;
use std::io;

pub struct Keys;

impl Keys {
    pub fn take() -> io::Result<Self> {
        // Asking also has the console obey escape sequences.
        Term::stdout().features().colors_supported();
        Ok(Self)
    }

    pub fn pressed() -> impl Iterator<Item = u8> {
        std::iter::from_fn(|| Term::stdout().read_char().ok()).filter_map(|key| key.try_into().ok())
    }
}

pub fn height() -> Option<usize> {
    Term::stdout().size_checked().map(|(rows, _)| rows.into())
}
