//! Where code comes from, and what it is called: ELF files, APKs, DEX files, JITs and the kernel.

mod art;
mod closed;
mod dex;
mod elf;
mod fields;
#[cfg(test)]
pub mod fixture;
#[cfg(all(feature = "internals", feature = "host"))]
pub mod fuzz;
mod kernel;
mod lent;
mod open;
mod packed;
mod perf_map;
mod source;
#[cfg(test)]
mod tests;
mod zip;

pub use art::{ListEntry, TargetMemory};
pub use closed::{file_notes, is_compiled_java};
pub use dex::methods_at;
#[cfg(feature = "host")]
pub use elf::all_symbols;
pub use elf::{
    exported, functions, symbols_at, Elf, ElfLayout, Section, Symbol, MAX_MINI_DEBUG_BYTES,
};
pub use kernel::KernelSymbols;
pub use lent::LentFiles;
pub use open::{modified_at, namesakes, Images};
pub use perf_map::PerfMap;
pub use source::ImageSource;
