//! Where the evidence is missing, nothing is claimed.

use crate::rig::*;
use crate::support::*;
use nix::sys::signal::Signal;
use std::process::Command;

#[test]
fn a_smooth_app_and_an_idle_one_have_no_stall_even_if_the_daemon_is_held_up() {
    skip_unless!(can_trace(), "root, and the scheduler's tracepoints");
    let mut rig = Rig::finding_stalls(Rights::Stock);
    let script =
        "import select\nloop = select.epoll()\nfor wait in 0.01, 0.7, 0.7, 60: loop.poll(wait)";
    let mut idle = Process::spawn(
        Command::new("/usr/bin/python3").args(["-c", &format!("input()\n{script}")]),
    );
    rig.daemon.verb(&["watch", "-p", &idle.pid().to_string()]).ok();
    idle.go();
    rig.pass_frames(100);
    rig.daemon.process.signal(Signal::SIGSTOP);
    rig.pass_frames(90);
    rig.daemon.process.signal(Signal::SIGCONT);
    let explained = explain(&rig.report("jank", 1000));
    assert!(explained["kind"] == "no_stall" && explained["root"].is_null(), "{explained}");
    let status = rig.daemon.verb(&["status", "--json"]).ok().json();
    assert!(
        status["triggers"].as_array().unwrap().iter().all(|it| it["kind"] == "jank"),
        "{status}"
    );
}

#[test]
fn without_tracepoints_status_says_so_and_a_blocked_thread_is_not_called_well() {
    skip_unless!(can_trace(), "root, and the scheduler's tracepoints");
    let mut rig = Rig::awaiting_reports(Rights::StockWithoutTracepoints).watched();
    let status = rig.daemon.verb(&["status", "--json"]).ok().json();
    assert_eq!(status["watches"][0]["state"], "watching CPU-wide");
    assert!(status["tracepoints"].as_str().unwrap().starts_with("off: cannot read"), "{status}");
    let lasted = rig.stall("lock_sleep", 1000).millis;
    let explained = explain(&rig.report("jank", lasted as u32));
    assert!(explained["kind"] == "unseen" && explained["root"].is_null(), "{explained}");
    assert!(explained["caveats"].to_string().contains("tracepoints"), "{explained}");
}

#[test]
fn a_watch_that_began_late_says_how_little_it_saw() {
    skip_unless!(can_trace(), "root, and the scheduler's tracepoints");
    let rig = Rig::awaiting_reports(Rights::Stock).watched();
    let explained = explain(&rig.report("jank", 20_000));
    assert!(explained["kind"] == "unseen" && explained["stall_ms"] == 20_000.0, "{explained}");
    assert!(explained["verdict"].as_str().unwrap().contains("was seen for only"), "{explained}");
}

#[test]
fn a_waker_that_has_only_just_been_started_is_not_said_to_have_waited_for_a_cpu() {
    skip_unless!(can_trace(), "root, and the scheduler's tracepoints");
    let explained =
        explain(&Rig::finding_stalls(Rights::Stock).capture_of_stall("handed_on", 800).1);
    let root = &explained["root"];
    assert!(root["thread"] == "announcer" && root["kind"] == "unseen", "{explained}");
}

#[test]
fn a_holders_timeout_is_not_blamed_on_the_fsync_that_follows_it() {
    skip_unless!(can_trace(), "root, and the scheduler's tracepoints");
    let explained =
        explain(&Rig::finding_stalls(Rights::Stock).capture_of_stall("lock_poll", 800).1);
    let root = &explained["root"];
    assert_eq!(root["thread"], "indexer", "{explained}");
    assert!(root["wait"] != "io" && root["function"] != "flush_journal", "{explained}");
}

#[test]
fn on_a_user_build_a_chain_stops_at_a_process_that_its_reader_may_not_see() {
    skip_unless!(can_trace(), "root, and the scheduler's tracepoints");
    let lists = Scratch::new();
    let profileable = format!("app {APP_UID} 0 /data/app default none 1 1 1 @null\n");
    let list = lists.write("packages.list", profileable);
    let config = format!(
        "access {{ build_type: \"user\" packages_list: {list:?} never_profile: \"database\" }}
         triggers {{ stall {{ ms: 250 }} {RULES} }}"
    );
    let mut rig = Rig::start(Rights::Root, &config, |_| Vec::new()).watched();
    let (_, capture) = rig.capture_of_stall("nested", 400);
    let explained = explain(&capture);
    let processes = explained["chain"].as_array().unwrap().iter().map(|link| &link["process"]);
    assert!(processes.eq(&["chained", "server", "another process"]), "{explained}");
    assert!(
        explained["root"]["pid"] == 0 && explained["root"]["function"].is_null(),
        "{explained}"
    );
    let bytes =
        String::from_utf8_lossy(&std::fs::read(capture).unwrap()).replace("query_database", "");
    assert!(
        bytes.contains("call_nested")
            && !bytes.contains("scan_table")
            && !bytes.contains("database")
    );
}
