//! The halves of the verbs that work on this machine, and so need Linux.

mod backend;
mod daemon;
mod record;

pub use daemon::LocalDaemon;
pub use record::record;

use super::stat::StatVerb;
use super::top::Stopper;
use super::Transport;
use crate::commands::{checks, DoctorOptions, EventsOptions, Failure, Outcome, TopOptions};
use crate::platform::diagnosis::{Diagnosis, Health};
use crate::platform::logging;
use crate::sys::host::launch::HeldCommand;
use crate::sys::signal::StopSignals;
use backend::Backend;
use serde_json::Value;
use std::io::{self, BufWriter, Write};

/// Whatever an embedded service would log comes back as a result.
pub fn prepare() {
    logging::init(log::LevelFilter::Off);
}

pub fn stat(
    verb: &StatVerb,
    transport: &Transport,
    signals: StopSignals,
    out: Box<dyn Write>,
) -> Outcome {
    let command = backend::hold(&verb.command)?;
    let backend = Backend::reach(transport, None)?;
    let config = backend::aim(verb.options.config(), command.as_ref(), &verb.command);
    let id = backend.service().startCounting(&config, &verb.options.breakdown())?;
    backend.stop_on_signal(signals, id)?;
    let child = command.map(HeldCommand::release).transpose();
    let child = child.map_err(|error| backend::cannot_run(&verb.command, error))?;
    verb.options.follow(backend.service(), id, &mut BufWriter::new(out), &mut io::stderr())?;
    child.into_iter().for_each(backend::report_command);
    Ok(())
}

/// `listen` is given the way to stop it, once it has begun.
pub fn top(
    options: &TopOptions,
    transport: &Transport,
    listen: impl FnOnce(Stopper) -> io::Result<()>,
    show: &mut dyn FnMut(Value) -> io::Result<()>,
    remarks: &mut dyn Write,
) -> Outcome {
    let backend = Backend::reach(transport, None)?;
    let id = options.start(backend.service())?;
    listen(Box::new(backend.stopper(id)))?;
    options.follow(backend.service(), id, show, remarks)
}

pub fn events(options: &EventsOptions, transport: &Transport) -> Outcome {
    options.run(Backend::reach(transport, None)?.service(), &mut io::stdout().lock())
}

/// Asks a daemon to check itself, or says why none answers.
pub fn doctor(options: &DoctorOptions, transport: &Transport) -> Outcome {
    let out = &mut io::stdout();
    match daemon::connect(transport) {
        Ok(daemon) => options.run(&*daemon.service, out),
        Err(Failure::Refused(cause)) if transport.is_given() => {
            options.report(&[Diagnosis::of_message(Health::Failed, "daemon", &cause).into()], out)
        }
        Err(_) => {
            let note = "none is running, so these checks are of `profiler record` by itself";
            let mut findings = vec![Health::Skipped.of("daemon", note).into()];
            findings.extend(checks(Backend::reach(transport, None)?.service())?);
            options.report(&findings, out)
        }
    }
}
