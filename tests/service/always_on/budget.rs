//! One budget holds for the whole daemon.

use super::*;
use crate::support::aidl::SessionConfig::SessionConfig;
use std::time::Instant;

#[test]
fn a_session_gets_only_the_memory_that_is_left() {
    let daemon = Daemon::start("budget { memory_mb: 24 }");
    let split = Process::start(&daemon.scratch.split(), &["120"]);
    let client = daemon.client();
    let config = SessionConfig {
        pid: split.pid(),
        frequencyHz: 4000,
        untilExit: true,
        ..Default::default()
    };
    let id = client.start(&config).unwrap();
    client.wait_for_samples(id, 100);
    let budget = &status(&daemon)["budget"];
    assert_eq!(budget["max_memory_bytes"], 24 << 20);
    assert!((1 << 20..24 << 20).contains(&budget["memory_bytes"].as_u64().unwrap()), "{budget}");
    client.service.stop(id).unwrap();
    assert!(client.next_capture().info["notes"].to_string().contains("held each ring to"));
}

#[test]
fn past_its_budget_the_daemon_sheds_the_seconds_after_then_watches_then_sessions_and_says_so() {
    skip_unless!(is_root(), "root, to lock more memory than the smallest budget");
    let daemon = Daemon::start(EVERY_TRIGGER);
    let app = Unruly::watched(&daemon);
    let client = daemon.client();
    let config = SessionConfig {
        pid: app.process.pid(),
        frequencyHz: 4000,
        stackBytes: 65_528,
        untilExit: true,
        ..Default::default()
    };
    client.start(&config).unwrap();
    daemon.verb(&["configure", "--text", "budget { memory_mb: 8 }"]).ok();
    let ending = client.ending();
    assert_eq!(ending.stopReason, "shed");
    assert!(ending.samples > 0 && ending.notes.iter().any(|it| it.contains("past its budget")));

    let log = daemon.log();
    let steps = [
        "alerts and the seconds after",
        "watches and the seconds after",
        "sessions have been ended",
    ];
    let places = steps.map(|step| log.find(step).expect(&log));
    assert!(places.is_sorted(), "{log}");
    let status = status(&daemon);
    assert!(status["budget"]["shedding"].to_string().contains("budget.memory_mb"), "{status}");
    assert!(status["watches"][0]["state"].to_string().contains("budget.memory_mb"), "{status}");
    let capture = daemon.capture_of(client.report("anr", app.process.pid(), 100, Instant::now()));
    assert_notes(&capture, "The seconds after were not recorded");
    assert_notes(&capture, "A watch was not sampling");
}

#[test]
fn pressure_starts_no_copying_of_stacks() {
    skip_unless!(is_root() || paranoia() <= 0, "CPU-wide events");
    let daemon = Daemon::start("triggers { rule { kind: 'pressure' after_seconds: 2 } }");
    let _busy = Process::start(&daemon.scratch.split(), &["120"]);
    let id = daemon.client().report("pressure", 0, 1000, Instant::now());
    pause(500);
    let maps = std::fs::read_to_string(format!("/proc/{}/maps", daemon.process.pid())).unwrap();
    for ring in maps.lines().filter(|line| line.ends_with("[perf_event]")) {
        let ends = ring.split(' ').next().unwrap().split('-');
        let ends: Vec<_> = ends.map(|it| u64::from_str_radix(it, 16).unwrap()).collect();
        assert!(ends[1] - ends[0] < 1 << 20, "{ring}");
    }
    let capture = daemon.capture_of(id);
    assert_notes(&capture, "To spare a device under pressure");
    assert!(capture.weight(&["burn_60"]) > 0, "{}", capture.info);
}

#[test]
fn the_copy_is_fitted_to_a_shallow_target_and_grows_back_for_a_deep_stack() {
    skip_unless!(is_root() || paranoia() <= 0, "CPU-wide events");
    let daemon = Daemon::start("");
    let mut app = Unruly::start(&daemon);
    let client = daemon.client();
    let id = client.follow(&app.process);
    app.order("compute", 1500);
    app.order("deep", 2000);
    client.service.stop(id).unwrap();
    let capture = client.next_capture();
    capture.assert_whole(&["main", "decode_bitmap"]);
    // Only those that were taken before the daemon next read the ring buffer.
    assert!(capture.count("truncated_stacks") < capture.count("samples") / 10, "{}", capture.info);
    assert!(capture.weight(&["main", "dig_deep"]) > 0);
}
