//! `profiler stat`: counts a process, a command or the system.

use super::adb::{self, Words};
use super::output::Destination;
use super::{local, Transport};
use crate::commands::{Outcome, StatOptions};
use crate::sys::signal::StopSignals;
use std::ffi::OsString;
use std::path::PathBuf;

#[derive(clap::Args)]
pub struct StatVerb {
    #[command(flatten)]
    pub options: StatOptions,
    /// Write the counts here, apart from a command's own output
    #[arg(short, long, value_name = "FILE")]
    output: Option<PathBuf>,
    /// Run this command and count it, with its children, until it exits
    #[arg(trailing_var_arg = true, conflicts_with = "target")]
    pub command: Vec<OsString>,
}

impl StatVerb {
    pub fn run(self, transport: &Transport) -> Outcome {
        let signals = StopSignals::block()?;
        transport.adb().map_or(Ok(()), |_| adb::refuse_command(&self.command))?;
        let mut out = Destination::new(self.output.as_deref())?.stream()?;
        if let Some(adb) = transport.adb() {
            let mut words = Words::of_program();
            adb::on_signals(signals, adb.stopper(&mut words), || {})?;
            return adb.copy(&words.all(), &mut out);
        }
        local::stat(&self, transport, signals, out)
    }
}
