//! `profiler record`, here or on a device.

use super::output::Output;
use super::{adb, local, Transport};
use crate::commands::{Failure, Outcome, RecordOptions};
use crate::model::printable_path;
use crate::sys::signal::StopSignals;
use std::ffi::OsString;
use std::path::PathBuf;

#[derive(clap::Args)]
pub struct RecordVerb {
    #[command(flatten)]
    pub options: RecordOptions,
    /// Where to write the capture
    #[arg(short, long, value_name = "FILE", default_value = "perf.data")]
    output: PathBuf,
    /// Limits to use in place of the built-in ones, when there is no daemon
    #[arg(long, value_name = "FILE", conflicts_with_all = ["socket", "binder", "adb"])]
    pub config: Option<PathBuf>,
    /// Wait for the command to end, and exit as it did
    #[arg(long, requires = "command")]
    pub exit_code: bool,
    /// With --adb and --name, stop that app, start it cold, and record it from its first instruction
    #[arg(long, requires = "name")]
    launch: bool,
    /// With --launch, the activity to start, such as .MainActivity [default: the launcher's]
    #[arg(long, value_name = "CLASS", requires = "launch")]
    activity: Option<String>,
    /// Run this command and profile it, with its children, until it exits
    #[arg(trailing_var_arg = true, conflicts_with = "target")]
    pub command: Vec<OsString>,
}

impl RecordVerb {
    pub fn run(self, transport: &Transport) -> Outcome {
        let signals = StopSignals::block()?;
        // First, so that a bad path costs no recording, and a failure spoils no older file.
        let output = Output::prepare(&self.output, Output::PRIVATE)?;
        let code = match transport.adb() {
            Some(_) if self.config.is_some() => {
                return Err(Failure::Refused(
                    "a device has its own config; leave out --config".into(),
                ))
            }
            Some(adb) => {
                adb::refuse_command(&self.command)?;
                let session = &self.options.session;
                let name = session.name.as_deref().filter(|_| self.launch);
                let app = name
                    .map(|name| adb::App::find(&adb, name, self.activity.as_deref(), session.user));
                adb::record(&adb, app.transpose()?, signals, output).map(|()| 0)?
            }
            None if self.launch => {
                return Err(Failure::Refused(
                    "--launch starts an app on a device; give --adb, or use --wait".into(),
                ))
            }
            None => local::record(&self, transport, signals, output)?,
        };
        eprintln!("Wrote {0}. Next: profiler report {0}", printable_path(&self.output));
        (code == 0).then_some(()).ok_or(Failure::Reported(code))
    }
}
