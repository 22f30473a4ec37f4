//! The AIDL methods, who may call them, and the verbs that `cmd profiler` and `profiler` share.

mod abilities;
mod access;
mod announce;
mod anomalies;
mod config;
mod counting;
pub mod daemon;
mod lifecycle;
mod live;
mod markers;
mod methods;
mod parcels;
pub mod verbs;

#[cfg(feature = "internals")]
pub use config::request;
pub use lifecycle::{Places, Service};
