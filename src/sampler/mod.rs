//! Kernel rings in; time-ordered samples with their stacks out.

mod art_reader;
mod changes;
mod channel;
mod checkpoint;
mod feed;
mod follower;
mod jit;
mod jobs;
mod loader;
mod opening;
mod record;
mod rewrites;
mod scope;
mod sources;
mod stacks;
mod stream;
mod table;
mod tally;
mod views;

pub use follower::Follower;
pub use opening::{probe, Setup};
pub use scope::Gate;
pub use sources::MapSources;
pub use stream::{Plan, Sampler};
pub use tally::{Gap, Tally};
