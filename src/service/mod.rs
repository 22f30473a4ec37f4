//! The AIDL methods, who may call them, and the verbs that `cmd profiler` and `profiler` share.

mod abilities;
mod access;
mod announce;
mod config;
pub mod daemon;
mod doctor;
mod lifecycle;
mod listeners;
mod methods;
mod overrides;
mod parcels;
mod stopping;
mod targets;

#[cfg(feature = "internals")]
pub use config::request;
pub use lifecycle::{Places, Service};
