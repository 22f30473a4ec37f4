//! Kernel rings in; time-ordered samples with their stacks out.

mod art_reader;
mod background;
mod changes;
mod channel;
mod checkpoint;
mod feed;
mod follower;
#[cfg(all(feature = "internals", feature = "host"))]
pub mod fuzz;
mod jit;
mod jobs;
mod loader;
mod off_cpu;
mod opening;
mod past;
mod plan;
mod record;
mod refusal;
mod rewrites;
#[cfg(test)]
mod ring_tests;
mod scope;
mod setup;
mod sources;
mod stacks;
mod stream;
mod table;
mod tally;
mod views;
mod watched;

pub use crate::model::Gate;
pub use background::{Background, Reader, Snapshot};
pub use follower::Follower;
pub use opening::probe;
pub use plan::Plan;
pub use setup::Setup;
pub use sources::MapSources;
pub use stream::Sampler;
pub use tally::{Gap, Tally};
pub use watched::Watched;
