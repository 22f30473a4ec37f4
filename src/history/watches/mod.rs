//! Watches: the history of a few threads of chosen processes.

mod arrivals;
mod entry;
mod list;
mod own_sampler;
mod recent;
mod saved;
mod stalls;
mod traced;
mod watch;

pub(super) use entry::{process_with, Origin};
pub use entry::{CalledWatch, WatchRow, Whom};
pub use list::Watchlist;
pub use traced::{Tracing, TracingSetting};
pub use watch::{Watch, WatchSetting, WatchState, WatchStatus};
