//! A stand-in for init, which follows an rc file as action.cpp and service.cpp do. It runs
//! everything as root, and does not wait out `restart_period`.

use super::ticker::{Inbox, Ticker};
use crate::support::Process;
use nix::sys::signal::Signal;
use std::collections::VecDeque;
use std::fs::{File, Permissions};
use std::os::unix::fs::PermissionsExt;
use std::path::{Path, PathBuf};
use std::process::Command;
use std::time::{Duration, Instant};

const PROGRAM: &str = "/system_ext/bin/profilerd";
const DATA_DIR: &str = "/data/misc/profilerd";
const SWITCH: &str = "persist.profilerd.enabled";
const STATE: &str = "init.svc.profilerd";
const GENTLE_KILL_GRACE: Duration = Duration::from_millis(200);
const SHELL_GROUP: u32 = 2000;

/// A service with its options, or an action with its commands.
struct Section {
    heading: String,
    lines: Vec<String>,
}

struct Init {
    device: PathBuf,
    sections: Vec<Section>,
    /// A property's change is "property:NAME=VALUE", as its trigger is.
    events: VecDeque<String>,
    daemon: Option<Process>,
    background: Vec<Process>,
}

pub fn start(device: &Path, rc: &str) -> Ticker {
    let mut changes = Inbox::open(&device.join("property-changes"));
    // Late in the boot, init runs the actions of the properties that were set before.
    let switch = format!("property:{SWITCH}={}", property(device, SWITCH));
    let mut init = Init {
        device: device.into(),
        sections: parse(rc),
        events: ["post-fs-data".into(), switch].into(),
        daemon: None,
        background: Vec::new(),
    };
    Ticker::start(move || {
        init.reap();
        init.events.extend(changes.next_line().map(|change| format!("property:{change}")));
        while let Some(event) = init.events.pop_front() {
            init.commands_for(&event).iter().for_each(|command| init.run(command));
        }
    })
}

fn parse(rc: &str) -> Vec<Section> {
    let mut sections = Vec::new();
    for line in rc.lines().map(str::trim) {
        if line.starts_with("service ") || line.starts_with("on ") {
            sections.push(Section { heading: line.into(), lines: Vec::new() });
        } else if !line.is_empty() && !line.starts_with('#') {
            sections.last_mut().unwrap().lines.push(line.into());
        }
    }
    sections
}

pub fn property(device: &Path, name: &str) -> String {
    std::fs::read_to_string(device.join("properties").join(name)).unwrap_or_default()
}

impl Init {
    fn has_option(&self, option: &str) -> bool {
        let mut services = self.sections.iter().filter(|it| it.heading.starts_with("service "));
        services.any(|service| service.lines.iter().any(|line| line == option))
    }

    fn commands_for(&self, event: &str) -> Vec<String> {
        let holds = |trigger: &str| {
            let wanted = trigger.strip_prefix("property:").and_then(|it| it.split_once('='));
            wanted.is_some_and(|(name, value)| property(&self.device, name) == value)
        };
        let is_due = |section: &&Section| {
            let Some(triggers) = section.heading.strip_prefix("on ") else { return false };
            let triggers: Vec<_> = triggers.split(" && ").collect();
            triggers.contains(&event) && triggers.iter().all(|&it| it == event || holds(it))
        };
        self.sections.iter().filter(is_due).flat_map(|action| action.lines.clone()).collect()
    }

    /// Replaces a `${NAME:-DEFAULT}`.
    fn expand(&self, command: &str) -> String {
        let Some((before, rest)) = command.split_once("${") else { return command.into() };
        let (reference, after) = rest.split_once('}').unwrap();
        let (name, default) = reference.split_once(":-").unwrap();
        let value = property(&self.device, name);
        [before, if value.is_empty() { default } else { &value }, after].concat()
    }

    fn run(&mut self, command: &str) {
        let command = self.expand(command);
        match command.split(' ').collect::<Vec<_>>()[..] {
            ["mkdir", path, mode, _owner, "shell"] => {
                let path = self.device.join(path.replace(DATA_DIR, "data"));
                assert!(path.starts_with(&self.device), "{command}");
                std::fs::create_dir_all(&path).unwrap();
                std::os::unix::fs::chown(&path, None, Some(SHELL_GROUP)).unwrap();
                let mode = Permissions::from_mode(u32::from_str_radix(mode, 8).unwrap());
                std::fs::set_permissions(&path, mode).unwrap();
            }
            // Only the shipped config uses it.
            ["mkdir", "/dev/profilerd", ..] => {}
            ["class_start", class] if self.has_option(&format!("class {class}")) => self.start(),
            ["class_start", _] => {}
            ["start", "profilerd"] => self.start(),
            ["stop", "profilerd"] => self.stop(),
            ["exec", .., "--", PROGRAM, flag] => {
                self.program().arg(flag).status().unwrap();
            }
            ["exec_background", .., "--", PROGRAM, flag] => {
                self.background.push(Process::spawn(self.program().arg(flag)));
            }
            _ => panic!("the stand-in for init does not know `{command}`"),
        }
    }

    fn program(&self) -> Command {
        let log = File::options().create(true).append(true).open(self.device.join("stderr"));
        let mut command = Command::new(env!("CARGO_BIN_EXE_profilerd"));
        command.arg("--data-dir").arg(self.device.join("data")).stderr(log.unwrap());
        command
    }

    fn set_state(&mut self, state: &str) {
        let draft = self.device.join("properties/.init");
        std::fs::write(&draft, state).unwrap();
        std::fs::rename(draft, self.device.join("properties").join(STATE)).unwrap();
        self.events.push_back(format!("property:{STATE}={state}"));
    }

    fn start(&mut self) {
        if self.daemon.is_some() {
            return;
        }
        self.set_state("running");
        let mut command = self.program();
        for (flag, name) in [("--socket", "socket"), ("--config", "config"), ("--logd", "logdr")] {
            command.arg(flag).arg(self.device.join(name));
        }
        self.daemon = Some(Process::spawn(&mut command));
    }

    fn stop(&mut self) {
        let is_gentle = self.has_option("gentle_kill");
        if let Some(daemon) = self.daemon.as_mut().filter(|_| is_gentle) {
            daemon.signal(Signal::SIGTERM);
            let began = Instant::now();
            while daemon.child.try_wait().unwrap().is_none() && began.elapsed() < GENTLE_KILL_GRACE
            {
                std::thread::sleep(Duration::from_millis(1));
            }
        }
        self.kill();
        self.set_state("stopped");
    }

    fn kill(&mut self) {
        self.daemon = None;
        // servicemanager forgets a service that has died.
        let _ = std::fs::remove_file(self.device.join("socket"));
    }

    fn reap(&mut self) {
        if self.daemon.as_mut().is_none_or(|daemon| daemon.child.try_wait().unwrap().is_none()) {
            return;
        }
        self.kill();
        if self.has_option("oneshot") {
            self.set_state("stopped");
        } else {
            self.set_state("restarting");
            self.start();
        }
    }
}
