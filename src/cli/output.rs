//! Where and how the analysis verbs write.

use std::fs::File;
use std::io::{self, BufWriter, Write};
use std::path::Path;

use crate::analysis::view::Style;
use crate::model::{printable_path, ErrorKind, Result};

const DEFAULT_TEXT_ROWS: usize = 20;

/// The flags of a verb that prints a table.
#[derive(clap::Args)]
pub struct Layout {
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

impl Layout {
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

pub fn percentage(text: &str) -> std::result::Result<f64, &'static str> {
    let number = text.trim().trim_end_matches('%').parse().ok();
    number.filter(|it: &f64| it.is_finite() && *it >= 0.0).ok_or("give a percentage, such as 2.5")
}

/// Writes to the file at `path`, or else to stdout. A reader that has seen enough is no failure.
pub fn emit(
    path: Option<&Path>,
    write: impl FnOnce(&mut dyn Write) -> io::Result<()>,
) -> Result<()> {
    let buffered = |out: &mut dyn Write| {
        let mut out = BufWriter::new(out);
        write(&mut out).and_then(|()| out.flush())
    };
    let written = match path {
        Some(path) => File::create(path).and_then(|mut file| buffered(&mut file)),
        None => buffered(&mut io::stdout().lock()),
    };
    match written {
        Err(cause) if cause.kind() != io::ErrorKind::BrokenPipe => {
            let place = path.map_or("the output".into(), printable_path);
            Err(ErrorKind::Storage.because(format!("cannot write {place}: {cause}")))
        }
        _ => Ok(()),
    }
}
