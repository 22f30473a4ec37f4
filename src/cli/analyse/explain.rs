//! `profiler explain`.

use std::path::PathBuf;

use rayon::prelude::*;

use super::input::{reading_bar, successes, warn, Naming};
use crate::analysis::view::write_explanations;
use crate::analysis::{captures_in, Explained, Filter, LoadRequest};
use crate::cli::output::Destination;
use crate::commands::Outcome;

#[derive(clap::Args)]
pub struct Explain {
    /// Captures from profilerd, or folders of them
    #[arg(required = true, value_name = "FILE")]
    files: Vec<PathBuf>,
    /// Print JSON
    #[arg(long)]
    json: bool,
    #[command(flatten)]
    naming: Naming,
}

impl Explain {
    pub fn run(self) -> Outcome {
        let files = captures_in(&self.files)?;
        let symbols = self.naming.symbols()?;
        let bar = reading_bar(&files);
        let request = LoadRequest {
            event: None,
            filter: &Filter::default(),
            symbols: &symbols,
            shows_art_frames: self.naming.show_art_frames,
            keeps_addresses: false,
            keeps_samples: true,
            progress: &|bytes| bar.inc(bytes),
        };
        // One by one, so that a fleet's samples are never all in memory.
        let explain = |file| {
            let profile = request.load(std::slice::from_ref(file))?;
            Explained::of(&profile.sources[0], &profile.catalog)
        };
        let results: Vec<_> = files.par_iter().map(explain).collect();
        drop(bar);
        let captures = successes(results, |why| warn(format!("skipped: {why}")))?;
        Destination::STDOUT.write(|out| write_explanations(&captures, self.json, out))
    }
}
