//! The control verbs. They use only the AIDL, so `cmd profiler` and `profiler` behave alike.

mod configure;
mod counts;
mod doctor;
mod events;
mod history;
mod json;
mod mark;
mod options;
mod stat;
mod text;
mod top;
mod wait;

pub use doctor::DoctorOptions;
pub use events::EventsOptions;
pub use options::RecordOptions;
pub use stat::StatOptions;
pub use text::summary;
#[cfg(feature = "host")]
pub use top::lines as frame_lines;
pub use top::TopOptions;
pub use wait::Pending;

use crate::platform::binder::{self, IProfilerService, Status};
use std::fs::File;
use std::io::{self, LineWriter, Write};
use std::time::Duration;

/// A longer line is written in pieces.
const LINE_BYTES: usize = 16 << 10;

/// Why a verb did not do its job.
#[derive(Debug)]
pub enum Failure {
    Refused(String),
    Output(io::Error),
    /// The cause has been given already, and this is the exit code.
    Reported(u8),
}

impl From<Status> for Failure {
    fn from(status: Status) -> Self {
        Self::Refused(binder::error_message(&status))
    }
}

impl From<io::Error> for Failure {
    fn from(error: io::Error) -> Self {
        Self::Output(error)
    }
}

impl std::fmt::Display for Failure {
    fn fmt(&self, f: &mut std::fmt::Formatter<'_>) -> std::fmt::Result {
        match self {
            Self::Refused(message) => f.write_str(&crate::model::printable(message)),
            Self::Output(error) => write!(f, "cannot write the output: {error}"),
            Self::Reported(code) => write!(f, "it failed with code {code}"),
        }
    }
}

pub type Outcome<T = ()> = Result<T, Failure>;

/// Reports a failure, and returns the exit code.
pub fn exit_code(outcome: Outcome, err: &mut dyn Write) -> u8 {
    match outcome {
        Ok(()) => 0,
        // The reader has all that it wants.
        Err(Failure::Output(error)) if error.kind() == io::ErrorKind::BrokenPipe => 0,
        Err(Failure::Reported(code)) => code,
        Err(failure) => {
            // There is nowhere else to say it.
            let _ = writeln!(err, "profiler: {failure}");
            1
        }
    }
}

#[derive(clap::Subcommand)]
pub enum ControlVerb {
    /// Start a session and print its id. With no target, profile the whole system
    Start(Box<RecordOptions>),
    /// End a session early, and keep what it has
    Stop {
        /// May be left out while only one session runs
        id: Option<i64>,
    },
    /// Show running sessions, recent endings, the store, and what this device allows
    Status {
        /// Print JSON
        #[arg(long)]
        json: bool,
    },
    /// List finished captures, newest first
    List {
        /// Print JSON
        #[arg(long)]
        json: bool,
    },
    /// Write a capture, a perf.data file, to standard output
    Cat {
        /// As `list` shows it
        id: i64,
    },
    /// Delete a capture
    Delete {
        /// As `list` shows it
        id: i64,
    },
    #[command(flatten)]
    History(history::HistoryVerb),
    /// Name a moment or a span on the timeline of the captures that cover it
    Mark(mark::MarkOptions),
    /// Override the config's trigger rules, watches and budget, at once and across restarts
    Configure(configure::ConfigureOptions),
}

impl ControlVerb {
    /// The file that `trigger -o` names, which is for the host to write.
    #[cfg(feature = "host")]
    pub fn take_output(&mut self) -> Option<std::path::PathBuf> {
        match self {
            Self::History(history::HistoryVerb::Trigger { output, .. }) => output.take(),
            _ => None,
        }
    }

    pub fn run(
        self,
        service: &dyn IProfilerService,
        out: &mut dyn Write,
        err: &mut dyn Write,
    ) -> Outcome {
        match self {
            Self::Start(options) => writeln!(out, "{}", service.start(&options.config(), None)?)?,
            Self::Stop { id } => stop(service, id, err)?,
            Self::Status { json: false } => dump(service, out)?,
            Self::Status { json: true } => {
                writeln!(
                    out,
                    "{:#}",
                    json::status(&service.getStatus()?, &service.getAbilities()?)
                )?;
            }
            Self::List { json: false } => text::captures(out, &service.listCaptures()?)?,
            Self::List { json: true } => {
                writeln!(out, "{:#}", json::captures(&service.listCaptures()?))?
            }
            Self::Cat { id } => drop(io::copy(&mut open_capture(service, id)?, out)?),
            Self::Delete { id } => service.deleteCapture(id)?,
            Self::History(verb) => verb.run(service, out, err)?,
            Self::Mark(options) => options.run(service, err)?,
            Self::Configure(options) => options.run(service)?,
        }
        Ok(out.flush()?)
    }
}

pub fn dump(service: &dyn IProfilerService, out: &mut dyn Write) -> Outcome {
    Ok(text::status(out, &service.getStatus()?, &service.getAbilities()?)?)
}

pub fn open_capture(service: &dyn IProfilerService, id: i64) -> Outcome<File> {
    Ok(service.openCapture(id)?.as_ref().try_clone()?.into())
}

/// Returns once the capture can be opened.
fn stop(service: &dyn IProfilerService, id: Option<i64>, err: &mut dyn Write) -> Outcome {
    let running = || {
        Outcome::Ok(
            service.getStatus()?.sessions.iter().map(|session| session.id).collect::<Vec<_>>(),
        )
    };
    let id = match (id, &running()?[..]) {
        (Some(id), _) | (None, &[id]) => id,
        (None, []) => {
            return Err(Failure::Refused(
                "no session is running; `list` shows the finished ones".into(),
            ))
        }
        (None, ids) => {
            return Err(Failure::Refused(format!(
                "several sessions are running; give one of their ids: {ids:?}"
            )))
        }
    };
    service.stop(id)?;
    while running()?.contains(&id) {
        std::thread::sleep(Duration::from_millis(10));
    }
    service
        .getStatus()?
        .recentEndings
        .iter()
        .filter(|ending| ending.id == id)
        .try_for_each(|ending| summary(err, ending))
}

/// `cmd profiler ARGUMENTS`. It cannot open files, so `record` prints the capture's id.
pub fn run_command(
    service: &dyn IProfilerService,
    arguments: &[String],
    out: &mut dyn Write,
    err: &mut dyn Write,
) -> u8 {
    // adb carries the two streams apart and a terminal joins them again, so a line that is written
    // in pieces gets another in its middle.
    let mut out = LineWriter::with_capacity(LINE_BYTES, out);
    let mut err = LineWriter::with_capacity(LINE_BYTES, err);
    run_words(service, arguments, &mut out, &mut err)
}

fn run_words(
    service: &dyn IProfilerService,
    arguments: &[String],
    out: &mut dyn Write,
    err: &mut dyn Write,
) -> u8 {
    /// Takes bounded CPU profiles. Fetch one with `adb exec-out cmd profiler cat ID > perf.data`.
    #[derive(clap::Parser)]
    #[command(name = "profiler", bin_name = "cmd profiler", no_binary_name = true, version)]
    enum Command {
        /// Start a session, wait for its end, and print its id
        Record(RecordOptions),
        /// Count events in a process or the whole system
        Stat(StatOptions),
        /// List the events that this device supports, and its free counters
        Events(EventsOptions),
        /// Try every part of the profiler on this device, and say what to change
        Doctor(DoctorOptions),
        /// Print the hottest functions, frame by frame
        Top(TopOptions),
        #[command(flatten)]
        Control(ControlVerb),
    }

    let outcome = match <Command as clap::Parser>::try_parse_from(arguments) {
        Ok(Command::Control(verb)) => verb.run(service, out, err),
        Ok(Command::Stat(options)) => {
            let id = service.startCounting(&options.session.config(), &options.breakdown());
            id.map_err(Failure::from).and_then(|id| options.follow(service, id, out, err))
        }
        Ok(Command::Top(options)) => options.start(service).and_then(|id| {
            options.follow(service, id, &mut |frame| options.write_plain(&frame, out), err)
        }),
        Ok(Command::Doctor(options)) => options.run(service, out),
        Ok(Command::Events(options)) => options.run(service, out),
        Ok(Command::Record(options)) => {
            Pending::start(service, &options.config()).and_then(|pending| {
                let ending = pending.wait(service, |_| {})?;
                summary(err, &ending)?;
                Ok(writeln!(out, "{}", ending.id)?)
            })
        }
        Err(usage) if usage.use_stderr() => return write!(err, "{usage}").map_or(1, |()| 2),
        Err(help) => write!(out, "{help}").map_err(Failure::from),
    };
    exit_code(outcome, err)
}
