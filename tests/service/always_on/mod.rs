//! What a daemon must stand that is left on for a year.

mod budget;
mod crowding;
mod growth;
mod losses;
mod overrides;

use crate::support::*;
use serde_json::Value;
use std::time::Duration;

/// Every trigger gets a capture.
const EVERY_TRIGGER: &str = "triggers {
    rule { kind: 'jank' cooldown_seconds: 0 after_seconds: 0 per_hour: 99 per_day: 99 }
    rule { kind: 'anr' cooldown_seconds: 0 after_seconds: 1 per_hour: 99 per_day: 99 } }";

/// An app that takes orders, and the folder on a disk that it works in.
struct Unruly {
    process: Process,
    _folder: tempfile::TempDir,
}

impl Unruly {
    fn start(daemon: &Daemon) -> Self {
        let folder = tempfile::tempdir_in("/var/tmp").unwrap();
        let plugin =
            daemon.scratch.compile("tests/workloads/plugin.c", "plugin.so", &["-shared", "-fPIC"]);
        std::fs::copy(plugin, folder.path().join("plugin.so")).unwrap();
        let program = daemon.scratch.compile("tests/workloads/unruly.c", "unruly", &["-ldl"]);
        let mut process = Process::start(&program, &[folder.path().to_str().unwrap()]);
        process.stall("none", 0);
        Self { process, _folder: folder }
    }

    /// It has had enough ordinary frames to show what is normal.
    fn watched(daemon: &Daemon) -> Self {
        let mut app = Self::start(daemon);
        daemon.verb(&["watch", "-p", &app.process.pid().to_string()]).ok();
        app.pass_frames(50);
        app
    }

    fn order(&mut self, kind: &str, number: u32) -> u32 {
        self.process.stall(kind, number)
    }

    fn pass_frames(&mut self, frames: u32) {
        (0..frames).for_each(|_| _ = self.order("none", 0));
    }

    /// Has it stall, and reports that.
    fn capture_of_stall(&mut self, daemon: &Daemon, kind: &str, millis: u32) -> Capture {
        let client = daemon.client();
        let lasted = self.order(kind, millis);
        daemon.capture_of(client.report(
            "jank",
            self.process.pid(),
            lasted,
            std::time::Instant::now(),
        ))
    }
}

fn status(daemon: &Daemon) -> Value {
    daemon.verb(&["status", "--json"]).ok().json()
}

fn has_tracepoints(daemon: &Daemon) -> bool {
    status(daemon)["tracepoints"] == "on"
}

fn explain(capture: &Capture) -> Value {
    profiler().args(["explain", "--json"]).arg(&capture.path).ok().json()["captures"][0].take()
}

#[track_caller]
fn assert_blames(capture: &Capture, function: &str) {
    let explained = explain(capture);
    assert_eq!(explained["function"], function, "{explained}\n{}", capture.info["notes"]);
}

#[track_caller]
fn assert_notes(capture: &Capture, words: &str) {
    let notes = capture.info["notes"].to_string();
    assert!(notes.contains(words), "{notes}");
    assert!(!notes.contains("Lower the rate"), "{notes}");
}

fn pause(millis: u64) {
    std::thread::sleep(Duration::from_millis(millis));
}
