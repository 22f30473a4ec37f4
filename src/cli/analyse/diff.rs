//! `profiler diff`.

use std::io::{self, Write};
use std::path::PathBuf;
use std::process::ExitCode;

use clap::ValueEnum;
use rayon::prelude::*;
use serde_json::json;
use wildmatch::WildMatch;

use super::input::{warn, Detail, InputOptions};
use super::layout::{percentage, TableLayout};
use crate::analysis::diff::{Compared, Gate, Matcher, Method};
use crate::analysis::export::write_differential_svg;
use crate::analysis::fleet::{compare_causes, distinct, CauseChange};
use crate::analysis::view::{omissions, CauseDiffView, DiffView, Rows, Style};
use crate::analysis::{captures_in, origin_of, Pattern, Profile, Symbols};
use crate::cli::output::Destination;
use crate::commands::{Failure, Outcome};

/// 1 is a failure to compare, and 2 a mistake in the arguments.
const OVER_THRESHOLD: u8 = 3;

#[derive(clap::Args)]
pub struct Diff {
    /// A capture, or a folder of them
    #[arg(value_name = "BEFORE", required_unless_present = "before")]
    first: Option<PathBuf>,
    /// The same
    #[arg(value_name = "AFTER", required_unless_present_any = ["before", "builds"])]
    second: Option<PathBuf>,
    /// In place of BEFORE: any number of captures or folders
    #[arg(long, num_args = 1.., value_name = "FILE", requires = "after", conflicts_with = "first")]
    before: Vec<PathBuf>,
    /// In place of AFTER
    #[arg(long, num_args = 1.., value_name = "FILE", requires = "before", conflicts_with = "first")]
    after: Vec<PathBuf>,
    /// In place of AFTER: compare these two builds' captures in one folder. Each may have * and ?
    #[arg(long, num_args = 2, value_names = ["OLD", "NEW"], conflicts_with_all = ["second", "before"])]
    builds: Vec<String>,
    /// What to compare, by name
    #[arg(long, value_enum, value_name = "KEY", default_value = "symbol")]
    sort: SortKey,
    /// Take this function of BEFORE for that one of AFTER; may be repeated
    #[arg(long, value_name = "OLD=NEW", value_parser = renaming)]
    rename: Vec<Renaming>,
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

#[derive(Clone, Copy, PartialEq, Eq, ValueEnum)]
enum SortKey {
    Symbol,
    Image,
    Thread,
    Process,
    /// Only the stalls' root causes, which are otherwise compared too
    Cause,
}

impl SortKey {
    fn of_samples(self) -> Option<Compared> {
        match self {
            Self::Symbol => Some(Compared::Symbol),
            Self::Image => Some(Compared::Image),
            Self::Thread => Some(Compared::Thread),
            Self::Process => Some(Compared::Process),
            Self::Cause => None,
        }
    }
}

#[derive(Clone)]
struct Renaming {
    old: Pattern,
    new: String,
}

fn renaming(text: &str) -> Result<Renaming, &'static str> {
    let (old, new) =
        text.split_once('=').filter(|(_, new)| !new.trim().is_empty()).ok_or("give OLD=NEW")?;
    Ok(Renaming { old: old.parse()?, new: new.trim().into() })
}

impl Diff {
    pub fn run(mut self) -> Outcome<ExitCode> {
        let svg = self.svg.as_deref().map(|path| Destination::new(Some(path))).transpose()?;
        let sides = self.sides()?;
        let symbols = self.reading.naming.symbols()?;
        let causes = self.compare_causes(&sides, &symbols)?;
        let profiles = match self.sort.of_samples().map(|_| self.load(&sides, &symbols)).transpose()
        {
            // Stalls off a CPU need no sample on one.
            Err(failure) if causes.is_some() && svg.is_none() => {
                warn(format!("only causes are compared: {failure}"));
                None
            }
            loaded => loaded?,
        };
        let profiles = profiles.as_ref().map(<[Profile; 2]>::each_ref);
        let compared = self.sort.of_samples().unwrap_or(Compared::Symbol);
        let method = Method { compared, is_total: self.total, is_absolute: self.absolute };
        let comparison = profiles.map(|profiles| method.compare(profiles));
        if let Some((svg, profiles)) = svg.zip(profiles) {
            svg.write(|out| write_differential_svg(profiles, self.absolute, out))?;
        }
        let view = profiles.zip(comparison.as_ref()).map(|(profiles, comparison)| DiffView {
            profiles,
            compared,
            comparison,
            shows_all: self.all,
        });
        let gate = self.threshold.map(|threshold| {
            let runs = sides[0].len().min(sides[1].len());
            let gate =
                comparison.as_ref().map(|it| Gate::of_profiles(it, self.absolute, runs, threshold));
            gate.unwrap_or_default().or_causes(causes.as_deref().unwrap_or_default(), threshold)
        });
        let causes =
            causes.as_deref().map(|changes| CauseDiffView { changes, shows_all: self.all });
        Destination::STDOUT.write(|out| self.write(view, causes, gate.as_ref(), out))?;

        let Gate { failure, warning, .. } = gate.unwrap_or_default();
        failure.iter().chain(&warning).for_each(warn);
        Ok(failure.map_or(ExitCode::SUCCESS, |_| OVER_THRESHOLD.into()))
    }

    fn sides(&mut self) -> Outcome<[Vec<PathBuf>; 2]> {
        self.before.extend(self.first.take());
        self.after.extend(self.second.take());
        let before = captures_in(&self.before)?;
        let [old, new] = &self.builds[..] else { return Ok([before, captures_in(&self.after)?]) };
        let builds: Vec<_> =
            before.par_iter().map(|file| origin_of(file).and_then(|it| it.build)).collect();
        let of_build = |wanted: &str| {
            let pattern = WildMatch::new(wanted.trim());
            let files = before
                .iter()
                .zip(&builds)
                .filter(|(_, it)| it.as_ref().is_some_and(|it| pattern.matches(it)));
            let files: Vec<_> = files.map(|(file, _)| file.clone()).collect();
            let missing = format!(
                "no capture is of the build {wanted}; `profiler explain --by build` lists them"
            );
            Some(files).filter(|files| !files.is_empty()).ok_or(Failure::Refused(missing))
        };
        Ok([of_build(old)?, of_build(new)?])
    }

    fn renamed(&self, symbol: &str) -> Option<&str> {
        self.rename.iter().find(|it| it.old.matches_name(symbol)).map(|it| it.new.as_str())
    }

    /// None unless both sides have automatic captures.
    fn compare_causes(
        &self,
        sides: &[Vec<PathBuf>; 2],
        symbols: &Symbols,
    ) -> Outcome<Option<Vec<CauseChange>>> {
        let is_automatic = |file: &&PathBuf| {
            origin_of(file).is_some_and(|it| it.trigger.is_some_and(|kind| kind != "request"))
        };
        let [before, after] = sides.each_ref().map(|files| {
            let files: Vec<_> = files.par_iter().filter(is_automatic).cloned().collect();
            let results = self.reading.naming.explain(&files, symbols).into_iter();
            let captures =
                results.filter_map(|it| it.inspect_err(|why| warn(format!("skipped: {why}"))).ok());
            let mut captures = distinct(captures.collect());
            captures.retain(|it| self.reading.filter.keeps_task(&it.explanation.own));
            captures
        });
        match (before.is_empty() || after.is_empty(), self.sort) {
            (false, _) => Ok(Some(compare_causes([&before, &after], |name| self.renamed(name)))),
            (true, SortKey::Cause) => Err(Failure::Refused(
                "a side has no automatic capture, so no causes; leave out --sort cause".into(),
            )),
            (true, _) => Ok(None),
        }
    }

    fn load(&mut self, sides: &[Vec<PathBuf>; 2], symbols: &Symbols) -> Outcome<[Profile; 2]> {
        let mut before =
            not_empty(self.reading.load(&sides[0], symbols, Detail::default())?, "before")?;
        self.reading.event = Some(before.event.clone());
        let mut after =
            not_empty(self.reading.load(&sides[1], symbols, Detail::default())?, "after")?;
        if before.hides_sleep() != after.hides_sleep() {
            return Err(Failure::Refused(
                "only one side was recorded with --trace-offcpu; record both alike".into(),
            ));
        }
        if !self.rename.is_empty() {
            // The new name may be given without its parameters.
            [&mut before, &mut after]
                .into_iter()
                .for_each(|side| side.rename(|name| self.new_name(name)));
        }
        let half_named = Vec::from_iter(Matcher::new([&before, &after]).half_named).join(", ");
        if !half_named.is_empty() {
            after.notes.push(format!(
                "only one side has names in {half_named}, so no function there is compared; give \
                 --symbols both builds"
            ));
        }
        Ok([before, after])
    }

    fn new_name(&self, symbol: &str) -> Option<&str> {
        let is_it = |new: &&str| new.parse().is_ok_and(|new: Pattern| new.matches_name(symbol));
        self.renamed(symbol).or_else(|| self.rename.iter().map(|it| it.new.as_str()).find(is_it))
    }

    fn write(
        &self,
        samples: Option<DiffView>,
        causes: Option<CauseDiffView>,
        gate: Option<&Gate>,
        out: &mut dyn Write,
    ) -> io::Result<()> {
        let rows = self.layout.max_rows();
        match (self.layout.style(), samples) {
            (Style::Csv, Some(view)) => {
                view.profiles.into_iter().flat_map(omissions).for_each(warn);
                view.table(rows).write_csv(out)
            }
            (Style::Csv, None) => {
                causes.iter().try_for_each(|view| view.table(rows).write_csv(out))
            }
            (Style::Json, view) => {
                let mut all = view.map_or(json!({}), |view| view.json(rows));
                all["causes"] = causes.map(|view| view.json(rows)).into();
                let verdict = |it: &Gate| json!({"failure": it.failure, "warning": it.warning, "runs_needed": it.runs_needed});
                all["gate"] = gate.map(verdict).into();
                writeln!(out, "{all:#}")
            }
            (Style::Text, view) => {
                view.iter().try_for_each(|view| view.write_text(rows, out))?;
                write!(out, "{}", if view.is_some() && causes.is_some() { "\n" } else { "" })?;
                causes.iter().try_for_each(|view| view.write_text(rows, out))
            }
        }
    }
}

/// With nothing to compare, a check would pass whatever had changed.
fn not_empty(profile: Profile, side: &str) -> Outcome<Profile> {
    match &profile.empty_reason {
        Some(why) => Err(Failure::Refused(format!("there are no samples {side}: {why}"))),
        None => Ok(profile),
    }
}
