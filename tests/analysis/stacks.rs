//! Whole and right stacks, wherever the unwind tables are, and through JIT code that has none.

use std::io::{BufRead, BufReader};
use std::process::{Command, Stdio};

use crate::desk::*;

const RECORD: &str = "record -e cpu-clock:u -f 4000 -o a";

#[test]
fn no_caller_is_lost_in_the_epilogue_of_a_function_that_realigns_its_stack() {
    let desk = Desk::with_unusual("-fno-omit-frame-pointer");
    desk.text(&format!("{RECORD} -- ./unusual realigned 0.6"));
    let stacks = desk.folded("a");
    assert!(stacks.share(|stack| stack.ends_with("realigned_leaf")) > 20.0, "{}", stacks.0);
    let is_right = |stack: &str| stack.contains(";main;outer;middle;realigned;realigned_leaf");
    let wrong = stacks.share(|stack| stack.contains("realigned_leaf") && !is_right(stack));
    assert_eq!(wrong, 0.0, "{}", stacks.0);
}

#[test]
fn tables_are_found_in_compressed_sections_and_in_debug_files() {
    let desk = Desk::with_unusual("-g -fno-asynchronous-unwind-tables -fomit-frame-pointer");
    let stacks_of = |program: &str| {
        desk.text(&format!("{RECORD} -- ./{program} plain 0.3"));
        desk.folded("a")
    };
    desk.tool("objcopy", "--strip-debug unusual bare");
    assert!(stacks_of("bare").share(|stack| stack.contains("[truncated]")) > 85.0);
    for packing in ["zlib", "zlib-gnu", "zstd"] {
        desk.tool("objcopy", &format!("--compress-debug-sections={packing} unusual {packing}"));
        let sections = desk.tool("readelf", &format!("-SW {packing}"));
        let frames = sections.lines().find(|line| line.contains("debug_frame")).unwrap();
        assert!(frames.contains(" C ") || frames.contains(".zdebug"), "{frames}");
        stacks_of(packing).assert_whole_with(";main;outer;middle;count_down");
    }
    desk.tool("objcopy", "--only-keep-debug zlib apart.debug");
    desk.tool("objcopy", "--strip-all --add-gnu-debuglink=apart.debug unusual linked");
    stacks_of("linked").assert_whole_with(";main;outer;middle;count_down");
}

#[test]
fn a_go_program_with_the_default_flags_has_whole_stacks() {
    let desk = Desk::new();
    // Go's own formatter, on a file that takes it a while.
    let tables = (0..60_000).map(|row| format!("var v{row} = []int{{1,2,{row}}}\n"));
    desk.put("big.go", format!("package big\n{}", String::from_iter(tables)).as_bytes());
    desk.put("main.go", include_bytes!("../workloads/formatter.go"));
    let mut build = desk.command("go", "build -o formatter main.go");
    if !build.env("GOCACHE", desk.path("cache")).status().is_ok_and(|status| status.success()) {
        return skip("go is not installed");
    }
    desk.text(&format!("{RECORD} -- ./formatter big.go"));
    let stacks = desk.folded("a");
    let is_formatting = |stack: &str| stack.contains("go/printer.") || stack.contains("go/parser.");
    let whole = stacks
        .share(|it| is_formatting(it) && it.contains(";runtime.main;main.main;go/format.Source;"));
    assert!(whole > 20.0 && whole > 0.95 * stacks.share(is_formatting), "{whole}%: {}", stacks.0);
}

/// Records a program for a second, from when it prints a line.
fn record_when_ready(desk: &Desk, mut command: Command, prepare: impl FnOnce(u32)) -> Folded {
    let mut child = command.stdout(Stdio::piped()).spawn().unwrap();
    BufReader::new(child.stdout.take().unwrap()).read_line(&mut String::new()).unwrap();
    prepare(child.id());
    desk.text(&format!("record -e cpu-clock:u -o a --duration 1 -p {}", child.id()));
    child.kill().unwrap();
    child.wait().unwrap();
    std::fs::remove_file(format!("/tmp/perf-{}.map", child.id())).unwrap();
    desk.folded("a")
}

#[test]
fn openjdks_frames_are_followed_by_their_frame_pointers() {
    let desk = Desk::new();
    if !desk.has("javac") {
        return;
    }
    desk.put("Sorter.java", include_bytes!("../workloads/Sorter.java"));
    desk.tool("javac", "-Xlint:all -Werror Sorter.java");
    for sign in ['+', '-'] {
        let apart = "-XX:CompileCommand=quiet -XX:CompileCommand=dontinline,Sorter::*";
        let java =
            desk.command("java", &format!("-XX:{sign}PreserveFramePointer {apart} -Xbatch Sorter"));
        let list = |pid| _ = desk.tool("jcmd", &format!("{pid} Compiler.perfmap"));
        let stacks = record_when_ready(&desk, java, list);
        let is_sorting = |stack: &str| stack.contains("DualPivotQuicksort");
        let is_right = |stack: &str| {
            let callers = stack.split_once("int Sorter.round(int[]);int Sorter.sort(int[]);");
            callers.is_some_and(|(callers, _)| callers.contains(";JavaMain;"))
        };
        let sorting = stacks.share(is_sorting);
        let whole = stacks.share(|it| is_sorting(it) && is_right(it));
        let cut = stacks.share(|it| is_sorting(it) && it.contains("[truncated]"));
        // Without the flag nearly all are truncated, and still none may lose a caller.
        assert!(
            sorting > 50.0 && sorting - whole - cut < 0.5,
            "{sign} {whole} {cut}: {}",
            stacks.0
        );
        assert!(sign == '-' || whole > 0.85 * sorting, "{whole}%: {}", stacks.0);
    }
}

#[test]
fn pythons_functions_are_in_its_stacks() {
    const SCRIPT: &str = "import json\n\
        def encode(): return json.dumps(list(range(300)), indent=1)\n\
        def serve():\n while True: encode()\n\
        encode(); print(flush=True); serve()";
    let desk = Desk::new();
    let python = || {
        let mut python = Command::new("python3.12");
        python.env("PYENV_VERSION", "3.12");
        python
    };
    // A launcher would be the process that is recorded.
    let found = python().args(["-c", "import sys; print(end=sys.executable)"]).output();
    let Some(found) = found.ok().filter(|found| found.status.success()) else {
        return skip("python3.12 is not installed");
    };
    let mut python = Command::new(String::from_utf8(found.stdout).unwrap());
    python.args(["-X", "perf", "-c", SCRIPT]);
    let stacks = record_when_ready(&desk, python, drop);
    let functions = |stack: &str| {
        let functions =
            stack.split(';').filter_map(|frame| frame.strip_prefix("py::")?.split(':').next());
        Vec::from_iter(functions).join(" ")
    };
    let is_whole = |stack: &str| {
        stack.contains(";_start;") && functions(stack).starts_with("<module> serve encode")
    };
    assert!(stacks.share(is_whole) > 90.0, "{}", stacks.0);
}
