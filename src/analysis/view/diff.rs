//! `profiler diff`: what changed between two profiles.

use std::io::{self, Write};

use serde_json::{json, Value};

use super::heading::{heading_json, write_heading};
use super::table::{Cell, Column, Rows, Table};
use crate::analysis::diff::{Compared, Comparison};
use crate::analysis::profile::Profile;

pub struct DiffView<'a> {
    /// Before and after.
    pub profiles: [&'a Profile; 2],
    pub compared: Compared,
    pub comparison: &'a Comparison<'a>,
    /// Lists the changes within the noise too.
    pub shows_all: bool,
}

impl DiffView<'_> {
    fn significant(&self) -> usize {
        self.comparison.changes.iter().filter(|it| it.exceeds_noise()).count()
    }

    pub fn json(&self, max_rows: usize) -> Value {
        let [before, after] = self.profiles;
        let Comparison { changes, whole } = self.comparison;
        json!({
            "before": heading_json(before),
            "after": heading_json(after),
            "weight_change_percent": whole.points(),
            "weight_noise_percent": whole.noise,
            "compared": changes.len(),
            "significant": self.significant(),
            "rows": self.table(max_rows).json(),
        })
    }

    pub fn write_text(&self, max_rows: usize, out: &mut dyn Write) -> io::Result<()> {
        let [before, after] = self.profiles;
        let Comparison { changes, whole } = self.comparison;
        for (label, profile) in [("Before:", before), ("After: ", after)] {
            write!(out, "{label} ")?;
            write_heading(profile, out)?;
        }
        let what = if before.counts_time() { "Time" } else { "Events" };
        writeln!(
            out,
            "{what} in a capture: {:+.1}%, with a noise of ±{:.1}",
            whole.points(),
            whole.noise
        )?;
        writeln!(
            out,
            "{} of {} changed by more than sampling noise",
            self.significant(),
            changes.len()
        )?;
        let table = self.table(max_rows);
        if table.rows.is_empty() {
            return Ok(());
        }
        writeln!(out)?;
        table.write_text(out)
    }

    pub fn table(&self, max_rows: usize) -> Table<'_> {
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
        let shown: Vec<_> = self
            .comparison
            .changes
            .iter()
            .filter(|it| self.shows_all || it.exceeds_noise())
            .collect();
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
