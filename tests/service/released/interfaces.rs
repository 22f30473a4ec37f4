//! The AIDL, the stored messages, the command lines and the verbs' JSON only ever grow.

use super::json::{assert_kept, Compare};
use super::{entries, repository, Release};
use crate::support::{profiler, Process, Run};
use std::path::Path;
use std::process::Command;

/// The declarations of an AIDL or proto file, each after the name of what holds it.
fn declarations(text: &str) -> Vec<String> {
    let mut blocks = text.split("/*");
    let first = blocks.next().unwrap().to_owned();
    let text = blocks.fold(first, |code, block| code + block.split_once("*/").unwrap().1);
    let words = text.lines().flat_map(|line| line.split("//").next().unwrap().split_whitespace());
    let code = words.collect::<Vec<_>>().join(" ").replace("{}", "[]");
    let mut holders = Vec::new();
    let mut found = Vec::new();
    for part in code.split_inclusive([';', '{', '}']).map(str::trim) {
        match part.chars().last() {
            Some('{') => holders.push(part),
            Some('}') => drop(holders.pop()),
            _ if part.starts_with("import ") => {}
            _ => found.push(format!("{} {part}", holders.join(" "))),
        }
    }
    found
}

/// The first released declaration that is gone, changed or out of its place. The place of an AIDL
/// method or field is its number on the wire; constants and proto fields carry their own.
fn broken_declaration(then: &str, now: &str, is_aidl: bool) -> Option<String> {
    let split = |text| -> (Vec<_>, Vec<_>) {
        declarations(text).into_iter().partition(|it| is_aidl && !it.contains("{ const "))
    };
    let ((ordered, numbered), (ordered_now, numbered_now)) = (split(then), split(now));
    let moved = ordered.into_iter().enumerate().find(|(at, it)| ordered_now.get(*at) != Some(it));
    moved.map(|(_, it)| it).or(numbered.into_iter().find(|it| !numbered_now.contains(it)))
}

#[test]
fn the_released_aidl_is_a_prefix_of_todays_and_stored_messages_keep_their_fields() {
    for release in Release::all() {
        for (folder, is_aidl) in [("aidl/android/system/profiler", true), ("proto", false)] {
            for frozen in entries(&release.0.join(folder)) {
                let today = repository().join(frozen.strip_prefix(&release.0).unwrap());
                let [then, now] = [&frozen, &today].map(|it| std::fs::read_to_string(it).unwrap());
                assert_eq!(broken_declaration(&then, &now, is_aidl), None, "in {today:?}");
            }
        }
    }
}

#[test]
fn every_change_but_an_addition_at_the_end_breaks_a_declaration() {
    let then =
        "package a; /** {;} */ interface I { const int E = 1; int[] f = {}; void g(int x); }";
    for (from, to, is_allowed) in [
        ("x); }", "x); void h(); }", true),
        ("E = 1;", "E = 1; // A remark.\n const int F = 2;", true),
        ("package a;", "package a; import a.B;", true),
        ("package a", "package b", false),
        ("interface", "oneway interface", false),
        ("E = 1", "E = 2", false),
        ("int[] f", "long[] f", false),
        (" = {}", "", false),
        ("void g", "void h(); void g", false),
        ("int x", "int x, int y", false),
        ("void g(int x);", "", false),
    ] {
        let broken = broken_declaration(then, &then.replace(from, to), true);
        assert_eq!(broken.is_none(), is_allowed, "{to}: {broken:?}");
    }
    let then = "message A { optional int64 b = 1; } message C { }";
    assert!(broken_declaration(then, &then.replace("= 1", "= 2"), false).is_some());
    assert!(broken_declaration(then, &then.replace("A {", "A { } message D {"), false).is_some());
}

#[test]
fn the_released_config_has_every_released_key() {
    for release in Release::all() {
        let config = release.text("config.textproto");
        let used: Vec<_> = config.split(|c: char| c.is_whitespace() || c == ':').collect();
        for field in declarations(&release.text("proto/config.proto")) {
            let name = field.strip_prefix("message").and_then(|it| it.rsplit(' ').nth(2));
            assert!(name.is_none_or(|name| used.contains(&name)), "{field} is not used");
        }
    }
}

#[test]
fn every_released_command_line_still_parses() {
    for release in Release::all() {
        for line in release.text("command-lines").lines().filter(|line| !line.starts_with('#')) {
            let (program, words) = line.split_once(' ').unwrap();
            // The words before --help are checked, and nothing is run.
            let command = |last: &[&str]| {
                let mut command = match program {
                    "profilerd" => Command::new(env!("CARGO_BIN_EXE_profilerd")),
                    _ => profiler(),
                };
                command.args(words.split(' ')).args(last);
                command
            };
            command(&["--help"]).ok();
            command(&["--never-released", "--help"]).fails(&["--never-released"]);
        }
    }
}

#[test]
fn the_verbs_still_give_every_released_key() {
    for release in Release::all() {
        let daemon = release.daemon();
        let app = Process::start(Path::new("sleep"), &["600"]);
        let run = |words: &str| {
            let words = words.replace("PID", &app.pid().to_string());
            daemon.verb(&words.split(' ').collect::<Vec<_>>()).ok()
        };
        run("watch -p PID");
        daemon.capture_of(run("trigger --kind jank -p PID").out.trim().parse().unwrap());
        run("start -p PID -f 10 --duration 300");
        let counting = "stat -p PID --duration 0.1 -e task-clock";
        for (name, now) in [
            ("status", run("status --json").json()),
            ("stat", run(&format!("{counting} --per-thread --interval 50 --json")).json()),
            ("events", run("events clock --json").json()),
        ] {
            assert_kept(name, &release.text(&format!("answers/{name}.json")), &now, Compare::Types);
        }
        let columns = release.text("answers/stat.csv").lines().next().unwrap().to_owned();
        assert!(run(&format!("{counting} --csv")).out.starts_with(&columns));
    }
}
