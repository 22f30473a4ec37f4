//! Reads any perf.data on the host, and turns its samples into reports.
//!
//! `read` streams a file's samples, named through a `Catalog`; `Profile` sums them by stack; each
//! `view` prints one of those.

mod catalog;
mod profile;
mod read;
pub mod view;

pub use profile::Profile;
pub use read::demangle;
