//! What each pid was, and had mapped, at each moment.

mod aim;
pub mod checkpoint;
mod choice;
mod follower;
mod latecomers;
mod launch;
mod name;
mod namesakes;
mod past;
mod quota;
mod rewrites;
mod scope;
mod sources;
mod table;
mod target;

pub use aim::Aim;
pub use choice::{Choice, MAX_TARGETS};
pub use follower::{Follower, Recollection};
pub use launch::Launched;
pub use name::ProcessName;
pub use namesakes::Namesake;
pub use past::Era;
pub use scope::{Scope, Subject};
pub use sources::MapSources;
pub use table::Process;
pub use target::Target;
#[cfg(all(feature = "internals", feature = "host"))]
pub use {past::Past, table::ProcessTable};
