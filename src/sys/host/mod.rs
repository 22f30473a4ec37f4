//! What only the `profiler` program needs of its host.

pub mod helper;
#[cfg(not(analysis_only))]
pub mod launch;
#[cfg_attr(windows, path = "windows_terminal.rs")]
pub mod terminal;
