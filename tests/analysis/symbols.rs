//! Unstripped binaries, R8's mappings, and `annotate`.

use serde_json::Value;

use crate::desk::*;
use crate::handmade::{Handmade, USER};

/// `share` gives each function's percentage, as some reader shows it.
pub fn assert_split(reader: &str, share: impl Fn(&str) -> f64) {
    let shares = ["burn_60", "burn_25", "burn_15"].map(share);
    let is_near = shares.iter().zip([60.0, 25.0, 15.0]).all(|(it, known)| (it - known).abs() < 6.0);
    assert!(is_near, "{reader}: {shares:?}");
}

fn line_of(text: &str) -> usize {
    let mut lines = include_str!("../../examples/workload/split.c").lines();
    1 + lines.position(|line| line.contains(text)).unwrap()
}

fn sum(rows: &Value, key: &str) -> u64 {
    rows.as_array().unwrap().iter().map(|row| row[key].as_u64().unwrap()).sum()
}

#[test]
fn a_stripped_program_gets_names_inlined_frames_and_lines_from_its_own_build_only() {
    let desk = Desk::with_split();
    assert!(!desk.text("report a").contains("burn_"));
    assert!(desk.error("annotate a burn_60").contains("have no names; give --symbols"));
    std::fs::remove_file(desk.path("split")).unwrap();

    let rows = &desk.json("report a --symbols symbols")["rows"];
    assert_eq!(cells(rows, &["symbol", "inlined"])[0], "spin true");
    assert_split("total", |name| row(rows, "symbol", name)["total_percent"].as_f64().unwrap());
    let rows = &desk.json("report a --symbols symbols --no-inline")["rows"];
    assert_split("self", |name| row(rows, "symbol", name)["self_percent"].as_f64().unwrap());
    assert_eq!(
        desk.json("report a --symbols symbols --symbol burn_60")["samples"],
        row(rows, "symbol", "burn_60")["self_samples"]
    );
    assert!(desk.text("report a --symbols src").contains("holds no build that was sampled"));
    assert!(desk.error("report a --sort line").contains("give --symbols"));
    let folded = desk.text("export --format folded a --symbols symbols");
    assert!(folded.contains(";main;work;one_round;burn_25;spin "), "{folded}");
    let hottest = &desk.json("report a --symbols symbols --sort line")["rows"][0];
    assert_eq!(hottest["line"], line_of("while (steps--)"));

    let mut report = desk.command(env!("CARGO_BIN_EXE_profiler"), "report a");
    let by_default = report.env("ANDROID_PRODUCT_OUT", desk.0.path()).output().unwrap().stdout;
    assert_eq!(by_default, desk.text("report a --symbols symbols").as_bytes());

    // The code and its debug information, in two files with other names.
    desk.put("apart/.build-id/placeholder", b"");
    desk.tool("objcopy", "--only-keep-debug symbols/system/bin/split apart/.build-id/x.debug");
    desk.tool("strip", "symbols/system/bin/split -o apart/code");
    let listed = |folder: &str| {
        desk.json(&format!("annotate a burn_25 --symbols {folder}"))["functions"][0]["instructions"]
            .clone()
    };
    assert_eq!(listed("apart"), listed("symbols"));

    desk.tool("cc", "-O1 -g -pthread -Wl,--build-id src/split.c -o symbols/system/bin/split");
    let report = desk.text("report a --symbols symbols");
    assert!(
        report.contains("symbols/system/bin/split was not used") && !report.contains("burn_"),
        "{report}"
    );
    assert!(desk.error("report a --symbols nowhere").contains("cannot read nowhere"));
}

#[test]
fn annotate_puts_samples_on_the_loop_and_shares_on_the_calls() {
    let desk = Desk::with_split();
    let report = desk.json("report a --symbols symbols --no-inline");
    let listing = &desk.json("annotate a burn_60 --symbols symbols")["functions"][0];
    let samples = row(&report["rows"], "symbol", "burn_60")["self_samples"].as_u64().unwrap();
    assert_eq!(sum(&listing["instructions"], "self_samples"), samples);
    assert_eq!(sum(&listing["sources"][0]["lines"], "self_samples"), samples);

    let lines = listing["sources"][0]["lines"].as_array().unwrap();
    let hottest = lines.iter().max_by_key(|line| line["self_samples"].as_u64()).unwrap();
    assert!(hottest["text"].as_str().unwrap().contains("while (steps--)"), "{hottest}");
    assert_eq!(hottest["line"], line_of("while (steps--)"));
    assert_eq!(
        addresses(listing),
        objdumps_addresses(&desk, "objdump", "burn_60", "symbols/system/bin/split")
    );

    let caller = &desk.json("annotate a --symbols symbols one_round")["functions"][0];
    assert_split("calls", |name| {
        let mut instructions = caller["instructions"].as_array().unwrap().iter();
        let call =
            instructions.find(|it| it["text"].as_str().unwrap().ends_with(&format!("<{name}>")));
        call.unwrap()["total_percent"].as_f64().unwrap()
    });
    let holders = cells(&desk.json("annotate a spin --symbols symbols")["functions"], &["symbol"]);
    assert_eq!(holders[..3], ["burn_60", "burn_25", "burn_15"]);

    std::fs::rename(desk.path("src"), desk.path("moved")).unwrap();
    assert!(desk.text("annotate a burn_60 --symbols symbols").contains("give --source"));
    assert!(desk
        .text("annotate a burn_60 --symbols symbols --source moved")
        .contains("while (steps--)"));
    assert!(desk
        .error("annotate a BURN --symbols symbols")
        .contains("try burn_15 or burn_25 or burn_60"));
}

fn addresses(listing: &Value) -> Vec<u64> {
    let instructions = listing["instructions"].as_array().unwrap().iter();
    instructions.map(|it| it["address"].as_u64().unwrap()).collect()
}

fn objdumps_addresses(desk: &Desk, objdump: &str, function: &str, binary: &str) -> Vec<u64> {
    let text = desk.tool(objdump, &format!("--disassemble={function} --no-show-raw-insn {binary}"));
    let address = |line: &str| u64::from_str_radix(line.trim().split_once(":\t")?.0, 16).ok();
    text.lines().filter_map(address).collect()
}

#[test]
fn annotate_reads_arm64_on_any_host_and_refuses_another_build() {
    let desk = Desk::new();
    if !desk.has("aarch64-linux-gnu-gcc") {
        return;
    }
    desk.put("split.c", include_bytes!("../../examples/workload/split.c"));
    let build = |id: &str| {
        let flags = format!("-O2 -g -pthread -Wl,--build-id=0x{} split.c -o split", id.repeat(20));
        desk.tool("aarch64-linux-gnu-gcc", &flags);
    };
    build("ab");
    let known = objdumps_addresses(&desk, "aarch64-linux-gnu-objdump", "one_round", "split");
    let mut file = Handmade::new(&["cpu-clock"]);
    let path = b"/system/bin/split";
    file.stripped(path).build_id(path, [0xab; 20]).map(10, APP, 0x10_0000, path);
    file.sample(0, UI_THREAD, 3, &[USER, APP + known[2]]).sample(
        0,
        UI_THREAD,
        1,
        &[USER, APP + known[5]],
    );
    desk.put("a", &file.bytes());

    let listing = &desk.json("annotate a one_round --symbols .")["functions"][0];
    assert_eq!(addresses(listing), known);
    assert_eq!(
        cells(&listing["instructions"], &["self_percent"])[..6],
        ["0.0", "0.0", "75.0", "0.0", "0.0", "25.0"]
    );
    let callee = objdumps_addresses(&desk, "aarch64-linux-gnu-objdump", "burn_25", "split")[0];
    let texts = cells(&listing["instructions"], &["text"]);
    assert!(
        texts.contains(&format!("bl {callee:#x} <burn_25>")) && texts.contains(&"ret".into()),
        "{texts:?}"
    );

    build("cd");
    assert!(desk.error("annotate a one_round --symbols .").contains("./split was not used"));
    let unnamed = cells(&desk.json("report a")["rows"], &["symbol"]).remove(0);
    assert!(desk
        .error(&format!("annotate a {unnamed} --symbols ."))
        .contains("./split is another"));
}

#[test]
fn perfs_recording_is_named_from_a_folder_once_its_program_is_gone() {
    let desk = Desk::new();
    desk.put("split.c", include_bytes!("../../examples/workload/split.c"));
    desk.tool(
        "cc",
        "-O0 -g -fno-omit-frame-pointer -pthread -no-pie -Wl,--build-id split.c -o split",
    );
    let mut perf =
        desk.command("perf", "record --no-bpf-event -N -g -e cpu-clock:u -o a ./split 0.3");
    if !perf.output().is_ok_and(|output| output.status.success()) {
        return skip("perf is not installed, or may not record");
    }
    let in_place = desk.text("report a --image split");
    std::fs::rename(desk.path("split"), desk.path("kept")).unwrap();
    assert!(in_place.contains("burn_60") && !desk.text("report a").contains("burn_60"));
    assert_eq!(desk.text("report a --image split --symbols . --no-inline"), in_place);

    desk.put("apart/placeholder", b"");
    desk.tool("objcopy", "--only-keep-debug kept apart/split.debug");
    assert!(desk.text("report a --symbols apart").contains("put its stripped binary beside"));
    desk.tool("perf", "buildid-cache --add kept");
    assert_eq!(desk.text("report a --image split"), in_place);
}

#[test]
fn a_mapping_restores_java_names_and_no_others() {
    let mut file = Handmade::new(&["cpu-clock"]);
    file.elf_symbols(b"/app/base.apk", &[b"a.b.c", b"a.b.d"])
        .elf_symbols(b"/lib/c.so", &[b"a.b.c"]);
    file.name(10, 10, b"app").map(10, APP, 0x1000, b"/app/base.apk").map(
        10,
        LIBRARY,
        0x1000,
        b"/lib/c.so",
    );
    let desk = Desk::with("a", file.sample(0, UI_THREAD, 1, &[USER, LIBRARY, DRAW, MAIN]));
    desk.put(
        "mapping.txt",
        b"com.app.Feed -> a.b:\r\n    1:4:void bind(int):20:23 -> c\r\n    void draw() -> d\r\n",
    );
    desk.put("other.txt", b"com.app.Feed -> z.z:\n");
    assert_eq!(
        desk.text("export --format folded a --mapping mapping.txt"),
        "app;com.app.Feed.bind;com.app.Feed.draw;a.b.c 1\n"
    );
    assert_eq!(desk.json("report a --mapping mapping.txt --through *.draw")["samples"], 1);
    assert!(desk.text("report a --mapping other.txt").contains("changed no name"));
    desk.put("rival.txt", b"com.other.App -> a.b:\n");
    assert!(desk
        .error("report a --mapping mapping.txt --mapping rival.txt")
        .contains("both use the name a.b"));
    desk.put("notes", b"hello");
    assert!(desk.error("report a --mapping notes").contains("notes maps no class"));
}
