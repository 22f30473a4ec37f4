//! The events that can be sampled.

use crate::model::{ErrorKind, Result};
use crate::sys::perf::{TYPE_HARDWARE, TYPE_SOFTWARE};

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub struct Event {
    pub name: &'static str,
    pub kind: u32,
    pub config: u64,
}

impl Event {
    pub const CYCLES: Self = Self { name: "cpu-cycles", kind: TYPE_HARDWARE, config: 0 };
    pub const CPU_CLOCK: Self = Self { name: "cpu-clock", kind: TYPE_SOFTWARE, config: 0 };
    const TASK_CLOCK: Self = Self { name: "task-clock", kind: TYPE_SOFTWARE, config: 1 };

    /// Takes perf's and simpleperf's spellings, in any letter case.
    pub fn parse(name: &str) -> Result<Self> {
        match name.trim().to_ascii_lowercase().as_str() {
            "cpu-cycles" | "cycles" => Ok(Self::CYCLES),
            "cpu-clock" => Ok(Self::CPU_CLOCK),
            "task-clock" => Ok(Self::TASK_CLOCK),
            _ => Err(ErrorKind::InvalidArgument.because(format!(
                "unknown event {:?}; use cpu-cycles, cpu-clock or task-clock",
                name.chars().take(64).collect::<String>()
            ))),
        }
    }

    /// A timer's period is in nanoseconds, and fixed.
    pub fn is_timer(self) -> bool {
        self.kind == TYPE_SOFTWARE
    }
}
