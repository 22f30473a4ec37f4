//! Events, the hardware counters that they need, and those who can lend more.

mod arm;
mod catalog;
mod event;
mod generic;
mod lenders;
mod meter;
mod parse;
pub mod planner;
pub mod ratio;
pub mod trial;
mod units;

pub use catalog::Catalog;
pub use event::Event;
#[cfg(feature = "internals")]
pub use lenders::read_journal;
pub use lenders::{Lenders, Returned};
pub use meter::{Count, Meter, Site};
