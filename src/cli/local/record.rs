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
use std::os::unix::process::ExitStatusExt;

/// Gives the code to exit with.
pub fn record(
    verb: &RecordVerb,
    transport: &Transport,
    signals: StopSignals,
    output: Output,
) -> Outcome<u8> {
    let command = backend::hold(&verb.command)?;
    let backend = Backend::reach(transport, verb.config.as_deref())?;
    let service = backend.service();
    let config = backend::aim(verb.options.config(), command.as_ref(), &verb.command);
    let pending = Pending::start(service, &config)?;
    let id = pending.id;
    backend.stop_on_signal(signals, id)?;
    if config.waitForStart {
        eprintln!("Waiting for {}. Start it now.", crate::model::printable(&config.processName));
    }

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
    let Some(mut child) = child else { return Ok(0) };
    let status = verb.exit_code.then(|| child.wait()).transpose()?;
    backend::report_command(child);
    // As a shell gives it.
    Ok(status.and_then(|it| it.code().or(it.signal().map(|signal| 128 + signal))).unwrap_or(0)
        as u8)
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
