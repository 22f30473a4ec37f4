//! The kinds of file that perf writes.

use std::io::Write;
use std::process::Stdio;

use crate::desk::*;
use crate::handmade::{Handmade, USER};
use crate::symbols::assert_split;

fn with_split(flags: &str) -> Desk {
    let desk = Desk::new();
    desk.put("split.c", include_bytes!("../../examples/workload/split.c"));
    desk.tool("cc", &format!("{flags} -pthread -Wl,--build-id split.c -o split"));
    desk
}

fn perfs_count(desk: &Desk, file: &str) -> usize {
    desk.tool("perf", &format!("script -i {file} -G -F event")).lines().count()
}

#[test]
fn compressed_piped_and_threaded_recordings_have_perfs_samples() {
    let desk = with_split("-O0 -fno-omit-frame-pointer");
    for (file, flags) in [
        ("packed", "-z"),
        ("folder", "--threads"),
        ("both", "--threads -z"),
        ("-", "-g"),
        ("-", "-z"),
    ] {
        let arguments = format!("{flags} -m 8 -g -e cpu-clock:u -o {file} sh run.sh");
        desk.put("run.sh", b"./split 0.3 2 >/dev/null\n");
        let Some(output) = desk.perf_record(&arguments) else { return };
        let file = if file == "-" { "piped" } else { file };
        if file == "piped" {
            desk.put(file, &output.stdout);
        }
        assert_eq!(
            desk.json(&format!("info {file}"))["samples"],
            perfs_count(&desk, file),
            "{arguments}"
        );
        desk.folded(file).assert_whole_with(";work;one_round;burn_");
    }
    assert_eq!(desk.folded("folder/data").0, desk.folded("folder").0);
    std::fs::remove_file(desk.path("folder/data.0")).unwrap();
    assert!(desk.error("report folder/data").contains("name the whole folder"));

    let from_input = |bytes: &[u8]| {
        let mut reader = desk.command(env!("CARGO_BIN_EXE_profiler"), "export --format folded -");
        let mut reader = reader
            .stdin(Stdio::piped())
            .stdout(Stdio::piped())
            .stderr(Stdio::piped())
            .spawn()
            .unwrap();
        reader.stdin.take().unwrap().write_all(bytes).unwrap();
        let output = reader.wait_with_output().unwrap();
        String::from_utf8(if output.status.success() { output.stdout } else { output.stderr })
            .unwrap()
    };
    let piped = std::fs::read(desk.path("piped")).unwrap();
    assert_eq!(from_input(&piped), desk.folded("piped").0);
    assert!(from_input(&piped[..piped.len() - 3]).contains("is cut short"));
    assert!(from_input(b"hello, world").contains("not a perf.data"));
}

#[test]
fn in_leader_sampling_each_event_of_the_group_has_perfs_total() {
    let desk = Desk::new();
    let workload = "dd if=/dev/zero of=/dev/null bs=40M count=4 conv=ucase";
    if desk.perf_record(&format!("-e {{cpu-clock,page-faults}}:S -o a {workload}")).is_none() {
        return;
    }
    let script = desk.tool("perf", "script -i a -F event,period");
    for event in ["cpu-clock", "page-faults"] {
        let lines = script.lines().filter(|line| line.contains(event));
        let periods: Vec<u64> =
            lines.map(|line| line.split_whitespace().next().unwrap().parse().unwrap()).collect();
        let report = desk.json(&format!("report a -e {event}"));
        assert!(!periods.is_empty());
        assert_eq!(
            [&report["samples"], &report["weight"]],
            [periods.len() as u64, periods.iter().sum()]
        );
    }
}

#[test]
fn a_hybrid_cpus_events_add_up_and_an_empty_one_is_never_the_default() {
    let events = ["dummy:HG", "cpu_atom/cycles/P", "cpu_core/cycles/P", "cpu_core/slots:u/"];
    let mut file = Handmade::of_perf(&events);
    for (event, period) in [(3, 100), (1, 2), (2, 30)] {
        file.sample(event, UI_THREAD, period, &[USER, MAIN]);
    }
    let desk = Desk::with("a", &file);
    let weight =
        |arguments: &str| desk.json(&format!("report {arguments}"))["weight"].as_u64().unwrap();
    let asked = [
        "a",
        "a a",
        "a -e cycles",
        "a -e cpu_core/cycles/",
        "a -e cpu_atom/cycles/P",
        "a -e slots",
    ];
    assert_eq!(asked.map(weight), [32, 64, 32, 30, 2, 100]);
    assert_eq!(desk.json("report a")["event"], "cycles:P");
}

#[test]
fn perf_3s_table_of_event_types_names_the_events() {
    let mut file = Handmade::of_perf(&["x"]).sample(0, UI_THREAD, 5, &[USER, MAIN]).bytes();
    // Its first magic, and no features.
    file[..8].copy_from_slice(b"PERFFILE");
    file[72..104].fill(0);
    let table = [file.len() as u64, 72].map(u64::to_le_bytes).concat();
    file[56..72].copy_from_slice(&table);
    file.extend([&[0; 8][..], b"old-name", &[0; 56]].concat());
    let desk = Desk::new();
    desk.put("a", &file);
    assert_eq!(cells(&desk.json("info a")["events"], &["name", "samples"]), ["old-name 1"]);
}

#[test]
fn a_sample_that_is_stored_before_its_mapping_still_finds_it() {
    let mut file = Handmade::of_perf(&["cpu-clock"]);
    file.at(20).sample(0, UI_THREAD, 1, &[USER, MAIN]).record(68, 0, &[]);
    file.at(10).name(10, 10, b"app").map(10, APP, 0x1000, b"/gone/app");
    assert_eq!(Desk::with("a", &file).folded("a").0, "app;app[+1008] 1\n");
}

#[test]
fn records_that_unpack_past_the_limit_are_refused() {
    // A zstd frame of blocks that each repeat the byte 8 for 128 KB: records of no known type.
    let block = [0x02, 0x00, 0x10, 8];
    let frame = [&b"\x28\xb5\x2f\xfd\x00\x58"[..], &block.repeat(15_000)].concat();
    let mut file = Handmade::of_perf(&["cpu-clock"]);
    let desk = Desk::with("a", file.record(81, 0, &frame));
    assert!(desk.error("report a").contains("unpacks to over 2000 times its size"));
}

#[test]
fn a_dwarf_recording_gives_the_known_split_with_whole_stacks() {
    let desk = with_split("-O2 -fomit-frame-pointer");
    // A busy machine gives the workload less of each second.
    for seconds in [1, 4, 16] {
        if desk
            .perf_record(&format!(
                "--call-graph dwarf,4096 -m 1024 -F 3000 -e cpu-clock -o a ./split {seconds}"
            ))
            .is_none()
        {
            return;
        }
        if perfs_count(&desk, "a") > 1500 {
            break;
        }
    }
    let stacks = desk.folded("a");
    stacks.assert_whole_with(";main;work;one_round;burn_");
    assert_split("dwarf", |name| stacks.share(|stack| stack.contains(name)));

    std::fs::rename(desk.path("split"), desk.path("kept")).unwrap();
    let report = desk.text("report a");
    assert!(report.contains("split, for want of unwind tables"), "{report}");
    assert!(report.contains("no file here has the recorded build id"), "{report}");
    desk.folded("a --symbols .").assert_whole_with(";main;work;one_round;burn_");

    desk.perf_record("--call-graph dwarf,64 -e cpu-clock:u -o a ./kept 0.1");
    assert!(desk.text("report a").contains("deeper than the recording's copy"));
}

#[test]
fn simpleperfs_copies_of_the_stack_are_unwound_too() {
    let Ok(simpleperf) = std::env::var("SIMPLEPERF") else {
        return skip("SIMPLEPERF names no simpleperf");
    };
    let desk = with_split("-O2 -fomit-frame-pointer");
    desk.tool(&simpleperf, "record -g --no-unwind -f 500 -e cpu-clock:u -o a ./split 0.5");
    desk.folded("a").assert_whole_with(";main;work;one_round;burn_");
}
