//! `profiler diff`: what changed between two profiles.

use std::io::{self, Write};

use serde_json::json;

use super::heading::{heading_json, write_heading};
use super::table::{Cell, Column, Rows, Style, Table};
use super::write_json;
use crate::analysis::diff::{Compared, ShareChange};
use crate::analysis::profile::Profile;

pub struct DiffView<'a> {
    /// Before and after.
    pub profiles: [&'a Profile; 2],
    pub compared: Compared,
    pub changes: &'a [ShareChange<'a>],
    /// Lists the changes within the noise too.
    pub shows_all: bool,
}

impl DiffView<'_> {
    pub fn write(&self, style: Style, max_rows: usize, out: &mut dyn Write) -> io::Result<()> {
        let (table, [before, after]) = (self.table(max_rows), self.profiles);
        let significant = self.changes.iter().filter(|it| it.exceeds_noise()).count();
        let per_file = |it: &Profile| it.total.weight as f64 / it.sources.len() as f64;
        let growth = 100.0 * (per_file(after) / per_file(before) - 1.0);
        match style {
            Style::Csv => table.write_csv(out),
            Style::Json => {
                let all = json!({
                    "before": heading_json(before),
                    "after": heading_json(after),
                    "weight_change_percent": growth,
                    "compared": self.changes.len(),
                    "significant": significant,
                    "rows": table.json(),
                });
                write_json(&all, out)
            }
            Style::Text => {
                for (label, profile) in [("Before:", before), ("After: ", after)] {
                    write!(out, "{label} ")?;
                    write_heading(profile, out)?;
                }
                let what = if before.counts_time() { "Time" } else { "Events" };
                writeln!(out, "{what} in a capture: {growth:+.1}%")?;
                let compared = self.changes.len();
                writeln!(out, "{significant} of {compared} changed by more than sampling noise")?;
                if table.rows.is_empty() {
                    return Ok(());
                }
                writeln!(out)?;
                table.write_text(out)
            }
        }
    }

    fn table(&self, max_rows: usize) -> Table<'_> {
        let names: &[Column] = match self.compared {
            Compared::Symbol => &[("image", "IMAGE"), ("symbol", "SYMBOL")],
            Compared::Image => &[("image", "IMAGE")],
            Compared::Thread => &[("thread", "THREAD")],
            Compared::Process => &[("process", "PROCESS")],
        };
        let figures = [
            ("before_percent", " BEFORE"),
            ("after_percent", "  AFTER"),
            ("change_points", " CHANGE"),
            ("noise_points", "  NOISE"),
            ("before_samples", ""),
            ("after_samples", ""),
            ("significant", if self.shows_all { "REAL" } else { "" }),
        ];
        let shown: Vec<_> =
            self.changes.iter().filter(|it| self.shows_all || it.exceeds_noise()).collect();
        let rows = shown.iter().take(max_rows).map(|change| {
            let mut row = Vec::from(change.percents.map(Cell::Percent));
            row.push(Cell::Points(change.points()));
            row.push(Cell::Points(change.noise).shown_as(format!("±{:.2}", change.noise)));
            row.extend(change.samples.map(Cell::Count));
            row.push(Cell::Flag(change.exceeds_noise()));
            let (name, image) = change.subject;
            row.extend((self.compared == Compared::Symbol).then(|| image.into()));
            row.push(name.into());
            row
        });
        let table =
            Table { columns: [&figures, names].concat(), rows: rows.collect(), footer: None };
        table.hiding(shown.len().saturating_sub(max_rows))
    }
}
