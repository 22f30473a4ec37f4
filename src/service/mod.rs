//! The AIDL methods, who may call them, and the verbs that `cmd profiler` and `profiler` share.

mod abilities;
mod access;
mod anomalies;
mod config;
mod counting;
pub mod daemon;
mod methods;
mod parcels;
pub mod verbs;

pub use methods::{Places, Service};
