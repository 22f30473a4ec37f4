//! Sessions: admission, bounds and endings.
//!
//! A session that has started ends exactly once, for one `StopReason`: its time is up, it is asked
//! to stop, its target exits, its file or the store is full, it costs too much CPU, it is shed, or
//! the daemon is told to terminate. Then its capture is published, and only then is its callback called.
//!
//! `recording`, `stat` and `top` are its three kinds of work. `registry` starts each, and
//! `lifecycle` runs it. History takes its places in the same `admission`, and runs in the same loop.

mod admission;
mod budget;
mod ending;
mod intake;
pub mod lifecycle;
pub mod manifest;
mod overhead;
mod probe;
mod recording;
mod registry;
mod request;
mod sampling;
mod stat;
mod top;

pub use admission::{Admission, Class, Place};
pub use ending::Ending;
pub use probe::Probe;
pub use registry::{Running, Sessions};
pub use request::{Request, Requester};
pub use stat::{Breakdown, Page, Row};
pub use top::{LiveFeed, Next};
