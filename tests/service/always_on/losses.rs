//! Nothing is lost, and every loss is told.

use super::*;
use crate::support::aidl::SessionConfig::SessionConfig;
use nix::sys::signal::Signal;
use std::path::Path;
use std::process::Command;
use std::time::Instant;

/// Its deep stacks make seconds of history larger than a small store.
fn crowded_anr(daemon: &Daemon) -> Capture {
    let mut app = Unruly::watched(daemon);
    let client = daemon.client();
    app.order("libraries", 150);
    let lasted = app.order("compute", 1000);
    let ended = Instant::now();
    app.order("libraries", 150);
    let id = client.report("anr", app.process.pid(), lasted, ended);
    eventually("the capture", || {
        client.service.listCaptures().unwrap().iter().find(|it| it.id == id).map(drop)
    });
    daemon.fetch(id)
}

#[test]
fn a_capture_that_fits_the_store_is_not_crowded_out_by_its_early_copy() {
    let daemon = Daemon::start(&format!("store {{ quota_mb: 1 }} {EVERY_TRIGGER}"));
    assert_blames(&crowded_anr(&daemon), "decode_bitmap");
}

#[test]
fn on_a_disk_that_is_nearly_full_the_stall_is_what_stays() {
    skip_unless!(Mounts::are_allowed(), "a mount namespace");
    let scratch = Scratch::new();
    let mounts = Mounts::new();
    mounts.shell(&scratch, "mkdir data; mount -t tmpfs -o size=160K none data");
    let daemon = mounts.daemon(scratch, &format!("store {{ keep_free_mb: 0 }} {EVERY_TRIGGER}"));
    let capture = crowded_anr(&daemon);
    assert_blames(&capture, "decode_bitmap");
    assert_notes(&capture, "furthest from the stall were left out");
    assert_eq!(capture.info["stop_reason"], "storage_full");
}

#[test]
fn thousands_of_short_programs_cost_no_other_process_its_history() {
    skip_unless!(is_root() || paranoia() <= 0, "CPU-wide events");
    let daemon = Daemon::start("history { system_wide: true seconds: 120 } triggers { rule { kind: 'jank' after_seconds: 0 } }");
    let mut app = Unruly::start(&daemon);
    let client = daemon.client();
    let lasted = app.order("compute", 1000);
    let ended = Instant::now();
    Command::new("sh").args(["-c", "for i in $(seq 6000); do /bin/true; done"]).ok();
    assert_blames(
        &daemon.capture_of(client.report("jank", app.process.pid(), lasted, ended)),
        "decode_bitmap",
    );
}

#[test]
fn a_data_directory_that_is_removed_comes_back_and_a_stray_file_is_listed_as_damaged() {
    let mut daemon = Daemon::start("");
    let sleeper = daemon.scratch.sleeper();
    let record =
        ["record", "--duration", "0.01", "-o", "/dev/null", "-p", &sleeper.pid().to_string()];
    for removed in ["data/captures", "data"] {
        daemon.verb(&record).ok();
        std::fs::remove_dir_all(daemon.scratch.path(removed)).unwrap();
        assert_eq!(status(&daemon)["store_bytes"], 0);
        daemon.verb(&record).ok();
    }
    daemon.scratch.write("data/captures/4294967295.perf.data", "rubbish");
    daemon.restart(Signal::SIGKILL);
    daemon.verb(&record).ok();
    daemon.restart(Signal::SIGKILL);
    let listed = daemon.client().service.listCaptures().unwrap();
    let listed: Vec<_> = listed.iter().map(|it| (it.id, it.isDamaged)).collect();
    assert_eq!(listed, [(5, false), (4, false), (4294967295, true)]);
    let text = daemon.verb(&["list"]).ok().out;
    assert!(text.contains("damaged") && !text.contains("days ago"), "{text}");
}

#[test]
fn a_storm_of_page_faults_is_explained_at_a_coarser_grain() {
    let daemon = Daemon::start(EVERY_TRIGGER);
    skip_unless!(has_tracepoints(&daemon), "the scheduler's tracepoints");
    let mut app = Unruly::start(&daemon);
    app.order("chill", 0);
    daemon.verb(&["watch", "-p", &app.process.pid().to_string()]).ok();
    app.pass_frames(50);
    let capture = app.capture_of_stall(&daemon, "faults", 400);
    assert_blames(&capture, "read_cold_pages");
    let explained = explain(&capture);
    let number = |key: &str| explained[key].as_f64().unwrap();
    assert!(number("seen_ms") > 0.8 * number("stall_ms"), "{explained}");
}

#[test]
fn a_watch_backs_off_from_threads_that_switch_all_the_time_and_still_sees_their_stall() {
    let daemon = Daemon::start(EVERY_TRIGGER);
    skip_unless!(is_root() || paranoia() <= 0, "CPU-wide events");
    let mut app = Unruly::watched(&daemon);
    app.order("pingpong", 2000);
    let capture = app.capture_of_stall(&daemon, "compute", 1000);
    assert_blames(&capture, "decode_bitmap");
    assert_notes(&capture, "switched too often");
    assert!(capture.target_only(&[]).weight(&["play_ping_pong"]) > 0, "{}", capture.info);
    if has_tracepoints(&daemon) {
        app.pass_frames(60);
        assert_blames(&app.capture_of_stall(&daemon, "sleep", 300), "retry_with_backoff");
    }
}

#[test]
fn a_flood_of_long_log_lines_does_not_wait_for_its_reader() {
    let scratch = Scratch::new();
    let socket = scratch.path("logdr");
    let logd = Logd::listen(&socket);
    let daemon = Daemon::start_in(scratch, EVERY_TRIGGER, &["--logd", socket.to_str().unwrap()]);
    let reader = logd.accept();
    let sleeper = daemon.scratch.sleeper();
    // Ten seconds of such a log. A reader that took a socketful at each of its usual pauses would
    // need far longer than any test is given.
    let began = Instant::now();
    for number in 0..30_000 {
        reader.line(1, 10_001, "Chatty", &"x".repeat(4000));
        if number % 3 == 0 {
            std::thread::sleep(Duration::from_micros(300));
        }
        assert!(began.elapsed() < PATIENCE, "logd was kept waiting, at line {number}");
    }
    reader.anr(sleeper.pid(), 1000);
    assert_eq!(daemon.capture_of(1).info["trigger"], "anr");
}

#[test]
fn a_pid_that_exits_frees_its_place_and_keeps_its_history() {
    let daemon = Daemon::start(EVERY_TRIGGER);
    let mut app = Unruly::watched(&daemon);
    let pid = app.process.pid();
    let client = daemon.client();
    let lasted = app.order("compute", 300);
    let ended = Instant::now();
    drop(app);
    eventually("the watch go", || {
        client.service.getStatus().unwrap().watches.is_empty().then_some(())
    });
    for number in 0..8 {
        daemon.verb(&["watch", "--name", &format!("absent{number}")]).ok();
    }
    assert_blames(&daemon.capture_of(client.report("jank", pid, lasted, ended)), "decode_bitmap");
}

#[test]
fn watches_that_calls_have_made_survive_a_restart_until_they_are_unwatched() {
    let mut daemon = Daemon::start(EVERY_TRIGGER);
    let mut app = Unruly::watched(&daemon);
    let pid = app.process.pid();
    let gone = daemon.scratch.sleeper();
    daemon.verb(&["watch", "-p", &gone.pid().to_string()]).ok();
    daemon.verb(&["watch", "--name", "absent"]).ok();
    daemon.verb(&["watch", "--name", "unwanted"]).ok();
    daemon.verb(&["unwatch", "--name", "unwanted"]).ok();
    daemon.stop(Signal::SIGKILL);
    drop(gone);
    daemon.start_again();
    let watches = || daemon.client().service.getStatus().unwrap().watches;
    let watches = eventually("the watch begin", || Some(watches()).filter(|it| it[0].pid == pid));
    assert_eq!(watches.iter().map(|it| &*it.processName).collect::<Vec<_>>(), ["", "absent"]);
    app.pass_frames(50);
    assert_blames(&app.capture_of_stall(&daemon, "compute", 300), "decode_bitmap");
}

#[test]
fn watches_pause_while_the_screen_is_off_and_a_capture_says_so() {
    let scratch = Scratch::new();
    let socket = scratch.path("logdr");
    let logd = Logd::listen(&socket);
    let daemon = Daemon::start_in(scratch, EVERY_TRIGGER, &["--logd", socket.to_str().unwrap()]);
    skip_unless!(has_tracepoints(&daemon), "the scheduler's tracepoints");
    let reader = logd.accept();
    let mut app = Unruly::watched(&daemon);
    let turn = |is_on, state: &str| {
        reader.screen(is_on);
        eventually(state, || (status(&daemon)["watches"][0]["state"] == state).then_some(()));
    };
    turn(false, "paused while the screen is off");
    assert_notes(&app.capture_of_stall(&daemon, "sleep", 300), "paused while the screen is off");
    turn(true, "watching");
    app.pass_frames(50);
    assert_blames(&app.capture_of_stall(&daemon, "sleep", 300), "retry_with_backoff");
}

#[test]
fn a_frozen_disk_holds_up_no_caller_and_costs_no_capture() {
    skip_unless!(Mounts::are_allowed() && Path::new("/dev/loop-control").exists(), "a loop device");
    struct Frozen<'a>(&'a Mounts, &'a Daemon);
    impl Drop for Frozen<'_> {
        fn drop(&mut self) {
            self.0.shell(&self.1.scratch, "fsfreeze --unfreeze data");
        }
    }
    let scratch = Scratch::new();
    let mounts = Mounts::new();
    mounts.shell(&scratch, "mkdir data; mkfs.ext4 -q disk 32M; mount -o loop disk data");
    let daemon = mounts.daemon(scratch, &format!("store {{ keep_free_mb: 0 }} {EVERY_TRIGGER}"));
    let mut app = Unruly::watched(&daemon);
    let pid = app.process.pid().to_string();
    daemon.verb(&["record", "--duration", "0.01", "-o", "/dev/null", "-p", &pid]).ok();
    let running = daemon.client().follow(&app.process);

    mounts.shell(&daemon.scratch, "fsfreeze --freeze data");
    let frozen = Frozen(&mounts, &daemon);
    app.order("compute", 1000);
    for verb in [
        &["trigger", "--kind", "anr", "--lasted-ms", "1000", "-p", &pid][..],
        &["start", "--duration", "0.2", "-p", &pid],
        &["stat", "-e", "task-clock", "--duration", "0.01", "-p", &pid],
        &["mark", "frozen"],
        &["watch", "--name", "absent"],
        &["configure", "--text", "triggers { stall { ms: 9000 } }"],
        &["delete", "1"],
        &["list"],
        &["status"],
    ] {
        let mut call = Process::spawn(&mut daemon.verb(verb));
        assert!(eventually(verb[0], || call.child.try_wait().unwrap()).success(), "{verb:?}");
    }
    let warns = || status(&daemon)["warnings"].to_string().contains("the disk has not answered");
    eventually("a warning", || warns().then_some(()));
    drop(frozen);

    let client = daemon.client();
    client.service.stop(running).unwrap();
    let listed =
        || client.service.listCaptures().unwrap().iter().map(|it| it.id).collect::<Vec<_>>();
    eventually("the captures", || (listed() == [4, 3, 2]).then_some(()));
    assert_blames(&daemon.fetch(3), "decode_bitmap");
    assert!(daemon.fetch(4).info["duration_ns"].as_u64() > Some(0));
}

#[test]
fn a_report_sets_an_events_own_loss_against_its_samples() {
    skip_unless!(is_root(), "root, for context switches");
    let daemon = Daemon::start("limits { cpu_percent { default: 100 } }");
    let mut app = Unruly::start(&daemon);
    let client = daemon.client();
    let config = SessionConfig {
        pid: app.process.pid(),
        offCpu: true,
        untilExit: true,
        ..Default::default()
    };
    let id = client.start(&config).unwrap();
    app.order("compute", 500);
    daemon.process.signal(Signal::SIGSTOP);
    app.order("pingpong", 300);
    daemon.process.signal(Signal::SIGCONT);
    client.service.stop(id).unwrap();
    let capture = client.next_capture();
    let lost_in_all = capture.count("lost_samples");
    assert!(lost_in_all > 1000, "{}", capture.info);
    let report = |options: &[&str]| profiler().arg("report").arg(&capture.path).args(options).ok();
    let is_told = capture.info.to_string().contains("lost_by_event");
    let own = report(&["--json"]).json()["lost_samples"].as_u64().unwrap();
    assert!(!is_told || (1..lost_in_all / 4).contains(&own), "{own} of {lost_in_all}");
    let heading = report(&[]).out.lines().next().unwrap().to_owned();
    assert_eq!(heading.contains("%) lost"), is_told, "{heading}");
    assert!(report(&["--event", "asleep"]).out.contains("records of all kinds lost"));
}
