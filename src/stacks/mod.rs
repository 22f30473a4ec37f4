//! Gives a sample its call stack, and loads the unwind tables and JIT code that this takes.

mod art_reader;
mod jit;
mod jobs;
mod loader;
mod unwinder;
mod views;

#[cfg(all(feature = "internals", feature = "host"))]
pub use art_reader::{jit_code, ArtNews};
#[cfg(all(feature = "internals", feature = "host"))]
pub use jit::JitCode;
pub use loader::Loader;
pub use unwinder::{Depths, Stacks};
