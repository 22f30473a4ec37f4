//! Daemons behind stand-ins for adb and a device's programs.

mod init;
mod log_daemon;
mod phone;
mod ticker;

pub use phone::{Build, Phone};

use super::{profiler, Daemon, Scratch};
use std::process::Command;

const STAND_INS: &str = concat!(env!("CARGO_MANIFEST_DIR"), "/tests/service/support/device");

/// A computer, and the devices that are plugged into it.
pub struct Host(pub Scratch);

impl Host {
    pub fn new() -> Self {
        Self(Scratch::new())
    }

    pub fn plug_in(&self, serial: &str) -> Daemon {
        let daemon = Daemon::start("");
        self.set_state(serial, "device");
        let socket = self.0.path(&format!("devices/{serial}/socket"));
        let _ = std::fs::remove_file(&socket);
        std::os::unix::fs::symlink(daemon.scratch.path("socket"), socket).unwrap();
        daemon
    }

    pub fn set_state(&self, serial: &str, state: &str) {
        std::fs::create_dir_all(self.0.path("devices").join(serial)).unwrap();
        self.0.write(&format!("devices/{serial}/state"), state);
    }

    pub fn profiler(&self, arguments: &[&str]) -> Command {
        let mut command = profiler();
        self.prepare(command.args(arguments));
        command
    }

    pub fn prepare(&self, command: &mut Command) {
        command
            .current_dir(self.0.path(""))
            .env("PATH", format!("{STAND_INS}:{}", std::env::var("PATH").unwrap()))
            .env("DEVICES", self.0.path("devices"))
            .env("PROFILER", env!("CARGO_BIN_EXE_profiler"))
            .env_remove("ANDROID_SERIAL");
    }

    /// The names in a folder, hidden ones too.
    pub fn files(&self, folder: &str) -> Vec<String> {
        let name = |entry: std::fs::DirEntry| entry.file_name().into_string().unwrap();
        let entries = std::fs::read_dir(self.0.path(folder)).into_iter().flatten().flatten();
        let mut names: Vec<_> = entries.map(name).collect();
        names.sort();
        names
    }
}
