//! `profiler annotate`.

use std::path::PathBuf;

use super::input::{spinner, successes, warn, Detail, Input};
use super::output::emit;
use crate::analysis::view::{functions_to_list, write_listings};
use crate::analysis::{Listing, Pattern};
use crate::model::{printable, Result};

/// A pattern may match thousands.
const MAX_FUNCTIONS: usize = 20;

#[derive(clap::Args)]
pub struct Annotate {
    /// Print JSON
    #[arg(long)]
    json: bool,
    #[command(flatten)]
    sources: Sources,
    #[command(flatten)]
    input: Input,
    /// The function, as `report` spells it. Its parameters may be left out, and * stands for anything
    #[arg(required = true, value_name = "SYMBOL", help_heading = None)]
    function: Pattern,
}

#[derive(clap::Args)]
pub struct Sources {
    /// Find source files under this folder [default: $ANDROID_BUILD_TOP]
    #[arg(long, value_name = "DIR")]
    source: Vec<PathBuf>,
}

impl Sources {
    pub fn folders(&self) -> Vec<PathBuf> {
        let default = std::env::var_os("ANDROID_BUILD_TOP").filter(|_| self.source.is_empty());
        self.source.iter().cloned().chain(default.map(PathBuf::from)).collect()
    }
}

impl Annotate {
    pub fn run(self) -> Result<()> {
        let Input { files, reading } = &self.input;
        let symbols = reading.naming.symbols()?;
        let profile = reading.load(files, &symbols, Detail { addresses: true, samples: false })?;
        let functions = functions_to_list(&profile, &self.function)?;
        if functions.len() > MAX_FUNCTIONS {
            warn(format!(
                "{} functions match; these are the {MAX_FUNCTIONS} most sampled",
                functions.len()
            ));
        }
        let (folders, listing) = (self.sources.folders(), spinner("Reading debug information"));
        let results: Vec<_> = (functions.into_iter().take(MAX_FUNCTIONS))
            .map(|function| Listing::of(&profile, function, &symbols, &folders))
            .collect();
        drop(listing);
        let listings = successes(results, |why| warn(printable(&why.message)))?;
        emit(None, |out| write_listings(&profile, &listings, self.json, out))
    }
}
