//! The AIDL methods, who may call them, and the verbs that `cmd profiler` and `profiler` share.

mod abilities;
mod access;
mod announce;
mod anomalies;
mod config;
mod counting;
pub mod daemon;
pub mod doctor;
mod lifecycle;
mod live;
mod markers;
mod methods;
mod parcels;
mod stopping;
pub mod verbs;

#[cfg(feature = "internals")]
pub use config::request;
pub use lifecycle::{Places, Service};
