//! `profiler record`: start, wait with progress, and fetch.

use super::backend::{self, Backend};
use super::output::Output;
use super::progress::ProgressLine;
use super::{adb, Transport};
use crate::commands::{self, Failure, Outcome, Pending, RecordOptions};
use crate::model::printable_path;
use crate::platform::binder::{CaptureInfo, IProfilerService, SessionInfo};
use crate::sys::launch::HeldCommand;
use crate::sys::signal::StopSignals;
use std::ffi::OsString;
use std::io;
use std::path::PathBuf;

#[derive(clap::Args)]
pub struct RecordVerb {
    #[command(flatten)]
    options: RecordOptions,
    /// Where to write the capture
    #[arg(short, long, value_name = "FILE", default_value = "perf.data")]
    output: PathBuf,
    /// Limits to use in place of the built-in ones, when there is no daemon
    #[arg(long, value_name = "FILE", conflicts_with_all = ["socket", "binder", "adb"])]
    config: Option<PathBuf>,
    /// Run this command and profile it, with its children, until it exits
    #[arg(trailing_var_arg = true, conflicts_with = "target")]
    command: Vec<OsString>,
}

impl RecordVerb {
    pub fn run(self, transport: &Transport) -> Outcome {
        let signals = StopSignals::block()?;
        // First, so that a bad path costs no recording, and a failure spoils no older file.
        let output = Output::prepare(&self.output, Output::PRIVATE)?;
        match transport.adb() {
            Some(_) if self.config.is_some() => {
                return Err(Failure::Refused(
                    "a device has its own config; leave out --config".into(),
                ))
            }
            Some(adb) => {
                backend::refuse_command(&self.command)?;
                adb::record(&adb, signals, output)?
            }
            None => self.run_here(transport, signals, output)?,
        }
        eprintln!("Wrote {0}. Next: profiler report {0}", printable_path(&self.output));
        Ok(())
    }

    fn run_here(&self, transport: &Transport, signals: StopSignals, output: Output) -> Outcome {
        let command = backend::hold(&self.command)?;
        let backend = Backend::reach(transport, self.config.as_deref())?;
        let service = backend.service();
        let config = backend::aim(self.options.config(), command.as_ref());
        let pending = Pending::start(service, &config)?;
        let id = pending.id;
        backend.stop_on_signal(signals, id)?;

        let child = command.map(HeldCommand::release).transpose();
        let ending = wait(service, &pending, config.untilExit && config.durationMillis == 0)?;
        let child = child.map_err(|error| {
            // The capture is of nothing.
            let _ = service.deleteCapture(id);
            backend::cannot_run(&self.command, error)
        })?;
        if ending.error.is_empty() {
            let mut capture = commands::open_capture(service, id)?;
            output.fill(|file| Ok(io::copy(&mut capture, file).map(drop)?))?;
        }
        commands::summary(&mut io::stderr(), &ending)?;
        child.into_iter().for_each(backend::report_command);
        Ok(())
    }
}

fn wait(
    service: &dyn IProfilerService,
    pending: &Pending,
    until_exit: bool,
) -> Outcome<CaptureInfo> {
    let progress = ProgressLine::new(until_exit)?;
    pending.wait(service, |session: &SessionInfo| {
        let counts = [session.elapsedMillis, session.durationMillis, session.samples];
        let [elapsed, duration, samples] = counts.map(i64::unsigned_abs);
        progress.show(elapsed, duration, samples);
    })
}
