//! Stretches of time, and threads' sleeps.

pub mod allowance;
pub mod sleep;
pub mod span;
