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

/// For the C types that have 32 bits on some systems and 64 on others.
#[cfg(not(analysis_only))]
pub fn widen(number: impl Into<u64>) -> u64 {
    number.into()
}
