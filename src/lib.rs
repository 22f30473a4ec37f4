//! A resident CPU profiler for Android and Linux.
//!
//! Its interfaces are the AIDL in `aidl/`, the two programs and the capture format. This library
//! exports only the programs' entry points.

// Only `cmd profiler` and `profiler` reach all of the service, and only the service the rest.
#![cfg_attr(
    any(analysis_only, not(any(soong, feature = "host"))),
    allow(dead_code, unused_imports)
)]
#![deny(unsafe_code)]

#[cfg(feature = "host")]
mod analysis;
#[cfg(not(analysis_only))]
mod autocapture;
#[cfg(not(analysis_only))]
mod capture;
#[cfg(analysis_only)]
mod capture {
    pub mod format;
}
#[cfg(feature = "host")]
mod cli;
mod commands;
mod config;
mod explain;
#[cfg(not(analysis_only))]
mod history;
mod image;
#[cfg(feature = "internals")]
#[doc(hidden)]
pub mod internals;
mod model;
#[cfg(not(analysis_only))]
mod perf;
#[allow(unsafe_code)]
mod platform;
#[cfg(not(analysis_only))]
mod pmu;
#[cfg(not(analysis_only))]
mod process;
#[cfg(not(analysis_only))]
mod sampler;
#[cfg(not(analysis_only))]
mod sched;
#[cfg(not(analysis_only))]
#[cfg(any(soong, feature = "rsbinder"))]
mod service;
#[cfg(not(analysis_only))]
mod session;
#[cfg(not(analysis_only))]
mod stacks;
#[cfg(not(analysis_only))]
mod store;
mod symbolize;
#[allow(unsafe_code)]
mod sys;
#[cfg(not(analysis_only))]
mod timeline;
#[cfg(not(analysis_only))]
mod triggers;
mod unwind;

#[cfg(feature = "host")]
pub use cli::main as profiler_main;
#[cfg(not(analysis_only))]
#[cfg(any(soong, feature = "rsbinder"))]
pub use service::daemon::main as daemon_main;

/// Says that the daemon needs Linux.
#[cfg(analysis_only)]
pub fn daemon_main() -> std::process::ExitCode {
    eprintln!("profilerd: it runs on Android and Linux; from here, use `profiler --adb`");
    std::process::ExitCode::FAILURE
}
