//! Runs the verbs. They use only the AIDL, so `cmd profiler` and `profiler` behave alike.

mod configure;
mod counts;
mod events;
mod history;
mod json;
mod mark;
mod options;
mod stat;
mod text;
mod top;
mod wait;

pub use text::summary;
pub use wait::Pending;

use super::{
    exit_code, Check, ControlVerb, DoctorOptions, EventsOptions, Failure, Outcome, RecordOptions,
    StatOptions, TopOptions,
};
use crate::platform::binder::{self, Finding, IProfilerService, Status};
use std::fs::File;
use std::io::{self, LineWriter, Write};
use std::time::Duration;

/// A longer line is written in pieces.
const LINE_BYTES: usize = 16 << 10;

impl From<Status> for Failure {
    fn from(status: Status) -> Self {
        Self::Refused(binder::error_message(&status))
    }
}

impl DoctorOptions {
    pub fn run(&self, service: &dyn IProfilerService, out: &mut dyn Write) -> Outcome {
        self.report(&checks(service)?, out)
    }
}

pub fn checks(service: &dyn IProfilerService) -> Outcome<Vec<Check>> {
    let check = |Finding { check, status, detail, remedy }| Check { check, status, detail, remedy };
    Ok(service.diagnose()?.into_iter().map(check).collect())
}

impl ControlVerb {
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
            Self::Summary { id } => out.write_all(&service.getSummary(id)?)?,
            Self::ResetDeviceId => service.resetDeviceId()?,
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
            let id = service.startCounting(&options.config(), &options.breakdown());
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
