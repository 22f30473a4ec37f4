//! `profiler stat`: counts a process, a command or the system.

use super::adb::{self, Words};
use super::backend::{self, Backend};
use super::output::Destination;
use super::Transport;
use crate::commands::{Outcome, StatOptions};
use crate::sys::launch::HeldCommand;
use crate::sys::signal::StopSignals;
use std::ffi::OsString;
use std::io::{self, BufWriter};
use std::path::PathBuf;

#[derive(clap::Args)]
pub struct StatVerb {
    #[command(flatten)]
    options: StatOptions,
    /// Write the counts here, apart from a command's own output
    #[arg(short, long, value_name = "FILE")]
    output: Option<PathBuf>,
    /// Run this command and count it, with its children, until it exits
    #[arg(trailing_var_arg = true, conflicts_with = "target")]
    command: Vec<OsString>,
}

impl StatVerb {
    pub fn run(self, transport: &Transport) -> Outcome {
        let signals = StopSignals::block()?;
        transport.adb().map_or(Ok(()), |_| backend::refuse_command(&self.command))?;
        let mut out = Destination::new(self.output.as_deref())?.stream()?;
        if let Some(adb) = transport.adb() {
            let mut words = Words::of_program();
            adb::on_signals(signals, adb.stopper(&mut words), || {})?;
            return adb.copy(&words.all(), &mut out);
        }
        let command = backend::hold(&self.command)?;
        let backend = Backend::reach(transport, None)?;
        let config = backend::aim(self.options.session.config(), command.as_ref());
        let id = backend.service().startCounting(&config, &self.options.breakdown())?;
        backend.stop_on_signal(signals, id)?;
        let child = command.map(HeldCommand::release).transpose();
        let child = child.map_err(|error| backend::cannot_run(&self.command, error))?;
        self.options.follow(backend.service(), id, &mut BufWriter::new(out), &mut io::stderr())?;
        child.into_iter().for_each(backend::report_command);
        Ok(())
    }
}
