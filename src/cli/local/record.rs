//! `profiler record` on this machine: start, wait with progress, and fetch.

use super::backend::{self, Backend};
use crate::cli::output::Output;
use crate::cli::progress::ProgressLine;
use crate::cli::record::RecordVerb;
use crate::cli::Transport;
use crate::commands::{self, Outcome, Pending};
use crate::platform::binder::{CaptureInfo, IProfilerService, SessionInfo};
use crate::sys::host::launch::HeldCommand;
use crate::sys::signal::StopSignals;
use std::io;

pub fn record(
    verb: &RecordVerb,
    transport: &Transport,
    signals: StopSignals,
    output: Output,
) -> Outcome {
    let command = backend::hold(&verb.command)?;
    let backend = Backend::reach(transport, verb.config.as_deref())?;
    let service = backend.service();
    let config = backend::aim(verb.options.config(), command.as_ref());
    let pending = Pending::start(service, &config)?;
    let id = pending.id;
    backend.stop_on_signal(signals, id)?;

    let child = command.map(HeldCommand::release).transpose();
    let ending = wait(service, &pending, config.untilExit && config.durationMillis == 0)?;
    let child = child.map_err(|error| {
        // The capture is of nothing.
        let _ = service.deleteCapture(id);
        backend::cannot_run(&verb.command, error)
    })?;
    if ending.error.is_empty() {
        let mut capture = commands::open_capture(service, id)?;
        output.fill(|file| Ok(io::copy(&mut capture, file).map(drop)?))?;
    }
    commands::summary(&mut io::stderr(), &ending)?;
    child.into_iter().for_each(backend::report_command);
    Ok(())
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
