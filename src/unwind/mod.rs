//! Walks a copy of a stack, for any architecture on any host. Only loading tables does I/O.

mod arm;
mod augmentation;
mod cache;
mod frame_pointer;
#[cfg(all(feature = "internals", feature = "host"))]
pub mod fuzz;
mod join;
mod leaf;
mod registers;
mod rule;
#[cfg(any(feature = "host", feature = "internals"))]
mod saved;
mod step;
mod tables;
#[cfg(test)]
mod tests;
mod walker;

pub use join::{FrameMark, Joiner};
pub use registers::{Registers, StackCopy};
#[cfg(any(feature = "host", feature = "internals"))]
pub use saved::SavedStack;
pub use tables::Tables;
pub use walker::{Lookup, TableSource, TablesLoading, Walker};

/// As many as the largest stack copy can hold.
const MAX_FRAMES: usize = 4096;
