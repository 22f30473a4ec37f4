//! Where triggers come from, and what the rules and budgets make of them.

use crate::access::user_build;
use crate::support::aidl::Anomaly::Anomaly;
use crate::support::*;
use nix::sys::signal::Signal;
use std::os::unix::process::CommandExt;
use std::process::Command;
use std::time::{Duration, Instant};

fn count(daemon: &Daemon, kind: &str, outcome: &str) -> i64 {
    let counts = daemon.client().service.getStatus().unwrap().triggerCounts;
    counts
        .iter()
        .filter(|it| it.kind == kind && it.outcome.contains(outcome))
        .map(|it| it.count)
        .sum()
}

fn has_psi() -> bool {
    std::fs::read("/proc/pressure/cpu").is_ok()
}

#[test]
fn a_burst_makes_a_handful_of_captures_and_an_anr_after_it_is_still_taken() {
    let daemon = Daemon::start("");
    let client = daemon.client();
    let app = daemon.scratch.sleeper();
    let jank =
        Anomaly { kind: "jank".into(), pid: app.pid(), lastedMillis: 50, ..Default::default() };
    (0..10_000).for_each(|_| client.service.reportAnomaly(&jank).unwrap());
    eventually("every trigger counted", || (count(&daemon, "jank", "") == 10_000).then_some(()));
    let first = daemon.capture_of(1).info;
    assert_eq!(first["triggers"].as_array().unwrap().len(), 64);
    assert_eq!(
        64 + first["unlisted_triggers"].as_i64().unwrap(),
        1 + count(&daemon, "jank", "merged")
    );

    assert_eq!(client.service.trigger(&jank).unwrap().suppressedBy, "cooldown");
    let anr = client.report("anr", app.pid(), 5000, Instant::now());
    assert_eq!(daemon.capture_of(anr).info["trigger"], "anr");
    let status = client.service.getStatus().unwrap();
    assert!(status.captureCount <= 3 && status.residentBytes < 64 << 20, "{status:?}");
}

#[test]
fn overlapping_triggers_share_a_capture_that_is_named_for_the_gravest() {
    let daemon = Daemon::start("triggers { rule { kind: \"jank\" after_seconds: 3 } }");
    let client = daemon.client();
    let app = daemon.scratch.sleeper();
    let ids =
        ["jank", "anr", "my-own"].map(|kind| client.report(kind, app.pid(), 10, Instant::now()));
    assert_eq!(ids, [1; 3]);
    daemon.verb(&["cat", "1"]).fails(&["still recording"]);
    let info = daemon.capture_of(1).info;
    let kinds: Vec<_> = info["triggers"]
        .as_array()
        .unwrap()
        .iter()
        .map(|it| it["kind"].as_str().unwrap())
        .collect();
    assert_eq!((kinds, info["trigger"].as_str()), (vec!["jank", "anr", "my-own"], Some("anr")));
}

#[test]
fn rules_choose_processes_and_thresholds_and_budgets_survive_a_kill() {
    let rule = "kind: \"jank\" process: \"lifecycle\" min_lasted_ms: 100 after_seconds: 0 \
                cooldown_seconds: 0 per_hour: 2";
    let mut daemon = Daemon::start(&format!("triggers {{ rule {{ {rule} }} }}"));
    let app = daemon.scratch.sleeper();
    let trigger = |daemon: &Daemon, pid: i32, millis: &str| {
        daemon
            .verb(&["trigger", "--kind", "jank", "-p", &pid.to_string(), "--lasted-ms", millis])
            .ok()
    };
    assert!(trigger(&daemon, daemon.process.pid(), "500").err.contains("no_rule"));
    assert!(trigger(&daemon, app.pid(), "99").err.contains("too_short"));
    for id in [1, 2] {
        assert_eq!(trigger(&daemon, app.pid(), "100").out, format!("{id}\n"));
        daemon.capture_of(id);
    }
    assert_eq!(daemon.verb(&["status", "--json"]).ok().json()["suppressed_triggers"], 2);
    daemon.restart(Signal::SIGKILL);
    assert!(trigger(&daemon, app.pid(), "100").err.contains("hourly_budget"));
    for (flags, words) in [
        (["--kind", "a b"], "one word"),
        (["--kind=jank", "--lasted-ms=-1"], "0 to"),
        (["--kind=jank", "--pid=-1"], "not a pid"),
    ] {
        daemon.verb(&["trigger"]).args(flags).fails(&[words]);
    }
}

#[test]
fn jank_never_pushes_an_anr_out_of_the_store() {
    let rule = |kind| format!("rule {{ kind: \"{kind}\" cooldown_seconds: 0 after_seconds: 0 }}");
    let daemon = Daemon::start(&format!(
        "store {{ max_captures: 3 }} triggers {{ {} {} }}",
        rule("jank"),
        rule("anr")
    ));
    let client = daemon.client();
    let app = daemon.scratch.sleeper();
    for kind in ["anr", "jank", "jank", "jank", "jank", "jank"] {
        daemon.capture_of(client.report(kind, app.pid(), 10, Instant::now()));
    }
    assert_eq!(
        client.service.listCaptures().unwrap().iter().map(|it| it.id).collect::<Vec<_>>(),
        [6, 5, 1]
    );
}

#[test]
fn a_capture_that_is_open_at_shutdown_is_kept() {
    let mut daemon = Daemon::start("triggers { rule { kind: \"anr\" after_seconds: 60 } }");
    let app = daemon.scratch.sleeper();
    let id = daemon.client().report("anr", app.pid(), 10, Instant::now());
    daemon.restart(Signal::SIGTERM);
    assert_eq!(daemon.capture_of(id).info["stop_reason"], "interrupted");
}

#[test]
fn logd_may_come_late_go_away_and_send_rubbish_and_only_the_system_is_believed() {
    let scratch = Scratch::new();
    let path = scratch.path("logdr");
    let daemon = Daemon::start_in(scratch, "", &["--logd", path.to_str().unwrap()]);
    let app = daemon.scratch.sleeper();
    let logd = Logd::listen(&path);
    drop(logd.accept());
    let log = logd.accept();
    let mut random = fastrand::Rng::with_seed(1);
    for length in (0..300).chain([5120, 20_000]) {
        log.send_raw(&std::iter::repeat_with(|| random.u8(..)).take(length).collect::<Vec<_>>());
    }
    log.anr(app.pid(), 10_001);
    log.line(app.pid(), 10_001, "am_anr", "[0,1,system,0,forged]");
    log.line(app.pid(), 10_001, "Choreographer", "Skipped 4000000000 frames!\n\x1b[2J pid=1");
    let forged = daemon.capture_of(1).info;
    assert_eq!((&forged["trigger"], &forged["target"]["pid"]), (&"jank".into(), &app.pid().into()));
    assert_eq!(count(&daemon, "anr", ""), 0);
    assert!(!daemon.verb(&["status"]).ok().out.contains('\x1b'));

    log.anr(app.pid(), 1000);
    let real = daemon.capture_of(2).info;
    assert_eq!((&real["trigger"], &real["target"]["pid"]), (&"anr".into(), &app.pid().into()));
}

fn daemon_reading_a_log(config: &str) -> (Daemon, LogReader) {
    let scratch = Scratch::new();
    let path = scratch.path("logdr");
    let logd = Logd::listen(&path);
    let daemon = Daemon::start_in(scratch, config, &["--logd", path.to_str().unwrap()]);
    (daemon, logd.accept())
}

#[test]
fn log_lines_are_held_to_a_rules_threshold() {
    let rule = "rule { kind: \"jank\" min_lasted_ms: 700 after_seconds: 0 cooldown_seconds: 0 }";
    let (daemon, log) = daemon_reading_a_log(&format!("triggers {{ refresh_hz: 120 {rule} }}"));
    let app = daemon.scratch.sleeper();
    for (tag, message) in [
        ("Choreographer", "Skipped 72 frames!"),
        ("FrameTracker", "Missed App frame:JANK_APPLICATION, 90417, 18204113, CUJ=J<SHADE>"),
        ("FrameTracker", "Missed App frame:UNKNOWN: 88, 90418, 0, CUJ=J<SHADE>"),
        ("FrameTracker", "Missed App frame:UNKNOWN: 88, 90419, 718204113, CUJ=J<SHADE>"),
    ] {
        log.line(app.pid(), 10_001, tag, message);
    }
    let capture = daemon.capture_of(1);
    assert_eq!(count(&daemon, "jank", "too_short"), 3);
    assert_eq!(capture.info["triggers"][0]["lasted_ns"], 718_204_113);
    profiler().args(["report", "--during-stall"]).arg(&capture.path).fails(&["when its stall was"]);
    assert!(daemon.log().contains("started by a trigger of kind jank"), "{}", daemon.log());

    // A caller that gives no length is not held to it.
    daemon.client().report("jank", app.pid(), 0, Instant::now());
    assert_eq!(count(&daemon, "jank", "too_short"), 3);
}

#[test]
fn a_frame_that_surface_flinger_missed_is_captured_as_its_stall() {
    skip_unless!(is_root(), "root, to change uid");
    let (daemon, log) = daemon_reading_a_log("");
    let program = daemon.scratch.janky("surfaceflinger");
    let [app, surface_flinger] = [10_001, 1000].map(|uid| {
        let mut process = Process::spawn(Command::new(&program).uid(uid));
        process.stall("none", 0);
        process
    });
    let message = "Missed SF frame:JANK_COMPOSER, 108189, 33066868, CUJ=J<SHADE>";
    log.line(app.pid(), 10_001, "FrameTracker", message);
    assert_eq!(daemon.capture_of(1).info["target"]["pid"], surface_flinger.pid());
}

#[test]
fn frames_skipped_at_120_hz_are_timed_by_the_threads_history() {
    let (daemon, log) = daemon_reading_a_log("");
    let mut app = Process::start(&daemon.scratch.janky("janky"), &[]);
    app.stall("none", 0);
    daemon.verb(&["watch", "-p", &app.pid().to_string()]).ok();
    std::thread::sleep(Duration::from_secs(3));
    let frames = app.stall("compute", 600) * 120 / 1000;
    log.line(app.pid(), 10_001, "Choreographer", &format!("Skipped {frames} frames!"));
    let capture = daemon.capture_of(1);
    let lasted = u64::from(frames) * 1_000_000_000 / 120;
    assert_eq!(capture.info["triggers"][0]["lasted_ns"], lasted, "{}", capture.info);
    let text = profiler().arg("explain").arg(&capture.path).ok().out;
    assert!(text.contains("decode_bitmap") && text.contains("of an estimated"), "{text}");
    assert!(text.contains("an estimate, from the thread's history"), "{text}");
}

#[test]
fn history_polls_seldom_once_the_log_says_that_the_main_display_is_off() {
    let rule = "rule { kind: \"jank\" before_seconds: 2 after_seconds: 0 cooldown_seconds: 0 }";
    let config = format!("timeline {{ history_interval_ms: 100 }} triggers {{ {rule} }}");
    let (daemon, log) = daemon_reading_a_log(&config);
    let mut app = Process::start(&daemon.scratch.janky("janky"), &[]);
    app.stall("none", 0);
    daemon.verb(&["watch", "-p", &app.pid().to_string()]).ok();
    let [while_off, while_on] = [false, true].map(|is_on| {
        log.screen(is_on);
        std::thread::sleep(Duration::from_secs(3));
        let id = daemon.client().report("jank", app.pid(), 1, Instant::now());
        daemon.capture_of(id).info["timeline"]["polls_monotonic_ns"].as_array().unwrap().len()
    });
    assert!(while_on > 2 * while_off, "{while_on} polls while on, and {while_off} while off");
}

/// As on a phone, it lacks CAP_SYS_RESOURCE. The guest's `pressure` scenario has a daemon with it.
fn daemon_watching_pressure(threshold: &str) -> Daemon {
    let rule = "rule { kind: \"pressure\" after_seconds: 0 }";
    let config = format!("triggers {{ pressure {{ {threshold} }} {rule} }}");
    Daemon::start_through(&["setpriv", "--bounding-set=-sys_resource"], &config)
}

#[test]
fn pressure_over_its_threshold_is_captured_whatever_the_window() {
    skip_unless!(is_root() && has_psi(), "root, and a kernel with PSI");
    let crowd = (2 * std::thread::available_parallelism().unwrap().get()).to_string();
    for window in [2000, 700] {
        let daemon =
            daemon_watching_pressure(&format!("resource: \"CPU\" percent: 20 window_ms: {window}"));
        let _load = Process::start(&daemon.scratch.split(), &["120", &crowd]);
        assert_eq!(daemon.capture_of(1).info["triggers"][0]["source"], "psi");
        let sources = daemon.client().service.getStatus().unwrap().triggerSources;
        assert!(sources[0].contains("polling"), "{sources:?}");
    }
}

#[test]
fn pressure_from_before_the_daemon_started_triggers_nothing() {
    skip_unless!(is_root() && has_psi(), "root, and a kernel with PSI");
    // While one process runs, not all of them can be waiting for the disk.
    let scratch = Scratch::new();
    let _running = Process::start(&scratch.split(), &["120"]);
    let daemon = daemon_watching_pressure("resource: \"io\" full: true percent: 100");
    // Three of the kernel's looks. It makes them only while something stalls.
    for _ in 0..60 {
        std::fs::File::open(scratch.write("stall", "x")).unwrap().sync_all().unwrap();
        std::thread::sleep(Duration::from_millis(100));
    }
    assert_eq!(count(&daemon, "pressure", ""), 0, "{}", daemon.log());
}

#[test]
fn a_process_that_stays_busy_is_captured() {
    let daemon = Daemon::start(
        "triggers { cpu_hog { percent: 10 seconds: 1 } \
         rule { kind: \"cpu_hog\" process: \"split\" after_seconds: 1 } }",
    );
    let split = Process::start(&daemon.scratch.split(), &["120"]);
    let capture = daemon.capture_of(1);
    assert_eq!(
        (&capture.info["trigger"], &capture.info["target"]["pid"]),
        (&"cpu_hog".into(), &split.pid().into())
    );
    capture.assert_whole(&["main", "burn_60"]);
}

#[test]
fn on_a_user_build_history_is_opt_in_and_shell_gets_only_what_it_could_record() {
    skip_unless!(is_root(), "root, to change uid");
    let (unasked, _) = user_build("history { system_wide: true watch: \"shy\" }", &[]);
    let status = unasked.client().service.getStatus().unwrap();
    assert!(status.systemHistory == "off" && status.watches.is_empty());

    let config = "history { system_wide: true watch: \"shy\" on_user_builds: true }";
    let (daemon, processes) =
        user_build(config, &[("open", 10_001), ("shy", 10_002), ("closed", 10_003)]);
    let [open, shy] = [0, 1].map(|index| processes[index].pid().to_string());
    daemon.verb_as(2000, &["watch", "-p", &shy]).fails(&["may not profile"]);
    daemon.verb_as(2000, &["unwatch", "--name", "shy"]).fails(&["not watched"]);
    assert!(daemon
        .verb_as(2000, &["trigger", "--kind", "jank", "-p", &shy])
        .ok()
        .err
        .contains("not_allowed"));
    for (uid, kind, seen) in
        [(2000, "jank", [true, false, false]), (1000, "anr", [true, true, false])]
    {
        let id = daemon.verb_as(uid, &["trigger", "--kind", kind, "-p", &open]).ok().out;
        let bytes = std::fs::read(daemon.capture_of(id.trim().parse().unwrap()).path).unwrap();
        let holds = |name| {
            String::from_utf8_lossy(&bytes).contains(daemon.scratch.path(name).to_str().unwrap())
        };
        assert_eq!(["open", "shy", "closed"].map(holds), seen, "for {uid}");
    }
    assert_eq!(daemon.verb_as(2000, &["list", "--json"]).ok().json().as_array().unwrap().len(), 1);
    assert!(!daemon.log().contains("burn_"), "{}", daemon.log());
}
