//! What stands above every table: how many samples it rests on, and what is missing from them.

use std::io::{self, Write};

use serde_json::{json, Value};

use super::table::{Rows, Style};
use super::write_json_around;
use crate::analysis::profile::{is_span, Profile, WALL_CLOCK};
use crate::analysis::read::EventLoss;
use crate::model::printable;

/// A CSV file has no place for the heading: see `omissions`.
pub fn write_report(
    profile: &Profile,
    table: &dyn Rows,
    style: Style,
    out: &mut dyn Write,
) -> io::Result<()> {
    match style {
        Style::Csv => table.write_csv(out),
        Style::Json => {
            write_json_around(heading_json(profile), "rows", out, |add| table.each_object(add))
        }
        Style::Text => {
            write_heading(profile, out)?;
            if profile.empty_reason.is_some() {
                return Ok(());
            }
            writeln!(out)?;
            table.write_text(out)
        }
    }
}

pub fn heading_json(profile: &Profile) -> Value {
    let skipped = (profile.skipped.iter())
        .map(|(path, error)| json!({"file": path.to_string_lossy(), "error": error.message}));
    json!({
        "event": profile.event,
        "other_events": profile.other_events,
        "samples": profile.total.samples,
        "weight": profile.total.weight,
        "lost_samples": profile.loss.samples,
        "lost_samples_of_all_events": profile.lost_samples,
        "truncated_stacks": profile.truncated_stacks,
        "filtered_samples": profile.filtered_samples,
        "files": profile.sources.len(),
        "skipped_files": skipped.collect::<Value>(),
        "notes": profile.notes,
        "empty_reason": profile.empty_reason,
    })
}

pub fn write_heading(profile: &Profile, out: &mut dyn Write) -> io::Result<()> {
    writeln!(out, "{}", counts(profile))?;
    if !profile.other_events.is_empty() {
        let sees_sleep =
            profile.event != WALL_CLOCK && profile.other_events.iter().any(|it| is_span(it));
        let others =
            profile.other_events.iter().map(String::as_str).chain(sees_sleep.then_some(WALL_CLOCK));
        writeln!(
            out,
            "For --event, there is also: {}",
            printable(Vec::from_iter(others).join(", "))
        )?;
    }
    profile.notes.iter().try_for_each(|note| writeln!(out, "Note: {}", printable(note)))?;
    profile.empty_reason.iter().try_for_each(|why| writeln!(out, "No samples: {}", printable(why)))
}

/// The heading's lines that tell of something missing, for output that cannot hold them.
pub fn omissions(profile: &Profile) -> Vec<String> {
    let is_short = profile.loss.samples > 0 || profile.truncated_stacks > 0;
    let empty = profile.empty_reason.as_ref().map(|reason| format!("no samples: {reason}"));
    let remarks = profile.notes.iter().chain(&empty).map(printable);
    is_short.then(|| counts(profile)).into_iter().chain(remarks).collect()
}

pub fn counts(profile: &Profile) -> String {
    let samples = profile.total.samples;
    let share = |part: u64, whole: u64| match part {
        0 => "0".into(),
        _ => format!("{part} ({:.1}%)", 100.0 * part as f64 / whole as f64),
    };
    let lost = match profile.loss {
        EventLoss { samples: lost, is_mixed: true } => format!("{lost} records of all kinds"),
        EventLoss { samples: lost, .. } => {
            share(lost, (samples + profile.filtered_samples).saturating_add(lost))
        }
    };
    let mut line = format!(
        "{samples} samples of {}, {lost} lost, {} with truncated stacks",
        printable(&profile.event),
        share(profile.truncated_stacks, samples),
    );
    if profile.filtered_samples > 0 {
        line += &format!("; filters left out {}", profile.filtered_samples);
    }
    match (profile.sources.len(), profile.skipped.len()) {
        (1, 0) => line,
        (files, 0) => format!("{line}; from {files} files"),
        (files, skipped) => format!("{line}; from {files} of {} files", files + skipped),
    }
}
