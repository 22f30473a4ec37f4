//! From a trigger to a capture.

mod early;
mod incident;
mod incidents;
mod merged;
mod verdict;

pub use incidents::{Incidents, OnCaptured, TriggerClass};
