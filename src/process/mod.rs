//! What each pid was, and had mapped, at each moment.

pub mod checkpoint;
mod follower;
mod namesakes;
mod past;
mod quota;
mod rewrites;
mod scope;
mod sources;
mod table;
mod target;

pub use follower::{Follower, Recollection};
pub use namesakes::Namesake;
pub use past::Era;
pub use scope::{Scope, Subject};
pub use sources::MapSources;
pub use table::Process;
pub use target::Target;
#[cfg(all(feature = "internals", feature = "host"))]
pub use {past::Past, table::ProcessTable};
