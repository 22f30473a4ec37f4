//! How `profiler` reaches a daemon.

use crate::model::printable_path;
use crate::platform::binder::{self, Connection};
use crate::service::daemon;
use crate::service::verbs::{Failure, Outcome};
use std::path::PathBuf;

#[derive(clap::Args)]
pub struct Transport {
    /// Use the daemon on this Unix socket
    #[arg(long, global = true, value_name = "PATH", help_heading = "Daemon")]
    socket: Option<PathBuf>,
    /// Use the daemon on kernel binder
    #[arg(long, global = true, conflicts_with = "socket", help_heading = "Daemon")]
    binder: bool,
}

impl Transport {
    pub fn is_given(&self) -> bool {
        self.socket.is_some() || self.binder
    }

    /// With no flag, looks where a daemon with no flag would serve.
    pub fn connect(&self) -> Outcome<Connection> {
        if self.binder || (self.socket.is_none() && binder::has_kernel_binder()) {
            return Connection::over_kernel_binder()
                .map_err(|cause| Failure::Refused(format!("{cause}; start profilerd")));
        }
        let path = self.socket.clone().unwrap_or_else(daemon::default_socket);
        Connection::over_socket(&path).map_err(|status| {
            let path = printable_path(&path);
            Failure::Refused(format!(
                "no daemon answers on {path} ({status}); start profilerd, or give its --socket"
            ))
        })
    }
}
