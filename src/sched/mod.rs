//! Follows watched threads through the scheduler's tracepoints: when each ran, slept or waited for
//! a CPU, with which call stack, and who woke it.
//!
//! While all is calm, the kernel filters the events down to those threads. Once one stays away from
//! its usual sleep, an alert takes in every thread's, so that the wait can be followed to its cause.

mod alert;
mod assemble;
mod feeds;
mod grain;
mod habits;
mod log;
mod reading;
mod records;
mod skips;
mod states;
mod tracer;
mod unwinding;
mod watcher;

pub use assemble::Trace;
pub use grain::{STACK_PRICE, TOLL_BURST, TOLL_PER_THOUSAND};
pub use habits::SiteId;
pub use tracer::{Tracer, TracerSetting};
pub use watcher::{Finding, Stall};
