//! What benchmarks and fuzzers need of the inside. Not part of the public API.

#[cfg(feature = "host")]
mod parsers;
mod unwind;

#[cfg(feature = "host")]
pub use parsers::{Parser, PARSERS};
pub use unwind::Unwind;
