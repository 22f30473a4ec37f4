//! `profiler report`.

use super::input::{warn, Detail, Input};
use super::layout::{percentage, TableLayout};
use crate::analysis::view::{by_keys, omissions, write_report, Gprof, Key, Rows, Style, Tree};
use crate::cli::output::Destination;
use crate::commands::{Failure, Outcome};

/// For trees in text, which would otherwise run to thousands of lines.
const DEFAULT_MIN_PERCENT: f64 = 1.0;

#[derive(clap::Args)]
pub struct ReportVerb {
    /// What a row is. Several keys may be given, with commas
    #[arg(long, value_enum, value_name = "KEY", value_delimiter = ',', default_value = "symbol")]
    sort: Vec<Key>,
    /// Print a call tree
    #[arg(long, value_enum, conflicts_with = "sort")]
    tree: Option<Tree>,
    /// Print one of gprof's tables
    #[arg(long, value_enum, value_name = "TABLE", conflicts_with_all = ["sort", "tree"])]
    gprof: Option<Gprof>,
    /// Leave out rows with a smaller share: SELF, or in a tree or a graph TOTAL [default: 1 for a tree in text, else 0]
    #[arg(long, value_name = "PERCENT", value_parser = percentage, alias = "percent-limit")]
    min_percent: Option<f64>,
    #[command(flatten)]
    layout: TableLayout,
    #[command(flatten)]
    input: Input,
}

impl ReportVerb {
    pub fn run(self) -> Outcome {
        let Input { files, reading } = &self.input;
        let symbols = reading.naming.symbols()?;
        if self.sort.contains(&Key::Line) && !symbols.has_folders() {
            return Err(Failure::Refused(
                "lines come from unstripped binaries; give --symbols their folder".into(),
            ));
        }
        let profile = reading.load(
            files,
            &symbols,
            Detail { calls: self.gprof.is_some(), ..Detail::default() },
        )?;
        let style = self.layout.style();
        let rows = self.layout.max_rows();
        let least = self.min_percent.unwrap_or(0.0);
        let table: Box<dyn Rows> = match (self.tree, self.gprof) {
            (Some(tree), _) => {
                let default = if style == Style::Text { DEFAULT_MIN_PERCENT } else { 0.0 };
                let rows = self.layout.limit.map_or(usize::MAX, |_| rows);
                let roots = &reading.filter.through;
                Box::new(tree.table(&profile, roots, rows, self.min_percent.unwrap_or(default)))
            }
            (_, Some(gprof)) => Box::new(gprof.table(&profile, rows, least)),
            _ => Box::new(by_keys(&profile, &self.sort, rows, least)),
        };
        if style == Style::Csv {
            omissions(&profile).into_iter().for_each(warn);
        }
        Destination::STDOUT.write(|out| write_report(&profile, &*table, style, out))
    }
}
