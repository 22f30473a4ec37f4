//! `profiler html`.

use std::path::PathBuf;

use super::annotate::SourceOptions;
use super::input::{spinner, warn, Detail, Input};
use crate::analysis::view::omissions;
use crate::analysis::{write_page, Filter};
use crate::cli::output::Destination;
use crate::commands::Outcome;
use crate::model::printable_path;

#[derive(clap::Args)]
pub struct Html {
    /// Where to write the page
    #[arg(short, long, value_name = "PAGE", default_value = "report.html")]
    output: PathBuf,
    #[command(flatten)]
    sources: SourceOptions,
    #[command(flatten)]
    input: Input,
}

impl Html {
    pub fn run(self) -> Outcome {
        let Input { files, mut reading } = self.input;
        let output = Destination::new(Some(&self.output))?;
        let folders = self.sources.folders()?;
        let symbols = reading.naming.symbols()?;
        let profile = reading.load(
            &files,
            &symbols,
            Detail { addresses: true, samples: true, calls: false },
        )?;
        omissions(&profile).into_iter().for_each(warn);

        reading.filter = Filter::default();
        let captures = profile.sources.iter().filter(|it| it.manifest.is_some());
        let captures: Vec<_> = captures.map(|it| it.path.clone()).collect();
        let unfiltered = (profile.filtered_samples > 0 && !captures.is_empty())
            .then(|| {
                reading.load(
                    &captures,
                    &symbols,
                    Detail { addresses: false, samples: true, calls: false },
                )
            })
            .transpose()?;

        let writing = spinner("Writing the page");
        let unfiltered = unfiltered.as_ref().unwrap_or(&profile);
        output.write(|out| write_page(&profile, unfiltered, &symbols, &folders, out))?;
        drop(writing);
        output.path().into_iter().for_each(|path| warn(format!("wrote {}", printable_path(path))));
        Ok(())
    }
}
