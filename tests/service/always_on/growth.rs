//! No app can grow the daemon.

use super::*;

fn from_proc(daemon: &Daemon, file: &str, key: &str) -> u64 {
    let text = std::fs::read_to_string(format!("/proc/{}/{file}", daemon.process.pid())).unwrap();
    text.split_once(key).unwrap().1.split_whitespace().next().unwrap().parse().unwrap()
}

#[test]
fn a_flood_of_long_names_neither_grows_the_process_table_nor_breaks_its_checkpoint() {
    skip_unless!(is_root() || paranoia() <= 0, "CPU-wide events");
    let mut daemon = Daemon::start("follow { enabled: true }");
    let mut app = Unruly::start(&daemon);
    app.order("dex", 10_000);
    assert!(status(&daemon)["follow_gaps"].is_u64());
    // The names alone come to 30 MB.
    let kilobytes = from_proc(&daemon, "status", "RssAnon:");
    assert!(kilobytes < 15 << 10, "{kilobytes} KB");
    daemon.stop(nix::sys::signal::Signal::SIGTERM);
    assert!(!daemon.log().contains("cannot save"), "{}", daemon.log());
    daemon.start_again();
    assert!(daemon.log().contains("restored the mappings"), "{}", daemon.log());
}

#[test]
fn a_watch_holds_no_descriptor_for_each_library_that_it_has_seen() {
    let daemon = Daemon::start(EVERY_TRIGGER);
    let mut app = Unruly::watched(&daemon);
    let descriptors =
        || std::fs::read_dir(format!("/proc/{}/fd", daemon.process.pid())).unwrap().count();
    app.order("libraries", 20);
    let before = descriptors();
    app.order("libraries", 200);
    // An alert has events of its own, for a while.
    eventually("the descriptors close", || (descriptors() < before + 16).then_some(()));
    let capture = app.capture_of_stall(&daemon, "compute", 100);
    capture.target_only(&[]).assert_whole(&["run_libraries", "run"]);
}

#[test]
fn a_rename_does_not_have_every_threads_name_read_again() {
    let daemon = Daemon::start("");
    let mut app = Unruly::watched(&daemon);
    app.order("threads", 250);
    let before = from_proc(&daemon, "io", "syscr:");
    app.order("rename", 400);
    let reads = from_proc(&daemon, "io", "syscr:") - before;
    assert!(reads < 2500, "{reads} reads");
}
