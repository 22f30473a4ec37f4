//! A daemon with chosen rights, and an app of another user that stalls to order.

use crate::support::*;
use serde_json::Value;
use std::io::Write;
use std::os::unix::process::CommandExt;
use std::path::PathBuf;
use std::process::Command;
use std::sync::{Mutex, MutexGuard, PoisonError};
use std::time::Duration;

pub const APP_UID: u32 = 10_123;
const PARANOIA: &str = "/proc/sys/kernel/perf_event_paranoid";
/// Every trigger gets a capture, at once.
pub const RULES: &str =
    "rule { kind: \"stall\" cooldown_seconds: 0 after_seconds: 0 per_hour: 99 per_day: 99 }
    rule { kind: \"jank\" cooldown_seconds: 0 after_seconds: 0 per_hour: 99 per_day: 99 }
    rule { kind: \"anr\" cooldown_seconds: 0 after_seconds: 0 }";

#[derive(Clone, Copy, Debug, PartialEq)]
pub enum Rights {
    Root,
    Stock,
    /// And no copy of the tracepoints' formats.
    StockWithoutTracepoints,
}

/// Puts the kernel's setting back.
struct Turn {
    paranoia: i32,
    _turn: MutexGuard<'static, ()>,
}

impl Drop for Turn {
    fn drop(&mut self) {
        std::fs::write(PARANOIA, self.paranoia.to_string()).unwrap();
    }
}

pub struct Rig {
    pub app: Process,
    pub daemon: Daemon,
    _turn: Turn,
}

/// What the app says of a stall.
pub struct Confession {
    pub thread: String,
    pub function: String,
    pub millis: f64,
}

/// Root, in a kernel with the tracepoints, and outside any container's pid namespace.
pub fn can_trace() -> bool {
    let namespace = std::fs::read_link("/proc/self/ns/pid").unwrap();
    is_root() && namespace.as_os_str() == "pid:[4026531836]" && copy_formats(&Scratch::new())
}

/// As init does.
fn copy_formats(scratch: &Scratch) -> bool {
    let script = "mkdir tracefs events && mount -t tracefs none tracefs && cd tracefs/events && \
                  cp --parents sched/sched_{switch,waking,stat_runtime}/format ../../events && \
                  { cp --parents raw_syscalls/sys_exit/format ../../events; chmod -R a+rX ../../events; }";
    let mut copy = Command::new("unshare");
    copy.args(["--mount", "bash", "-c", script]).current_dir(scratch.path(""));
    copy.output().is_ok_and(|output| output.status.success())
}

impl Rig {
    /// The app is running, and not watched.
    pub fn start(
        rights: Rights,
        config: &str,
        arguments: impl FnOnce(&Scratch) -> Vec<String>,
    ) -> Self {
        static TURNS: Mutex<()> = Mutex::new(());
        let _turn = TURNS.lock().unwrap_or_else(PoisonError::into_inner);
        let turn = Turn { paranoia: paranoia(), _turn };
        let scratch = Scratch::new();
        let program = scratch.compile("examples/workload/chained.c", "chained", &[]);
        let mut arguments = arguments(&scratch);
        let mut launcher = vec!["env"];
        if rights != Rights::Root {
            std::fs::write(PARANOIA, "-1").unwrap();
            launcher = vec![
                "setpriv",
                "--reuid=61234",
                "--regid=61234",
                "--clear-groups",
                "--inh-caps=-all",
            ];
            assert!(rights != Rights::Stock || copy_formats(&scratch));
            arguments.push(format!("--trace-events={}", scratch.path("events").display()));
        }
        let config = format!("follow {{ enabled: true }} {config}");
        let daemon = Daemon::start_unprivileged_with(scratch, &launcher, &config, &arguments);
        let mut app = Process::spawn(Command::new(program).uid(APP_UID).gid(APP_UID));
        app.stall("none", 0);
        Self { app, daemon, _turn: turn }
    }

    /// Its own stalls are triggers.
    pub fn finding_stalls(rights: Rights) -> Self {
        let config = format!("triggers {{ stall {{ ms: 250 }} {RULES} }}");
        Self::start(rights, &config, |_| Vec::new()).watched()
    }

    pub fn awaiting_reports(rights: Rights) -> Self {
        Self::start(rights, &format!("triggers {{ {RULES} }}"), |_| Vec::new())
    }

    pub fn watched(mut self) -> Self {
        self.daemon.verb(&["watch", "-p", &self.app.pid().to_string()]).ok();
        self.pass_frames(60);
        self
    }

    pub fn pass_frames(&mut self, frames: u32) {
        (0..frames).for_each(|_| _ = self.app.stall("none", 0));
    }

    pub fn order(&mut self, kind: &str, millis: u32) {
        writeln!(self.app.child.stdin.as_ref().unwrap(), "{kind} {millis}").unwrap();
    }

    pub fn stall(&mut self, kind: &str, millis: u32) -> Confession {
        self.order(kind, millis);
        let line = self.app.line();
        let [_, thread, function, millis] = line.split(' ').collect::<Vec<_>>()[..] else {
            panic!("{line}")
        };
        Confession {
            thread: thread.into(),
            function: function.into(),
            millis: millis.parse().unwrap(),
        }
    }

    pub fn listed(&self) -> Vec<Value> {
        self.daemon.verb(&["list", "--json"]).ok().json().as_array().unwrap().clone()
    }

    /// Has it stall, and returns the capture that nobody asked for.
    pub fn capture_of_stall(&mut self, kind: &str, millis: u32) -> (Confession, PathBuf) {
        let before = self.listed().len();
        let confession = self.stall(kind, millis);
        let newest = eventually("a capture", || Some(self.listed()).filter(|it| it.len() > before));
        self.pass_frames(10);
        (confession, newest[0]["path"].as_str().unwrap().into())
    }

    /// Reports a stall of the app that has just ended, or has not.
    pub fn report(&self, kind: &str, millis: u32) -> PathBuf {
        let file = self.daemon.scratch.path("reported.perf.data");
        let mut trigger =
            self.daemon.verb(&["trigger", "--kind", kind, "-p", &self.app.pid().to_string()]);
        trigger.args(["--lasted-ms", &millis.to_string(), "-o"]).arg(&file).ok();
        file
    }

    /// Puts the app, all that it has started, and a stranger that never sleeps, on one CPU.
    pub fn crowd(&self) -> Process {
        let pid = self.app.pid();
        let children = std::fs::read_to_string(format!("/proc/{pid}/task/{pid}/children")).unwrap();
        for pid in children.split_whitespace().chain([&*pid.to_string()]) {
            Command::new("taskset").args(["-pc", "0", pid]).ok();
        }
        Process::spawn(
            Command::new("taskset").args(["-c", "0"]).arg(self.daemon.scratch.split()).arg("120"),
        )
    }
}

pub fn explain(capture: &std::path::Path) -> Value {
    profiler().args(["explain", "--json"]).arg(capture).ok().json()["captures"][0].take()
}

pub fn pause(millis: u64) {
    std::thread::sleep(Duration::from_millis(millis));
}
