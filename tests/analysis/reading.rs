//! `info`, `report` and folded stacks, on files with known answers and on other recorders' own.

use std::path::Path;
use std::process::Output;

use serde_json::{json, Value};

use crate::desk::*;
use crate::handmade::{Handmade, FUNCTION_BYTES, USER};

#[test]
fn shares_are_weighted_by_period_and_count_recursion_once() {
    let desk = Desk::with("a", &capture());
    let report = desk.json("report a");
    assert_eq!(
        shares(&report, "symbol"),
        [
            "ui::draw(int) 60 60",
            "schedule 25 25",
            "libz.so[+1234] 15 15",
            "main 0 85",
            "[truncated] 0 15"
        ]
    );
    assert_eq!(report["rows"][0]["image"], "/bin/app");
    assert_eq!(
        [&report["samples"], &report["lost_samples"], &report["truncated_stacks"]],
        [4, 12, 1]
    );
    let by = |key: &str| shares(&desk.json(&format!("report a --sort {key}")), key);
    assert_eq!(by("image")[..2], ["/bin/app 60 85", "[kernel.kallsyms] 25 25"]);
    assert_eq!(by("thread"), ["app 85 85", "worker 15 15"]);
    assert_eq!(by("process"), ["app 100 100"]);
}

#[test]
fn folded_stacks_begin_at_the_thread_and_add_up_across_files() {
    let desk = Desk::with("a", &capture());
    let expected = "app;main;schedule 50\napp;main;ui::draw(int);ui::draw(int) 120\n\
                    worker;[truncated];libz.so[+1234] 30\n";
    assert_eq!(desk.text("export --format folded a a"), expected);
    assert_eq!(desk.text("export --format folded a a -o out"), "");
    assert_eq!(std::fs::read_to_string(desk.0.path().join("out")).unwrap(), expected);
    assert!(desk.error("export --format folded a -o ./a").contains("is not replaced"));
    assert_eq!(desk.json("info a")["samples"], 4);
}

#[test]
fn a_text_report_states_its_losses_first_and_keeps_to_twenty_rows() {
    let mut file = capture();
    for offset in 0..30 {
        file.sample(0, WORKER, 1, &[USER, LIBRARY + offset]);
    }
    let desk = Desk::with("a", &file);
    let top = "34 samples of cpu-clock, 12 (26.1%) lost, 1 (2.9%) with truncated stacks\n\
               Note: lend mappings\n";
    assert!(desk.text("report a").starts_with(top), "{}", desk.text("report a"));
    let rows = |arguments| desk.text(arguments).lines().filter(|it| it.contains("%  ")).count();
    assert_eq!(
        [rows("report a"), rows("report a --limit 3"), rows("report a --limit 0")],
        [20, 3, 35]
    );
    assert_eq!(shares(&desk.json("report a"), "symbol").len(), 35);
}

#[test]
fn info_shows_the_manifest_or_what_it_can() {
    let desk = Desk::with("a", &capture());
    let expected = json!({
        "samples": 4, "lost_samples": 12, "truncated_stacks": 1, "event": "cpu-clock",
        "stop_reason": "duration", "trigger": "request", "empty_reason": null,
        "notes": ["lend mappings"], "truncations": [{"cause": "no_mapping", "stacks": 1}],
    });
    let info = desk.json("info a");
    for (key, value) in expected.as_object().unwrap() {
        assert_eq!(info.get(key), Some(value), "{key}");
    }
    assert_eq!([&info["gaps"][0]["cpu"], &info["settings"]["frequency_hz"]], [3, 997]);
    assert_eq!(info["cost"]["cpu_ns"], 2_500_000);
    let text = desk.text("info a").split_whitespace().collect::<Vec<_>>().join(" ");
    for part in ["stop reason duration", "ring 4.0 MB", "cpu 2.500 ms", "cause ring_full, cpu 3"] {
        assert!(text.contains(part), "{part} in {text}");
    }

    desk.put("foreign", &app(&["cpu-clock"]).lost(5).lost(2).bytes());
    let info = desk.json("info foreign");
    assert_eq!([&info["lost_samples"], &info["stop_reason"]], [&json!(7), &Value::Null]);
}

#[test]
fn an_empty_capture_says_why() {
    let desk = Desk::with("a", app(&["cpu-clock"]).manifest(r#"empty_reason: "it slept""#));
    assert!(desk.text("report a").contains("No samples: it slept"));
    assert_eq!(desk.json("report a")["rows"], json!([]));
    assert_eq!(desk.json("info a")["empty_reason"], "it slept");
    let export = desk.run("export --format folded a");
    assert!(
        export.status.success() && String::from_utf8_lossy(&export.stderr).contains("it slept")
    );
}

#[test]
fn a_later_mapping_replaces_an_earlier_one_and_a_child_keeps_its_own() {
    let mut file = app(&["cpu-clock"]);
    file.elf_symbols(b"/lib/new.so", &[b"reloaded"]).sample(0, UI_THREAD, 1, &[USER, MAIN]);
    file.fork(10, 20).map(10, APP, FUNCTION_BYTES, b"/lib/new.so");
    file.sample(0, UI_THREAD, 2, &[USER, MAIN, DRAW]).sample(0, (20, 20), 4, &[USER, MAIN]);
    file.sample(0, (30, 30), 8, &[USER, MAIN]);
    assert_eq!(
        Desk::with("a", &file).text("export --format folded a"),
        "[unknown];[unknown] 8\napp;main 5\napp;ui::draw(int);reloaded 2\n"
    );
}

#[test]
fn events_are_never_mixed() {
    let mut file = app(&["cpu-cycles", "page-faults:u"]);
    file.sample(0, UI_THREAD, 9, &[USER, MAIN]).sample(1, WORKER, 2, &[USER, MAIN]);
    let desk = Desk::with("a", &file);
    desk.put("b", &capture().bytes());
    assert_eq!(desk.text("export --format folded a"), "app;main 9\n");
    assert_eq!(desk.text("export --format folded a --event page-faults"), "worker;main 2\n");
    assert!(desk.error("report a --event nope").contains("it has cpu-cycles, page-faults:u"));
    let mixed = desk.json("report a b");
    assert_eq!(mixed["weight"], 9);
    assert!(mixed["skipped_files"][0]["error"].to_string().contains("b has no event cpu-cycles"));
}

#[test]
fn simpleperfs_off_cpu_samples_last_until_their_threads_next() {
    let mut file = app(&["cpu-clock", "sched:sched_switch"]);
    file.metadata("trace_offcpu", "true").sample(0, UI_THREAD, 3, &[USER, DRAW]);
    file.sample(1, UI_THREAD, 1, &[USER, MAIN]).sample(0, WORKER, 90, &[USER, DRAW]);
    file.sample(0, UI_THREAD, 3, &[USER, DRAW]);
    let desk = Desk::with("a", &file);
    assert_eq!(desk.text("export --format folded a"), "app;main 91\napp;ui::draw(int) 3\n");
    assert!(desk.text("report a").contains("time off a CPU counts too"));
    desk.put("running", &capture().bytes());
    assert_eq!(desk.json("report running a")["weight"], 100);
    assert!(desk.error("diff running a").contains("only one side"));
}

#[test]
fn a_range_keeps_only_its_part_of_simpleperfs_sleep() {
    let mut file = app(&["cpu-clock", "sched:sched_switch"]);
    file.metadata("trace_offcpu", "true").sample(1, UI_THREAD, 1000, &[USER, MAIN]);
    file.sample(0, WORKER, 2000, &[USER, DRAW]).sample(0, WORKER, 6000, &[USER, DRAW]);
    file.sample(0, UI_THREAD, 1000, &[USER, DRAW]);
    let desk = Desk::with("a", &file);
    let folded = |range| desk.text(&format!("export --format folded a {range}"));
    assert_eq!(folded("--from 0 --to 1us"), "app;main 1000\n");
    assert_eq!(folded("--from 2us --to 4us"), "app;main 2000\nworker;ui::draw(int) 1000\n");
}

#[test]
fn a_sleep_counts_from_the_start_of_the_recording_or_of_its_stall() {
    const MS: u64 = 1_000_000;
    let of = |trigger: &str| {
        let mut file = app(&["cpu-clock", "asleep"]);
        file.at(5000 * MS).sample(1, UI_THREAD, 900 * MS, &[USER, MAIN]);
        file.sample(0, UI_THREAD, MS, &[USER, DRAW]);
        file.manifest(&format!(
            "start {{ monotonic_ns: 4800000000 }} duration_ns: 1200000000 {trigger}"
        ));
        Desk::with("a", &file)
    };
    assert_eq!(of("").json("report a -e wall-clock")["weight"], 201 * MS);
    assert_eq!(of("").json("report a -e asleep")["weight"], 200 * MS);
    let stall =
        r#"triggers { kind: "anr" pid: 10 ended_monotonic_ns: 5000000000 lasted_ns: 600000000 }"#;
    assert_eq!(of(stall).json("report a -e asleep")["weight"], 600 * MS);
}

#[test]
fn hostile_names_stay_text() {
    let name = b"a;b\n\x1b[2J\xff";
    let mut file = Handmade::new(&["cpu-clock"]);
    file.elf_symbols(name, &[name]).name(10, 10, name).map(10, APP, 0x1000, name);
    file.sample(0, UI_THREAD, 7, &[USER, MAIN]).manifest(r#"tag: "\033[2J" notes: "\033[2J""#);
    let desk = Desk::with("a", &file);
    let shown = "a;b\\n\\u{1b}[2J\u{fffd}";
    for key in ["symbol", "image", "thread", "process"] {
        let text = desk.text(&format!("report a --sort {key}"));
        assert!(text.ends_with(&format!("{shown}\n")) && !text.contains('\x1b'), "{text}");
        let report = desk.json(&format!("report a --sort {key}"));
        assert_eq!(report["rows"][0][key], *String::from_utf8_lossy(name));
    }
    assert_eq!(desk.text("info a").matches("\\u{1b}[2J").count(), 2);
    assert_eq!(
        desk.text("export --format folded a"),
        format!("{0};{0} 7\n", shown.replace(';', ":"))
    );
}

#[test]
fn a_bad_file_gets_one_clear_error() {
    let desk = Desk::new();
    let whole = capture().bytes();
    for length in (8..whole.len()).step_by(37).chain([whole.len() - 1]) {
        desk.put("cut", &whole[..length]);
        assert!(desk.error("report cut").contains("cut is cut short"), "{length} bytes");
    }
    desk.put("empty", b"");
    desk.put("text", &[b'x'; 500]);
    desk.put("newer", &capture().manifest("format_version: 2").bytes());
    for (file, cause) in [
        ("empty", "not a perf.data"),
        ("text", "not a perf.data"),
        ("newer", "use a newer profiler"),
        ("absent", "cannot read absent"),
        ("/dev/null", "not a regular file"),
    ] {
        for verb in ["info", "report", "export --format folded"] {
            assert!(desk.error(&format!("{verb} {file}")).contains(cause), "{verb} {file}");
        }
    }
}

#[test]
fn no_damaged_word_crashes_the_reader() {
    let desk = Desk::new();
    let whole = capture().bytes();
    let mut refusals = 0;
    for at in (0..whole.len() - 4).step_by(4) {
        for byte in [0, 0xff] {
            let mut damaged = whole.clone();
            damaged[at..at + 4].fill(byte);
            desk.put("a", &damaged);
            let Output { status, stderr, .. } = desk.run("report a");
            let stderr = String::from_utf8_lossy(&stderr);
            assert!(status.code().is_some() && !stderr.contains("panicked"), "at {at}: {stderr}");
            refusals += usize::from(!status.success());
        }
    }
    assert!(refusals > 50, "{refusals}");
}

#[test]
fn a_closed_pipe_is_a_quiet_success() {
    let desk = Desk::with("a", &capture());
    for arguments in ["info a", "report a --json", "report a"] {
        let (reader, writer) = nix::unistd::pipe2(nix::fcntl::OFlag::O_CLOEXEC).unwrap();
        drop(reader);
        let mut command = desk.command(env!("CARGO_BIN_EXE_profiler"), arguments);
        let output = command.stdout(writer).output().unwrap();
        assert!(output.status.success() && output.stderr.is_empty(), "{output:?}");
    }
}

#[test]
fn perfs_recording_reads_as_perf_reads_it_until_the_binary_changes() {
    let desk = Desk::new();
    desk.put("split.c", include_bytes!("../../examples/workload/split.c"));
    let succeeds = |program, arguments: &str| {
        desk.command(program, arguments).output().is_ok_and(|output| output.status.success())
    };
    let flags = "-fno-omit-frame-pointer -pthread -Wl,--build-id split.c -o split";
    assert!(succeeds("cc", &format!("-O0 {flags}")));
    if !succeeds("perf", "record --no-bpf-event -N -g -e cpu-clock:u -o a ./split 0.5 2") {
        return skip("perf is not installed, or may not record");
    }
    let script = desk.command("perf", "script -i a -G -F ip,sym").output().unwrap().stdout;
    let leaves = String::from_utf8(script).unwrap();
    let report = desk.json("report a");
    assert_eq!(report["samples"], leaves.lines().count());
    for (row, name) in ["burn_60", "burn_25", "burn_15"].into_iter().enumerate() {
        assert_eq!(report["rows"][row]["symbol"], name);
        assert_eq!(report["rows"][row]["self_samples"], leaves.matches(name).count());
    }
    assert!(desk.text("export --format folded a").contains(";main;work;one_round;burn_60 "));

    assert!(succeeds("cc", &format!("-O1 {flags}")));
    let report = desk.text("report a");
    assert!(report.contains("split[+") && !report.contains("burn_"), "{report}");
    assert!(report.contains("build id on disk differs"), "{report}");
}

/// The folder holds recordings from simpleperf's test data, and an `expected.tsv` of simpleperf's
/// own top rows: file, event, samples, self_percent, symbol.
#[test]
fn recordings_from_phones_give_simpleperfs_shares() {
    let Some(folder) = std::env::var_os("PROFILERD_RECORDINGS") else {
        return skip("PROFILERD_RECORDINGS names no folder of recordings from phones");
    };
    let folder = Path::new(&folder);
    let desk = Desk::new();
    let expected = std::fs::read_to_string(folder.join("expected.tsv")).unwrap();
    assert!(expected.lines().count() > 1);
    for line in expected.lines().skip(1) {
        let [file, event, samples, percent, symbol] = Vec::from_iter(line.split('\t'))[..] else {
            panic!("{line}");
        };
        desk.put("a", &std::fs::read(folder.join(file)).unwrap());
        let report = desk.json(&format!("report a --event {event}"));
        assert_eq!(report["samples"].to_string(), samples, "{line}");
        let row = report["rows"].as_array().unwrap().iter().find(|row| row["symbol"] == symbol);
        assert_eq!(format!("{:.2}", row.expect(line)["self_percent"].as_f64().unwrap()), percent);
    }
}
