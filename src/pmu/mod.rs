//! Events, the hardware counters that they need, and those who can lend more.

mod counters;
pub mod events;
mod lenders;
mod loans;
mod meter;
pub mod planner;
pub mod trial;

pub use counters::{Borrow, Claim, Counters, Overview, Purpose};
pub use events::{Event, EventCatalog, Ratio};
#[cfg(feature = "internals")]
pub use lenders::read_journal;
pub use lenders::{Lenders, Returned};
pub use loans::Loans;
pub use meter::{Count, Meter, MeterSite};
