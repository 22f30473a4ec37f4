//! `profiler annotate`.

use std::path::PathBuf;

use super::input::{spinner, successes, warn, Detail, InputOptions, DEFAULT_FILE};
use crate::analysis::view::{functions_to_list, write_listings};
use crate::analysis::{Listing, Pattern};
use crate::cli::output::Destination;
use crate::commands::{Failure, Outcome};
use crate::model::printable_path;

/// A pattern may match thousands.
const MAX_FUNCTIONS: usize = 20;

#[derive(clap::Args)]
#[command(override_usage = "profiler annotate [OPTIONS] [FILE]... <SYMBOL>")]
pub struct Annotate {
    /// Print JSON
    #[arg(long)]
    json: bool,
    #[command(flatten)]
    sources: SourceOptions,
    /// Captures or folders [default: perf.data], and last the function, as `report` spells it. Its
    /// parameters may be left out, and * stands for anything
    #[arg(required = true, value_name = "FILE... SYMBOL")]
    words: Vec<PathBuf>,
    #[command(flatten)]
    reading: InputOptions,
}

#[derive(clap::Args)]
pub struct SourceOptions {
    /// Find source files under this folder [default: $ANDROID_BUILD_TOP]
    #[arg(long, value_name = "DIR")]
    source: Vec<PathBuf>,
}

impl SourceOptions {
    pub fn folders(&self) -> Outcome<Vec<PathBuf>> {
        if let Some(wrong) = self.source.iter().find(|folder| !folder.is_dir()) {
            return Err(Failure::Refused(format!(
                "{} is not a folder; give --source the root of the sources",
                printable_path(wrong)
            )));
        }
        let default = std::env::var_os("ANDROID_BUILD_TOP").filter(|_| self.source.is_empty());
        Ok(self.source.iter().cloned().chain(default.map(PathBuf::from)).collect())
    }
}

impl Annotate {
    pub fn run(self) -> Outcome {
        let Self { json, sources, words: mut files, reading } = self;
        let last = files.pop().unwrap_or_default();
        let is_only_a_capture =
            files.is_empty() && last.extension().is_some_and(|it| it == "data") && last.exists();
        let function =
            last.to_string_lossy().parse::<Pattern>().ok().filter(|_| !is_only_a_capture);
        let function =
            function.ok_or(Failure::Refused("name a function, after the files".into()))?;
        if files.is_empty() {
            files.push(DEFAULT_FILE.into());
        }
        let folders = sources.folders()?;
        let symbols = reading.naming.symbols()?;
        let profile = reading.load(
            &files,
            &symbols,
            Detail { addresses: true, samples: false, calls: false },
        )?;
        let functions = functions_to_list(&profile, &function)?;
        if functions.len() > MAX_FUNCTIONS {
            warn(format!(
                "{} functions match; these are the {MAX_FUNCTIONS} most sampled",
                functions.len()
            ));
        }
        let listing = spinner("Reading debug information");
        let results: Vec<_> = (functions.into_iter().take(MAX_FUNCTIONS))
            .map(|function| Listing::of(&profile, function, &symbols, &folders))
            .collect();
        drop(listing);
        let listings = successes(results, |why| warn(&why.message))?;
        Destination::STDOUT.write(|out| write_listings(&profile, &listings, json, out))
    }
}
