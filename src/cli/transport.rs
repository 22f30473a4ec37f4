//! How `profiler` reaches a daemon.

use super::adb::Adb;
use crate::commands::{Failure, Outcome};
use std::path::PathBuf;

#[derive(clap::Args)]
pub struct Transport {
    /// Use the daemon on this Unix socket
    #[arg(long, global = true, value_name = "PATH", help_heading = "Daemon")]
    pub socket: Option<PathBuf>,
    /// Use the daemon on kernel binder
    #[arg(long, global = true, conflicts_with = "socket", help_heading = "Daemon")]
    pub binder: bool,
    /// Use the daemon on an Android device: the only one, $ANDROID_SERIAL, or this one
    #[arg(long, global = true, value_name = "SERIAL", num_args = 0..=1, require_equals = true, conflicts_with_all = ["socket", "binder"], help_heading = "Daemon")]
    adb: Option<Option<String>>,
}

impl Transport {
    pub fn adb(&self) -> Option<Adb> {
        self.adb.clone().map(|serial| Adb { serial: serial.filter(|serial| !serial.is_empty()) })
    }

    /// clap sees no conflict between a flag before the verb and one after it.
    pub fn check(&self) -> Outcome {
        match [self.socket.is_some(), self.binder, self.adb.is_some()] {
            [true, _, true] | [_, true, true] => {
                Err(Failure::Refused("give --adb, --socket or --binder, and not two".into()))
            }
            _ => Ok(()),
        }
    }

    pub fn is_given(&self) -> bool {
        self.socket.is_some() || self.binder
    }
}
