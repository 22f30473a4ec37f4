//! From a trigger to a capture.

mod early;
mod incident;
mod incidents;
mod verdict;

pub use incidents::{Incidents, OnCaptured};
