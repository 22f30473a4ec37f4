//! Events, and the hardware counters that they need.

mod event;

pub use event::Event;

use crate::model::{ErrorKind, Result};
use crate::sys::perf::TYPE_SOFTWARE;

/// Takes perf's and simpleperf's spellings, in any letter case.
pub fn parse(list: &str) -> Result<Vec<Event>> {
    let one = |name: &str| match name.trim().to_ascii_lowercase().as_str() {
        "cpu-cycles" | "cycles" => Ok(Event::CYCLES),
        "cpu-clock" => Ok(Event::CPU_CLOCK),
        "task-clock" => Ok(Event::named("task-clock", event::Code::new(TYPE_SOFTWARE, 1), false)),
        _ => Err(ErrorKind::InvalidArgument.because(format!(
            "unknown event \"{name:.64}\"; use cpu-cycles, cpu-clock or task-clock"
        ))),
    };
    list.split(',').filter(|_| !list.trim().is_empty()).take(8).map(one).collect()
}
