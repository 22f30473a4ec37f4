//! The root causes of many captures: their ranking, and how they differ between two sets.

use std::collections::HashSet;
use std::io::{self, Write};

use serde_json::{json, Value};

use super::explain::{capture_json, millis};
use super::table::{Cell, Rows, Style, Table};
use super::{write_json_around, AddItem};
use crate::analysis::explained::Explained;
use crate::analysis::fleet::{rank, CauseChange, RankedCause, Slice, Trend};
use crate::model::Nanos;

fn time_cell(time: Nanos) -> Cell<'static> {
    let text = if millis(time) < 1e4 {
        format!("{:.0} ms", millis(time))
    } else {
        format!("{:.1} s", millis(time) / 1e3)
    };
    Cell::Points(millis(time)).shown_as(text)
}

fn ranking_table<'a>(ranked: &'a [RankedCause], by: Option<&Slice>) -> Table<'a> {
    let figures = [
        ("captures", " CAPTURES"),
        ("devices", " DEVICES"),
        ("total_ms", " TOTAL"),
        ("median_ms", " MEDIAN"),
        ("p95_ms", " P95"),
        ("cause", "THE THREAD"),
        ("example", "OPEN"),
    ];
    let row = |it: &'a RankedCause| {
        let slice = it.slice.as_deref().map_or(Cell::Empty.shown_as("[none]".into()), Cell::from);
        let mut row = Vec::from_iter(by.map(|_| slice));
        row.extend([it.captures.len(), it.devices].map(|count| Cell::Count(count as u64)));
        row.extend([it.total, it.median, it.percentile_95].map(time_cell));
        row.extend([it.cause.as_str().into(), Cell::Text(it.example.path.to_string_lossy())]);
        row
    };
    let columns = by.map(Slice::column).into_iter().chain(figures).collect();
    Table { columns, rows: ranked.iter().map(row).collect(), footer: None }
}

/// With `by`, the limit is for each slice.
pub fn write_ranking(
    captures: &[Explained],
    by: Option<&Slice>,
    style: Style,
    max_rows: usize,
    out: &mut dyn Write,
) -> io::Result<()> {
    let all = rank(captures, by);
    let count = all.len();
    let mut ranked = Vec::new();
    let mut in_slice = 0;
    for cause in all {
        in_slice = if ranked.last().is_some_and(|last: &RankedCause| last.slice == cause.slice) {
            in_slice + 1
        } else {
            0
        };
        ranked.extend((in_slice < max_rows).then_some(cause));
    }
    let table = ranking_table(&ranked, by).hiding(count - ranked.len());
    match style {
        Style::Csv => table.write_csv(out),
        Style::Json => {
            let mut groups = table.json();
            for (group, cause) in groups.as_array_mut().into_iter().flatten().zip(&ranked) {
                group["count"] = cause.captures.len().into();
                group["files"] =
                    cause.captures.iter().map(|it| it.path.to_string_lossy()).collect();
            }
            let list = |add: AddItem| captures.iter().map(capture_json).try_for_each(add);
            write_json_around(json!({ "groups": groups }), "captures", out, list)
        }
        Style::Text => {
            let devices: HashSet<_> =
                captures.iter().filter_map(|it| it.origin.device.as_ref()).collect();
            let total =
                captures.iter().map(|it| millis(it.explanation.stall.length())).sum::<f64>() / 1e3;
            writeln!(
                out,
                "Captures: {}. Devices: {}. Stalled for {total:.1} s in all.\n",
                captures.len(),
                devices.len()
            )?;
            table.write_text(out)
        }
    }
}

pub struct CauseDiffView<'a> {
    pub changes: &'a [CauseChange],
    pub shows_all: bool,
}

impl CauseDiffView<'_> {
    fn significant(&self) -> usize {
        self.changes.iter().filter(|it| it.trend != Trend::Same).count()
    }

    fn captures(&self) -> [u64; 2] {
        [0, 1].map(|side| self.changes.iter().map(|it| it.counts[side]).sum())
    }

    pub fn table(&self, max_rows: usize) -> Table<'_> {
        let columns = vec![
            ("before_captures", " BEFORE"),
            ("after_captures", " AFTER"),
            ("before_percent", ""),
            ("after_percent", ""),
            ("change_points", " CHANGE"),
            ("chance", ""),
            ("trend", "TREND"),
            ("cause", "THE THREAD"),
        ];
        let shown = if self.shows_all { self.changes.len() } else { self.significant() };
        let rows = self.changes.iter().take(shown.min(max_rows)).map(|change| {
            let mut row = Vec::from(change.counts.map(Cell::Count));
            row.extend(change.percents.map(Cell::Percent));
            row.extend([change.points(), change.chance].map(Cell::Points));
            row.extend([change.trend.name(), &change.cause].map(Cell::from));
            row
        });
        Table { columns, rows: rows.collect(), footer: None }.hiding(shown.saturating_sub(max_rows))
    }

    pub fn json(&self, max_rows: usize) -> Value {
        let [before, after] = self.captures();
        json!({
            "before_captures": before,
            "after_captures": after,
            "compared": self.changes.len(),
            "significant": self.significant(),
            "rows": self.table(max_rows).json(),
        })
    }

    pub fn write_text(&self, max_rows: usize, out: &mut dyn Write) -> io::Result<()> {
        let [before, after] = self.captures();
        writeln!(
            out,
            "{} of {} causes changed by more than chance, from {before} stalls to {after}",
            self.significant(),
            self.changes.len()
        )?;
        let table = self.table(max_rows);
        if table.rows.is_empty() {
            return Ok(());
        }
        writeln!(out)?;
        table.write_text(out)
    }
}
