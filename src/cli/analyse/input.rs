//! The flags that say what to read, which the analysis verbs share, and progress while it is read.

use std::io::{self, Write};

use std::path::{Path, PathBuf};
use std::time::Duration;

use indicatif::{ProgressBar, ProgressFinish, ProgressStyle};
use rayon::prelude::*;

use crate::analysis::{captures_in, Explained, Filter, LoadRequest, Profile, Symbols};
use crate::model::{printable, Error, Result, CALLS};

/// What `record` writes unless it is told otherwise.
pub const DEFAULT_FILE: &str = "perf.data";

/// What a verb needs beyond each stack's sum.
#[derive(Clone, Copy, Default)]
pub struct Detail {
    pub addresses: bool,
    pub samples: bool,
    /// The counts of `record --calls`, where there are any.
    pub calls: bool,
}

#[derive(clap::Args)]
pub struct Input {
    /// perf.data files from profiler, perf or simpleperf, or folders of them; they are added up. - is standard input
    #[arg(default_value = DEFAULT_FILE, value_name = "FILE")]
    pub files: Vec<PathBuf>,
    #[command(flatten)]
    pub reading: InputOptions,
}

#[derive(clap::Args)]
pub struct InputOptions {
    /// The event to read, or wall-clock for time on and off a CPU [default: the first that has samples]
    #[arg(short, long, value_name = "NAME")]
    pub event: Option<String>,
    #[command(flatten)]
    pub naming: Naming,
    #[command(flatten)]
    pub filter: Filter,
}

#[derive(clap::Args)]
#[command(next_help_heading = "Names")]
pub struct Naming {
    /// Find unstripped binaries here, by build id [default: $ANDROID_PRODUCT_OUT/symbols]
    #[arg(long, value_name = "DIR", aliases = ["symfs", "symdir"])]
    symbols: Vec<PathBuf>,
    /// Restore Java names with this mapping.txt from R8
    #[arg(long, value_name = "FILE", alias = "proguard-mapping-file")]
    mapping: Vec<PathBuf>,
    /// Count an inlined function's time as its caller's
    #[arg(long)]
    no_inline: bool,
    /// Keep the frames of ART's interpreter beside the Java methods that it runs
    #[arg(long)]
    pub show_art_frames: bool,
}

impl Naming {
    pub fn symbols(&self) -> Result<Symbols> {
        let product = std::env::var_os("ANDROID_PRODUCT_OUT").filter(|it| !it.is_empty());
        let default = product.map(|out| Path::new(&out).join("symbols")).filter(|it| it.is_dir());
        let folders = if self.symbols.is_empty() { default.as_slice() } else { &self.symbols };
        let _spinner = spinner("Searching for symbols");
        let mut symbols = Symbols::open(folders, &self.mapping)?;
        symbols.hides_inlined = self.no_inline;
        Ok(symbols)
    }

    /// One file by itself, with all of its samples.
    pub fn load_whole(
        &self,
        file: &PathBuf,
        symbols: &Symbols,
        bar: &ProgressBar,
    ) -> Result<Profile> {
        let request = LoadRequest {
            event: None,
            filter: &Filter::default(),
            symbols,
            shows_art_frames: self.show_art_frames,
            keeps_addresses: false,
            keeps_samples: true,
            progress: &|bytes| bar.inc(bytes),
        };
        request.load(std::slice::from_ref(file))
    }

    /// One by one, so that a fleet's samples are never all in memory.
    pub fn explain(&self, files: &[PathBuf], symbols: &Symbols) -> Vec<Result<Explained>> {
        let bar = reading_bar(files);
        let explain = |file| {
            let profile = self.load_whole(file, symbols, &bar)?;
            Explained::of(&profile.sources[0], &profile.catalog)
        };
        files.par_iter().map(explain).collect()
    }
}

impl InputOptions {
    /// Names each file that is skipped.
    pub fn load(&self, paths: &[PathBuf], symbols: &Symbols, detail: Detail) -> Result<Profile> {
        let files = captures_in(paths)?;
        let bar = reading_bar(&files);
        let request = LoadRequest {
            event: self.event.as_deref(),
            filter: &self.filter,
            symbols,
            shows_art_frames: self.naming.show_art_frames,
            keeps_addresses: detail.addresses,
            keeps_samples: detail.samples,
            progress: &|bytes| bar.inc(bytes),
        };
        let mut profile = request.load(&files)?;
        if detail.calls && profile.has_calls_to_read() {
            let calls = LoadRequest { event: Some(CALLS), ..request }.load(&files)?;
            if calls.sources.len() < profile.sources.len() {
                profile.notes.push(format!(
                    "calls were counted in only {} of the files",
                    calls.sources.len()
                ));
            }
            profile.add_calls(calls);
        }
        drop(bar);
        profile.skipped.iter().for_each(|(_, why)| warn(format!("skipped: {why}")));
        Ok(profile)
    }
}

/// A closed stderr is no reason to withhold a result.
pub fn warn(text: impl AsRef<[u8]>) {
    let _ = writeln!(io::stderr(), "profiler: {}", printable(text));
}

/// Draws only on a terminal, until it is dropped.
pub fn spinner(message: &'static str) -> ProgressBar {
    let bar =
        ProgressBar::new_spinner().with_message(message).with_finish(ProgressFinish::AndClear);
    bar.enable_steady_tick(Duration::from_millis(100));
    bar
}

pub fn reading_bar(files: &[PathBuf]) -> ProgressBar {
    let bar = spinner("Reading");
    bar.set_length(files.iter().filter_map(|path| Some(path.metadata().ok()?.len())).sum());
    let style = ProgressStyle::with_template("{spinner} {msg} {bar:30} {bytes} of {total_bytes}");
    bar.with_style(style.unwrap_or_else(|_| ProgressStyle::default_bar()))
}

/// Those that worked, and `skip` is told of the others. If none did, the first failure is the result.
pub fn successes<T>(results: Vec<Result<T>>, skip: impl Fn(&Error)) -> Result<Vec<T>> {
    let mut failures = results.iter().filter_map(|result| result.as_ref().err());
    let fatal = results.iter().all(Result::is_err).then(|| failures.next().cloned()).flatten();
    failures.for_each(skip);
    fatal.map_or_else(|| Ok(results.into_iter().flatten().collect()), Err)
}
