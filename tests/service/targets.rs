//! Targets that have not started yet, and those that are several processes.

use crate::support::aidl::SessionConfig::SessionConfig;
use crate::support::*;
use std::collections::BTreeSet;
use std::io::Write;
use std::path::Path;
use std::time::{Duration, Instant};

const MILLISECOND: u64 = 1_000_000;

struct Zygote(Process);

impl Zygote {
    fn start(scratch: &Scratch) -> Self {
        Self(Process::start(
            &scratch.compile("tests/workloads/launcher.c", "a-launcher-with-room-for-names", &[]),
            &[],
        ))
    }

    fn fork(&mut self, name: &str, uid: u32, seconds: f64) -> u64 {
        writeln!(self.0.child.stdin.as_ref().unwrap(), "{name} {uid} {seconds}").unwrap();
        self.0.line().parse().unwrap()
    }
}

fn pids_in(capture: &Path) -> BTreeSet<u64> {
    let report =
        profiler().args(["report", "--json", "--sort", "process"]).arg(capture).ok().json();
    report["rows"].as_array().unwrap().iter().map(|row| row["pid"].as_u64().unwrap()).collect()
}

fn waiting_for(name: &str) -> SessionConfig {
    SessionConfig {
        processName: name.into(),
        waitForStart: true,
        untilExit: true,
        event: "cpu-clock".into(),
        ..Default::default()
    }
}

/// A virtual machine's timer also counts the time that its host takes away.
#[track_caller]
fn assert_all_of(capture: &Capture, function: &str, millis: u64) {
    let seen = capture.weight(&[function]) / MILLISECOND;
    assert!(seen >= millis * 9 / 10, "{seen} ms of {millis}: {}", capture.listing(&[]));
    capture.assert_whole(&["main", function]);
}

#[test]
fn a_program_that_starts_later_is_recorded_from_its_first_instruction() {
    skip_unless!(is_root(), "root, for CPU-wide events");
    let daemon = Daemon::start("");
    let client = daemon.client();
    let program = daemon.scratch.compile("tests/workloads/callers.c", "starts-later", &[]);
    let mut stranger = Zygote::start(&daemon.scratch);
    client.start(&SessionConfig { frequencyHz: 4000, ..waiting_for("starts-later") }).unwrap();
    stranger.fork("a.stranger", 0, 0.2);
    std::thread::sleep(Duration::from_secs(3));
    let session = daemon.verb(&["status", "--json"]).ok().json()["sessions"][0].take();
    assert_eq!((&session["waiting"], &session["samples"]), (&true.into(), &0.into()));
    stranger.fork("another", 0, 0.0);
    let started = Process::start(&program, &["1"]);
    let capture = client.next_capture();
    // It lives for less than one of the daemon's rounds.
    assert_all_of(&capture, "work", 20);
    assert_eq!(pids_in(&capture.path), [started.pid() as u64].into());
    assert_eq!(
        [&capture.info["target"]["name"], &capture.info["stop_reason"]],
        ["starts-later", "target_exited"]
    );
    assert!(capture.count("duration_ns") < 3000 * MILLISECOND);

    let never = daemon
        .verb(&["record", "--name", "never", "--wait-timeout", "0.05"])
        .fails(&["no process named \"never\" started"]);
    assert!(never.err.contains("Waiting for never"));
    assert_eq!(std::fs::read_dir(daemon.scratch.path("data/captures")).unwrap().count(), 1);
}

#[test]
fn a_child_of_zygote_is_recorded_from_before_its_name_and_uid_on_a_user_build() {
    skip_unless!(is_root(), "root, to change uid");
    let scratch = Scratch::new();
    let packages = scratch
        .write("packages.list", "com.example.wanted.app 10801 0 /data default none 1 1 1 @null\n");
    let daemon = Daemon::start_in(
        scratch,
        &format!("access {{ build_type: 'user' packages_list: {packages:?} }}"),
        &[],
    );
    let client = daemon.client();
    let mut zygote = Zygote::start(&daemon.scratch);
    client
        .start(&SessionConfig { androidUser: 0, ..waiting_for("com.example.wanted.app") })
        .unwrap();
    // The kernel knows the first by the same 15 letters. The others are not profileable, and another user's.
    for (name, uid) in [
        ("org.example.wanted.app", 10801),
        ("com.example.wanted.app", 10802),
        ("com.example.wanted.app", 1_010_801),
    ] {
        zygote.fork(name, uid, 0.3);
    }
    let pid = zygote.fork("com.example.wanted.app", 10801, 0.9);
    let capture = client.next_capture();
    assert_eq!(pids_in(&capture.path), [pid].into());
    assert_eq!(capture.info["target"]["uid"], 10801);
    assert_all_of(&capture, "before_its_name", 100);
    assert_all_of(&capture, "after_its_name", 900);
}

#[test]
fn a_watch_by_name_has_the_start_of_a_child_of_zygote() {
    skip_unless!(is_root(), "root, for the scheduler's tracepoints");
    let daemon = Daemon::start(crate::history::EAGER);
    let client = daemon.client();
    daemon.verb(&["watch", "--name", "com.example.watched.app"]).ok();
    let mut zygote = Zygote::start(&daemon.scratch);
    // A search now and then would miss most of a life as short as this, and of one of three surely.
    for _ in 0..3 {
        let pid = zygote.fork("com.example.watched.app", 10804, 0.5);
        eventually("its exit", || (!Path::new(&format!("/proc/{pid}")).exists()).then_some(()));
        let capture = daemon.capture_of(client.report("jank", pid as i32, 500, Instant::now()));
        let own = capture.target_only(&["--event", "cpu-clock"]);
        let seen = own.weight(&["main", "after_its_name"]) / MILLISECOND;
        assert!(seen >= 400, "{seen} ms of 500: {}", own.listing(&[]));
    }
}

#[test]
fn several_pids_a_name_a_package_and_a_parent_each_cover_their_processes() {
    skip_unless!(is_root(), "root, to change uid");
    let daemon = Daemon::start("");
    let client = daemon.client();
    let mut zygote = Zygote::start(&daemon.scratch);
    let names = [
        "com.example.several",
        "com.example.several:sync",
        "com.example.severally",
        "a.worker",
        "a.worker",
    ];
    let pids = names.map(|name| zygote.fork(name, 10803, 60.0));
    for (pid, name) in pids.iter().zip(names) {
        eventually(name, || {
            std::fs::read(format!("/proc/{pid}/cmdline"))
                .ok()
                .filter(|it| it.starts_with(name.as_bytes()))
        });
    }
    let covered = |target: &str, meanwhile: &mut dyn FnMut()| {
        let words: Vec<_> =
            ["start", "--duration", "500"].into_iter().chain(target.split(' ')).collect();
        let id = daemon.verb(&words).ok().out.trim().parse().unwrap();
        meanwhile();
        client.wait_for_samples(id, 300);
        client.service.stop(id).unwrap();
        pids_in(&daemon.capture_of(id).path)
    };
    assert_eq!(
        covered(&format!("-p {},{}", pids[0], pids[2]), &mut || {}),
        [pids[0], pids[2]].into()
    );
    assert_eq!(covered("--name a.worker", &mut || {}), [pids[3], pids[4]].into());
    assert_eq!(covered(&format!("-p {}", zygote.0.pid()), &mut || {}), pids.into());
    let parent = zygote.0.pid().to_string();
    let ran = |flags: &[&str]| {
        let words =
            [&["stat", "--json", "-e", "task-clock", "--duration", "0.2", "-p", &parent], flags]
                .concat();
        daemon.verb(&words).ok().json()["events"][0]["count"].as_u64().is_some_and(|time| time > 0)
    };
    assert_eq!([ran(&[]), ran(&["--skip-existing-children"])], [true, false]);

    let mut late = 0;
    let package = covered("--name com.example.several", &mut || {
        late = zygote.fork("com.example.several:late", 10803, 0.3);
        eventually("its exit", || (!Path::new(&format!("/proc/{late}")).exists()).then_some(()));
    });
    assert_eq!(package, [pids[0], pids[1], late].into());
}

#[test]
fn a_session_lasts_until_the_last_of_its_processes_exits() {
    let daemon = Daemon::start("");
    let client = daemon.client();
    let first = daemon.scratch.sleeper();
    let second = Process::start(&daemon.scratch.split(), &["60"]);
    let id = client
        .start(&SessionConfig {
            pid: first.pid(),
            morePids: vec![second.pid()],
            untilExit: true,
            ..Default::default()
        })
        .unwrap();
    drop(first);
    client.wait_for_samples(id, 300);
    let pid = second.pid();
    drop(second);
    let capture = client.next_capture();
    assert_eq!(capture.info["stop_reason"], "target_exited");
    assert_eq!(capture.info["other_targets"][0]["pid"], pid);
}

#[test]
fn one_command_over_adb_stops_an_app_starts_it_cold_and_fetches_its_launch() {
    skip_unless!(is_root(), "root, for CPU-wide events");
    let host = Host::new();
    let _daemon = host.plug_in("phone");
    let app = host.0.compile("tests/workloads/callers.c", "devices/phone/com.example.cold", &[]);
    let mut warm = Process::ready(&app, &["forever"]);
    host.0.write("devices/phone/com.example.cold.pid", warm.pid().to_string());
    let launch = |name, more: &[&str]| {
        host.profiler(&[&["--adb", "record", "--launch", "--name", name], more].concat())
    };
    launch("com.example.cold", &[]).ok();
    assert!(!warm.child.wait().unwrap().success());
    assert!(Capture::read(&host.0.path("perf.data")).weight(&["main", "work"]) > 0);
    launch("com.example.absent", &[]).fails(&["no one activity"]);
    launch("com.example.cold", &["--activity", ".$(No)"])
        .fails(&["com.example.cold/.$(No)} does not exist"]);
    assert_eq!(
        host.profiler(&["--adb", "status", "--json"]).ok().json()["sessions"],
        serde_json::json!([])
    );
}
