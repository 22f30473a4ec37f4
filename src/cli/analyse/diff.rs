//! `profiler diff`.

use std::path::PathBuf;
use std::process::ExitCode;

use super::input::{warn, Detail, InputOptions};
use super::layout::{percentage, TableLayout};
use crate::analysis::diff::{Compared, Matcher, Method};
use crate::analysis::export::write_differential_svg;
use crate::analysis::view::{omissions, DiffView, Style};
use crate::analysis::Profile;
use crate::cli::output::Destination;

use crate::commands::{Failure, Outcome};

/// 1 is a failure to compare, and 2 a mistake in the arguments.
const OVER_THRESHOLD: u8 = 3;

#[derive(clap::Args)]
pub struct Diff {
    /// A capture, or a folder of them
    #[arg(value_name = "BEFORE", required_unless_present = "before", requires = "second")]
    first: Option<PathBuf>,
    /// The same
    #[arg(value_name = "AFTER")]
    second: Option<PathBuf>,
    /// In place of BEFORE: any number of captures or folders
    #[arg(long, num_args = 1.., value_name = "FILE", requires = "after", conflicts_with = "first")]
    before: Vec<PathBuf>,
    /// In place of AFTER
    #[arg(long, num_args = 1.., value_name = "FILE", requires = "before", conflicts_with = "first")]
    after: Vec<PathBuf>,
    /// What to compare, by name
    #[arg(long, value_enum, value_name = "KEY", default_value = "symbol")]
    sort: Compared,
    /// Count the time of callees too
    #[arg(long)]
    total: bool,
    /// Compare the time in a capture, and not shares of it; for captures of a fixed piece of work
    #[arg(long)]
    absolute: bool,
    /// List the changes within the noise too
    #[arg(long)]
    all: bool,
    /// Exit with 3 if anything grew beyond the noise, and by more than this many points
    #[arg(long, value_name = "POINTS", value_parser = percentage)]
    threshold: Option<f64>,
    /// Also write a differential flame graph
    #[arg(long, value_name = "FILE")]
    svg: Option<PathBuf>,
    #[command(flatten)]
    layout: TableLayout,
    #[command(flatten)]
    reading: InputOptions,
}

impl Diff {
    pub fn run(mut self) -> Outcome<ExitCode> {
        self.before.extend(self.first);
        self.after.extend(self.second);
        let svg = self.svg.as_deref().map(|path| Destination::new(Some(path))).transpose()?;
        let symbols = self.reading.naming.symbols()?;
        let before =
            not_empty(self.reading.load(&self.before, &symbols, Detail::default())?, "before")?;
        self.reading.event = Some(before.event.clone());
        let mut after =
            not_empty(self.reading.load(&self.after, &symbols, Detail::default())?, "after")?;

        if before.hides_sleep() != after.hides_sleep() {
            return Err(Failure::Refused(
                "only one side was recorded with --trace-offcpu; record both alike".into(),
            ));
        }
        let half_named = Vec::from_iter(Matcher::new([&before, &after]).half_named).join(", ");
        if !half_named.is_empty() {
            after.notes.push(format!(
                "only one side has names in {half_named}, so no function there is compared; give \
                 --symbols both builds"
            ));
        }

        let profiles = [&before, &after];
        let changes =
            Method { compared: self.sort, is_total: self.total, is_absolute: self.absolute }
                .compare(profiles);
        if let Some(svg) = svg {
            svg.write(|out| write_differential_svg(profiles, self.absolute, out))?;
        }
        let style = self.layout.style();
        if style == Style::Csv {
            profiles.into_iter().flat_map(omissions).for_each(warn);
        }
        let comparison =
            DiffView { profiles, compared: self.sort, changes: &changes, shows_all: self.all };
        Destination::STDOUT.write(|out| comparison.write(style, self.layout.max_rows(), out))?;

        let limit = self.threshold.unwrap_or(f64::INFINITY);
        let Some(worst) = changes.iter().find(|it| it.exceeds_noise() && it.points() > limit)
        else {
            return Ok(ExitCode::SUCCESS);
        };
        let name = worst.subject.0;
        let points = worst.points();
        warn(format!("{name} grew by {points:.2} points, over the threshold of {limit}"));
        Ok(OVER_THRESHOLD.into())
    }
}

/// With nothing to compare, a check would pass whatever had changed.
fn not_empty(profile: Profile, side: &str) -> Outcome<Profile> {
    match &profile.empty_reason {
        Some(why) => Err(Failure::Refused(format!("there are no samples {side}: {why}"))),
        None => Ok(profile),
    }
}
