//! The `profiler` program: reaches a daemon or embeds one, and analyses captures.

mod adb;
mod analyse;
#[cfg(feature = "internals")]
pub mod fuzz;
#[cfg_attr(analysis_only, path = "local/not_linux.rs")]
mod local;
mod output;
mod progress;
mod pull;
mod record;
mod stat;
mod top;
mod transport;
mod trigger;
mod unwind;

use crate::commands::{
    self, ControlVerb, DoctorOptions, EventsOptions, Failure, Outcome, TopOptions,
};
use clap::{CommandFactory, Parser};
use local::LocalDaemon;
use std::io::{self, IsTerminal, Write};
use std::process::ExitCode;
use transport::Transport;

/// Records and analyses CPU profiles.
#[derive(Parser)]
#[command(
    name = "profiler",
    version,
    after_help = "Example: profiler record -- ./my-program && profiler report perf.data"
)]
struct Arguments {
    #[command(flatten)]
    transport: Transport,
    #[command(subcommand)]
    verb: Verb,
}

#[derive(clap::Subcommand)]
enum Verb {
    /// Record a profile into a file. Needs no daemon
    Record(record::RecordVerb),
    /// Count events in a process, a command or the whole system. Needs no daemon
    Stat(stat::StatVerb),
    /// List the events that this device supports, and its free counters. Needs no daemon
    Events(EventsOptions),
    /// Show the hottest functions, live. Needs no daemon
    Top(TopOptions),
    /// Try every part of the profiler on this device, and say what to change. Needs no daemon
    Doctor(DoctorOptions),
    /// Run a verb as `cmd profiler` does on a device. For the tests' stand-in for `cmd`
    #[command(hide = true)]
    Cmd { words: Vec<String> },
    /// Fetch the daemon's captures that a folder does not have yet
    Pull(pull::Pull),
    #[command(flatten)]
    Control(ControlVerb),
    #[command(flatten)]
    Analysis(analyse::AnalysisVerb),
    /// Unwind one saved stack, to diagnose a broken one
    Unwind {
        /// A folder laid out as libunwindstack's offline_files are
        #[arg(value_name = "DIR")]
        folder: std::path::PathBuf,
    },
    /// Print a shell's completion script
    #[command(after_help = "Example: source <(profiler completions bash)")]
    Completions {
        /// The shell
        shell: clap_complete::Shell,
    },
}

/// Runs one verb.
pub fn main() -> ExitCode {
    let arguments = Arguments::parse();
    local::prepare();
    run(arguments)
        .unwrap_or_else(|failure| commands::exit_code(Err(failure), &mut io::stderr()).into())
}

fn run(Arguments { transport, verb }: Arguments) -> Outcome<ExitCode> {
    transport.check()?;
    match verb {
        Verb::Record(record) => record.run(&transport),
        Verb::Stat(stat) => stat.run(&transport),
        Verb::Top(options) => top::run(&options, &transport),
        Verb::Doctor(options) => match transport.adb() {
            Some(adb) => match adb.why_no_daemon()? {
                Some(fault) => options.report(&[fault.into()], &mut io::stdout()),
                None => adb.relay(),
            },
            None => local::doctor(&options, &transport),
        },
        Verb::Cmd { words } => return Ok(LocalDaemon::reach(&transport)?.run_words(&words).into()),
        Verb::Pull(pull) => pull.run(&transport),
        Verb::Events(options) => match transport.adb() {
            Some(adb) => adb.relay(),
            None => local::events(&options, &transport),
        },
        Verb::Control(ControlVerb::Cat { id }) if io::stdout().is_terminal() => {
            Err(Failure::Refused(format!(
                "a capture is binary; send it to a file: profiler cat {id} > perf.data"
            )))
        }
        Verb::Control(ControlVerb::Summary { id }) if io::stdout().is_terminal() => {
            Err(Failure::Refused(format!(
                "a summary is binary; send it to a file: profiler summary {id} > {id}.summary"
            )))
        }
        Verb::Control(ControlVerb::Configure(mut options)) => {
            let words = ["configure".into(), format!("--text={}", options.read_file()?)];
            match transport.adb() {
                Some(adb) => adb.copy(&words, &mut io::stdout()),
                None => run_here(ControlVerb::Configure(options), &transport),
            }
        }
        Verb::Control(mut verb) => match (verb.take_output(), transport.adb()) {
            (Some(file), _) => trigger::run(verb, &file, &transport),
            (None, Some(adb)) => adb.relay(),
            (None, None) => run_here(verb, &transport),
        },
        Verb::Unwind { folder } => unwind::run(&folder, &mut io::stdout().lock()),
        Verb::Completions { shell } => {
            let mut script = Vec::new();
            clap_complete::generate(shell, &mut Arguments::command(), "profiler", &mut script);
            Ok(io::stdout().write_all(&script)?)
        }
        Verb::Analysis(verb) => return verb.run(),
    }
    .map(|()| ExitCode::SUCCESS)
}

fn run_here(verb: ControlVerb, transport: &Transport) -> Outcome {
    LocalDaemon::reach(transport)?.run(verb, &mut io::stdout().lock(), &mut io::stderr())
}

impl From<crate::model::Error> for Failure {
    fn from(error: crate::model::Error) -> Self {
        Self::Refused(error.message)
    }
}
