//! Kernel rings in; time-ordered samples with their stacks out.

mod changes;
mod channel;
mod checkpoint;
mod feed;
mod follower;
mod loader;
mod opening;
mod record;
mod scope;
mod sources;
mod stacks;
mod stream;
mod table;
mod tally;

pub use follower::Follower;
pub use opening::{probe, Setup};
pub use scope::Gate;
pub use sources::MapSources;
pub use stream::{Plan, Sampler};
pub use tally::{Gap, Tally};
