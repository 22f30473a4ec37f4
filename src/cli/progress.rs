//! The progress of a recording.

use indicatif::{ProgressBar, ProgressFinish, ProgressStyle};
use std::io;

/// Draws only on a terminal, and is cleared when it is dropped.
pub struct ProgressLine(ProgressBar);

impl ProgressLine {
    pub fn new(until_exit: bool) -> io::Result<Self> {
        let template = if until_exit { "{spinner} {msg}" } else { "{bar:30} {msg}" };
        let style = ProgressStyle::with_template(template).map_err(io::Error::other)?;
        Ok(Self(ProgressBar::no_length().with_style(style).with_finish(ProgressFinish::AndClear)))
    }

    pub fn show(&self, elapsed_millis: u64, duration_millis: u64, samples: u64) {
        let (Self(bar), seconds) = (self, elapsed_millis as f64 / 1000.0);
        bar.set_message(format!("{seconds:.1} s, {samples} samples; Ctrl-C stops and keeps them"));
        bar.set_length(duration_millis);
        bar.set_position(elapsed_millis);
    }
}
