//! Sessions: admission, bounds and endings.
//!
//! A session that has started ends exactly once, for one `StopReason`: its time is up, it is asked
//! to stop, its target exits, its file or the store is full, it costs too much CPU, or the daemon
//! is told to terminate. Then its capture is published, and only then is its callback called.

mod manifest;
mod overhead;
mod recording;
mod registry;
mod request;
mod target;
mod writer;

pub use registry::{Ending, Running, Sessions};
pub use request::{Request, Requester};
pub use target::Target;
