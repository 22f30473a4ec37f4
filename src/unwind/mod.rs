//! Walks a copy of a stack, for either architecture on any host. Only loading tables does I/O.

mod cache;
mod leaf;
mod registers;
mod rule;
#[cfg(feature = "internals")]
mod saved;
mod step;
mod tables;
#[cfg(test)]
mod tests;
mod walker;

pub use registers::{Registers, StackCopy};
#[cfg(feature = "internals")]
pub use saved::SavedStack;
pub use tables::Tables;
pub use walker::{Lookup, TableSource, TablesLoading, Walker};
