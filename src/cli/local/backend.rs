//! What the verbs that need no daemon share: a service either way, and a command to measure.

use super::daemon::connect;
use crate::cli::Transport;
use crate::commands::{Failure, Outcome};
use crate::config::Config;
use crate::platform::binder::{Connection, IProfilerService, SessionConfig};
use crate::service::{daemon, Service};
use crate::sys::host::launch::HeldCommand;
use crate::sys::signal::StopSignals;
use std::ffi::{OsStr, OsString};
use std::ops::Deref;
use std::path::Path;
use std::process::{Child, Command};
use std::sync::Arc;

/// The daemon that the flags name, or else an embedded service.
pub struct Backend {
    service: Arc<dyn Deref<Target = dyn IProfilerService> + Send + Sync>,
    _connection: Option<Connection>,
    _data_dir: Option<tempfile::TempDir>,
}

impl Backend {
    pub fn reach(transport: &Transport, config: Option<&Path>) -> Outcome<Self> {
        if transport.is_given() {
            let connection = connect(transport)?;
            let service = Arc::new(connection.service.clone());
            return Ok(Self { service, _connection: Some(connection), _data_dir: None });
        }
        daemon::prepare_process();
        let config = config.map_or_else(|| Ok(Config::default()), Config::read)?;
        let data_dir = tempfile::Builder::new().prefix("profiler-").tempdir().map_err(|error| {
            Failure::Refused(format!("cannot make a temporary directory: {error}; set TMPDIR"))
        })?;
        let service: Box<dyn IProfilerService> =
            Box::new(Service::embedded(config, data_dir.path())?);
        Ok(Self { service: Arc::new(service), _connection: None, _data_dir: Some(data_dir) })
    }

    pub fn service(&self) -> &dyn IProfilerService {
        &**self.service
    }

    /// A failure to stop shows in the wait for the session's end.
    pub fn stopper(&self, id: i64) -> impl FnOnce() + Send {
        let service = self.service.clone();
        move || drop(service.stop(id))
    }

    pub fn stop_on_signal(&self, signals: StopSignals, id: i64) -> Outcome {
        let stop = self.stopper(id);
        std::thread::Builder::new().spawn(move || signals.wait().map(|()| stop()))?;
        Ok(())
    }
}

/// Call before `Backend::reach`, whose raised limits the command would inherit.
pub fn hold(words: &[OsString]) -> Outcome<Option<HeldCommand>> {
    let Some((program, arguments)) = words.split_first() else { return Ok(None) };
    let mut command = Command::new(program);
    command.args(arguments);
    let held = HeldCommand::fork(command).map(Some);
    held.map_err(|error| Failure::Refused(format!("cannot start {program:?}: {error}")))
}

/// Makes the command, if there is one, the target.
pub fn aim(
    mut config: SessionConfig,
    command: Option<&HeldCommand>,
    words: &[OsString],
) -> SessionConfig {
    let Some(command) = command else { return config };
    if !config.countedFunctions.is_empty() && config.countedFiles.is_empty() {
        config.countedFiles = files_of_code(&words[0]).unwrap_or_default();
    }
    SessionConfig {
        pid: command.pid() as i32,
        systemWide: false,
        untilExit: true,
        fromExec: true,
        ..config
    }
}

/// A program, and the libraries that it will start with.
fn files_of_code(program: &OsStr) -> Option<Vec<String>> {
    let has_folder = program.as_encoded_bytes().contains(&b'/');
    let folders = if has_folder { ".".into() } else { std::env::var_os("PATH")? };
    let program =
        std::env::split_paths(&folders).map(|it| it.join(program)).find(|it| it.is_file())?;
    let listing =
        Command::new("ldd").arg(&program).output().map(|it| it.stdout).unwrap_or_default();
    let listing = String::from_utf8_lossy(&listing);
    let libraries = listing
        .lines()
        .filter_map(|line| Some(Path::new(line.split_once(" => ")?.1.rsplit_once(" (")?.0)));
    let files =
        [&*program].into_iter().chain(libraries).filter_map(|file| file.canonicalize().ok());
    Some(files.map(|file| file.to_string_lossy().into()).collect())
}

pub fn cannot_run(words: &[OsString], error: std::io::Error) -> Failure {
    Failure::Refused(format!("cannot run {:?}: {error}; check its path and mode", words[0]))
}

pub fn report_command(mut child: Child) {
    match child.try_wait() {
        Ok(Some(status)) if !status.success() => eprintln!("The command failed ({status})."),
        Ok(None) => eprintln!("The command is still running, as pid {}.", child.id()),
        _ => {}
    }
}
