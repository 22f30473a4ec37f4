//! Who may call, and what a user build lets them profile and see.

use crate::support::*;
use std::os::unix::fs::PermissionsExt;
use std::os::unix::process::CommandExt;
use std::process::Command;

const SYSTEM: u32 = 1000;
const SHELL: u32 = 2000;

#[test]
fn any_other_uid_is_refused_by_number_on_every_verb() {
    skip_unless!(is_root(), "root, to change uid");
    let daemon = Daemon::start("access { allow_uid: 4242 }");
    for verb in [
        &["start"][..],
        &["record"],
        &["stop", "1"],
        &["status"],
        &["list"],
        &["cat", "1"],
        &["delete", "1"],
        &["watch", "-p", "1"],
        &["unwatch", "-p", "1"],
        &["trigger", "--kind", "jank"],
    ] {
        daemon.verb_as(SHELL, verb).fails(&["uid 2000 may not", "allow_uid"]);
    }
    assert!(daemon.log().contains("refused listCaptures for uid 2000"));
    daemon.verb_as(4242, &["status"]).ok();
}

/// A daemon on a user build, and one busy process for each name and uid.
pub fn user_build(more_config: &str, programs: &[(&str, u32)]) -> (Daemon, Vec<Process>) {
    let scratch = Scratch::new();
    let list = scratch.write(
        "packages.list",
        "open 10001 0 /data/open default none 1 1 1 @null\n\
         shy 10002 0 /data/shy default none 0 1 1 @null\n\
         closed 10003 0 /data/closed default none 0 1 0 @null\n",
    );
    let split = scratch.split();
    let start = |&(name, uid): &(&str, u32)| {
        std::fs::hard_link(&split, scratch.path(name)).unwrap();
        Process::spawn(Command::new(scratch.path(name)).arg("120").uid(uid))
    };
    let processes = programs.iter().map(start).collect();
    let config = format!("access {{ build_type: \"User\" packages_list: {list:?} }} {more_config}");
    (Daemon::start_in(scratch, &config, &[]), processes)
}

#[test]
fn a_user_build_profiles_only_those_that_allow_it_even_system_wide() {
    skip_unless!(is_root(), "root, to change uid");
    let programs = [
        ("open", 10_001),
        ("shy", 10_002),
        ("closed", 10_003),
        ("unlisted", 10_004),
        ("system_server", SYSTEM),
        ("vold", 0),
    ];
    let (daemon, processes) = user_build("", &programs);
    for (caller, allowed) in [(SHELL, &["open"][..]), (SYSTEM, &["open", "shy", "system_server"])] {
        let file = format!("{caller}.data");
        daemon.verb_as(caller, &["record", "-a", "--duration", "1.5", "-o", &file]).ok();
        let capture = Capture::read(&daemon.scratch.path(&file));
        let bytes = String::from_utf8_lossy(&std::fs::read(&capture.path).unwrap()).into_owned();
        for ((name, _), process) in programs.iter().zip(&processes) {
            let is_allowed = allowed.contains(name);
            assert_eq!(capture.weight(&[name, "burn_60"]) > 0, is_allowed, "{name} for {caller}");
            assert_eq!(bytes.contains(daemon.scratch.path(name).to_str().unwrap()), is_allowed);
            let mut alone = daemon.verb_as(
                caller,
                &["record", "-p", &process.pid().to_string(), "--duration", "0.01", "-o", &file],
            );
            let _ = if is_allowed {
                alone.ok()
            } else {
                alone.fails(&["may not profile", "user build"])
            };
        }
    }
}

#[test]
fn a_user_build_shows_time_in_the_kernel_as_one_frame() {
    skip_unless!(is_root(), "root, to change uid");
    let (daemon, _) = user_build("", &[]);
    let mut copier = Command::new("dd");
    let copier = Process::spawn(copier.args(["if=/dev/zero", "of=/dev/null", "bs=1M"]).uid(SYSTEM));
    let pid = copier.pid().to_string();
    daemon.verb_as(SYSTEM, &["record", "-p", &pid, "--duration", "1", "-o", "kernel.data"]).ok();
    let mut report = profiler();
    report.args(["report", "--json", "--min-percent", "0"]).arg(daemon.scratch.path("kernel.data"));
    let rows = report.ok().json()["rows"].take();
    let is_kernels = |row: &&serde_json::Value| row["image"].as_str().unwrap().contains("kernel");
    let in_kernel: Vec<_> = rows.as_array().unwrap().iter().filter(is_kernels).collect();
    assert!(matches!(in_kernel[..], [only] if only["symbol"] == "[kernel]"), "{rows}");
    assert!(in_kernel[0]["self_percent"].as_f64().unwrap() > 50.0, "{rows}");
}

#[test]
fn on_a_user_build_shell_cannot_read_what_it_could_not_have_recorded() {
    skip_unless!(is_root(), "root, to change uid");
    let (daemon, processes) = user_build("", &[("shy", 10_002), ("open", 10_001)]);
    let [shy, open] = [0, 1].map(|index| processes[index].pid().to_string());
    daemon.verb_as(SYSTEM, &["record", "-p", &shy, "--duration", "0.1", "-o", "system.data"]).ok();
    daemon.verb_as(SYSTEM, &["start", "-p", &shy, "--duration", "300"]).ok();
    daemon.verb_as(SHELL, &["record", "-p", &open, "--duration", "0.1", "-o", "shell.data"]).ok();

    for verb in [["cat", "1"], ["delete", "1"], ["stop", "2"], ["cat", "2"]] {
        daemon.verb_as(SHELL, &verb).fails(&["there is no session or capture"]);
    }
    for told in [
        daemon.verb_as(SHELL, &["list"]).ok().out,
        daemon.verb_as(SHELL, &["status"]).ok().out,
        daemon.log(),
    ] {
        assert!(told.contains("open") && !told.contains("shy"), "{told}");
    }
    let mode = |id| {
        daemon.scratch.capture_file(id, "perf.data").metadata().unwrap().permissions().mode()
            & 0o777
    };
    assert_eq!([mode(1), mode(3)], [0o600, 0o640]);
}
