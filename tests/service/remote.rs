//! `--adb` and `pull`, through a real shell to real daemons.

use crate::support::{eventually, Capture, Daemon, Host, Process, Run};
use nix::sys::signal::{killpg, Signal};
use nix::unistd::Pid;
use std::io::Read;
use std::os::unix::process::CommandExt;
use std::process::{Command, Stdio};

const HOSTILE: &str = "-o a'b\"; touch hacked #$(touch hacked)`id`\n\x1b[2J * ~ \\";

fn sleeper() -> (Process, String) {
    let process = Process::spawn(Command::new("sleep").arg("600"));
    let pid = process.pid().to_string();
    (process, pid)
}

fn add_capture(daemon: &Daemon, pid: &str) {
    daemon.verb(&["record", "-p", pid, "--duration", "0.01", "-o", "/dev/null"]).ok();
}

fn stored(daemon: &Daemon, id: i64) -> Vec<u8> {
    std::fs::read(daemon.scratch.capture_file(id, "perf.data")).unwrap()
}

/// Once the session has this many samples, signals the whole process group, as a terminal does.
fn interrupt(command: &mut Command, daemon: &Daemon, samples: i64) -> Process {
    let process = Process::spawn(command.process_group(0).stderr(Stdio::piped()));
    let client = daemon.client();
    let id = eventually("a session", || Some(client.service.getStatus().ok()?.sessions.pop()?.id));
    client.wait_for_samples(id, samples);
    killpg(Pid::from_raw(process.pid()), Signal::SIGINT).unwrap();
    process
}

#[test]
fn record_fetches_the_capture_intact_and_its_arguments_arrive_as_typed() {
    let host = Host::new();
    let daemon = host.plug_in("one");
    let split = Process::start(&host.0.split(), &["600"]);
    let pid = split.pid().to_string();
    let tag = format!("--tag={HOSTILE}");
    let arguments = ["record", "-gf500", "--adb", "-p", &pid, "--duration", "1", "-oout", &tag];
    let outcome = host.profiler(&arguments).ok();
    assert!(outcome.out.is_empty() && outcome.err.contains("Stop reason: duration"));

    let capture = Capture::read(&host.0.path("out"));
    assert_eq!(std::fs::read(&capture.path).unwrap(), stored(&daemon, 1));
    assert_eq!(capture.info["tag"], HOSTILE);
    assert_eq!(capture.info["settings"]["frequency_hz"], 500);
    assert!(capture.weight(&["burn_60"]) > 0);
    assert_eq!(host.files("devices/one"), ["socket", "state"]);
    assert!(!host.profiler(&["--adb", "list"]).ok().out.contains('\x1b'));
}

#[test]
fn ctrl_c_stops_the_devices_session_and_keeps_what_it_has() {
    let host = Host::new();
    let daemon = host.plug_in("one");
    let split = Process::start(&host.0.split(), &["600"]);
    let target = ["-p", &split.pid().to_string(), "--duration", "600"];

    let mut record = interrupt(host.profiler(&["--adb", "record"]).args(target), &daemon, 20);
    assert!(record.child.wait().unwrap().success());
    let capture = Capture::read(&host.0.path("perf.data"));
    assert!(capture.info["stop_reason"] == "requested" && capture.count("samples") >= 20);

    let mut stat = host.profiler(&["--adb", "stat", "-e", "task-clock", "--json", "-o", "counts"]);
    assert!(interrupt(stat.args(target).args(["--tag", &"é".repeat(64)]), &daemon, 0)
        .child
        .wait()
        .unwrap()
        .success());
    let counts = std::fs::read(host.0.path("counts")).unwrap();
    let counts: serde_json::Value = serde_json::from_slice(&counts).unwrap();
    assert_eq!(counts["stop_reason"], "requested");
}

#[test]
fn every_control_verb_answers_as_the_daemon_does() {
    let (host, (_process, pid)) = (Host::new(), sleeper());
    let daemon = host.plug_in("one");
    let adb = |arguments: &[&str]| host.profiler(&[&["--adb=one"], arguments].concat());
    assert_eq!(adb(&["start", "-p", &pid, "--duration", "600"]).ok().out, "1\n");
    adb(&["mark", "--", HOSTILE]).ok();
    assert_eq!(adb(&["status", "--json"]).ok().json()["sessions"][0]["id"], 1);
    let stopped = adb(&["stop"]).ok();
    assert!(stopped.out.is_empty() && stopped.err.contains("Stop reason: requested"));
    assert_eq!(daemon.capture_of(1).info["timeline"]["markers"][0]["name"], HOSTILE);
    assert_eq!(adb(&["cat", "1"]).output().unwrap().stdout, stored(&daemon, 1));

    adb(&["watch", "-p", &pid, "--thread", "a b", "--thread", "c"]).ok();
    for arguments in [
        &["list", "--json"][..],
        &["events", "--json"],
        &["delete", "99"],
        &["delete", "--", "-1"],
        &["start", "--name", HOSTILE.trim_start_matches('-')],
        &["stat", "-p", &pid, "-e", "no such event"],
        &["unwatch", "--name", "nothing"],
    ] {
        let [remote, local] = [adb(arguments), daemon.verb(arguments)].map(|mut it| it.output());
        assert_eq!(remote.unwrap(), local.unwrap(), "{arguments:?}");
    }
    assert_eq!(adb(&["trigger", "--kind", "jank", "-p", &pid]).ok().out, "2\n");
    adb(&["unwatch", "-p", &pid]).ok();
    adb(&["delete", "1"]).ok();
    adb(&["cat", "1"]).fails(&["no session or capture 1"]);
    adb(&["record", "--", "ls"]).fails(&["cannot run a command"]);
    adb(&["list", "--socket", "x"]).fails(&["--adb"]);
}

#[test]
fn each_way_of_not_reaching_the_daemon_has_its_own_message() {
    let host = Host::new();
    let expect = |flag: &str, words: &[&str]| {
        for verb in ["status", "record", "pull", "top", "stat"] {
            let outcome = host.profiler(&[flag, verb]).fails(words);
            assert!(outcome.out.is_empty() && outcome.err.lines().count() == 1, "{}", outcome.err);
        }
    };
    host.profiler(&["--adb", "list"]).env("PATH", "/nowhere").fails(&["no adb", "platform tools"]);
    expect("--adb", &["no device is connected", "USB debugging"]);
    for (state, words) in [
        ("unauthorized", ["not authorized", "allow USB debugging"]),
        ("offline", ["offline", "adb reconnect"]),
        ("recovery", ["no `cmd`", "boot"]),
        ("device", ["profilerd is not running", "persist.profilerd.enabled"]),
    ] {
        host.set_state("one", state);
        expect("--adb", &words);
    }
    let _daemon = host.plug_in("two");
    expect("--adb", &["several devices", "--adb=SERIAL"]);
    expect("--adb=three", &["'three' not found", "adb devices"]);
    host.profiler(&["--adb=two", "list"]).ok();
    host.profiler(&["--adb", "list"]).env("ANDROID_SERIAL", "two").ok();
    assert_eq!(host.files(""), ["devices"]);
}

#[test]
fn pull_fetches_only_what_is_new_and_equal_ids_do_not_collide() {
    let (host, (_process, pid)) = (Host::new(), sleeper());
    let pull = |serial| host.profiler(&[&format!("--adb={serial}"), "pull", "-o", "a/b"]).ok().out;
    let read = |path: &str| std::fs::read(host.0.path(path.trim())).unwrap();
    // The last is the first again, wiped.
    for serial in ["one", "two", "one"] {
        let daemon = host.plug_in(serial);
        for id in [1, 2] {
            add_capture(&daemon, &pid);
            let path = pull(serial);
            assert!(path.starts_with(&format!("a/b/{id}-request-sleep-")), "{path}");
            assert_eq!(read(&path), stored(&daemon, id));
            let mode =
                std::os::unix::fs::MetadataExt::mode(&host.0.path(path.trim()).metadata().unwrap());
            assert_eq!(mode & 0o777, 0o600);
        }
        let folder = host.0.path("a/b");
        let local = daemon.verb(&["pull", "-o", folder.to_str().unwrap()]).ok();
        assert!(local.out.is_empty() && local.err.contains("2 were here"), "{}", local.err);
        assert_eq!(daemon.verb(&["pull"]).ok().out.lines().count(), 2);
    }
    assert_eq!(host.files("a/b").len(), 6);
}

#[test]
fn a_transfer_that_breaks_never_looks_finished() {
    let (host, (_process, pid)) = (Host::new(), sleeper());
    let daemon = host.plug_in("one");
    add_capture(&daemon, &pid);
    host.0.write("older", "kept");
    let record = ["--adb", "record", "-p", &pid, "--duration", "0.01", "-o", "older"];
    for (state, words) in [
        ("unplugged", "disconnected"),
        ("crashing", "call to profilerd failed: Broken pipe"),
        ("short", "500 bytes came"),
    ] {
        host.set_state("one", state);
        host.profiler(&["--adb", "pull", "-o", "pulled"]).fails(&[words]);
        host.profiler(&record).fails(&[words, "profiler --adb pull"]);
        assert_eq!(host.files("pulled"), [""; 0]);
    }

    host.set_state("one", "stalling");
    let pull = Process::spawn(&mut host.profiler(&["--adb", "pull", "-o", "pulled"]));
    eventually("a draft", || host.files("pulled").pop());
    drop(pull);
    assert!(host.files("pulled")[0].ends_with(".partial"));
    let mut stalled = Process::spawn(host.profiler(&record).stderr(Stdio::piped()));
    stalled.child.stderr.as_mut().unwrap().read_exact(&mut [0]).unwrap();
    let status = eventually("it give up", || {
        stalled.signal(Signal::SIGINT);
        stalled.child.try_wait().unwrap()
    });
    assert_eq!(status.code(), Some(130));
    assert_eq!(host.files(""), ["devices", "older", "pulled"]);
    assert_eq!(std::fs::read(host.0.path("older")).unwrap(), b"kept");

    host.set_state("one", "device");
    host.profiler(&["--adb", "pull", "-o", "pulled"]).ok();
    let files = host.files("pulled");
    assert!(files.len() == 5 && files.iter().all(|name| name.ends_with(".perf.data")), "{files:?}");
    assert_eq!(std::fs::read(host.0.path("pulled").join(&files[0])).unwrap(), stored(&daemon, 1));
}
