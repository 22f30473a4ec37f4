//! The verbs that read captures. They need no daemon.

mod annotate;
mod diff;
mod explain;
mod export;
mod html;
mod input;
mod layout;
mod report;

use std::path::PathBuf;
use std::process::ExitCode;

use super::output::Destination;
use crate::analysis::view::Info;
use crate::commands::Outcome;
use input::spinner;

#[derive(clap::Subcommand)]
pub enum AnalysisVerb {
    /// Say what a capture holds, how it ended and what it lacks
    Info {
        /// A perf.data from profiler, perf or simpleperf
        file: PathBuf,
        /// Print JSON
        #[arg(long)]
        json: bool,
    },
    /// List the hottest functions, images, threads or processes, or print a call tree
    Report(report::ReportVerb),
    /// Say what the stalled thread did, against its own normal. Several captures are grouped by cause
    Explain(explain::Explain),
    /// Write one page with the explanation, a timeline, a flame graph, tables and code
    Html(html::Html),
    /// Convert captures for another tool
    Export(export::Export),
    /// Show a function's source and instructions, with the samples at each
    Annotate(annotate::Annotate),
    /// List what changed between two captures, or two sets, by more than sampling noise
    Diff(diff::Diff),
}

impl AnalysisVerb {
    pub fn run(self) -> Outcome<ExitCode> {
        match self {
            Self::Info { file, json } => {
                let reading = spinner("Reading");
                let info = Info::load(&file)?;
                drop(reading);
                Destination::STDOUT.write(|out| {
                    if json {
                        info.write_json(out)
                    } else {
                        info.write_text(out)
                    }
                })
            }
            Self::Report(report) => report.run(),
            Self::Explain(explain) => explain.run(),
            Self::Html(html) => html.run(),
            Self::Export(export) => export.run(),
            Self::Annotate(annotate) => annotate.run(),
            Self::Diff(diff) => return diff.run(),
        }
        .map(|()| ExitCode::SUCCESS)
    }
}
