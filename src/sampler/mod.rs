//! Kernel rings in; time-ordered samples with their stacks out.

mod fitting;
#[cfg(all(feature = "internals", feature = "host"))]
pub mod fuzz;
mod off_cpu;
pub mod opening;
mod own_switches;
mod plan;
mod setup;
mod stream;
mod watched;

pub use opening::probe;
pub use plan::Plan;
pub use setup::{HistoryEvent, Setup};
pub use stream::Sampler;
pub use watched::{ThreadSearch, Watched};
