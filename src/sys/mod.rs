//! The kernel's interfaces, behind safe functions.

pub mod clock;
pub mod cpu;
pub mod disk;
pub mod errands;
#[cfg(feature = "host")]
pub mod launch;
pub mod memory;
pub mod perf;
pub mod procfs;
pub mod signal;
#[cfg(feature = "host")]
pub mod terminal;
pub mod thread;
pub mod wait;
