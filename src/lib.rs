//! A resident CPU profiler for Android and Linux.
//!
//! Its interfaces are the AIDL in `aidl/`, the two programs and the capture format. This library
//! exports only the programs' entry points.

// Only `cmd profiler` and `profiler` reach all of the service, and only the service the rest.
#![cfg_attr(not(any(soong, feature = "host")), allow(dead_code, unused_imports))]
#![deny(unsafe_code)]

#[cfg(feature = "host")]
mod analysis;
mod autocapture;
mod capture;
#[cfg(feature = "host")]
mod cli;
mod commands;
mod config;
mod explain;
mod history;
mod image;
#[cfg(feature = "internals")]
#[doc(hidden)]
pub mod internals;
mod model;
mod perf;
#[allow(unsafe_code)]
mod platform;
mod pmu;
mod process;
mod sampler;
mod sched;
#[cfg(any(soong, feature = "rsbinder"))]
mod service;
mod session;
mod stacks;
mod store;
mod symbolize;
#[allow(unsafe_code)]
mod sys;
mod timeline;
mod triggers;
mod unwind;

#[cfg(feature = "host")]
pub use cli::main as profiler_main;
#[cfg(any(soong, feature = "rsbinder"))]
pub use service::daemon::main as daemon_main;
