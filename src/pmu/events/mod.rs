//! Events by name, as perf and simpleperf spell them.

mod arm;
mod catalog;
mod event;
mod generic;
mod parse;
pub mod ratio;
mod units;

pub use catalog::EventCatalog;
pub use event::Event;
pub use ratio::Ratio;
pub use units::names_in;
