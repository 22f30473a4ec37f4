//! Workloads with known answers give those answers, to us and to other readers.

use crate::support::aidl::SessionConfig::SessionConfig;
use crate::support::*;
use std::collections::BTreeMap;
use std::path::Path;
use std::process::Command;

/// Records until there are enough samples that chance cannot move a share by three points.
fn record_split(daemon: &Daemon, mode: &str) -> Capture {
    let client = daemon.client();
    let split = Process::start(&daemon.scratch.split(), &["120", mode]);
    let config = SessionConfig {
        pid: split.pid(),
        frequencyHz: 1999,
        untilExit: true,
        ..Default::default()
    };
    let id = client.start(&config).unwrap();
    client.wait_for_samples(id, 8000);
    client.service.stop(id).unwrap();
    client.next_capture()
}

#[test]
fn a_known_split_without_frame_pointers_comes_out_with_whole_stacks() {
    let capture = record_split(&Daemon::start(""), "1");
    capture.assert_split(3.0);
    assert!(
        capture.percent(&["split", "_start", "main", "work"], &[]) >= 99.0,
        "{}",
        capture.listing(&[])
    );
    assert!(capture.count("truncated_stacks") * 100 <= capture.count("samples"));
}

#[test]
fn threads_that_live_a_millisecond_get_their_true_shares() {
    skip_unless!(is_root() || paranoia() <= 0, "per-CPU events");
    let capture = record_split(&Daemon::start(""), "brief");
    capture.assert_split(5.0);
    assert!(capture.percent(&["[truncated]", "one_round"], &["one_round"]) <= 1.0);
    assert_eq!(capture.info["settings"]["scope"], "per_cpu");
}

/// The workload's own frames by name, and others by count: readers may pick different aliases.
fn outline<'a>(frames: impl Iterator<Item = &'a str>) -> String {
    let is_own =
        |name: &str| name.starts_with("burn_") || ["one_round", "work", "main"].contains(&name);
    frames.map(|name| if is_own(name) { name } else { "other" }).collect::<Vec<_>>().join(";")
}

#[test]
fn perf_script_reads_the_same_stacks() {
    let scratch = Scratch::new();
    let capture = scratch.record(&[], &scratch.split(), &["1", "2"]);
    let script = Command::new("perf")
        .args(["script", "--no-inline", "-F", "period,ip,sym", "-i"])
        .arg(&capture.path)
        .ok();
    let mut theirs = BTreeMap::new();
    let mut ours = BTreeMap::new();
    let mut samples = 0;
    for sample in script.out.split("\n\n").filter(|sample| !sample.trim().is_empty()) {
        let mut lines = sample.trim().lines();
        let period: u64 = lines.next().unwrap().trim().parse().unwrap();
        let names = lines.rev().map(|line| line.split_whitespace().nth(1).unwrap());
        *theirs.entry(outline(names)).or_insert(0) += period;
        samples += 1;
    }
    for (frames, weight) in &capture.stacks {
        *ours.entry(outline(frames[1..].iter().map(String::as_str))).or_insert(0) += weight;
    }
    assert_eq!(samples, capture.count("samples"));
    assert_eq!(theirs, ours);
    assert!(ours.keys().any(|stack| stack.ends_with("main;work;one_round;burn_60")), "{ours:#?}");
}

#[test]
fn names_outlive_the_binaries() {
    let scratch = Scratch::new();
    let path = scratch.record(&[], &scratch.split(), &["0.5"]).path;
    std::fs::remove_file(scratch.path("split")).unwrap();
    let capture = Capture::read(&path);
    capture.assert_whole(&["main", "work", "one_round", "burn_60"]);

    let simpleperf = std::env::var_os("SIMPLEPERF");
    skip_unless!(simpleperf.is_some(), "SIMPLEPERF, the path of simpleperf, for its second half");
    let mut report = Command::new(simpleperf.unwrap());
    let report = report
        .args(["report-sample", "--show-callchain", "--remove-gaps", "0", "-i"])
        .arg(&path)
        .ok()
        .out;
    assert_eq!(report.matches("sample:").count() as u64, capture.count("samples"));
    assert!(["burn_60", "one_round", "main"]
        .iter()
        .all(|name| report.contains(&format!("symbol: {name}\n"))));
}

#[test]
fn every_way_of_linking_gives_the_same_profile() {
    let daemon = Daemon::start("");
    for flags in [
        &["-static"][..],
        &["-no-pie", "-fno-pie"],
        &["-fuse-ld=lld"],
        &["-fuse-ld=lld", "-Wl,-z,max-page-size=16384"],
        &["-g", "-fno-asynchronous-unwind-tables", "-fno-unwind-tables"],
    ] {
        println!("{flags:?}");
        let split = daemon.scratch.compile("examples/workload/split.c", "split", flags);
        let client = daemon.client();
        let split = Process::start(&split, &["120"]);
        let config = SessionConfig {
            pid: split.pid(),
            frequencyHz: 3999,
            untilExit: true,
            ..Default::default()
        };
        let id = client.start(&config).unwrap();
        client.wait_for_samples(id, 2000);
        client.service.stop(id).unwrap();
        let capture = client.next_capture();
        capture.assert_whole(&["_start", "main", "work", "one_round", "burn_60"]);
        capture.assert_split(6.0);
    }
}

#[test]
fn code_without_tables_is_walked_by_its_frame_pointers_or_marked() {
    let scratch = Scratch::new();
    let record = |pointers, options: &[&str]| {
        let flags = ["-fno-asynchronous-unwind-tables", "-fno-unwind-tables", pointers];
        scratch.record(
            options,
            &scratch.compile("tests/workloads/lifecycle.c", "bare", &flags),
            &["deep", "3"],
        )
    };
    let callers = ["main", "descend", "descend", "descend", "descend"];
    assert!(
        record("-fno-omit-frame-pointer", &["--call-graph", "fp"]).percent(&callers, &["descend"])
            > 90.0
    );
    // Old return addresses in a frame's locals may stop the walk, but never send it astray.
    for pointers in ["-fno-omit-frame-pointer", "-fomit-frame-pointer"] {
        let capture = record(pointers, &[]);
        let sound = capture.weight(&callers) + capture.weight(&["[truncated]", "descend"])
            - capture.weight(&[&["[truncated]"], &callers[..]].concat());
        assert_eq!(sound, capture.weight(&["descend"]), "{}", capture.listing(&[]));
        assert!(sound > 0);
    }
    let leaves = record("-fomit-frame-pointer", &["--call-graph", "none"]);
    assert!(
        leaves.weight(&["descend"]) > 0
            && leaves.stacks.iter().all(|(frames, _)| frames.len() == 2)
    );
}

#[test]
fn signal_handlers_and_the_vdso_have_their_callers() {
    let scratch = Scratch::new();
    let capture = scratch.record(&[], &scratch.lifecycle(), &["odd-frames"]);
    capture.assert_whole(&["main", "interrupted", "in_handler"]);
    capture.assert_whole(&["main", "reads_the_clock"]);
    let images =
        profiler().args(["report", "--sort", "image", "--json"]).arg(&capture.path).ok().json();
    assert!(
        images["rows"].as_array().unwrap().iter().any(|row| row["image"] == "[vdso]"),
        "{images}"
    );
    assert!(capture.percent(&["[truncated]"], &[]) < 3.0, "{}", capture.listing(&[]));
}

#[test]
fn a_stack_deeper_than_the_copy_keeps_its_leaf_and_is_marked_and_counted() {
    let scratch = Scratch::new();
    let program = scratch.lifecycle();
    scratch.record(&[], &program, &["deep", "50"]).assert_whole(&["main", "descend"]);
    let capture = scratch.record(&[], &program, &["deep", "500"]);
    assert!(capture.percent(&["[truncated]", "descend"], &[]) > 90.0);
    assert!(capture.count("truncated_stacks") * 10 > capture.count("samples") * 9);
    let script =
        Command::new("perf").args(["script", "-F", "ip,dso", "-i"]).arg(&capture.path).ok().out;
    assert_eq!(script.matches("[truncated]").count() as u64, capture.count("truncated_stacks"));
}

#[test]
fn kernel_frames_continue_the_user_stack() {
    let symbols = std::fs::read_to_string("/proc/kallsyms").unwrap_or_default();
    skip_unless!(is_root() && symbols.contains("ffff"), "the kernel's symbols");
    let capture = Scratch::new().record(
        &[],
        Path::new("dd"),
        &["if=/dev/urandom", "of=/dev/null", "bs=1M", "count=100"],
    );
    assert!(capture.percent(&["vfs_read"], &[]) > 50.0, "{}", capture.listing(&[]));
    assert!(capture.percent(&["[truncated]", "vfs_read"], &["vfs_read"]) < 3.0);
}
