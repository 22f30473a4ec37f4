//! Where the samples fell: by symbol, image, thread or process.

use std::cmp::Reverse;
use std::io::{self, Write};

use serde_json::{json, Value};

use super::write_json;
use crate::analysis::catalog::{Catalog, FrameId, NameId};
use crate::analysis::profile::{Profile, Tally};
use crate::analysis::read::Thread;
use crate::model::{printable, IntMap};

/// A longer cell pushes the rest of its own row along, and no other.
const MAX_COLUMN_WIDTH: usize = 32;

/// What a row of the report is.
#[derive(Clone, Copy, Debug, PartialEq, Eq, clap::ValueEnum)]
pub enum Grouping {
    Symbol,
    Image,
    Thread,
    Process,
}

#[derive(Clone, Copy, PartialEq, Eq, Hash)]
enum Subject {
    Symbol(FrameId),
    Image(NameId),
    Thread(Thread),
    Process(u32, NameId),
}

#[derive(PartialEq, Eq, PartialOrd, Ord)]
enum Cell<'a> {
    Id(u32),
    Name(&'a str),
    Path(&'a str),
}

impl Grouping {
    /// The JSON keys of a row's cells. The longest text comes last.
    fn columns(self) -> &'static [&'static str] {
        match self {
            Self::Symbol => &["image", "symbol"],
            Self::Image => &["image"],
            Self::Thread => &["pid", "tid", "process", "thread"],
            Self::Process => &["pid", "process"],
        }
    }
}

impl Subject {
    fn cells(self, catalog: &Catalog) -> Vec<Cell<'_>> {
        let name = |id: NameId| Cell::Name(&catalog[id]);
        match self {
            Self::Symbol(frame) => {
                vec![Cell::Path(&catalog[catalog[frame].image]), name(catalog[frame].symbol)]
            }
            Self::Image(path) => vec![name(path)],
            Self::Thread(it) => {
                vec![Cell::Id(it.pid), Cell::Id(it.tid), name(it.process_name), name(it.name)]
            }
            Self::Process(pid, process) => vec![Cell::Id(pid), name(process)],
        }
    }
}

#[derive(Default)]
struct Shares {
    /// Samples whose leaf is here.
    own: Tally,
    /// Samples with any frame here.
    total: Tally,
    /// The last stack added to `total`, which recursion must not add twice.
    last_stack: Option<usize>,
}

pub struct Report<'a> {
    profile: &'a Profile,
    grouping: Grouping,
    /// Hottest first.
    rows: Vec<(Shares, Vec<Cell<'a>>)>,
}

impl<'a> Report<'a> {
    pub fn new(profile: &'a Profile, grouping: Grouping) -> Self {
        let mut shares = IntMap::<Subject, Shares>::default();
        for (stack, (thread, frames, tally)) in profile.stacks().enumerate() {
            for (depth, &frame) in frames.iter().enumerate() {
                let subject = match grouping {
                    Grouping::Symbol => Subject::Symbol(frame),
                    Grouping::Image => Subject::Image(profile.catalog[frame].image),
                    Grouping::Thread => Subject::Thread(thread),
                    Grouping::Process => Subject::Process(thread.pid, thread.process_name),
                };
                let row = shares.entry(subject).or_default();
                if depth == 0 {
                    row.own.add(tally);
                }
                if row.last_stack.replace(stack) != Some(stack) {
                    row.total.add(tally);
                }
            }
        }
        let mut rows: Vec<_> =
            shares.into_iter().map(|(it, shares)| (shares, it.cells(&profile.catalog))).collect();
        let heat = |shares: &Shares| Reverse((shares.own.weight, shares.total.weight));
        rows.sort_unstable_by(|a, b| (heat(&a.0), &a.1).cmp(&(heat(&b.0), &b.1)));
        Self { profile, grouping, rows }
    }

    fn percent(&self, part: Tally) -> f64 {
        100.0 * part.weight as f64 / self.profile.total.weight.max(1) as f64
    }

    pub fn write_json(&self, max_rows: usize, out: &mut dyn Write) -> io::Result<()> {
        let rows = self.rows.iter().take(max_rows).map(|(shares, cells)| {
            let mut row = json!({
                "self_percent": self.percent(shares.own),
                "total_percent": self.percent(shares.total),
                "self_samples": shares.own.samples,
                "total_samples": shares.total.samples,
            });
            for (&column, cell) in self.grouping.columns().iter().zip(cells) {
                row[column] = match *cell {
                    Cell::Id(id) => id.into(),
                    Cell::Name(text) | Cell::Path(text) => text.into(),
                };
            }
            row
        });
        let profile = self.profile;
        let mut report = json!({
            "event": profile.event,
            "samples": profile.total.samples,
            "weight": profile.total.weight,
            "lost_samples": profile.lost_samples,
            "truncated_stacks": profile.truncated_stacks,
            "notes": profile.notes,
            "empty_reason": profile.empty_reason,
        });
        report["rows"] = Value::Array(rows.collect());
        write_json(&report, out)
    }

    pub fn write_text(&self, max_rows: usize, out: &mut dyn Write) -> io::Result<()> {
        let profile = self.profile;
        let (samples, lost) = (profile.total.samples, profile.lost_samples);
        let share = |part: u64, whole: u64| match part {
            0 => "0".into(),
            _ => format!("{part} ({:.1}%)", 100.0 * part as f64 / whole as f64),
        };
        writeln!(
            out,
            "{samples} samples of {}, {} lost, {} with truncated stacks",
            printable(&profile.event),
            share(lost, samples.saturating_add(lost)),
            share(profile.truncated_stacks, samples),
        )?;
        for note in &profile.notes {
            writeln!(out, "Note: {}", printable(note))?;
        }
        if let Some(reason) = &profile.empty_reason {
            return writeln!(out, "No samples: {}", printable(reason));
        }
        writeln!(out)?;
        self.write_table(max_rows, out)?;
        match self.rows.len().saturating_sub(max_rows) {
            0 => Ok(()),
            hidden => writeln!(out, "\n{hidden} more not shown; --limit 0 shows every row"),
        }
    }

    fn write_table(&self, max_rows: usize, out: &mut dyn Write) -> io::Result<()> {
        let figures =
            |own: &str, total: &str, samples: &str| format!("{own:>7} {total:>7} {samples:>8}");
        let mut heading = vec![figures("SELF", "TOTAL", "SAMPLES")];
        heading.extend(self.grouping.columns().iter().map(|column| column.to_uppercase()));
        let mut lines = vec![heading];
        for (shares, cells) in self.rows.iter().take(max_rows) {
            let [own, total] =
                [shares.own, shares.total].map(|part| format!("{:.2}%", self.percent(part)));
            let mut line = vec![figures(&own, &total, &shares.own.samples.to_string())];
            line.extend(cells.iter().map(|cell| match *cell {
                Cell::Id(id) => id.to_string(),
                Cell::Name(text) => printable(text),
                Cell::Path(path) => printable(path.rsplit('/').next().unwrap_or(path)),
            }));
            lines.push(line);
        }
        let widest = |column: usize| lines.iter().map(|line| line[column].chars().count()).max();
        let widths: Vec<_> = (0..self.grouping.columns().len())
            .map(|column| widest(column).unwrap_or(0).min(MAX_COLUMN_WIDTH))
            .collect();
        for line in &lines {
            for (cell, &width) in line.iter().zip(&widths) {
                write!(out, "{cell:width$}  ")?;
            }
            writeln!(out, "{}", line[widths.len()])?;
        }
        Ok(())
    }
}
