//! Exact counts of calls, against the truth and against gprof.

use crate::android_stacks::{shell, text};
use crate::support::*;
use nix::sys::signal::Signal;
use serde_json::{json, Value};
use std::collections::BTreeMap;
use std::os::unix::fs::FileExt;
use std::path::{Path, PathBuf};
use std::process::Command;

/// By fib(15).
const FIBS: u64 = 1973;

fn can_probe() -> bool {
    is_root() && Path::new("/sys/bus/event_source/devices/uprobe").exists()
}

fn callers(scratch: &Scratch) -> PathBuf {
    scratch.compile("tests/workloads/callers.c", "callers", &[])
}

#[test]
fn counts_are_exact_for_recursion_and_two_threads_and_leave_out_other_processes() {
    skip_unless!(can_probe(), "root, and uprobes");
    let scratch = Scratch::new();
    let program = callers(&scratch);
    let stat = |flags: &[&str]| {
        let mut command = profiler();
        command.args(["stat", "--json"]).args(flags).arg("--").arg(&program).arg("2");
        command
    };
    let script = format!("while {} 1; do :; done", text(&program));
    let _bystander = Process::spawn(Command::new("sh").args(["-c", &script]));
    let calls = stat(&["--calls", "fib, leaf,fib", "--calls", "pthread_create"]).ok().json()
        ["calls"]
        .take();
    let counts: BTreeMap<_, _> = calls
        .as_array()
        .unwrap()
        .iter()
        .map(|it| (it["symbol"].as_str().unwrap(), it["count"].as_u64().unwrap()))
        .collect();
    assert_eq!(counts, BTreeMap::from([("fib", 2 * FIBS), ("leaf", 2000), ("pthread_create", 1)]));
    assert_eq!(calls[0]["image"], text(&program));
    stat(&["--calls", "fib,no_such"]).fails(&["no function is named no_such", "--calls-in"]);
    stat(&["--calls", "strlen"]).fails(&["only chooses a variant"]);
    stat(&["--calls", "fib", "--calls-in", "/etc/passwd"]).fails(&["as ELF"]);
}

/// Each line of gprof's call graph that has a count and a counted function.
fn gprofs_counts(scratch: &Scratch, program: &str, data: &str) -> Vec<String> {
    let graph =
        Command::new("gprof").current_dir(scratch.path("")).args(["-bq", program, data]).ok().out;
    let arc = |line: &str| {
        let mut words = line.split_whitespace().rev().skip(1);
        let name = words.next().filter(|name| ["fib", "leaf"].contains(name))?;
        Some(format!("{name} {}", words.next()?))
    };
    let mut arcs: Vec<_> = graph.lines().filter_map(arc).collect();
    arcs.sort();
    arcs
}

#[test]
fn a_capture_has_the_callers_and_its_gmon_has_the_counts_of_a_pg_build() {
    skip_unless!(can_probe(), "root, and uprobes");
    let scratch = Scratch::new();
    let capture = scratch.record(
        &["--calls", "fib,leaf,left,right", "--off-cpu"],
        &callers(&scratch),
        &["1"],
    );
    assert_eq!(capture.info["lost_calls"], 0);
    let report = |table| {
        profiler().args(["report", "--json", "--gprof", table]).arg(&capture.path).ok().json()
            ["rows"]
            .take()
    };
    let counted = |rows: Value| -> Vec<_> {
        let rows = rows
            .as_array()
            .unwrap()
            .iter()
            .filter(|row| !row["calls"].is_null() && row["relation"] != "callee");
        let mut rows: Vec<_> = rows
            .map(|row| format!("{} {}", row["symbol"].as_str().unwrap(), row["calls"]))
            .collect();
        rows.sort();
        rows
    };
    assert_eq!(counted(report("flat")), ["fib 1973", "leaf 1000", "left 1", "right 1"]);
    assert_eq!(
        counted(report("graph")),
        [
            "fib 1972",
            "fib 1973",
            "leaf 1000",
            "left 1",
            "left 300",
            "right 1",
            "right 700",
            "work 1",
            "work 1",
            "work 1"
        ]
    );

    profiler()
        .current_dir(scratch.path(""))
        .args(["export", "--format", "gmon", "-o", "ours.out"])
        .ok();
    scratch.compile(
        "tests/workloads/callers.c",
        "instrumented",
        &["-pg", "-fno-omit-frame-pointer"],
    );
    shell(&scratch, "./instrumented 1");
    let theirs = gprofs_counts(&scratch, "instrumented", "gmon.out");
    assert!(
        theirs.contains(&"fib 1+1972".into()) && theirs.contains(&"leaf 300/1000".into()),
        "{theirs:?}"
    );
    assert_eq!(gprofs_counts(&scratch, "callers", "ours.out"), theirs);
}

#[test]
fn a_probe_is_gone_past_its_rate_and_when_the_daemon_is_killed() {
    skip_unless!(can_probe(), "root, and uprobes");
    let mut daemon = Daemon::start("");
    let mut target = Process::start(&callers(&daemon.scratch), &["forever"]);
    let address = target.line().parse().unwrap();
    let pid = target.pid().to_string();
    let code = || {
        let mut bytes = [0; 4];
        std::fs::File::open(format!("/proc/{pid}/mem"))
            .unwrap()
            .read_exact_at(&mut bytes, address)
            .unwrap();
        bytes
    };
    let original = code();
    daemon.verb(&["start", "-p", &pid, "--calls", "leaf", "--duration", "500"]).ok();
    assert_ne!(code(), original);
    daemon.restart(Signal::SIGKILL);
    eventually("the probe go", || (code() == original).then_some(()));

    target.go();
    let words = [
        "stat",
        "--json",
        "-p",
        &pid,
        "--calls",
        "leaf",
        "--calls-limit",
        "1000",
        "--duration",
        "500",
    ];
    let counted = daemon.verb(&words).ok();
    assert_eq!(counted.json()["stop_reason"], json!("overhead_limit"));
    assert!(counted.err.contains("over 1000 times a second"), "{}", counted.err);
    assert_eq!(code(), original);
}

#[test]
fn a_user_build_and_a_user_are_refused() {
    let daemon = Daemon::start("access { build_type: 'user' }");
    let program = callers(&daemon.scratch);
    let words = ["record", "-a", "--calls", "leaf", "--calls-in", text(&program)];
    daemon.verb(&words).fails(&["user build"]);
    skip_unless!(can_probe(), "root, and uprobes, for its second half");
    daemon
        .scratch
        .profiler_as(NOBODY)
        .args(["stat", "--calls", "leaf", "--", text(&program), "1"])
        .fails(&["CAP_SYS_ADMIN"]);
}
