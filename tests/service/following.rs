//! A session follows its target through every change, and follows nothing else.

use crate::support::aidl::SessionConfig::SessionConfig;
use crate::support::*;
use nix::sys::signal::Signal;
use std::path::PathBuf;

pub fn plugin(scratch: &Scratch, file: &str, function: &str, frame_bytes: u32) -> PathBuf {
    let defines = [format!("-DNAME={function}"), format!("-DFRAME={frame_bytes}")];
    scratch.compile(
        "tests/workloads/plugin.c",
        file,
        &["-shared", "-fPIC", &defines[0], &defines[1]],
    )
}

#[test]
fn new_threads_children_and_execs_are_followed_and_bystanders_are_not() {
    let daemon = Daemon::start("");
    let client = daemon.client();
    let mut family = Process::ready(&daemon.scratch.lifecycle(), &["family"]);
    client.follow(&family);
    let _bystander = Process::start(&daemon.scratch.split(), &["60"]);
    family.go();
    let capture = client.next_capture();
    for path in [&["in_thread"][..], &["main", "in_child"], &["main", "after_exec"]] {
        capture.assert_whole(path);
    }
    assert_eq!(capture.weight(&["burn_60"]), 0);
    assert_eq!(capture.info["stop_reason"], "target_exited");
    let threads = profiler().args(["report", "--sort", "thread"]).arg(&capture.path).ok().out;
    assert!(threads.contains("late;\\n\\u{1b}[2J"), "{threads}");
}

#[test]
fn libraries_that_take_turns_at_one_address_never_cross_over() {
    let scratch = Scratch::new();
    let [a, b] = [plugin(&scratch, "a.so", "in_a", 64), plugin(&scratch, "b.so", "in_b", 96)];
    let capture = scratch.record(
        &[],
        &scratch.lifecycle(),
        &["plugins", a.to_str().unwrap(), b.to_str().unwrap()],
    );
    capture.assert_whole(&["main", "calls_a", "run", "in_a"]);
    capture.assert_whole(&["main", "calls_b", "run", "in_b"]);
    assert_eq!(capture.weight(&["calls_a", "in_b"]) + capture.weight(&["calls_b", "in_a"]), 0);
}

#[test]
fn a_replaced_library_never_takes_names_from_its_successor() {
    let daemon = Daemon::start("");
    let library = plugin(&daemon.scratch, "lib.so", "in_old", 64);
    let mut holder =
        Process::ready(&daemon.scratch.lifecycle(), &["holds-plugin", library.to_str().unwrap()]);
    std::fs::rename(plugin(&daemon.scratch, "new.so", "in_new", 64), &library).unwrap();
    let client = daemon.client();
    let id = client.follow(&holder);
    holder.go();
    holder.line();
    client.service.stop(id).unwrap();
    let capture = client.next_capture();
    assert!(capture.count("samples") > 0 && capture.weight(&["in_new"]) == 0);
    if is_root() {
        capture.assert_whole(&["main", "run", "in_old"]);
    }
}

#[test]
fn a_process_whose_main_thread_has_exited_is_named_to_its_end() {
    let daemon = Daemon::start("");
    let client = daemon.client();
    let mut orphan = Process::ready(&daemon.scratch.lifecycle(), &["main-exits"]);
    orphan.wait_for_main_thread_to_exit();
    client.follow(&orphan);
    orphan.go();
    let capture = client.next_capture();
    capture.assert_whole(&["survivor", "in_thread"]);
    assert_eq!(capture.info["stop_reason"], "target_exited");
}

#[test]
fn a_reused_pid_is_not_followed() {
    skip_unless!(is_root(), "root, to choose a pid");
    let daemon = Daemon::start("");
    let client = daemon.client();
    let program = daemon.scratch.lifecycle();
    let mut parent = Process::ready(&program, &["frees-a-pid"]);
    client.follow(&parent);
    parent.go();
    std::process::Command::new(&program).args(["takes-pid", &parent.line()]).ok();
    parent.go();
    let capture = client.next_capture();
    capture.assert_whole(&["main", "in_child"]);
    assert_eq!(capture.weight(&["in_stranger"]), 0);
}

#[test]
fn the_whole_system_includes_old_and_new_processes() {
    skip_unless!(is_root(), "per-CPU events");
    let daemon = Daemon::start("");
    let client = daemon.client();
    let program = daemon.scratch.lifecycle();
    let mut old = Process::ready(&program, &["main-exits"]);
    let id = client
        .start(&SessionConfig {
            systemWide: true,
            untilExit: true,
            frequencyHz: 199,
            ..Default::default()
        })
        .unwrap();
    old.go();
    std::process::Command::new(&program).arg("after-exec").ok();
    old.child.wait().unwrap();
    client.service.stop(id).unwrap();
    let capture = client.next_capture();
    capture.assert_whole(&["survivor", "in_thread"]);
    capture.assert_whole(&["lifecycle", "main", "after_exec"]);
}

#[test]
fn the_target_feels_nothing_even_when_the_daemon_is_killed() {
    let mut daemon = Daemon::start("");
    let client = daemon.client();
    let mut target = Process::ready(&daemon.scratch.lifecycle(), &["counts-disturbances"]);
    target.go();
    let pid = target.pid().to_string();
    daemon.verb(&["watch", "-p", &pid]).ok();
    daemon.verb(&["start", "-p", &pid, "--off-cpu"]).ok();
    daemon.verb(&["stat", "-p", &pid, "-e", "task-clock", "--duration", "0.05"]).ok();
    client.wait_for_samples(client.follow(&target), 200);
    daemon.restart(Signal::SIGKILL);
    target.go();
    assert_eq!(target.line(), "0");
}

#[test]
fn what_a_stalled_daemon_loses_is_counted_and_the_rest_is_still_named() {
    let daemon = Daemon::start("");
    let client = daemon.client();
    let mut family = Process::ready(&daemon.scratch.lifecycle(), &["family"]);
    let config = SessionConfig {
        pid: family.pid(),
        untilExit: true,
        event: "cpu-clock".into(),
        ..Default::default()
    };
    client.start(&config).unwrap();
    // An exited process has no mappings left to read.
    eventually("the session begin", || daemon.log().contains("session 1 started").then_some(()));
    std::thread::sleep(std::time::Duration::from_millis(200));
    daemon.process.signal(Signal::SIGSTOP);
    family.go();
    family.child.wait().unwrap();
    daemon.process.signal(Signal::SIGCONT);
    let capture = client.next_capture();
    // Three burns of 0.15 s, at 997 Hz.
    assert!(
        capture.count("lost_samples") > 0
            && capture.count("samples") + capture.count("lost_samples") >= 400,
        "{}",
        capture.info
    );
    assert_eq!(capture.info["gaps"][0]["cause"], "ring_full");
    assert!(daemon.log().contains("session 1 dropped"));
}

#[test]
fn the_follower_keeps_its_table_across_a_restart_and_forgets_the_dead() {
    skip_unless!(is_root(), "per-CPU events");
    let mut daemon = Daemon::start("follow { enabled: true }");
    let followed = |daemon: &Daemon| daemon.client().service.getStatus().unwrap().followedProcesses;
    let program = daemon.scratch.lifecycle();
    let crowd: Vec<_> = (0..200).map(|_| Process::ready(&program, &["family"])).collect();
    assert!(followed(&daemon) >= 200);
    daemon.restart(Signal::SIGTERM);
    assert!(followed(&daemon) >= 200);
    drop(crowd);
    eventually("the exited processes forgotten", || (followed(&daemon) < 100).then_some(()));
}
