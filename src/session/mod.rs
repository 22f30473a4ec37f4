//! Sessions: admission, bounds and endings.
//!
//! A session that has started ends exactly once, for one `StopReason`: its time is up, it is asked
//! to stop, its target exits, its file or the store is full, it costs too much CPU, or the daemon
//! is told to terminate. Then its capture is published, and only then is its callback called.
//!
//! `registry` admits the three kinds: `recording`, which makes a capture, `counting` and `live`.
//! Automatic captures are no sessions. `incidents` makes them, from what `history` has kept.

pub mod manifest;
mod overhead;
mod probe;
mod recording;
mod registry;
mod request;
mod stat;
mod top;

pub use probe::Probe;
pub use registry::{Ending, Running, Sessions};
pub use request::{Request, Requester};
pub use stat::{Breakdown, Page, Row};
pub use top::{Feed, Next};
