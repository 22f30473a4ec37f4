//! The kernel's interfaces, behind safe functions.

#[cfg(not(analysis_only))]
pub mod clock;
#[cfg(not(analysis_only))]
pub mod cpu;
#[cfg(not(analysis_only))]
pub mod disk;
#[cfg(not(analysis_only))]
pub mod errands;
pub mod files;
#[cfg(feature = "host")]
pub mod host;
#[cfg(not(analysis_only))]
pub mod memory;
#[cfg(not(analysis_only))]
pub mod perf;
#[cfg(not(analysis_only))]
pub mod procfs;
#[cfg_attr(windows, path = "host/windows_signal.rs")]
pub mod signal;
#[cfg(not(analysis_only))]
pub mod thread;
#[cfg(not(analysis_only))]
pub mod wait;
