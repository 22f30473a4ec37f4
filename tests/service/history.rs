//! A capture holds the seconds before its trigger, and `explain` says what happened in them.

use crate::support::aidl::SessionConfig::SessionConfig;
use crate::support::*;
use serde_json::Value;
use std::process::Command;
use std::thread::sleep;
use std::time::{Duration, Instant};

/// No cooldown, and no seconds after.
pub const EAGER: &str = "triggers { rule { kind: \"jank\" cooldown_seconds: 0 after_seconds: 0 \
                         per_hour: 99 per_day: 99 } }";
/// Enough ordinary frames to know what is normal.
const WARM_UP: Duration = Duration::from_millis(700);
const MS: f64 = 1e6;

pub fn watched_app(daemon: &Daemon) -> Process {
    let mut app = Process::start(&daemon.scratch.janky("janky"), &[]);
    app.stall("none", 0);
    daemon.verb(&["watch", "-p", &app.pid().to_string()]).ok();
    sleep(WARM_UP);
    app
}

fn explain(capture: &Capture) -> Value {
    profiler().args(["explain", "--json"]).arg(&capture.path).ok().json()["captures"][0].take()
}

/// The target's, on or off a CPU.
fn time_in(capture: &Capture, path: &[&str]) -> f64 {
    let events = capture.info["events"]
        .as_array()
        .unwrap()
        .iter()
        .map(|event| event["name"].as_str().unwrap());
    let timed = events.filter(|&event| event != "cpu-cycles");
    timed.map(|event| capture.target_only(&["--event", event]).weight(path)).sum::<u64>() as f64
        / MS
}

/// A host that holds back a virtual CPU stops its sampling timer too, and leaves no switch record.
/// So the time for which the target saw itself `paused` may be missing.
#[track_caller]
pub fn assert_time_in(capture: &Capture, path: &[&str], truth: f64, share: f64, paused: u32) {
    let measured = time_in(capture, path);
    // However much it says that it was paused, most of the time must be there.
    let missing = f64::from(paused).min(0.6 * truth);
    assert!(
        ((truth - missing) * (1.0 - share)..=truth * (1.0 + share)).contains(&measured),
        "{measured} ms is not within {share} of {truth}, with {paused} paused: {}",
        capture.info
    );
}

#[track_caller]
fn assert_near(measured: f64, truth: f64, share: f64) {
    assert!(
        (measured - truth).abs() <= share * truth,
        "{measured} is not within {share} of {truth}"
    );
}

#[test]
fn a_stall_that_ended_a_second_ago_is_captured_once_and_explained() {
    let history = if is_root() { "history { system_wide: true system_wide_hz: 500 }" } else { "" };
    let daemon = Daemon::start(&format!("{history} {EAGER}"));
    let mut app = watched_app(&daemon);
    let lasted = app.stall("compute", 300);
    let ended = Instant::now();
    let paused = app.paused();
    sleep(Duration::from_secs(1));
    // A snapshot takes nothing away, so the second capture has the stall too.
    for _ in 0..2 {
        let capture = daemon.capture_of(daemon.client().report("jank", app.pid(), lasted, ended));
        assert_time_in(&capture, &["decode_bitmap"], lasted.into(), 0.2, paused);
        capture.target_only(&[]).assert_whole(&["main", "do_frame", "decode_bitmap"]);
        let explained = explain(&capture);
        assert_eq!(
            (&explained["kind"], &explained["function"]),
            (&"running".into(), &"decode_bitmap".into()),
            "{explained}"
        );
    }
    let listed = daemon.verb(&["list", "--json"]).ok().json();
    assert_eq!(listed[0]["trigger"], "jank");
    for told in [
        listed[0]["verdict"].to_string(),
        daemon.verb(&["list"]).ok().out,
        daemon.verb(&["status"]).ok().out,
        daemon.log(),
    ] {
        assert!(told.contains("janky ran in decode_bitmap"), "{told}");
    }
}

#[test]
fn a_blocked_thread_is_caught_by_a_log_entry_alone() {
    skip_unless!(is_root() || paranoia() <= 1, "samples in the kernel");
    let scratch = Scratch::new();
    let path = scratch.path("logdr");
    let logd = Logd::listen(&scratch.path("logdr"));
    let daemon = Daemon::start_in(scratch, "", &["--logd", path.to_str().unwrap()]);
    let log = logd.accept();
    let mut app = watched_app(&daemon);
    assert!(log.request.starts_with("stream lids=0,2,3 start="), "{}", log.request);
    let lasted = app.stall("lock", 300);
    log.line(
        app.pid(),
        10_001,
        "Looper",
        &format!("Slow dispatch took {lasted}ms main h=x c=null m=0"),
    );
    let capture = daemon.capture_of(1);
    assert_time_in(&capture, &["main", "read_from_cache"], lasted.into(), 0.2, app.paused());
    let explained = explain(&capture);
    assert_eq!(
        (&explained["wait"], &explained["function"]),
        (&"lock".into(), &"read_from_cache".into()),
        "{explained}"
    );
    let text = profiler().arg("explain").arg(&capture.path).ok().out;
    assert!(
        text.contains("main > do_frame > read_from_cache") && text.contains("jank from logd"),
        "{text}"
    );

    let script = Command::new("perf")
        .args(["script", "-F", "event,ip,sym", "-i"])
        .arg(&capture.path)
        .ok()
        .out;
    assert_eq!(
        script.matches("asleep:").count() as u64,
        capture.info["events"][1]["samples"].as_u64().unwrap()
    );
    assert!(script.contains("read_from_cache"));
}

#[test]
fn causes_are_told_apart_and_grouped() {
    skip_unless!(is_root(), "root, for system-wide history and a real-time process");
    let daemon = Daemon::start(&format!("history {{ system_wide: true }} {EAGER}"));
    let client = daemon.client();
    let mut app = watched_app(&daemon);
    let mut explain_all = profiler();
    explain_all.arg("explain");
    for kind in ["sleep", "starve", "sleep"] {
        let lasted = app.stall(kind, 400);
        explain_all
            .arg(daemon.capture_of(client.report("jank", app.pid(), lasted, Instant::now())).path);
        sleep(WARM_UP);
    }
    let text = explain_all.ok().out;
    let row = |cause: &str| {
        text.lines().find(|line| line.contains(cause)).map(|line| line.trim().split(' ').next())
    };
    assert_eq!(row("slept in retry_with_backoff"), Some(Some("2")), "{text}");
    assert_eq!(row("waited for a CPU that hog held"), Some(Some("1")), "{text}");
}

#[test]
fn time_on_and_off_a_cpu_adds_up_to_the_wall_clock() {
    let daemon = Daemon::start("");
    let client = daemon.client();
    let mut app = Process::start(&daemon.scratch.janky("janky"), &[]);
    let sleeper = daemon.scratch.sleeper();
    app.stall("none", 0);
    for target in [sleeper.pid(), app.pid()] {
        let paused_before = app.paused();
        let id = client
            .start(&SessionConfig {
                pid: target,
                offCpu: true,
                untilExit: true,
                ..Default::default()
            })
            .unwrap();
        let slept = app.stall("sleep", 500);
        app.stall("compute", 500);
        sleep(WARM_UP);
        client.service.stop(id).unwrap();
        let paused = if target == app.pid() { app.paused() - paused_before } else { 0 };
        let capture = client.next_capture();
        let wall_clock = capture.info["duration_ns"].as_f64().unwrap() / MS;
        assert_time_in(&capture, &[], wall_clock, 0.05, paused);
        if target == app.pid() && (is_root() || paranoia() <= 1) {
            let asleep = Capture::read_with(&capture.path, &["--event", "asleep"]);
            assert_near(
                asleep.weight(&["main", "retry_with_backoff"]) as f64 / MS,
                slept.into(),
                0.2,
            );
            assert_eq!(asleep.weight(&["decode_bitmap"]), 0);
        }
    }
}

#[test]
fn the_exit_of_another_thread_neither_ends_the_main_threads_sleep_nor_adds_a_sleeper() {
    skip_unless!(is_root() || paranoia() <= 0, "per-CPU events");
    let scratch = Scratch::new();
    let program = scratch.compile("tests/workloads/outlive.c", "outlive", &[]);
    let file = scratch.path("perf.data");
    profiler().args(["record", "--off-cpu", "-o"]).arg(&file).arg("--").arg(program).ok();
    let asleep = Capture::read_with(&file, &["--event", "asleep"]);
    let in_outlive = asleep.weight(&["outlive", "outlive"]);
    assert_near(in_outlive as f64 / MS, 1000.0, 0.2);
    assert_eq!(asleep.info["sampled"]["threads"], 9, "{}", asleep.listing(&[]));
}

#[test]
fn a_watch_by_name_waits_for_its_process_and_survives_its_restart() {
    let daemon = Daemon::start(EAGER);
    let client = daemon.client();
    let program = daemon.scratch.janky("com.example.long.name");
    daemon.verb(&["watch", "--name", "com.example.long.name"]).ok();
    for _ in 0..2 {
        let mut app = Process::start(&program, &[]);
        let pid = app.pid();
        eventually("the watch begin", || {
            (client.service.getStatus().unwrap().watches[0].pid == pid).then_some(())
        });
        sleep(WARM_UP);
        let lasted = app.stall("compute", 200);
        let ended = Instant::now();
        drop(app);
        let explained = explain(&daemon.capture_of(client.report("jank", pid, lasted, ended)));
        assert_eq!(
            (&explained["process"], &explained["function"]),
            (&"com.example.long.name".into(), &"decode_bitmap".into()),
            "{explained}"
        );
    }
    daemon.verb(&["unwatch", "--name", "com.example.long.name"]).ok();
    assert!(client.service.getStatus().unwrap().watches.is_empty());
    daemon.verb(&["unwatch", "--name", "com.example.long.name"]).fails(&["not watched"]);
}

#[test]
fn a_named_thread_is_watched_from_when_it_takes_its_name() {
    let daemon = Daemon::start(EAGER);
    let mut crowd = Process::ready(&daemon.scratch.lifecycle(), &["renames"]);
    daemon.verb(&["watch", "-p", &crowd.pid().to_string()]).ok();
    crowd.go();
    eventually("a second thread", || {
        (daemon.client().service.getStatus().unwrap().watches[0].threads == 2).then_some(())
    });
    crowd.line();
    crowd.go();
    crowd.line();
    let capture = daemon.capture_of(daemon.client().report("jank", crowd.pid(), 0, Instant::now()));
    capture.assert_whole(&["RenderThread", "in_thread"]);
}

#[test]
fn system_wide_history_names_a_process_that_has_run_another_program_and_exited() {
    skip_unless!(is_root(), "per-CPU events");
    let daemon = Daemon::start(&format!("history {{ system_wide: true }} {EAGER}"));
    let program = daemon.scratch.compile(
        "tests/workloads/lifecycle.c",
        "lifecycle",
        &["-ldl", "-fno-omit-frame-pointer"],
    );
    let mut family = Process::ready(&program, &["family"]);
    family.go();
    family.child.wait().unwrap();
    let capture =
        daemon.capture_of(daemon.client().report("jank", family.pid(), 0, Instant::now()));
    for function in ["in_thread", "in_child", "after_exec"] {
        assert!(capture.weight(&[function]) > 0, "{function}: {}", capture.listing(&["lifecycle"]));
    }
    assert_eq!(capture.info["target"]["name"], "lifecycle");
}

#[test]
fn with_no_config_and_no_history_a_trigger_records_the_seconds_after() {
    let daemon = Daemon::start("");
    let split = Process::start(&daemon.scratch.split(), &["120"]);
    for kind in ["jank", "ANR"] {
        let id = daemon
            .verb(&[
                "trigger",
                "--kind",
                kind,
                "-p",
                &split.pid().to_string(),
                "--lasted-ms",
                "100",
            ])
            .ok()
            .out;
        let capture = daemon.capture_of(id.trim().parse().unwrap());
        capture.assert_whole(&["main", "burn_60"]);
        assert_eq!(capture.info["trigger"], kind.to_lowercase());
        assert!(capture.info["notes"].to_string().contains("no history"), "{}", capture.info);
        assert_eq!(explain(&capture)["kind"], "too_few_samples");
    }
}
