//! Keys, trees, gprof's tables, filters, CSV, and merging many files.

use crate::desk::*;
use crate::handmade::{Handmade, USER};

#[test]
fn several_keys_make_one_row() {
    let desk = Desk::with("a", &capture());
    let rows = &desk.json("report a --sort thread-name,image")["rows"];
    assert_eq!(
        cells(rows, &["thread", "image", "self_percent", "total_percent", "tid"])[..3],
        [
            "app /bin/app 60.0 85.0 null",
            "app [kernel.kallsyms] 25.0 25.0 null",
            "worker /lib/libz.so 15.0 15.0 null"
        ]
    );
    assert_eq!(
        desk.text("report a --sort comm,dso"),
        desk.text("report a --sort thread-name,image")
    );
}

#[test]
fn trees_run_from_the_roots_or_from_the_leaves_or_from_a_chosen_function() {
    let desk = Desk::with("a", &capture());
    let keys = ["depth", "parent", "symbol", "total_percent", "self_percent"];
    let tree = |flags: &str| cells(&desk.json(&format!("report a --tree {flags}"))["rows"], &keys);
    assert_eq!(
        tree("callees"),
        [
            "0 null main 85.0 0.0",
            "1 0 ui::draw(int) 60.0 0.0",
            "2 1 ui::draw(int) 60.0 60.0",
            "1 0 schedule 25.0 25.0",
            "0 null [truncated] 15.0 0.0",
            "1 4 libz.so[+1234] 15.0 15.0"
        ]
    );
    assert_eq!(
        tree("callers --min-percent 20"),
        [
            "0 null ui::draw(int) 60.0 60.0",
            "1 0 ui::draw(int) 60.0 0.0",
            "2 1 main 60.0 0.0",
            "0 null schedule 25.0 25.0",
            "1 3 main 25.0 0.0"
        ]
    );
    assert_eq!(tree("callers --through main"), ["0 null main 100.0 0.0"]);
    assert_eq!(tree("callees --through ui::draw")[0], "0 null ui::draw(int) 100.0 0.0");
    assert!(desk.text("report a --tree callees --limit 2").contains("\n4 more not shown"));
}

#[test]
fn a_tree_of_thousands_of_frames_is_whole() {
    let mut file = app(&["cpu-clock"]);
    file.sample(0, UI_THREAD, 1, &[&[USER][..], &[DRAW; 8000]].concat());
    let desk = Desk::with("a", &file);
    assert_eq!(desk.json("report a --tree callees")["rows"][7999]["self_percent"], 100.0);
    assert!(desk.text("report a --tree callers").lines().all(|line| line.len() < 150));
}

#[test]
fn gprofs_tables_give_each_caller_its_measured_share() {
    let desk = Desk::with("a", &capture());
    let flat = &desk.json("report a --gprof flat --limit 3")["rows"];
    assert_eq!(
        cells(flat, &["symbol", "self_weight", "cumulative_weight"]),
        ["ui::draw(int) 60 60", "schedule 25 85", "libz.so[+1234] 15 100"]
    );
    let graph = &desk.json("report a --gprof graph --limit 2")["rows"];
    assert_eq!(
        cells(graph, &["entry", "relation", "symbol", "self_weight", "children_weight"]),
        [
            "1 self main 0 85",
            "1 callee ui::draw(int) 0 60",
            "1 callee schedule 25 0",
            "2 caller main 0 60",
            "2 caller ui::draw(int) 60 0",
            "2 self ui::draw(int) 60 0",
            "2 callee ui::draw(int) 60 0",
        ]
    );
}

#[test]
fn filters_choose_samples_and_say_how_many_they_left_out() {
    let mut file = capture();
    file.name(20, 20, b"ndroid.systemui").sample(0, (20, 20), 200, &[USER, MAIN]);
    let desk = Desk::with("a", &file);
    for (filters, weight) in [
        ("--process app", 100),
        ("-p 20", 200),
        ("--pids 10,20", 300),
        ("--process com.android.systemui", 200),
        ("--thread work*", 15),
        ("--thread 10 --thread worker", 100),
        ("--image app", 60),
        ("--image /lib/*", 15),
        ("--symbol ui::draw", 60),
        ("--symbol _ZN2ui4drawEi", 60),
        ("--symbol main", 0),
        ("--through main", 85),
        ("--through main --image [kernel*", 25),
    ] {
        assert_eq!(desk.json(&format!("report a {filters}"))["weight"], weight, "{filters}");
    }
    let text = desk.text("report a --thread worker");
    assert!(text.contains("1 (100.0%) with truncated stacks; filters left out 4\n"), "{text}");
    assert!(desk.text("report a --symbol draw").contains("none of the 5 passes the filters"));
}

/// A sample each 0.1 s from 1 s on, and a stall from 1.45 s to 1.75 s that a long sleep runs into.
fn stalled() -> Handmade {
    const TENTH: u64 = 100_000_000;
    let mut file = app(&["cpu-clock", "asleep"]);
    file.manifest(
        "start { monotonic_ns: 900000000 }
         triggers { kind: 'jank' lasted_ns: 300000000 ended_monotonic_ns: 1750000000 }",
    );
    for tenths in 10..20 {
        file.at(tenths * TENTH).sample(0, UI_THREAD, 1, &[USER, MAIN]);
    }
    file.at(20 * TENTH).sample(1, WORKER, 3 * TENTH, &[USER, MAIN]);
    file
}

#[test]
fn times_count_from_the_start_or_the_trigger_and_cut_a_sleep() {
    let desk = Desk::with("a", &stalled());
    desk.put("plain", &split_among(&[10]).bytes());
    for (arguments, weight) in [
        ("a --from 0.55", 5),
        ("a --from 0.15 --to 350ms", 2),
        ("a --from trigger", 2),
        ("a --from trigger-100ms --to trigger+0.1s", 2),
        ("a --during-stall", 3),
        ("a --during-stall --event asleep", 50_000_000),
        ("a --from trigger --event asleep", 250_000_000),
        ("a --during-stall --event wall-clock", 50_000_003),
        ("plain --to 2.5ms", 3_000_000),
    ] {
        assert_eq!(desk.json(&format!("report {arguments}"))["weight"], weight, "{arguments}");
    }
    assert!(desk.error("report plain --from trigger-1s").contains("plain has no trigger"));
    assert!(desk.text("report a").contains("also: asleep, wall-clock\n"));
    assert!(desk.error("report plain -e wall-clock").contains("record with --off-cpu"));
    assert!(desk.error("report a --from 2 --to 1").contains("--from is after --to"));
}

#[test]
fn csv_holds_the_json_rows_and_no_formula() {
    let names: [&[u8]; 4] = [b"=1+1", b"a,\"b\"\n\x1b[2J\xff", b" @SUM(1)", b"-2"];
    let mut file = Handmade::new(&["cpu-clock"]);
    file.elf_symbols(b"+x", &names).name(10, 10, b"=cmd").map(10, APP, 0x1000, b"+x").lost(3);
    for (index, period) in (0..).zip([40, 30, 20, 10]) {
        file.sample(0, UI_THREAD, period, &[USER, MAIN + index * 0x100]);
    }
    let desk = Desk::with("a", &file);
    let output = desk.run("report a --sort thread-name,symbol --csv");
    assert_eq!(
        String::from_utf8(output.stdout).unwrap(),
        "self_percent,total_percent,self_samples,total_samples,thread,image,build_id,inlined,symbol\n\
         40.0,40.0,1,1,'=cmd,'+x,,false,'=1+1\n\
         30.0,30.0,1,1,'=cmd,'+x,,false,\"a,\"\"b\"\"\\n\\u{1b}[2J\u{fffd}\"\n\
         20.0,20.0,1,1,'=cmd,'+x,,false,' @SUM(1)\n\
         10.0,10.0,1,1,'=cmd,'+x,,false,'-2\n"
    );
    assert!(String::from_utf8_lossy(&output.stderr).contains("3 (42.9%) lost"));
    for view in ["--tree callers", "--gprof flat", "--gprof graph"] {
        let text = desk.text(&format!("report a {view}"));
        assert!(text.contains("\\n\\u{1b}[2J") && !text.contains('\x1b'), "{text}");
    }
}

#[test]
fn a_folder_merges_by_build_id_and_its_bad_files_are_named_and_skipped() {
    let installed = |path: &[u8], build: u8, period| {
        let mut file = Handmade::new(&["cpu-clock"]);
        file.elf_symbols(path, &[b"decode"]).build_id(path, [build; 20]).map(10, APP, 0x1000, path);
        file.lost(1).sample(0, UI_THREAD, period, &[USER, MAIN]).bytes()
    };
    let desk = Desk::new();
    // More than are read at once.
    for device in 0..60 {
        let path = format!("/data/app/{device:02}/libjpeg.so");
        desk.put(&format!("fleet/{device:02}/capture"), &installed(path.as_bytes(), 0xaa, 1));
    }
    desk.put("fleet/update.data", &installed(b"/data/app/00/libjpeg.so", 0xbb, 40));
    desk.put("fleet/cut.data", &capture().bytes()[..300]);
    desk.put("fleet/00/empty.data", b"");
    desk.put("fleet/notes.txt", b"not a capture, and not named as one");
    for (link, target) in [("zlatest.data", "update.data"), ("loop", "."), ("README", "gone")] {
        std::os::unix::fs::symlink(target, desk.path("fleet").join(link)).unwrap();
    }

    let report = desk.json("report fleet");
    assert_eq!(
        cells(&report["rows"], &["image", "build_id", "self_percent"]),
        [
            format!("/data/app/00/libjpeg.so {} 60.0", "aa".repeat(20)),
            format!("/data/app/00/libjpeg.so {} 40.0", "bb".repeat(20))
        ]
    );
    assert_eq!([&report["files"], &report["lost_samples"]], [61, 61]);
    assert_eq!(
        cells(&report["skipped_files"], &["file"]),
        ["fleet/00/empty.data", "fleet/cut.data"]
    );
    let output = desk.run("report fleet");
    let [text, warnings] = [output.stdout, output.stderr].map(|it| String::from_utf8(it).unwrap());
    assert!(text.contains("from 61 of 63 files") && text.contains("libjpeg.so@bbbbbbbb"), "{text}");
    assert!(warnings.contains("skipped: fleet/cut.data is cut short"), "{warnings}");

    assert!(desk.error("report fleet/cut.data fleet/notes.txt").contains("none of the 2 files"));
    assert!(desk
        .error("export --format folded fleet -o fleet/update.data")
        .contains("is not replaced"));
    desk.put("papers/notes.txt", b"");
    assert!(desk.error("report papers").contains("papers holds no captures"));
}

#[test]
fn explain_skips_what_it_cannot_explain() {
    let desk = Desk::with("fleet/1.data", &stalled());
    desk.put("fleet/2.data", &split_among(&[1]).bytes());
    assert_eq!(cells(&desk.json("explain fleet")["captures"], &["file"]), ["fleet/1.data"]);
    assert!(desk.error("explain fleet/2.data").contains("not recorded by profilerd"));
}

#[test]
fn bash_completes_verbs_flags_and_values() {
    let desk = Desk::new();
    let ask = r#"
        COMP_WORDS=(profiler "$@") COMP_CWORD=$#
        _profiler profiler "${COMP_WORDS[-1]}" "${COMP_WORDS[-2]}"
        echo "${COMPREPLY[@]}""#;
    desk.put("complete", (desk.text("completions bash") + ask).as_bytes());
    for (typed, offered) in
        [("anno", "annotate"), ("diff --thres", "--threshold"), ("export --format pp", "pprof")]
    {
        assert_eq!(desk.tool("bash", &format!("complete {typed}")).trim(), offered);
    }
}

#[test]
fn every_command_offered_for_another_profilers_habit_is_understood() {
    let desk = Desk::new();
    let page = include_str!("../../docs/habits.md");
    let spans = page.split('`').skip(1).step_by(2).filter(|it| !it.contains('|'));
    let commands: Vec<_> = spans.filter_map(|span| span.strip_prefix("profiler ")).collect();
    assert!(commands.len() > 40);
    for command in commands {
        // Help comes only once all that is before it has been accepted, and runs nothing.
        desk.text(&format!("{} --help", command.replace(" -- COMMAND", "").replace("PID", "1")));
    }
    assert!(!desk.run("report FILE --tree sideways --help").status.success());
}

#[test]
fn an_older_file_outlives_a_forgotten_name_and_a_failed_write() {
    let desk = Desk::with("1.data", &capture());
    desk.put("perf.data", &capture().bytes());
    desk.put("program", b"\x7fELF and so on");
    desk.put("page.html", b"older");
    for arguments in [
        "html -o 1.data perf.data",
        "export --format gmon -o program",
        "diff perf.data perf.data --svg 1.data",
    ] {
        assert!(desk.error(arguments).contains("is not replaced"), "{arguments}");
    }
    let limited = "ulimit -f 1; trap '' XFSZ; exec \"$0\" html -o page.html";
    let output =
        desk.command("sh", "-c").args([limited, env!("CARGO_BIN_EXE_profiler")]).output().unwrap();
    assert!(String::from_utf8_lossy(&output.stderr).contains("cannot write"), "{output:?}");
    assert_eq!(std::fs::read(desk.path("page.html")).unwrap(), b"older");
    assert_eq!(desk.path("").read_dir().unwrap().count(), 4);
    assert_eq!(
        desk.text("export --format folded -o -"),
        desk.text("export --format folded 1.data")
    );
}
