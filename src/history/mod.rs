//! The last seconds before anyone asks: watches, and the system-wide ring buffers.

mod background;
mod functions;
mod gather;
mod keeper;
mod standstill;
mod system;
mod trimming;
mod watches;

pub use functions::Functions;
pub use gather::{by_preference, Gathered, Sources};
pub use keeper::{Depth, History};
pub use standstill::Standstill;
pub use trimming::Focus;
pub use watches::{CalledWatch, Watch, WatchRow, WatchState, WatchStatus, Whom};
