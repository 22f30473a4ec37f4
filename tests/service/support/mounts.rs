//! A mount namespace of the test's own, for disks that fill up or lose their power. It takes root.

use super::{Daemon, Process, Run, Scratch};
use std::process::Command;

pub struct Mounts(Process);

impl Mounts {
    pub fn are_allowed() -> bool {
        Command::new("unshare").args(["--mount", "true"]).output().unwrap().status.success()
    }

    pub fn new() -> Self {
        Self(Process::ready("unshare".as_ref(), &["--mount", "sh", "-c", "echo; exec cat"]))
    }

    /// Runs a script there, in the scratch folder.
    pub fn shell(&self, scratch: &Scratch, script: &str) -> String {
        let script = format!("cd \"$0\"; PATH=$PATH:/usr/sbin; {script}");
        let mut command = Command::new("nsenter");
        command.args(["--mount", "--target", &self.0.pid().to_string(), "sh", "-ec", &script]);
        command.arg(scratch.path("")).ok().out
    }

    pub fn daemon(&self, scratch: Scratch, config: &str) -> Daemon {
        let launcher = ["nsenter", "--mount", "--target", &self.0.pid().to_string()];
        Daemon::start_in_through(scratch, &launcher, config)
    }
}
