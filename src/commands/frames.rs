//! Draws a frame of `top` from its JSON, which is also how it crosses adb.

use super::TopOptions;
use crate::model::printable;
use serde_json::Value;
use std::io::{self, Write};

const PLAIN_ROWS: usize = 20;
const IMAGE_WIDTH: usize = 24;

impl TopOptions {
    /// For output that is not a terminal.
    pub fn write_plain(&self, frame: &Value, out: &mut dyn Write) -> io::Result<()> {
        let rows = self.rows.map_or(PLAIN_ROWS, usize::from);
        let text = if self.json { frame.to_string() } else { lines(frame, rows).join("\n") + "\n" };
        out.write_all((text + "\n").as_bytes()).and_then(|()| out.flush())
    }
}

/// Two lines of headings, and then at most `rows`.
pub fn lines(frame: &Value, rows: usize) -> Vec<String> {
    let text = |value: &Value, or| printable(value.as_str().unwrap_or(or));
    let number = |key| frame[key].as_u64().unwrap_or(0);
    let seconds = number("duration_ms") as f64 / 1000.0;
    let event = text(&frame["event"], "");
    let [count, samples, lost] = ["frame", "samples", "lost_samples"].map(number);
    let rows = frame["rows"].as_array().into_iter().flatten().take(rows);
    let has_totals = rows.clone().any(|row| row["total_percent"].is_number());
    let line = |total: &str, own: &str, image: &str, symbol: &str| {
        let total = if has_totals { format!("{total:>7} ") } else { String::new() };
        format!("{total}{own:>7}  {image:IMAGE_WIDTH$.IMAGE_WIDTH$}  {symbol}")
    };
    let row = |row: &Value| {
        let [total, own] = ["total_percent", "self_percent"]
            .map(|key| format!("{:.1}%", row[key].as_f64().unwrap_or(0.0)));
        let path = text(&row["image"], "");
        let symbol = text(&row["symbol"], "[no symbol]");
        line(&total, &own, path.rsplit('/').next().unwrap_or_default(), &symbol)
    };
    let title =
        format!("Frame {count}: {samples} samples of {event} in {seconds:.1} s, {lost} lost");
    [title, line("TOTAL", "SELF", "IMAGE", "FUNCTION")].into_iter().chain(rows.map(row)).collect()
}
