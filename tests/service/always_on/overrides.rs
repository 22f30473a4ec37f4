//! Rules, budgets and watches change with no restart.

use super::*;
use nix::sys::signal::Signal;

fn watched_names(daemon: &Daemon) -> Vec<String> {
    daemon
        .client()
        .service
        .getStatus()
        .unwrap()
        .watches
        .into_iter()
        .map(|it| it.processName)
        .collect()
}

fn is_captured(daemon: &Daemon, kind: &str) -> bool {
    !daemon
        .verb(&["trigger", "--kind", kind, "-p", &daemon.process.pid().to_string()])
        .ok()
        .out
        .is_empty()
}

#[test]
fn overrides_hold_at_once_and_across_a_restart_and_bad_ones_change_nothing() {
    let mut daemon = Daemon::start(
        "history { watch: 'a' } history { watch: ['b'] }, overrides: { per_hour: 20 }",
    );
    daemon.verb(&["watch", "--name", "a"]).ok();
    assert_eq!(watched_names(&daemon), ["a", "b"]);
    assert_eq!(status(&daemon)["has_overrides"], false);
    let text =
        "\u{feff}history { watch: 'c' }\r\ntriggers { rule { kind: 'jank' per_hour: 0 } }\r\n";
    daemon.scratch.write("overrides", text);
    daemon.verb(&["configure", "overrides"]).ok();

    for (bad, words) in [
        ("history { watch: 'd' }\ntriggers { rule { kind: 'jank' per_hour: 21 } }", "line 2"),
        ("history { watch: 'd' } store { quota_mb: 9999 }", "only the config file"),
        ("history { watch: ['1', '2', '3', '4', '5', '6', '7', '8'] }", "unwatch some"),
        (&"#".repeat(17_000), "over 16 KB"),
    ] {
        daemon.verb(&["configure", "--text", bad]).fails(&[words]);
    }
    for _ in 0..2 {
        let mut names = watched_names(&daemon);
        names.sort();
        assert_eq!(names, ["a", "c"]);
        assert!(!is_captured(&daemon, "jank"));
        assert_eq!(status(&daemon)["overrides"], text);
        assert!(daemon.verb(&["status"]).ok().out.contains("with overrides from `configure`"));
        daemon.restart(Signal::SIGKILL);
    }
    daemon.verb(&["configure", "--reset"]).ok();
    assert!(is_captured(&daemon, "jank") && watched_names(&daemon).contains(&"b".into()));
    daemon.restart(Signal::SIGKILL);
    assert_eq!(status(&daemon)["has_overrides"], false);
}

#[test]
fn overrides_that_a_new_config_file_does_not_allow_are_set_aside_with_a_warning() {
    let mut daemon = Daemon::start("");
    daemon.verb(&["configure", "--text", "budget { memory_mb: 100 }"]).ok();
    daemon.scratch.write("config", "budget { memory_mb: 50 }");
    daemon.restart(Signal::SIGTERM);
    let status = status(&daemon);
    assert_eq!(
        (&status["budget"]["max_memory_bytes"], &status["has_overrides"]),
        (&(50 << 20).into(), &false.into())
    );
    assert!(
        status["warnings"].to_string().contains("the config file alone is in force"),
        "{status}"
    );
}

#[test]
fn a_stall_becomes_a_trigger_for_a_watch_that_is_running_already() {
    let daemon = Daemon::start("");
    skip_unless!(has_tracepoints(&daemon), "the scheduler's tracepoints");
    let mut app = Unruly::watched(&daemon);
    daemon.verb(&["configure", "--text", "triggers { stall { ms: 700 } }"]).ok();
    app.order("compute", 1000);
    assert_blames(&daemon.capture_of(1), "decode_bitmap");
}
