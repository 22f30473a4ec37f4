//! `top`: starts a live session, and prints its frames as they come.
//!
//! A frame is drawn from its JSON, which is also how it crosses adb.

use super::options::{positive, SessionOptions};
use super::Outcome;
use crate::model::printable;
use crate::platform::binder::{IProfilerService, LiveFrame, LiveFunction, SessionConfig};
use serde_json::{json, Value};
use std::io::{self, Write};
use std::time::Duration;

const POLL: Duration = Duration::from_millis(50);
const PLAIN_ROWS: usize = 20;
const IMAGE_WIDTH: usize = 24;

#[derive(clap::Args)]
#[command(mut_arg("duration", |it| {
    it.help("How long to run [default: the longest that a session may]")
}))]
pub struct TopOptions {
    #[command(flatten)]
    session: SessionOptions,
    /// Samples a second, for each running thread [default: 997]
    #[arg(short, long, value_name = "HZ", value_parser = positive)]
    frequency: Option<i32>,
    /// Unwind stacks, and rank each function with those that it calls
    #[arg(short = 'g')]
    with_callees: bool,
    /// Milliseconds for each frame [default: 1000]
    #[arg(short = 'I', long, value_name = "MS", value_parser = positive)]
    interval: Option<i32>,
    /// End after this many frames
    #[arg(short = 'n', long, value_name = "COUNT", value_parser = positive)]
    frames: Option<i32>,
    /// Functions in each frame, up to 200 [default: 20, or what fits the terminal]
    #[arg(long, value_name = "COUNT", value_parser = clap::value_parser!(u8).range(1..=200))]
    pub rows: Option<u8>,
    /// Print each frame as one line of JSON
    #[arg(long)]
    pub json: bool,
}

impl TopOptions {
    pub fn start(&self, service: &dyn IProfilerService) -> Outcome<i64> {
        let config = SessionConfig {
            frequencyHz: self.frequency.unwrap_or(0),
            callGraph: if self.with_callees { "dwarf" } else { "none" }.into(),
            untilExit: true,
            ..self.session.config()
        };
        Ok(service.startLive(&config, self.interval.unwrap_or(0))?)
    }

    /// Returns when the session has ended. How it ended is written to `err`.
    pub fn follow(
        &self,
        service: &dyn IProfilerService,
        id: i64,
        show: &mut dyn FnMut(Value) -> io::Result<()>,
        err: &mut dyn Write,
    ) -> Outcome {
        let mut last = 0;
        let mut wanted = self.frames.unwrap_or(i32::MAX);
        loop {
            let frame = service.getLiveFrame(id, last)?;
            if !frame.stopReason.is_empty() {
                if frame.stopReason != crate::model::StopReason::Requested.name() {
                    writeln!(err, "Stop reason: {}.", frame.stopReason)?;
                }
                let mut notes = frame.notes.iter();
                return Ok(notes.try_for_each(|note| writeln!(err, "Note: {}", printable(note)))?);
            } else if frame.number == 0 {
                std::thread::sleep(POLL);
            } else if wanted > 0 {
                wanted -= 1;
                let shown = show(self.json_of(&frame));
                if wanted == 0 || shown.is_err() {
                    service.stop(id)?;
                }
                shown?;
            }
            last = last.max(frame.number);
        }
    }

    fn json_of(&self, frame: &LiveFrame) -> Value {
        let percent = |period| (1e4 * period as f64 / frame.period.max(1) as f64).round() / 100.0;
        let row = |function: &LiveFunction| {
            let symbol = Some(&function.symbol).filter(|symbol| !symbol.is_empty());
            json!({
                "symbol": symbol,
                "mangled": symbol,
                "image": function.image,
                "self_percent": percent(function.selfPeriod),
                "total_percent": self.with_callees.then(|| percent(function.totalPeriod)),
            })
        };
        let rows = frame.functions.iter().take(self.rows.map_or(usize::MAX, usize::from));
        json!({
            "frame": frame.number,
            "event": frame.event,
            "duration_ms": frame.durationMillis,
            "samples": frame.samples,
            "lost_samples": frame.lostSamples,
            "rows": rows.map(row).collect::<Value>(),
        })
    }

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
