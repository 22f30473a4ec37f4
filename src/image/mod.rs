//! Where code comes from, and what it is called: ELF files, APKs, DEX files, JITs and the kernel.

mod dex;
mod elf;
mod fields;
#[cfg(test)]
pub mod fixture;
#[cfg(all(feature = "internals", feature = "host"))]
pub mod fuzz;
#[cfg(not(analysis_only))]
mod live;
mod perf_map;
mod source;
#[cfg(test)]
mod tests;
mod zip;

pub use dex::methods_at;
#[cfg(not(analysis_only))]
pub use elf::entry_points;
#[cfg(feature = "host")]
pub use elf::{address_of_symbol, all_symbols, symbols_by_section, NamedSection};
pub use elf::{
    exported, functions, symbols_at, DebugSection, Elf, ElfLayout, Section, Symbol,
    MAX_MINI_DEBUG_BYTES, STUB_SUFFIX,
};
#[cfg(not(analysis_only))]
pub use live::*;
#[cfg(feature = "host")]
pub use perf_map::all_listed;
pub use source::ImageSource;
