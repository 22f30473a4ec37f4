//! `profiler export`.

use std::io::{self, IsTerminal};
use std::path::PathBuf;

use super::input::{spinner, warn, Detail, Input};
use crate::analysis::export::{self, Gmon};
use crate::analysis::view::omissions;
use crate::cli::output::Destination;
use crate::commands::{Failure, Outcome};

#[derive(clap::Args)]
pub struct Export {
    /// The format to write
    #[arg(long, value_enum)]
    format: ExportFormat,
    /// Write here instead of to standard output
    #[arg(short, long, value_name = "FILE")]
    output: Option<PathBuf>,
    #[command(flatten)]
    input: Input,
}

#[derive(Clone, Copy, PartialEq, Eq, clap::ValueEnum)]
enum ExportFormat {
    /// One line a stack, for flame graph tools: `thread;root;...;leaf WEIGHT`
    Folded,
    /// For `go tool pprof`
    Pprof,
    /// For profiler.firefox.com
    Firefox,
    /// For ui.perfetto.dev, with the device's timeline and the markers
    Perfetto,
    /// A flame graph
    #[value(alias = "flamegraph")]
    Svg,
    /// gprof's gmon.out, for the image that --image names, or else the hottest
    #[value(alias = "gprof")]
    Gmon,
    /// A folder of two tables, captures and stacks, for DuckDB and Spark. It adds to those there
    Parquet,
}

impl Export {
    pub fn run(self) -> Outcome {
        let format = self.format;
        if format == ExportFormat::Parquet {
            return super::tables::export(&self.input, self.output.as_deref());
        }
        let Input { files, reading } = &self.input;
        let output = Destination::new(self.output.as_deref())?;
        let refuse = |why: &str| Err(Failure::Refused(why.into()));
        let is_binary =
            matches!(format, ExportFormat::Pprof | ExportFormat::Perfetto | ExportFormat::Gmon);
        if is_binary && output.path().is_none() && io::stdout().is_terminal() {
            return refuse("this format is binary; give -o FILE");
        }
        let detail = Detail {
            addresses: format == ExportFormat::Gmon,
            calls: format == ExportFormat::Gmon,
            samples: matches!(format, ExportFormat::Firefox | ExportFormat::Perfetto),
        };
        let symbols = reading.naming.symbols()?;
        let profile = reading.load(files, &symbols, detail)?;
        if let (ExportFormat::Svg | ExportFormat::Gmon, Some(why)) = (format, &profile.empty_reason)
        {
            return refuse(&format!("there are no samples to export: {why}"));
        }
        omissions(&profile).into_iter().for_each(warn);
        let write = match format {
            ExportFormat::Folded => export::write_folded,
            ExportFormat::Pprof => export::write_pprof,
            ExportFormat::Firefox => export::write_firefox,
            ExportFormat::Svg => export::write_svg,
            ExportFormat::Perfetto => {
                export::check_one_boot(&profile)?;
                export::write_perfetto
            }
            ExportFormat::Parquet => unreachable!("it is no stream, and has been dealt with"),
            ExportFormat::Gmon => {
                let gmon = Gmon::of(&profile, &symbols)?;
                let path = &gmon.path;
                let percent = gmon.percent;
                warn(format!(
                    "this is the profile of {path}, which has {percent:.1}% of the samples"
                ));
                if !profile.calls.is_empty() {
                    warn("its calls are exact, and only the functions that were counted have any");
                }
                return output.write(|out| gmon.write(out));
            }
        };
        let _writing = output.path().map(|_| spinner("Writing"));
        output.write(|out| write(&profile, out))
    }
}
