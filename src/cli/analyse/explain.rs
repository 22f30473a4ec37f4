//! `profiler explain`.

use std::collections::HashSet;
use std::path::PathBuf;

use super::input::{successes, warn, Naming};
use super::layout::TableLayout;
use crate::analysis::captures_in;
use crate::analysis::fleet::{distinct, Selection, Slice};
use crate::analysis::view::{write_explanation, write_ranking, Style};
use crate::cli::output::Destination;
use crate::commands::{Failure, Outcome};

#[derive(clap::Args)]
pub struct Explain {
    /// Captures from profilerd, their summaries, or folders of them
    #[arg(required = true, value_name = "FILE")]
    files: Vec<PathBuf>,
    /// Rank the causes apart for each build, device, model, app-version, day, trigger or process, or
    /// for each value of this label
    #[arg(long, value_name = "KEY")]
    by: Option<Slice>,
    #[command(flatten)]
    layout: TableLayout,
    #[command(flatten)]
    naming: Naming,
    #[command(flatten)]
    selection: Selection,
}

impl Explain {
    pub fn run(self) -> Outcome {
        let files = captures_in(&self.files)?;
        let results = self.naming.explain(&files, &self.naming.symbols()?);
        let mut captures = distinct(successes(results, |why| warn(format!("skipped: {why}")))?);
        let all = captures.len();
        let repeats =
            all - captures.iter().map(|it| &it.origin.capture).collect::<HashSet<_>>().len();
        if repeats > 0 {
            warn(format!("{repeats} files are copies of others, and each counts again"));
        }
        if let Some(Slice::Label(key)) = &self.by {
            if !captures.iter().any(|it| it.origin.labels.0.contains_key(key)) {
                return Err(Failure::Refused(format!(
                    "no capture has a label {key}; give --by a label's key, or build, device, model, \
                     app-version, day, trigger or process"
                )));
            }
        }
        captures.retain(|capture| self.selection.keeps(capture));
        if captures.is_empty() {
            warn(format!("none of the {all} captures passes the filters; a name must match whole, or have a * for the rest"));
        }
        let style = self.layout.style();
        Destination::STDOUT.write(|out| match &captures[..] {
            [only] if all == 1 && style == Style::Text && self.by.is_none() => {
                write_explanation(only, out)
            }
            _ => write_ranking(&captures, self.by.as_ref(), style, self.layout.max_rows(), out),
        })
    }
}
