//! A device that has booted: an init, a logd, properties, apps, and a shell that is not root.

use super::ticker::Ticker;
use super::{init, log_daemon, Host, STAND_INS};
use crate::support::{eventually, profiler, Process, Run};
use std::fs::Permissions;
use std::io::Write;
use std::os::unix::fs::PermissionsExt;
use std::os::unix::process::CommandExt;
use std::path::{Path, PathBuf};
use std::process::Command;

const SERIAL: &str = "phone";
const PACKAGES: &str = "com.example.bank 10701 0 /data/bank default none 0 1 0 @null\n\
                        com.example.game 10702 0 /data/game default none 1 1 1 @null\n";

pub struct Build {
    /// As `ro.build.type` has it.
    pub variant: &'static str,
    /// The one whose rules the daemon follows.
    pub daemons_variant: &'static str,
    pub rc: String,
    /// `persist.profilerd.enabled`.
    pub switch: &'static str,
}

impl Build {
    pub fn new(variant: &'static str) -> Self {
        let rc = include_str!("../../../../init/profilerd.rc").into();
        Self { variant, daemons_variant: variant, rc, switch: "" }
    }
}

/// The fields are dropped in this order.
pub struct Phone {
    apps: Vec<Process>,
    _init: Ticker,
    _logd: Ticker,
    folder: PathBuf,
    host: Host,
}

fn open_to_all(path: &Path) {
    std::fs::set_permissions(path, Permissions::from_mode(0o777)).unwrap();
}

impl Phone {
    /// Needs root.
    pub fn boot(build: &Build) -> Self {
        let host = Host::new();
        host.set_state(SERIAL, "device");
        // Other users may have no way into the repository or the build's folder.
        Command::new("cp").arg("-r").arg(STAND_INS).arg(host.0.path("bin")).ok();
        Command::new("cp").arg(env!("CARGO_BIN_EXE_profiler")).arg(host.0.path("bin")).ok();

        let folder = host.0.path("devices").join(SERIAL);
        std::fs::create_dir(folder.join("properties")).unwrap();
        let config = format!(
            "access {{ build_type: {:?} packages_list: {:?} }}",
            build.daemons_variant,
            folder.join("packages.list")
        );
        for (name, contents) in [
            ("config", config.as_str()),
            ("packages.list", PACKAGES),
            ("processes", ""),
            ("log", "1 1000 SystemServer Entered the Android system server!\n"),
            ("property-changes", ""),
            ("properties/ro.build.type", build.variant),
            ("properties/ro.persistent_properties.ready", "true"),
            ("properties/persist.profilerd.enabled", build.switch),
        ] {
            std::fs::write(folder.join(name), contents).unwrap();
        }
        for name in ["properties", "property-changes", "log"] {
            open_to_all(&folder.join(name));
        }

        let _logd = log_daemon::start(&folder);
        let _init = init::start(&folder, &build.rc);
        let phone = Self { apps: Vec::new(), _init, _logd, folder, host };
        if build.switch != "0" {
            eventually("the daemon read the log", || {
                let status = phone.verb(&["status"]).output().unwrap().stdout;
                String::from_utf8_lossy(&status).contains("logd: connected").then_some(())
            });
        }
        phone
    }

    /// Starts a process of a package: `com.example.game` is profileable, and `com.example.bank` not.
    pub fn launch(&mut self, package: &str, program: &mut Command) {
        let entry = PACKAGES.lines().find(|line| line.starts_with(package)).unwrap();
        let uid = entry.split(' ').nth(1).unwrap().parse().unwrap();
        let app = Process::spawn(program.uid(uid).gid(uid).current_dir("/"));
        self.add_line("processes", &format!("{} {uid} {package}", app.pid()));
        self.apps.push(app);
    }

    /// Writes to the log as logd's own thread for audit messages does.
    pub fn audit(&self, message: &str) {
        self.add_line("log", &format!("1 1036 auditd {message}"));
    }

    fn add_line(&self, name: &str, line: &str) {
        let mut file = std::fs::File::options().append(true).open(self.path(name)).unwrap();
        file.write_all(format!("{line}\n").as_bytes()).unwrap();
    }

    pub fn path(&self, name: &str) -> PathBuf {
        self.folder.join(name)
    }

    pub fn stored_files(&self) -> Vec<String> {
        assert!(self.path("data/captures").is_dir());
        self.host.files(&format!("devices/{SERIAL}/data/captures"))
    }

    /// Adds a script to the programs that the phone and its host find first.
    pub fn install(&self, name: &str, script: &str) {
        self.host.0.write(&format!("bin/{name}"), script);
        open_to_all(&self.host.0.path("bin").join(name));
    }

    pub fn property(&self, name: &str) -> String {
        init::property(&self.folder, name)
    }

    /// One of the states that the stand-ins for adb and `cmd` know.
    pub fn set_state(&self, state: &str) {
        self.host.set_state(SERIAL, state);
    }

    /// Asks the daemon as root, and not through adb.
    pub fn verb(&self, arguments: &[&str]) -> Command {
        let mut command = profiler();
        command.arg("--socket").arg(self.path("socket")).args(arguments);
        command
    }

    /// A program on the computer that this is plugged into.
    pub fn on_host(&self, program: &str) -> Command {
        let bin = self.host.0.path("bin");
        let mut command = Command::new(program);
        self.host.prepare(&mut command);
        command.env("PATH", format!("{}:/usr/bin:/bin", bin.display()));
        command.env("PROFILER", bin.join("profiler"));
        command
    }
}
