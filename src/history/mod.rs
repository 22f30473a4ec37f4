//! The last seconds before anyone asks: watches, and the system-wide ring buffers.

mod background;
mod functions;
mod gather;
mod keeper;
mod recent;
mod stalls;
mod standstill;
mod system;
mod traced;
mod watch;
mod watchlist;

pub use functions::Functions;
pub use gather::{by_preference, Gathered, Sources};
pub use keeper::History;
pub use standstill::Standstill;
pub use watch::{Watch, WatchState};
pub use watchlist::{WatchRow, Whom};
