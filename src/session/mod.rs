//! Sessions: admission, bounds and endings.
//!
//! A session that has started ends exactly once, for one `StopReason`: its time is up, it is asked
//! to stop, its target exits, its file or the store is full, it costs too much CPU, or the daemon
//! is told to terminate. Then its capture is published, and only then is its callback called.
//!
//! `registry` admits the three kinds: `recording`, which makes a capture, `counting` and `live`.
//! Automatic captures are no sessions. `incidents` makes them, from what `history` has kept.

mod counters;
mod counting;
mod counts;
mod early;
mod frames;
mod gather;
mod history;
mod incident;
mod incidents;
mod live;
mod loans;
mod manifest;
mod meters;
mod namesakes;
mod overhead;
mod probe;
mod recent;
mod recording;
mod registry;
mod request;
mod target;
mod verdict;
mod watch;
mod watchlist;
mod writer;

pub use counters::{Borrow, Counters, Overview};
pub use counting::Breakdown;
pub use counts::{Page, Row};
pub use frames::{Feed, Next};
pub use history::History;
pub use incidents::{Incidents, OnCaptured};
pub use loans::Loans;
pub use manifest::is_compiled_java;
pub use probe::Probe;
pub use registry::{Ending, Running, Sessions};
pub use request::{Request, Requester};
pub use target::Target;
pub use watch::WatchState;
pub use watchlist::{WatchRow, Whom};
