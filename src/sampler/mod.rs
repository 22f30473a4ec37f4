//! Kernel rings in; time-ordered samples with their stacks out.

mod calls;
mod fitting;
#[cfg(all(feature = "internals", feature = "host"))]
pub mod fuzz;
mod off_cpu;
pub mod opening;
mod own_switches;
mod passes;
mod plan;
mod probes;
mod setup;
mod stream;
mod watched;

pub use calls::{CallCounter, CallPlan};
pub use opening::probe;
pub use plan::Plan;
pub use probes::ProbeSearch;
pub use setup::{HistoryEvent, Setup};
pub use stream::Sampler;
pub use watched::{ThreadSearch, Watched};
