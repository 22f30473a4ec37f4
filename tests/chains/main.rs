//! The root cause of a stall, on real processes, as root and with stock policy's rights.
//!
//! Those rights need `kernel.perf_event_paranoid` at -1, which other tests need at its usual value. So
//! these are a program of their own, and take turns.

#[macro_use]
#[allow(dead_code, unused_imports)]
#[path = "../service/support/mod.rs"]
mod support;

mod causes;
mod doubts;
mod reach;
mod rig;
mod showing;
