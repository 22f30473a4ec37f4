//! The verbs that read captures. They need no daemon.

mod annotate;
mod diff;
mod explain;
mod export;
mod html;
mod input;
mod layout;
mod report;
mod tables;

use std::path::PathBuf;
use std::process::ExitCode;

use super::output::Destination;
use crate::analysis::captures_in;
use crate::analysis::view::Info;
use crate::commands::Outcome;
use input::{spinner, successes, warn};
use rayon::prelude::*;

#[derive(clap::Subcommand)]
pub enum AnalysisVerb {
    /// Say what a capture holds, how it ended and what it lacks
    Info {
        /// perf.data files from profiler, perf or simpleperf, summaries, or folders of them
        #[arg(required = true, value_name = "FILE")]
        files: Vec<PathBuf>,
        /// Print JSON
        #[arg(long)]
        json: bool,
    },
    /// List the hottest functions, images, threads or processes, or print a call tree
    Report(report::ReportVerb),
    /// Say what the stalled thread did, against its own normal. For several captures, rank their causes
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
            Self::Info { files, json } => info(&files, json),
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

fn info(paths: &[PathBuf], as_json: bool) -> Outcome {
    let files = captures_in(paths)?;
    let is_list = files.len() > 1 || files != paths;
    let reading = spinner("Reading");
    let results = files.par_iter().map(|file| Info::load(file)).collect();
    drop(reading);
    let infos = successes(results, |why| warn(format!("skipped: {why}")))?;
    Destination::STDOUT.write(|out| Info::write_all(&infos, is_list, as_json, out))
}
