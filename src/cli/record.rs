//! `profiler record`: start, wait with progress, and fetch.

use super::backend::{self, Backend};
use super::Transport;
use crate::model::printable_path;
use crate::platform::binder::{CaptureInfo, IProfilerService, SessionInfo};
use crate::service::verbs::{self, Failure, Outcome, Pending, RecordOptions};
use crate::sys::launch::HeldCommand;
use crate::sys::signal::StopSignals;
use indicatif::{ProgressBar, ProgressStyle};
use std::ffi::OsString;
use std::io;
use std::path::{Path, PathBuf};
use tempfile::NamedTempFile;

#[derive(clap::Args)]
pub struct Record {
    #[command(flatten)]
    options: RecordOptions,
    /// Where to write the capture
    #[arg(short, long, value_name = "FILE", default_value = "perf.data")]
    output: PathBuf,
    /// Limits to use in place of the built-in ones, when there is no daemon
    #[arg(long, value_name = "FILE", conflicts_with_all = ["socket", "binder"])]
    config: Option<PathBuf>,
    /// Run this command and profile it, with its children, until it exits
    #[arg(trailing_var_arg = true, conflicts_with = "target")]
    command: Vec<OsString>,
}

impl Record {
    pub fn run(self, transport: &Transport) -> Outcome {
        let signals = StopSignals::block()?;
        // First, so that a bad path costs no recording, and a failure spoils no older file.
        let output = Output::prepare(&self.output)?;
        let command = backend::hold(&self.command)?;
        let backend = Backend::reach(transport, self.config.as_deref())?;
        let (service, config) =
            (backend.service(), backend::aim(self.options.config(), command.as_ref()));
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
            output.fill(&mut verbs::open_capture(service, id)?)?;
        }
        verbs::summary(&mut io::stderr(), &ending)?;
        child.into_iter().for_each(backend::report_command);
        eprintln!("Wrote {0}. Next: profiler report {0}", printable_path(&self.output));
        Ok(())
    }
}

/// Draws only on a terminal.
fn wait(
    service: &dyn IProfilerService,
    pending: &Pending,
    until_exit: bool,
) -> Outcome<CaptureInfo> {
    let template = if until_exit { "{spinner} {msg}" } else { "{bar:30} {msg}" };
    let bar = ProgressBar::no_length()
        .with_style(ProgressStyle::with_template(template).map_err(io::Error::other)?);
    let ending = pending.wait(service, |session: &SessionInfo| {
        let (seconds, samples) = (session.elapsedMillis as f64 / 1000.0, session.samples);
        bar.set_message(format!("{seconds:.1} s, {samples} samples; Ctrl-C stops and keeps them"));
        bar.set_length(session.durationMillis.unsigned_abs());
        bar.set_position(session.elapsedMillis.unsigned_abs());
    });
    bar.finish_and_clear();
    ending
}

struct Output {
    path: PathBuf,
    /// None where the path is a pipe or a device, which is written to and never replaced.
    draft: Option<NamedTempFile>,
}

impl Output {
    fn prepare(given: &Path) -> Outcome<Self> {
        let path = given.canonicalize().unwrap_or_else(|_| given.into());
        let draft = match path.metadata() {
            Ok(file) if file.is_dir() => Err(io::ErrorKind::IsADirectory.into()),
            Ok(file) if !file.is_file() => Ok(None),
            _ => tempfile::Builder::new()
                .prefix(".profiler-")
                .tempfile_in(path.parent().unwrap_or(&path))
                .map(Some),
        };
        Ok(Self { draft: draft.map_err(|error| unwritable(given, error.kind().into()))?, path })
    }

    fn fill(self, capture: &mut std::fs::File) -> Outcome {
        let filled = match self.draft {
            Some(mut draft) => io::copy(capture, draft.as_file_mut())
                .and_then(|_| Ok(draft.persist(&self.path).map(drop)?)),
            None => std::fs::File::create(&self.path)
                .and_then(|mut pipe| io::copy(capture, &mut pipe).map(drop)),
        };
        filled.map_err(|error| unwritable(&self.path, error))
    }
}

fn unwritable(path: &Path, error: io::Error) -> Failure {
    Failure::Refused(format!("cannot write {}: {error}; give another -o", printable_path(path)))
}
