//! Each limit ends or refuses a session, and says so.

use crate::support::aidl::IProfilerService::*;
use crate::support::aidl::SessionConfig::SessionConfig;
use crate::support::*;

fn until_exit(target: &Process) -> SessionConfig {
    SessionConfig { pid: target.pid(), untilExit: true, ..Default::default() }
}

#[test]
fn a_capture_never_passes_its_size_limit() {
    let daemon = Daemon::start("limits { file_kb { default: 64 } }");
    let client = daemon.client();
    let split = Process::start(&daemon.scratch.split(), &["120"]);
    client.follow(&split);
    let capture = client.next_capture();
    assert_eq!(capture.info["stop_reason"], "size_limit");
    assert!((32 << 10..=64 << 10).contains(&capture.path.metadata().unwrap().len()));
    capture.assert_whole(&["main", "burn_60"]);
}

#[test]
fn a_session_that_costs_too_much_is_ended() {
    let daemon = Daemon::start("");
    let client = daemon.client();
    // Deep stacks at a high rate take far more than one percent of a core.
    let forever = format!("while {} deep 55; do :; done", daemon.scratch.lifecycle().display());
    let target = Process::start("sh".as_ref(), &["-c", &forever]);
    client
        .start(&SessionConfig { frequencyHz: 4000, maxCpuPercent: 1, ..until_exit(&target) })
        .unwrap();
    assert_eq!(client.ending().stopReason, "overhead_limit");
}

#[test]
fn rings_shrink_to_the_memory_limit_and_the_capture_says_so() {
    let daemon = Daemon::start("");
    let client = daemon.client();
    let split = Process::start(&daemon.scratch.split(), &["120"]);
    let megabytes =
        2 * std::fs::read_to_string("/proc/stat").unwrap().matches("\ncpu").count() as i32;
    client
        .start(&SessionConfig { maxMemoryMb: megabytes, durationMillis: 200, ..until_exit(&split) })
        .unwrap();
    let info = client.next_capture().info;
    assert!(info["cost"]["ring_bytes"].as_i64().unwrap() <= i64::from(megabytes) << 19, "{info}");
    assert!(info["notes"].to_string().contains("held each ring to"), "{info}");
}

#[test]
fn only_urgent_sessions_pass_the_usual_number() {
    let daemon = Daemon::start("limits { sessions { default: 1 ceiling: 2 } }");
    let client = daemon.client();
    let sleeper = daemon.scratch.sleeper();
    let urgent = SessionConfig { urgent: true, ..until_exit(&sleeper) };
    let first = client.follow(&sleeper);
    assert_eq!(code_of(client.start(&until_exit(&sleeper))), ERROR_BUSY);
    client.start(&urgent).unwrap();
    assert_eq!(code_of(client.start(&urgent)), ERROR_BUSY);
    client.service.stop(first).unwrap();
    client.ending();
    client.start(&urgent).unwrap();
}

#[test]
fn a_session_with_no_duration_ends_at_the_ceiling() {
    let daemon = Daemon::start("limits { duration_seconds { ceiling: 1 } }");
    let client = daemon.client();
    let sleeper = daemon.scratch.sleeper();
    client.follow(&sleeper);
    let ending = client.ending();
    assert!(ending.stopReason == "duration" && ending.durationMillis >= 1000, "{ending:?}");
}

#[test]
fn the_quota_evicts_the_oldest_and_then_ends_the_session() {
    let daemon = Daemon::start("store { quota_mb: 1 }");
    let client = daemon.client();
    let split = Process::start(&daemon.scratch.split(), &["120"]);
    let stored_bytes = || -> u64 {
        let files = std::fs::read_dir(daemon.scratch.path("data/captures")).unwrap();
        files.map(|file| file.unwrap().metadata().unwrap().len()).sum()
    };
    let fast =
        |kilobytes| SessionConfig { frequencyHz: 4000, maxFileKb: kilobytes, ..until_exit(&split) };
    for _ in 0..3 {
        client.start(&fast(400)).unwrap();
        assert_eq!(client.ending().stopReason, "size_limit");
        assert!(stored_bytes() <= 1 << 20);
    }
    let ids: Vec<_> =
        client.service.listCaptures().unwrap().iter().map(|capture| capture.id).collect();
    assert_eq!(ids, [3, 2]);

    client.start(&fast(4000)).unwrap();
    let capture = client.next_capture();
    assert_eq!(capture.info["stop_reason"], "storage_full");
    capture.assert_whole(&["main", "burn_60"]);
    assert!(stored_bytes() <= 1 << 20);
}

#[test]
fn a_disk_that_is_nearly_full_refuses_a_session() {
    let daemon = Daemon::start("store { keep_free_mb: 1000000000 }");
    let sleeper = daemon.scratch.sleeper();
    assert_eq!(code_of(daemon.client().start(&until_exit(&sleeper))), ERROR_STORAGE);
    assert_eq!(std::fs::read_dir(daemon.scratch.path("data/captures")).unwrap().count(), 0);
}
