//! The verbs that read captures. They need no daemon.

use std::fs::File;
use std::io::{self, BufWriter, Write};
use std::os::unix::fs::MetadataExt;
use std::path::{Path, PathBuf};

use crate::analysis::view::{write_explanations, write_folded, Explained, Grouping, Info, Report};
use crate::analysis::Profile;
use crate::model::{printable, printable_path, ErrorKind, Result};

const DEFAULT_TEXT_ROWS: usize = 20;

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
    /// List the hottest functions, images, threads or processes
    Report {
        #[command(flatten)]
        input: Input,
        /// What a row is
        #[arg(long, value_enum, default_value = "symbol")]
        sort: Grouping,
        /// Print at most this many rows, or all for 0 [default: 20, or all with --json]
        #[arg(long, value_name = "ROWS")]
        limit: Option<usize>,
        /// Print JSON
        #[arg(long)]
        json: bool,
    },
    /// Say what the stalled thread did, against its own normal. Several captures are grouped by cause
    Explain {
        /// Captures from profilerd
        #[arg(required = true, value_name = "FILE")]
        files: Vec<PathBuf>,
        /// Print JSON
        #[arg(long)]
        json: bool,
    },
    /// Convert captures for another tool
    Export {
        #[command(flatten)]
        input: Input,
        /// The format to write
        #[arg(long, value_enum)]
        format: Format,
        /// Write here instead of to standard output
        #[arg(short, long, value_name = "FILE")]
        output: Option<PathBuf>,
    },
}

#[derive(clap::Args)]
pub struct Input {
    /// perf.data files from profiler, perf or simpleperf; their samples are added up
    #[arg(required = true, value_name = "FILE")]
    files: Vec<PathBuf>,
    /// The event to read [default: the first file's first]
    #[arg(long, value_name = "NAME")]
    event: Option<String>,
    /// Keep the frames of ART's interpreter beside the Java methods that it runs
    #[arg(long)]
    show_art_frames: bool,
}

#[derive(Clone, Copy, clap::ValueEnum)]
pub enum Format {
    /// One line a stack, for flame graph tools: `thread;root;...;leaf WEIGHT`
    Folded,
}

impl AnalysisVerb {
    pub fn run(self, out: &mut dyn Write) -> Result<()> {
        match self {
            Self::Info { file, json } => {
                let info = Info::load(&file)?;
                emit(
                    None,
                    out,
                    |out| if json { info.write_json(out) } else { info.write_text(out) },
                )
            }
            Self::Report { input, sort, limit, json } => {
                let profile = input.load()?;
                let report = Report::new(&profile, sort);
                let rows = match limit {
                    None if !json => DEFAULT_TEXT_ROWS,
                    None | Some(0) => usize::MAX,
                    Some(rows) => rows,
                };
                let write = if json { Report::write_json } else { Report::write_text };
                emit(None, out, |out| write(&report, rows, out))
            }
            Self::Explain { files, json } => {
                let captures =
                    files.iter().map(|file| Explained::load(file)).collect::<Result<Vec<_>>>()?;
                emit(None, out, |out| write_explanations(&captures, json, out))
            }
            Self::Export { input, format: Format::Folded, output } => {
                output.iter().try_for_each(|output| input.refuse_to_overwrite(output))?;
                let profile = input.load()?;
                warn_of_omissions(&profile);
                emit(output.as_deref(), out, |out| write_folded(&profile, out))
            }
        }
    }
}

impl Input {
    fn load(&self) -> Result<Profile> {
        Profile::load(&self.files, self.event.as_deref(), self.show_art_frames)
    }

    fn refuse_to_overwrite(&self, output: &Path) -> Result<()> {
        let identity = |path: &Path| path.metadata().ok().map(|file| (file.dev(), file.ino()));
        let target = identity(output);
        if target.is_some() && self.files.iter().any(|file| identity(file) == target) {
            return Err(ErrorKind::InvalidArgument.because(format!(
                "{} is one of the captures being read; give -o another path",
                printable_path(output)
            )));
        }
        Ok(())
    }
}

/// An export has no place for what a report says at its top.
fn warn_of_omissions(profile: &Profile) {
    let lost = profile.lost_samples;
    let lost = (lost > 0).then(|| format!("{lost} samples were lost in recording"));
    let empty = profile.empty_reason.as_ref().map(|reason| format!("no samples: {reason}"));
    for warning in lost.iter().chain(&profile.notes).chain(&empty) {
        // A closed stderr is no reason to withhold the export.
        let _ = writeln!(io::stderr(), "profiler: {}", printable(warning));
    }
}

/// Writes to the file at `path`, or else to `out`. A reader that has seen enough is no failure.
fn emit(
    path: Option<&Path>,
    out: &mut dyn Write,
    write: impl FnOnce(&mut dyn Write) -> io::Result<()>,
) -> Result<()> {
    let buffered = |out: &mut dyn Write| {
        let mut out = BufWriter::new(out);
        write(&mut out).and_then(|()| out.flush())
    };
    let written = match path {
        Some(path) => File::create(path).and_then(|mut file| buffered(&mut file)),
        None => buffered(out),
    };
    match written {
        Err(cause) if cause.kind() != io::ErrorKind::BrokenPipe => {
            let place = path.map_or("the output".into(), printable_path);
            Err(ErrorKind::Storage.because(format!("cannot write {place}: {cause}")))
        }
        _ => Ok(()),
    }
}
