//! Gives an address its name, on the device and on the host alike.
//!
//! Every name comes out of a `SymbolTable`. A capture embeds the tables of its `SampledImage`s, and
//! the host reads them back. `Symbolizer` keeps the same tables for the daemon's own use.

mod readable;
#[cfg(not(analysis_only))]
mod sampled;
#[cfg(not(analysis_only))]
mod symbolizer;
mod table;

pub use readable::readable;
#[cfg(feature = "host")]
pub use readable::{rust_name, split_stub, BoundedName};
#[cfg(not(analysis_only))]
pub use sampled::{kernel_table, NameHolder, SampledImage};
#[cfg(not(analysis_only))]
pub use symbolizer::{Name, Symbolizer};
pub use table::{Placement, SymbolTable};

/// The image that holds the kernel's symbols, as perf spells it.
pub const KERNEL_IMAGE: &[u8] = b"[kernel.kallsyms]";
