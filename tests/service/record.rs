//! `profiler record` with no daemon.

use crate::support::*;
use std::os::unix::process::CommandExt;
use std::process::Command;

#[test]
fn a_terminal_shows_progress_and_ctrl_c_keeps_what_was_recorded() {
    let scratch = Scratch::new();
    let split = Process::start(&scratch.split(), &["120"]);
    let file = scratch.path("perf.data");
    let line = format!(
        "exec {} record -p {} --duration 300 -o {}",
        env!("CARGO_BIN_EXE_profiler"),
        split.pid(),
        file.display()
    );
    let mut script = Command::new("script");
    script.env("TERM", "xterm").env("SHELL", "/bin/sh").args([
        "--quiet",
        "--flush",
        "--return",
        "--command",
        &line,
    ]);
    let mut terminal = Process::spawn(script.arg(scratch.path("screen")));
    let screen = || {
        String::from_utf8_lossy(&std::fs::read(scratch.path("screen")).unwrap_or_default())
            .into_owned()
    };
    eventually("progress", || (screen().matches("Ctrl-C stops").count() >= 3).then_some(()));
    std::io::Write::write_all(terminal.child.stdin.as_mut().unwrap(), b"\x03").unwrap();
    assert!(
        eventually("its exit", || terminal.child.try_wait().unwrap()).success(),
        "{}",
        screen()
    );
    let capture = Capture::read(&file);
    assert_eq!(capture.info["stop_reason"], "requested");
    capture.assert_whole(&["main", "burn_60"]);
}

#[test]
fn a_command_keeps_its_output_and_signals_and_gives_the_capture_its_name() {
    let scratch = Scratch::new();
    let mut record = profiler();
    record.current_dir(scratch.path("")).args([
        "record",
        "--",
        "grep",
        "SigBlk",
        "/proc/self/status",
    ]);
    assert_eq!(record.ok().out, "SigBlk:\t0000000000000000\n");
    assert_eq!(Capture::read(&scratch.path("perf.data")).info["target"]["name"], "grep");
}

#[test]
fn an_empty_capture_says_why_and_still_opens_in_perf() {
    let scratch = Scratch::new();
    let stopped = scratch.sleeper();
    let file = scratch.path("perf.data");
    let said = profiler()
        .args(["record", "--duration", "0.1", "-p", &stopped.pid().to_string(), "-o"])
        .arg(&file)
        .ok()
        .err;
    assert!(said.contains("the target did not run"), "{said}");
    let report = profiler().arg("report").arg(&file).ok();
    assert!((report.out + &report.err).contains("the target did not run"));
    assert_eq!(Command::new("perf").args(["script", "-i"]).arg(&file).ok().out, "");
}

#[test]
fn an_unprivileged_user_profiles_their_own_threads_and_is_told_what_stops_the_rest() {
    skip_unless!(
        is_root() && (1..=2).contains(&paranoia()),
        "root, and kernel.perf_event_paranoid at 1 or 2"
    );
    let scratch = Scratch::new();
    let program = scratch.lifecycle();
    scratch.profiler_as(NOBODY).args(["record", "--"]).arg(&program).arg("after-exec").ok();
    let capture = Capture::read(&scratch.path("perf.data"));
    assert_eq!(capture.info["settings"]["scope"], "per_thread");
    capture.assert_whole(&["main", "after_exec"]);

    let mut crowd =
        Process::spawn(Command::new(&program).args(["crowd", "200"]).uid(NOBODY).gid(NOBODY));
    crowd.line();
    let pid = crowd.pid().to_string();
    let profiler = scratch.path("profiler");
    let limited = |limit: &str| {
        let mut command = Command::new("prlimit");
        command
            .uid(NOBODY)
            .gid(NOBODY)
            .current_dir(scratch.path(""))
            .arg(limit)
            .arg(&profiler)
            .args(["record", "-p", &pid]);
        command
    };
    limited("--nofile=100").fails(&["descriptors", "100", "ulimit -n"]);
    let mut recorder = Process::spawn(&mut limited("--memlock=0"));
    recorder.wait_for_thread("write");
    crowd.go();
    assert!(recorder.child.wait().unwrap().success());
    let capture = Capture::read(&scratch.path("perf.data"));
    assert!(
        capture.weight(&["in_thread"]) > 0
            && capture.info["notes"].to_string().contains("ulimit -l"),
        "{}",
        capture.info
    );

    for target in [&["-a"][..], &["-p", &std::process::id().to_string()]] {
        scratch
            .profiler_as(NOBODY)
            .arg("record")
            .args(target)
            .fails(&["kernel.perf_event_paranoid", "set it to 0"]);
    }
}
