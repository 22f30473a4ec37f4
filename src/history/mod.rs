//! The last seconds before anyone asks: watches, and the system-wide ring buffers.

mod background;
mod gather;
mod keeper;
mod recent;
mod system;
mod watch;
mod watchlist;

pub use gather::{by_preference, Gathered, Sources};
pub use keeper::History;
pub use watch::{Watch, WatchState};
pub use watchlist::{WatchRow, Whom};
