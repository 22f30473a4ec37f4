//! Where code comes from, and what it is called: ELF files, the vDSO and the kernel.

mod elf;
#[cfg(test)]
pub mod fixture;
mod kernel;
mod open;
mod symbols;

pub use elf::{Elf, Layout, Section};
pub use kernel::KernelSymbols;
pub use open::Images;
pub use symbols::{symbols_at, Symbol};
