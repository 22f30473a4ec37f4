//! The flags of a verb that prints a table.

use crate::analysis::view::Style;

const DEFAULT_TEXT_ROWS: usize = 20;

#[derive(clap::Args)]
pub struct TableLayout {
    /// Print at most this many rows, or all for 0 [default: 20, or all with --json or --csv]
    #[arg(long, value_name = "ROWS")]
    pub limit: Option<usize>,
    /// Print JSON
    #[arg(long)]
    json: bool,
    /// Print CSV
    #[arg(long, conflicts_with = "json")]
    csv: bool,
}

impl TableLayout {
    pub fn style(&self) -> Style {
        match (self.json, self.csv) {
            (true, _) => Style::Json,
            (_, true) => Style::Csv,
            _ => Style::Text,
        }
    }

    pub fn max_rows(&self) -> usize {
        match self.limit {
            None if self.style() == Style::Text => DEFAULT_TEXT_ROWS,
            None | Some(0) => usize::MAX,
            Some(rows) => rows,
        }
    }
}

pub fn percentage(text: &str) -> Result<f64, &'static str> {
    let number = text.trim().trim_end_matches('%').parse().ok();
    number.filter(|it: &f64| it.is_finite() && *it >= 0.0).ok_or("give a percentage, such as 2.5")
}
