//! Stretches of time, and threads' sleeps.

pub mod sleep;
pub mod span;
