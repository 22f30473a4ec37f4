//! Each wait is followed to the code that is at fault.

use crate::rig::*;
use crate::support::*;
use nix::sys::signal::Signal;
use serde_json::Value;

fn threads(explained: &Value) -> Vec<&str> {
    explained["chain"]
        .as_array()
        .unwrap()
        .iter()
        .map(|link| link["thread"].as_str().unwrap())
        .collect()
}

fn assert_roots(rig: &mut Rig, stalls: &[(&str, &str, &[&str])]) {
    for &(kind, root_kind, chain) in stalls {
        let (confession, capture) = rig.capture_of_stall(kind, 400);
        let explained = explain(&capture);
        let root = &explained["root"];
        assert_eq!(threads(&explained), chain, "{kind}: {explained}");
        assert_eq!(root["thread"], confession.thread, "{kind}: {explained}");
        assert_eq!(root["function"], confession.function, "{kind}: {explained}");
        assert!(root["kind"] == root_kind || root["wait"] == root_kind, "{kind}: {explained}");
        assert_eq!(explained["trigger"], "stall");
        // The watch also counts the wait for a CPU that the app cannot see, before and after.
        let surplus = explained["stall_ms"].as_f64().unwrap() - confession.millis;
        assert!((-1.0..100.0).contains(&surplus), "{kind}: {surplus}");

        let listed = &rig.listed()[0];
        assert_eq!(listed["verdict"], explained["verdict"]);
        assert!(["pid", "tid", "thread", "function", "kind"]
            .iter()
            .all(|&it| listed["root"][it] == root[it]));
    }
}

#[test]
fn five_stalls_end_at_their_roots_beside_a_busy_stranger_with_either_rights() {
    skip_unless!(can_trace(), "root, and the scheduler's tracepoints");
    for rights in [Rights::Root, Rights::Stock] {
        let mut rig = Rig::finding_stalls(rights);
        let _stranger = rig.crowd();
        assert_roots(
            &mut rig,
            &[
                ("lock_compute", "running", &["chained", "indexer"]),
                ("call", "running", &["chained", "server"]),
                ("lock_call", "running", &["chained", "indexer", "server"]),
                ("lock_sleep", "sleep", &["chained", "indexer"]),
                ("sleep", "sleep", &["chained"]),
            ],
        );
    }
}

#[test]
fn conditions_pipes_sockets_and_busy_servers_are_followed_too() {
    skip_unless!(can_trace(), "root, and the scheduler's tracepoints");
    assert_roots(
        &mut Rig::finding_stalls(Rights::Stock),
        &[
            ("condition", "running", &["chained", "indexer"]),
            ("pipe", "running", &["chained", "pipe_server"]),
            ("tcp", "running", &["chained", "tcp_server"]),
            ("nested", "running", &["chained", "server", "database"]),
            ("queued", "running", &["chained", "server"]),
        ],
    );
}

#[test]
fn a_holder_that_is_starved_names_the_process_that_had_its_cpu() {
    skip_unless!(can_trace(), "root, and the scheduler's tracepoints");
    let explained =
        explain(&Rig::finding_stalls(Rights::Stock).capture_of_stall("lock_starved", 600).1);
    assert_eq!(threads(&explained), ["chained", "indexer"], "{explained}");
    assert_eq!(explained["root"]["kind"], "starved", "{explained}");
    assert_eq!(explained["root"]["holder"]["process"], "hog", "{explained}");
}

#[test]
fn a_stall_with_two_causes_gives_both_their_shares() {
    skip_unless!(can_trace(), "root, and the scheduler's tracepoints");
    let explained =
        explain(&Rig::finding_stalls(Rights::Stock).capture_of_stall("compute_then_lock", 1000).1);
    let causes = explained["causes"].as_array().unwrap();
    let share = |function: &str| {
        let ends_in = |cause: &&Value| {
            let root = cause["chain"].as_array().unwrap().last().unwrap();
            root["function"] == function && root["kind"] == "running"
        };
        causes.iter().filter(ends_in).map(|cause| cause["percent"].as_f64().unwrap()).sum::<f64>()
    };
    // The workload computes by the wall clock, so it runs for less when others take its CPU.
    let [runnable, stall] = [&explained["in_stall_ms"]["runnable"], &explained["stall_ms"]];
    let preempted = 100.0 * runnable.as_f64().unwrap() / stall.as_f64().unwrap();
    assert!((share("decode_bitmap") + preempted - 40.0).abs() < 12.0, "{explained}");
    assert!((share("rebuild_index") - 60.0).abs() < 12.0, "{explained}");
    let verdict = explained["verdict"].as_str().unwrap();
    assert!(verdict.contains("rebuild_index") && verdict.contains("decode_bitmap"), "{verdict}");
}

#[test]
fn a_stopped_process_is_called_so_and_whoever_let_it_go_on_is_not_blamed() {
    skip_unless!(can_trace(), "root, and the scheduler's tracepoints");
    let rig = Rig::finding_stalls(Rights::Stock);
    rig.app.signal(Signal::SIGSTOP);
    pause(500);
    rig.app.signal(Signal::SIGCONT);
    let listed = eventually("a capture", || rig.listed().pop());
    assert_eq!(listed["root"]["wait"], "stopped", "{listed}");
    assert_eq!(listed["root"]["pid"], rig.app.pid());
}

#[test]
fn a_deadlock_says_where_each_thread_waits_and_invents_no_holder() {
    skip_unless!(can_trace(), "root, and the scheduler's tracepoints");
    for rights in [Rights::Root, Rights::Stock] {
        // The hang outlasts the history.
        let config = format!("history {{ seconds: 2 }} triggers {{ {RULES} }}");
        let mut rig = Rig::start(rights, &config, |_| Vec::new()).watched();
        rig.order("deadlock", 1);
        pause(5500);
        let explained = explain(&rig.report("anr", 5000));
        assert_eq!(threads(&explained), ["chained"], "{explained}");
        let root = &explained["root"];
        assert!(
            root["wait"] == "lock" && root["function"] == "look_up" && root["unended"] == true,
            "{explained}"
        );
        assert!(
            explained["verdict"].as_str().unwrap().contains("history covers only"),
            "{explained}"
        );
        match rights {
            Rights::Root => assert_eq!(
                explained["also_stuck"][0]["function"], "invalidate_frame",
                "{explained}"
            ),
            _ => assert!(
                explained["caveats"].to_string().contains("1 more of its threads"),
                "{explained}"
            ),
        }
    }
}

#[test]
fn a_thread_that_has_spun_for_all_of_its_history_is_not_its_own_normal() {
    skip_unless!(can_trace(), "root, and the scheduler's tracepoints");
    let mut rig = Rig::awaiting_reports(Rights::Stock);
    rig.order("spin", 100);
    rig.daemon.verb(&["watch", "-p", &rig.app.pid().to_string()]).ok();
    pause(3000);
    let explained = explain(&rig.report("anr", 1000));
    assert!(
        explained["kind"] == "running" && explained["function"] == "decode_bitmap",
        "{explained}"
    );
}
