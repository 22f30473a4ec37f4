//! Naming, sampling and counting events. tools/guest-test covers those that need a PMU.

use crate::support::aidl::{
    CountConfig::CountConfig, CountRow::CountRow, IProfilerService as codes,
};
use crate::support::aidl::{CountReport::CountReport, SessionConfig::SessionConfig};
use crate::support::{
    code_of, eventually, is_root, paranoia, profiler, Capture, Client, Daemon, Process, Run,
    Scratch, NOBODY,
};
use std::path::PathBuf;
use std::process::Command;

fn known_counts(scratch: &Scratch) -> PathBuf {
    scratch.compile("tests/workloads/known_counts.c", "known_counts", &[])
}

fn count_faults(client: &Client, process: &Process, breakdown: CountConfig) -> i64 {
    let config = SessionConfig {
        pid: process.pid(),
        untilExit: true,
        event: "faults".into(),
        ..Default::default()
    };
    client.service.startCounting(&config, &breakdown).unwrap()
}

/// Every page of the results, as one.
fn all_counts(client: &Client, id: i64) -> CountReport {
    let mut rows = Vec::new();
    let last = eventually("the last row", || {
        let mut page = client.service.getCounts(id, rows.len() as i64).unwrap();
        rows.append(&mut page.rows);
        (!page.stopReason.is_empty()).then_some(page)
    });
    CountReport { rows, ..last }
}

fn sum(report: &CountReport, wanted: impl Fn(&CountRow) -> bool) -> i64 {
    report.rows.iter().filter(|row| wanted(row)).map(|row| row.counts[0].max(0)).sum()
}

#[test]
fn stat_agrees_with_perf_stat_within_the_commands_own_spread() {
    skip_unless!(Command::new("perf").arg("version").output().is_ok(), "perf");
    let scratch = Scratch::new();
    // Through a shell, so that children count.
    let script =
        format!("{0} faults 3000; {0} faults 2000; true", known_counts(&scratch).display());
    let ours = || {
        let counts = profiler()
            .args(["stat", "-e", "faults:u", "--json", "--", "sh", "-c", &script])
            .ok()
            .json();
        counts["events"][0]["count"].as_i64().unwrap()
    };
    let theirs = || {
        let line = Command::new("perf")
            .args(["stat", "-x,", "-e", "faults:u", "--", "sh", "-c", &script])
            .ok()
            .err;
        line.split(',').next().unwrap().trim().parse::<i64>().unwrap()
    };
    let (mut ours, mut theirs): (Vec<_>, Vec<_>) = (0..15).map(|_| (ours(), theirs())).unzip();
    ours.sort();
    theirs.sort();
    let spread = (theirs[14] - theirs[0]).max(ours[14] - ours[0]);
    assert!(
        ours[0] >= 5000 && (ours[7] - theirs[7]).abs() <= spread.min(25),
        "{ours:?} {theirs:?}"
    );
}

#[test]
fn threads_cores_and_intervals_each_add_up_to_the_total() {
    let daemon = Daemon::start("");
    let client = daemon.client();
    let mut process = Process::ready(&known_counts(&daemon.scratch), &["threads"]);
    let id = count_faults(
        &client,
        &process,
        CountConfig { perThread: true, perCore: true, intervalMillis: 10 },
    );
    eventually("more than a page of intervals", || {
        (!client.service.getCounts(id, 130).unwrap().rows.is_empty()).then_some(())
    });
    process.go();
    let report = all_counts(&client, id);
    assert_eq!(
        (&*report.stopReason, &report.events[..]),
        ("target_exited", &["page-faults".to_owned()][..])
    );
    // The target slept, and that is not a count of zero.
    assert_eq!(report.rows[100].counts, [-1]);

    let total = sum(&report, |row| row.intervalEndMillis < 0 && row.tid == 0);
    assert_eq!(
        total,
        sum(&report, |row| row.intervalEndMillis < 0 && row.tid != 0 && row.cpu >= 0)
    );
    let in_intervals = report.rows.iter().filter(|row| row.intervalEndMillis >= 0 && row.tid == 0);
    assert_eq!(total, in_intervals.map(|row| row.rawCounts[0]).sum::<i64>());
    for (name, truth) in [("light", 1000), ("heavy", 3000)] {
        let count = sum(&report, |row| row.intervalEndMillis < 0 && row.threadName == name);
        assert!((truth..truth + 50).contains(&count), "{name} has {count}");
    }
    client.service.stop(id).unwrap();
}

#[test]
fn a_thread_that_starts_later_is_counted_and_gets_its_own_row() {
    let daemon = Daemon::start("");
    let client = daemon.client();
    let mut process = Process::ready(&known_counts(&daemon.scratch), &["late"]);
    let events = || {
        let descriptors = std::fs::read_dir(format!("/proc/{}/fd", daemon.process.pid())).unwrap();
        descriptors
            .flatten()
            .filter(|fd| {
                fd.path().read_link().is_ok_and(|to| to.to_string_lossy().contains("perf_event"))
            })
            .count()
    };
    let in_all = count_faults(&client, &process, CountConfig::default());
    let by_thread = count_faults(
        &client,
        &process,
        CountConfig { perThread: true, intervalMillis: 10, ..Default::default() },
    );
    let before = events();
    process.go();
    process.line();
    eventually("the thread found", || (events() > before).then_some(()));
    let rows = client.service.getCounts(by_thread, i64::MAX).unwrap().firstRow;
    eventually("its name read", || {
        (!client.service.getCounts(by_thread, rows).unwrap().rows.is_empty()).then_some(())
    });
    process.go();
    assert!((2000..2100).contains(&sum(&all_counts(&client, in_all), |_| true)));
    let report = all_counts(&client, by_thread);
    assert!((2000..2100)
        .contains(&sum(&report, |row| row.intervalEndMillis < 0 && row.threadName == "late")));
    assert!(report.notes.concat().contains("1 new threads"), "{:?}", report.notes);
}

#[test]
fn the_whole_system_is_counted_on_each_cpu_until_stopped() {
    skip_unless!(is_root() || paranoia() <= 0, "CPU-wide events");
    let daemon = Daemon::start("limits { sessions { default: 1 } }");
    let client = daemon.client();
    let by_core = CountConfig { perCore: true, ..Default::default() };
    let config = SessionConfig {
        systemWide: true,
        durationMillis: 300_000,
        event: "faults,cpu-clock".into(),
        ..Default::default()
    };
    let id = client.service.startCounting(&config, &by_core).unwrap();
    assert_eq!(code_of(client.service.startCounting(&config, &by_core)), codes::ERROR_BUSY);
    Command::new(known_counts(&daemon.scratch)).args(["faults", "5000"]).ok();
    daemon.verb(&["stop"]).ok();
    let report = all_counts(&client, id);
    assert_eq!((&*report.stopReason, report.gaps), ("requested", 0));
    assert!(
        report.rows[0].counts[0] >= 5000
            && report.rows[0].counts[0] == sum(&report, |row| row.cpu >= 0)
    );
    assert_eq!(
        report.rows.len() - 1,
        std::fs::read_to_string("/proc/stat").unwrap().matches("\ncpu").count()
    );
    assert_eq!(code_of(client.service.getCounts(id + 9, 0)), codes::ERROR_NOT_FOUND);
}

#[test]
fn several_events_are_sampled_at_once_and_a_period_is_kept() {
    let scratch = Scratch::new();
    let options = [
        "-e",
        "Page-Faults:u",
        "--group",
        "minor-faults:u,major-faults:u",
        "-c",
        "100",
        "--call-graph",
        "dwarf,4096",
    ];
    let capture = scratch.record(&options, &known_counts(&scratch), &["faults", "20000"]);
    assert!(capture.count("samples") < 500, "{}", capture.info);
    for event in ["page-faults:u", "minor-faults:u"] {
        let weight =
            Capture::read_with(&capture.path, &["--event", event]).weight(&["touch_pages"]);
        assert!((19_000..=21_000).contains(&weight), "{event} has {weight}: {}", capture.info);
    }
}

#[test]
fn every_event_that_is_listed_can_be_counted() {
    let list = profiler().args(["events", "--json"]).ok().json();
    let events = list["events"].as_array().unwrap();
    let of_kinds = |kinds: &'static [&str]| {
        events.iter().filter(move |event| kinds.iter().any(|kind| event["kind"] == *kind))
    };
    assert_eq!(of_kinds(&["software"]).count(), 9);
    for event in
        of_kinds(&["software", "hardware", "cache"]).chain(of_kinds(&["tracepoint"]).take(3))
    {
        let name = event["name"].as_str().unwrap();
        let csv =
            profiler().args(["stat", "--csv", "-e", &name.to_uppercase(), "--", "true"]).ok().out;
        assert_eq!(csv.lines().nth(1).unwrap().split(',').nth(5), Some(name));
    }
    if of_kinds(&["hardware"]).count() == 0 {
        profiler()
            .args(["stat", "-e", "cycles", "--", "true"])
            .fails(&["no counter", "cpu-cycles"]);
    }
}

#[test]
fn what_a_user_may_not_count_is_not_shown_as_zero() {
    skip_unless!(is_root() && paranoia() == 2, "root, and kernel.perf_event_paranoid at 2");
    let scratch = Scratch::new();
    let counted = scratch.profiler_as(NOBODY).args(["stat", "--", "sleep", "0.01"]).ok();
    assert!(
        counted.out.contains("not counted  context-switches")
            && !counted.out.contains("not counted  page-faults"),
        "{}",
        counted.out
    );
    assert!(counted.err.contains("perf_event_paranoid"), "{}", counted.err);
    let ours = std::process::id().to_string();
    scratch.profiler_as(NOBODY).args(["stat", "-p", &ours]).fails(&["another user's"]);

    let daemon = Daemon::start("access { build_type: \"user\" }");
    daemon.verb_as(2000, &["stat", "-a"]).fails(&["uid 2000", "whole system"]);
}

#[test]
fn a_bad_request_gets_its_fix() {
    for (words, fix) in [
        ("stat -e instrutcions", "nearest is instructions"),
        ("stat -I 1", "at least 10"),
        ("stat --borrow-counters maybe", "never, auto or always"),
        ("record -e cpu-clock -c 5", "nanoseconds"),
        ("record -e r1,r2,r3,r4,r5,r6,r7,r8,r9", "at most 8"),
    ] {
        let scratch = Scratch::new();
        profiler()
            .current_dir(scratch.path(""))
            .args(words.split(' '))
            .args(["--", "true"])
            .fails(&[fix]);
    }
    profiler().args(["stat", "--", "/no/such/program"]).fails(&["cannot run"]);
}

#[test]
fn an_older_file_is_replaced_only_by_counts_and_never_if_it_is_a_capture() {
    let scratch = Scratch::new();
    let older = "older\n".repeat(500);
    let stat = |words: &str| {
        let mut command = profiler();
        command.current_dir(scratch.path("")).args(words.split(' ')).args(["--", "true"]);
        command
    };
    let read = |name| std::fs::read_to_string(scratch.path(name)).unwrap();
    scratch.write("counts", &older);
    stat("stat -e instrutcions -o counts").fails(&["nearest is"]);
    assert_eq!(read("counts"), older);
    stat("stat -e task-clock --json -o counts").ok();
    assert!(read("counts").contains("task-clock") && !read("counts").contains("older"));
    scratch.write("perf.data", "PERFILE2");
    stat("stat -e task-clock -o perf.data").fails(&["is a capture"]);
    assert_eq!(read("perf.data"), "PERFILE2");
}
