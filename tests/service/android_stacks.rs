//! Native code as Android packs it, and stacks that need more than one file's tables.

use crate::support::*;
use std::fs;
use std::path::{Path, PathBuf};
use std::process::Command;

pub const IS_X86_64: bool = cfg!(target_arch = "x86_64");
const BARE: &str = "tests/workloads/bare.c";

pub fn text(path: &Path) -> &str {
    path.to_str().unwrap()
}

pub fn shell(scratch: &Scratch, script: &str) -> String {
    Command::new("sh").args(["-ec", script]).current_dir(scratch.path("")).ok().out
}

/// Stores files on 16 KB boundaries, as zipalign does, and returns where they start.
pub fn archive(scratch: &Scratch, name: &str, entries: &[&str]) -> Vec<u64> {
    let mut end = 0;
    let mut starts = Vec::new();
    let mut script = format!("zip -q -0 -X {name}");
    for (number, entry) in entries.iter().enumerate() {
        let padding = format!("padding{number}");
        let headers_end = end + (60 + padding.len() + entry.len()) as u64;
        let start = headers_end.next_multiple_of(16 << 10);
        scratch.write(&padding, vec![0; (start - headers_end) as usize]);
        end = start + fs::metadata(scratch.path(entry)).unwrap().len();
        starts.push(start);
        script += &format!(" {padding} {entry}");
    }
    shell(scratch, &script);
    starts
}

/// The image of a function that was sampled.
pub fn image_of(capture: &Capture, symbol: &str) -> String {
    let report = profiler().args(["report", "--json"]).arg(&capture.path).ok().json();
    let row = report["rows"].as_array().unwrap().iter().find(|row| row["symbol"] == symbol);
    row.unwrap_or_else(|| panic!("no {symbol} in {report}"))["image"].as_str().unwrap().into()
}

fn unusual(scratch: &Scratch) -> PathBuf {
    scratch.compile("tests/workloads/unusual.c", "unusual", &["-ldl"])
}

fn plugin(scratch: &Scratch, file: &str, flags: &[&str]) -> PathBuf {
    scratch.compile("tests/workloads/plugin.c", file, &[&["-shared", "-fPIC"], flags].concat())
}

#[test]
fn stripped_libraries_are_walked_and_named_from_their_mini_debug_info() {
    let scratch = Scratch::new();
    let [a, b] = [("a", "--block-size=512"), ("b", "")].map(|(name, blocks)| {
        let flags = ["-g", "-fno-asynchronous-unwind-tables", "-fno-unwind-tables", "-DFRAME=64"];
        let library =
            plugin(&scratch, name, &[&flags[..], &[&format!("-DNAME=in_{name}")]].concat());
        let script = format!(
            "objcopy --only-keep-debug {name} debug
             objcopy -S --keep-section .debug_frame --keep-symbol in_{name} debug mini
             xz -f {blocks} mini
             objcopy -S --add-section .gnu_debugdata=mini.xz {name}
             readelf -SW {name}"
        );
        let sections = shell(&scratch, &script);
        assert!(!sections.contains(".symtab") && !sections.contains(".debug_frame"), "{sections}");
        library
    });
    let capture = scratch.record(&[], &scratch.lifecycle(), &["plugins", text(&a), text(&b)]);
    capture.assert_whole(&["main", "calls_a", "run", "in_a"]);
    capture.assert_whole(&["main", "calls_b", "run", "in_b"]);
}

#[test]
fn libraries_inside_an_apk_are_walked_and_named_after_their_entries() {
    let scratch = Scratch::new();
    fs::create_dir(scratch.path("lib")).unwrap();
    // The second's addresses are far from its offsets.
    for (name, base) in [("one", 0), ("two", 0x40000)] {
        let link = format!("-Wl,-e,enter,-z,max-page-size=16384,--image-base={base}");
        let name_it = format!("-DNAME=in_{name}");
        let flags = ["-shared", "-fPIC", "-nostdlib", "-fuse-ld=lld", &link, &name_it];
        scratch.compile(BARE, &format!("lib/{name}.so"), &flags);
    }
    let starts = archive(&scratch, "base.apk", &["lib/one.so", "lib/two.so"]);
    let apk = scratch.path("base.apk");
    let starts = [0, 1].map(|it| starts[it].to_string());
    let program = unusual(&scratch);
    for call_graph in ["dwarf", "none"] {
        let arguments = ["archive", text(&apk), &starts[0], &starts[1]];
        let capture = scratch.record(&["--call-graph", call_graph], &program, &arguments);
        for name in ["one", "two"] {
            let symbol = format!("in_{name}");
            assert_eq!(image_of(&capture, &symbol), format!("{}!/lib/{name}.so", text(&apk)));
            if call_graph == "dwarf" {
                capture.assert_whole(&["main", "run_from_archive", "enter", &symbol]);
            }
        }
    }
}

#[test]
fn an_odex_inside_an_sdm_archive_is_walked_and_named() {
    let scratch = Scratch::new();
    let flags =
        ["-shared", "-fPIC", "-nostdlib", "-Wl,-e,enter,-z,max-page-size=16384", "-DNAME=in_odex"];
    scratch.compile(BARE, "primary.odex", &flags);
    let start = archive(&scratch, "base.arm64.sdm", &["primary.odex"])[0].to_string();
    let sdm = scratch.path("base.arm64.sdm");
    let capture = scratch.record(&[], &unusual(&scratch), &["archive", text(&sdm), &start, &start]);
    assert_eq!(image_of(&capture, "in_odex"), format!("{}!/primary.odex", text(&sdm)));
    capture.assert_whole(&["main", "run_from_archive", "enter", "in_odex"]);
}

#[test]
fn a_library_overwritten_in_place_is_not_walked_with_its_old_tables() {
    let daemon = Daemon::start("");
    let library = plugin(&daemon.scratch, "lib.so", &["-DNAME=in_old", "-DFRAME=64"]);
    let new = fs::read(plugin(&daemon.scratch, "new.so", &["-DNAME=in_new", "-DFRAME=96"]));
    let mut process = Process::ready(&unusual(&daemon.scratch), &["reload", text(&library)]);
    let client = daemon.client();
    let id = client.follow(&process);
    process.go();
    process.line();
    client.wait_for_samples(id, 100);
    fs::write(&library, new.unwrap()).unwrap();
    process.go();
    let capture = client.next_capture();
    capture.assert_whole(&["main", "after", "run", "in_new"]);
    assert!(capture.weight(&["main", "before"]) > capture.weight(&["in_new"]) / 2);
    assert_eq!(capture.weight(&["before", "in_new"]) + capture.weight(&["after", "in_old"]), 0);
}

#[test]
fn generated_code_is_named_from_a_perf_map_that_is_written_at_exit() {
    skip_unless!(IS_X86_64, "x86_64");
    let scratch = Scratch::new();
    let capture = scratch.record(&[], &unusual(&scratch), &["perf-map"]);
    fs::remove_file(format!("/tmp/perf-{}.map", capture.info["target"]["pid"])).unwrap();
    let capture = Capture::read(&capture.path);
    capture.assert_whole(&["main", "void app.Listed.method()", "called_back"]);
}

#[test]
fn stacks_deeper_than_the_copy_are_joined_to_their_own_roots() {
    let scratch = Scratch::new();
    let capture = scratch.record(&[], &unusual(&scratch), &["deep"]);
    assert_eq!(capture.weight(&["root_a", "leaf_b"]) + capture.weight(&["root_b", "leaf_a"]), 0);
    let is_whole = |frames: &&Vec<String>| !frames.iter().any(|frame| frame == "[truncated]");
    let whole = capture.stacks.iter().map(|(frames, _)| frames).filter(is_whole);
    let depth = |frames: &Vec<String>| frames.iter().filter(|it| *it == "descend").count();
    let depths: Vec<_> =
        whole.filter(|it| it.last().unwrap().starts_with("leaf")).map(depth).collect();
    // The leaves run only at every eighth level, so a lost or doubled frame would show.
    assert!(depths.iter().all(|depth| depth % 8 == 1) && depths.contains(&201), "{depths:?}");
    assert!(capture.info["counts"]["joined_stacks"].as_u64() > Some(50), "{}", capture.info);
}

#[test]
fn a_32_bit_x86_process_gets_its_leaves_and_no_callers() {
    skip_unless!(IS_X86_64, "x86_64");
    let scratch = Scratch::new();
    let program = scratch.compile(BARE, "bare", &["-m32", "-static", "-nostdlib", "-Wl,-e,enter"]);
    skip_unless!(Command::new(&program).status().is_ok(), "a kernel that runs 32-bit programs");
    let capture = scratch.record(&["-f", "4000"], &program, &[]);
    assert_eq!(capture.percent(&["[truncated]", "in_bare"], &["in_bare"]), 100.0);
    assert_eq!(capture.weight(&["enter", "in_bare"]), 0);
}

#[test]
fn a_saved_arm64_stack_goes_through_its_vdso_to_a_second_stack() {
    let scratch = Scratch::new();
    let code = "
        .globl sigreturn; .type sigreturn, %function
        .cfi_startproc; handler: nop; ret; .cfi_endproc
        .cfi_startproc; .cfi_undefined x30; root: nop; nop; .cfi_endproc
        .cfi_startproc; .cfi_def_cfa_offset 16; .cfi_offset x30, -8; inner: nop; .cfi_endproc
        nop; sigreturn: mov x8, #139; svc #0; .size sigreturn, 8\n";
    scratch.write("vdso.s", code);
    shell(&scratch, "aarch64-linux-gnu-gcc -shared -nostdlib -Wl,-Ttext=0x1000 -o vdso.so vdso.s");
    let words = |words: &[u64]| words.iter().flat_map(|it| it.to_le_bytes()).collect::<Vec<_>>();
    // After the stack's address: the signal's details, x0 to x30, then sp and pc.
    scratch.write(
        "stack0.data",
        words(&[&[0x70_0000][..], &[0; 70], &[0x90_0000, 0x5_1010]].concat()),
    );
    scratch.write("stack1.data", words(&[0x90_0000, 0, 0x5_100c]));
    scratch.write("regs.txt", "lr: 51018\nsp: 700000\npc: 51000\n");
    scratch.write("maps.txt", "50000-52000 r-xp 0 00:00 0 vdso.so\n900000-910000 rw-p 0 00:00 0\n");
    let unwound = profiler().arg("unwind").arg(scratch.path("")).ok();
    let pcs: Vec<_> = unwound.out.lines().map(|line| &line[19..23]).collect();
    assert_eq!((pcs, &*unwound.err), (vec!["1000", "1018", "100c", "1008"], ""));
}

#[test]
fn a_saved_arm64_stack_goes_through_frames_marked_for_the_b_key_or_for_mte() {
    let scratch = Scratch::new();
    let code = "
        .cfi_startproc; .cfi_b_key_frame; nop; .cfi_def_cfa_offset 16; .cfi_offset x30, -8; nop
        .cfi_endproc
        .cfi_startproc; .cfi_undefined x30; nop; nop; .cfi_endproc\n";
    scratch.write("code.s", code);
    shell(&scratch, "aarch64-linux-gnu-gcc -shared -nostdlib -Wl,-Ttext=0x1000 -o lib.so code.s");
    let mut library = fs::read(scratch.path("lib.so")).unwrap();
    let letter_at = library.windows(4).position(|it| it == b"zRB\0").unwrap() + 2;
    scratch.write("stack.data", [0x70_0000u64, 0, 0x5_1010].map(u64::to_le_bytes).concat());
    scratch.write("regs.txt", "lr: 0\nsp: 700000\npc: 51004\n");
    scratch.write("maps.txt", "50000-52000 r-xp 0 00:00 0 lib.so\n");
    // Debian's assembler has no directive for `G`, which takes the same place.
    for letter in *b"BG" {
        library[letter_at] = letter;
        scratch.write("lib.so", &library);
        let unwound = profiler().arg("unwind").arg(scratch.path("")).ok();
        let pcs: Vec<_> = unwound.out.lines().map(|line| &line[19..23]).collect();
        assert_eq!(pcs, ["1004", "100c"], "{}", unwound.err);
        assert_eq!(unwound.err, "");
    }
}

#[test]
fn a_saved_stack_is_unwound_and_a_damaged_one_is_explained() {
    skip_unless!(IS_X86_64, "x86_64");
    let scratch = Scratch::new();
    scratch.compile("benches/unwind/nested.c", "nested", &[]);
    let symbols = shell(&scratch, "./nested; nm nested");
    let unwind = || {
        let mut command = profiler();
        command.arg("unwind").arg(scratch.path(""));
        command
    };
    let frames = unwind().ok().out;
    for (line, number) in frames.lines().skip(1).zip(1..=11) {
        let name = format!("level{}", 12 - number);
        let listed = symbols.lines().find(|line| line.ends_with(&format!(" {name}"))).unwrap();
        let into: u64 = line.rsplit_once('+').unwrap().1.trim_end_matches(')').parse().unwrap();
        let pc = u64::from_str_radix(&listed[..16], 16).unwrap() + into;
        let image = scratch.path("nested");
        assert_eq!(line, format!("#{number:02} pc {pc:016x}  {} ({name}+{into})", text(&image)));
    }
    assert!(frames.lines().last().unwrap().contains("(_start+"), "{frames}");

    scratch.write("stack.data", "cut");
    unwind().fails(&["stack.data", "cut"]);
    scratch.write("maps.txt", "\nnonsense");
    unwind().fails(&["maps.txt", "line 2"]);
    scratch.write("regs.txt", "eip: 1\nesp: 2");
    unwind().fails(&["regs.txt", "arm64 or x86_64"]);
}
