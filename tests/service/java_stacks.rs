//! Java frames, from a stand-in for ART and from DEX files that smali builds.

use crate::android_stacks::{archive, image_of, shell, text, IS_X86_64};
use crate::support::aidl::IProfilerService::ERROR_INVALID_ARGUMENT;
use crate::support::*;
use rsbinder::ParcelFileDescriptor;
use std::fs::{self, File};
use std::path::PathBuf;
use std::process::Command;

const CLASS: &str = "
.class public Lcom/example/app/Main$Inner;
.super Ljava/lang/Object;
.field static counter:I
.field name:Ljava/lang/String;
.method public native hasNoCode()V
.end method
";
const METHODS: [&str; 5] =
    ["static constructor <clinit>", "private hidden", "public onDraw", "public run", "static z"];

fn build(scratch: &Scratch, name: &str, flags: &[&str]) -> PathBuf {
    let libart = scratch.compile("tests/workloads/libart.c", "libart.so", &["-shared", "-fPIC"]);
    scratch.compile("tests/workloads/java.c", name, &[&[text(&libart)], flags].concat())
}

/// Builds `classes.dex`, and returns what dexdump calls each method, with its last offset.
fn methods(scratch: &Scratch) -> Vec<(String, u64)> {
    let method = |name| format!(".method {name}()V\n.registers 1\nnop\nreturn-void\n.end method\n");
    scratch.write("Main.smali", CLASS.to_owned() + &METHODS.map(method).concat());
    let dump = shell(scratch, "smali assemble -o classes.dex Main.smali; dexdump -d classes.dex");
    let names = dump.lines().filter_map(|line| line.split_once("|[")?.1.split([' ', ':']).nth(1));
    let ends = dump.lines().filter(|line| line.ends_with("return-void"));
    let offsets = ends.map(|line| u64::from_str_radix(&line[..6], 16).unwrap());
    // This dexdump spells a nested class as its source does; ART's own names keep the `$`.
    let names = names.map(|name| name.replace("Main.Inner", "Main$Inner"));
    let methods: Vec<_> = names.zip(offsets).collect();
    assert_eq!(methods.len(), METHODS.len(), "{dump}");
    methods
}

/// How far `container_of` moves code: past an empty file, and the longer header of its own.
const MOVED_BY: usize = 0x78 + 8;

/// Debian's smali and dexdump are older than version 41, so this moves their file into a container.
/// It comes second, and its strings come last, behind more than a single file may hold.
fn container_of(dex: &[u8]) -> Vec<u8> {
    let number = |at: usize| u32::from_le_bytes(*dex[at..].first_chunk().unwrap()) as usize;
    let put = |bytes: &mut [u8], at: usize, value: usize| {
        bytes[at..at + 4].copy_from_slice(&(value as u32).to_le_bytes());
    };
    let sizes = [0x78, dex.len() + 8, 17 << 20, 17 << 20, dex.len() + 0x78];
    let mut all = vec![0; sizes.iter().sum()];
    let total = all.len();
    let strings_at = total - dex.len();
    all[MOVED_BY..][..dex.len()].copy_from_slice(dex);
    all[strings_at..].copy_from_slice(dex);
    let mut start = 0;
    for size in sizes {
        let header = &mut all[start..start + 0x78];
        header.fill(0);
        header[..8].copy_from_slice(b"dex\n041\0");
        let fields =
            [(0x20, size), (0x24, 0x78), (0x28, 0x1234_5678), (0x70, total), (0x74, start)];
        fields.into_iter().for_each(|(at, value)| put(header, at, value));
        start += size;
    }
    for table in (0x38..0x68).step_by(8) {
        put(&mut all, 0x78 + table, number(table));
        put(&mut all, 0x78 + table + 4, number(table + 4) + MOVED_BY);
    }
    let moved = &mut all[MOVED_BY..];
    for id in (number(0x3c)..).step_by(4).take(number(0x38)) {
        put(moved, id, number(id) + strings_at);
    }
    // The one class's members: four counts, two numbers for a field, and three for a method.
    let members_at = number(0x64) + 24;
    put(moved, members_at, number(members_at) + MOVED_BY);
    let mut numbers = moved[number(members_at)..].split_inclusive_mut(|&byte| byte < 0x80);
    let counts = [(); 4].map(|()| usize::from(numbers.next().unwrap()[0]));
    let code_offsets = numbers.skip(2 * (counts[0] + counts[1]) + 2).step_by(3);
    for offset in code_offsets.take(counts[2] + counts[3]) {
        if let [_, high_bits] = offset {
            *high_bits += (MOVED_BY >> 7) as u8;
        }
    }
    all
}

/// Takes a workload through its steps, and lets the daemon see each before the next.
fn step_through(daemon: &Daemon, process: &mut Process, steps: i64) -> Capture {
    let client = daemon.client();
    let id = client.follow(process);
    for step in 1..=steps {
        process.go();
        process.line();
        client.wait_for_samples(id, 150 * step - 100);
    }
    client.service.stop(id).unwrap();
    client.next_capture()
}

/// A daemon that may sample every process, but read the memory of none, as on a stock device.
fn daemon_without_ptrace() -> Daemon {
    let mut daemon = Daemon::start("");
    daemon.process.signal(nix::sys::signal::Signal::SIGTERM);
    daemon.process.child.wait().unwrap();
    let mut command = Command::new("setpriv");
    command.args(["--bounding-set=-sys_ptrace", env!("CARGO_BIN_EXE_profilerd")]);
    command.args(["--socket", "socket", "--data-dir", text(&daemon.scratch.path("data"))]);
    let log = File::create(daemon.scratch.path("log")).unwrap();
    daemon.process = Process::spawn(command.current_dir(daemon.scratch.path("")).stderr(log));
    eventually("the daemon serve", || daemon.log().contains("serving").then_some(()));
    daemon
}

#[test]
fn jit_code_that_reuses_an_address_keeps_its_own_names_and_tables() {
    skip_unless!(IS_X86_64, "x86_64");
    let daemon = Daemon::start("");
    let mut java = Process::ready(&build(&daemon.scratch, "java", &[]), &["jit"]);
    let capture = step_through(&daemon, &mut java, 3);
    for name in ["first", "second", "third"] {
        let method = format!("app.Main.{name}");
        let leaf = format!("in_{name}");
        capture.assert_whole(&["main", "reuse_one_address", &method, &leaf]);
        assert_eq!(image_of(&capture, &method), "[jit]");
    }
}

#[test]
fn a_recovered_capture_keeps_the_names_of_jit_code_and_of_bytecode() {
    skip_unless!(IS_X86_64, "x86_64");
    let mut daemon = Daemon::start("");
    let (program, (method, offset)) =
        (build(&daemon.scratch, "java", &[]), methods(&daemon.scratch).remove(2));
    let dex = daemon.scratch.path("classes.dex");
    let offset = offset.to_string();
    let mut apps =
        [&["jit"][..], &["mapped", text(&dex), &offset]].map(|it| Process::ready(&program, it));
    let client = daemon.client();
    for app in &mut apps {
        let id = client.follow(app);
        app.go();
        app.line();
        client.wait_for_samples(id, 50);
    }
    crate::recovery::wait_for_saves(&daemon, "2.journal", 2);
    daemon.stop(nix::sys::signal::Signal::SIGKILL);
    drop(apps);
    daemon.start_again();
    daemon.capture_of(1).assert_whole(&["main", "app.Main.first", "in_first"]);
    daemon.capture_of(2).assert_whole(&["main", &method, "in_first"]);
}

#[test]
fn interpreted_methods_are_named_as_dexdump_names_them_wherever_their_dex_file_is() {
    skip_unless!(IS_X86_64, "x86_64");
    let daemon = Daemon::start("");
    let scratch = &daemon.scratch;
    let methods = methods(&daemon.scratch);
    let dex = fs::read(scratch.path("classes.dex")).unwrap();
    scratch.write("base.vdex", [&b"vdex027\0"[..], &[0; 56], &dex].concat());
    let homes = [
        ("mapped", "classes.dex", 0),
        ("mapped", "base.apk", archive(scratch, "base.apk", &["classes.dex"])[0]),
        ("mapped", "core.jar", archive(scratch, "core.jar", &["Main.smali", "classes.dex"])[1]),
        ("mapped", "base.vdex", 64),
        ("copied", "classes.dex", 0),
    ];
    let mut java = Command::new(build(scratch, "java", &[]));
    for ((how, file, start), (_, offset)) in homes.iter().zip(&methods) {
        java.arg(how).arg(scratch.path(file)).arg((start + offset).to_string());
    }
    let mut java = Process::spawn(&mut java);
    java.line();
    let capture = step_through(&daemon, &mut java, 1);

    let names = methods.iter().map(|(name, _)| name.as_str());
    capture.assert_whole(&[vec!["main"], names.collect(), vec!["in_first"]].concat());
    for ((how, file, _), (name, _)) in homes.iter().zip(&methods) {
        let image = if *how == "copied" { "[dex in memory]".into() } else { scratch.path(file) };
        assert_eq!(image_of(&capture, name), text(&image));
    }
    assert_eq!(capture.weight(&["ExecuteNterpImpl", "in_first"]), 0);
    let unfolded = Capture::read_with(&capture.path, &["--show-art-frames"]);
    unfolded.assert_whole(&[&methods[0].0, "ExecuteNterpImpl", &methods[1].0, "in_first"]);
}

#[test]
fn methods_in_a_large_dex_container_are_named_on_file_and_in_memory() {
    skip_unless!(IS_X86_64, "x86_64");
    let daemon = Daemon::start("");
    let scratch = &daemon.scratch;
    let methods = methods(scratch);
    scratch.write("classes.dex", container_of(&fs::read(scratch.path("classes.dex")).unwrap()));
    let homes = [
        ("mapped", "services.jar", archive(scratch, "services.jar", &["classes.dex"])[0]),
        ("second", "classes.dex", 0),
    ];
    let mut java = Command::new(build(scratch, "java", &[]));
    for ((how, file, start), (_, offset)) in homes.iter().zip(&methods) {
        java.arg(how).arg(scratch.path(file)).arg((start + offset + MOVED_BY as u64).to_string());
    }
    let mut java = Process::spawn(&mut java);
    java.line();
    let capture = step_through(&daemon, &mut java, 1);

    capture.assert_whole(&["main", &methods[0].0, &methods[1].0, "in_first"]);
    assert_eq!(image_of(&capture, &methods[0].0), text(&scratch.path("services.jar")));
    assert_eq!(image_of(&capture, &methods[1].0), "[dex in memory]");
}

#[test]
fn without_memory_a_mapped_dex_file_is_still_named_and_jit_code_ends_its_stack() {
    skip_unless!(IS_X86_64 && is_root(), "root on x86_64");
    let daemon = daemon_without_ptrace();
    let program = build(&daemon.scratch, "java", &[]);
    let methods = methods(&daemon.scratch);
    let dex = daemon.scratch.path("classes.dex");
    let offset = methods[2].1.to_string();
    let record = |arguments: &[&str]| {
        // The daemon must see it start, since it cannot read its mappings either.
        let mut launcher = Command::new("sh");
        launcher.args(["-c", "read -r go; exec \"$@\"", "sh"]).arg(&program).args(arguments);
        let mut java = Process::spawn(&mut launcher);
        let client = daemon.client();
        let id = client.follow(&java);
        for _ in 0..2 {
            java.go();
            java.line();
        }
        client.service.stop(id).unwrap();
        client.next_capture()
    };
    record(&["mapped", text(&dex), &offset]).assert_whole(&["main", &methods[2].0, "in_first"]);

    let capture = record(&["jit"]);
    assert_eq!(capture.percent(&["[truncated]", "in_first"], &["in_first"]), 100.0);
    let info = capture.info.to_string();
    assert!(info.contains("no_target_memory") && info.contains("lendMemory"), "{info}");
}

#[test]
fn a_process_that_lends_its_memory_gets_its_jit_frames() {
    const SOCKET: &str = "PROFILERD_TEST_LEND_TO";
    let own = |name| ParcelFileDescriptor::new(File::open(format!("/proc/self/{name}")).unwrap());
    if let Some(socket) = std::env::var_os(SOCKET) {
        let client = Client::connect(socket.as_ref());
        assert_eq!(code_of(client.service.lendMemory(&own("maps"))), ERROR_INVALID_ARGUMENT);
        client.service.lendMappings(&own("maps")).unwrap();
        client.service.lendMemory(&own("mem")).unwrap();
        println!("\nlent");
        std::io::stdin().read_line(&mut String::new()).unwrap();
        return;
    }
    skip_unless!(IS_X86_64 && is_root(), "root on x86_64");
    let daemon = daemon_without_ptrace();
    // The lender is this same test, in a process that also runs the stand-in.
    let java = build(&daemon.scratch, "java.so", &["-shared", "-fPIC", "-DPRELOADED"]);
    let mut lender = Command::new(std::env::current_exe().unwrap());
    lender.args(["--nocapture", "a_process_that_lends_its_memory"]).env("LD_PRELOAD", java);
    let mut lender = Process::spawn(lender.env(SOCKET, daemon.scratch.path("socket")));
    while lender.line() != "lent" {}
    let client = daemon.client();
    let id = client.follow(&lender);
    client.wait_for_samples(id, 100);
    client.service.stop(id).unwrap();
    client.next_capture().assert_whole(&["run_for_ever", "app.Main.first", "in_first"]);
}
