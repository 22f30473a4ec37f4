//! A daemon on this machine.

use crate::cli::Transport;
use crate::commands::{self, ControlVerb, Failure, Outcome};
use crate::model::printable_path;
use crate::platform::binder::{self, Connection};
use crate::service::daemon;
use std::io::{self, Write};

pub struct LocalDaemon(Connection);

impl LocalDaemon {
    pub fn reach(transport: &Transport) -> Outcome<Self> {
        connect(transport).map(Self)
    }

    pub fn run(&self, verb: ControlVerb, out: &mut dyn Write, err: &mut dyn Write) -> Outcome {
        verb.run(&*self.0.service, out, err)
    }

    /// As `cmd profiler` would. Gives the exit code.
    pub fn run_words(&self, words: &[String]) -> u8 {
        commands::run_command(&*self.0.service, words, &mut io::stdout(), &mut io::stderr())
    }
}

/// With no flag, looks where a daemon with no flag would serve.
pub fn connect(transport: &Transport) -> Outcome<Connection> {
    if transport.binder || (transport.socket.is_none() && binder::has_kernel_binder()) {
        return Connection::over_kernel_binder()
            .map_err(|cause| Failure::Refused(format!("{cause}; start profilerd")));
    }
    let path = transport.socket.clone().unwrap_or_else(daemon::default_socket);
    Connection::over_socket(&path).map_err(|status| {
        let path = printable_path(&path);
        Failure::Refused(format!(
            "no daemon answers on {path} ({status}); start profilerd, or give its --socket"
        ))
    })
}
