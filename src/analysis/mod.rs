//! Reads any perf.data on the host, and turns its samples into reports.
//!
//! `read` streams a file's samples, named through a `Catalog`. A `Request` merges files into a
//! `Profile`, adds `symbols` and applies a `Filter`. Each `view` or `export` prints a profile.

mod binaries;
mod calls;
mod catalog;
pub mod diff;
mod explained;
pub mod export;
mod files;
mod filter;
pub mod fleet;
#[cfg(feature = "internals")]
pub mod fuzz;
mod listing;
mod load;
mod page;
mod profile;
mod read;
mod shares;
mod spelling;
mod symbols;
mod times;
pub mod view;

pub use explained::Explained;
pub use files::{captures_in, is_summary, origin_of};
pub use filter::{Filter, Pattern};
pub use listing::Listing;
pub use load::LoadRequest;
pub use page::write_page;
pub use profile::Profile;
pub use read::{demangle, has_magic};
pub use symbols::Symbols;
