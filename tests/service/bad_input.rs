//! Bad input gets one clear error, and costs nothing.

use crate::support::aidl::IProfilerService::*;
use crate::support::*;
use std::process::Command;

#[test]
fn bad_requests_are_refused_and_the_daemon_and_its_captures_are_unharmed() {
    let daemon = Daemon::start("");
    let program = daemon.scratch.lifecycle();
    let [sleeper, _twin, mut gone] = [(); 3].map(|()| Process::ready(&program, &["crowd", "1"]));
    let pid = sleeper.pid().to_string();
    let gone_pid = gone.pid().to_string();
    let tasks = std::fs::read_dir(format!("/proc/{pid}/task")).unwrap();
    let thread = tasks
        .map(|task| task.unwrap().file_name().into_string().unwrap())
        .find(|tid| *tid != pid)
        .unwrap();
    daemon.verb(&["record", "-p", &pid, "--duration", "0.01"]).ok();
    let kept = std::fs::read(daemon.scratch.path("perf.data")).unwrap();
    gone.go();
    gone.child.wait().unwrap();

    for (arguments, words) in [
        (&["-p", &gone_pid][..], "does not exist"),
        (&["-p", &thread], "is a thread"),
        (&["-p", "0"], "from 1"),
        (&["-p", "-5"], "from 1"),
        (&["--name", "no such program"], "no process is named"),
        (&["-p", &format!("{pid},0")], "from 1"),
        (&["-p", &format!("{pid},{gone_pid}")], "does not exist"),
        (&["-p", &pid, "--duration", "0"], "seconds from 0.001"),
        (&["-p", &pid, "--duration", "-3"], "seconds from 0.001"),
        (&["-p", &pid, "--duration", "nan"], "seconds from 0.001"),
        (&["-p", &pid, "--duration", "1e30"], "limits.duration_seconds.ceiling"),
        (&["-p", &pid, "-f", "0"], "from 1"),
        (&["-p", &pid, "-f", "-1"], "from 1"),
        (&["-p", &pid, "-f", "2000000000"], "limits.frequency_hz.ceiling"),
        (&["-p", &pid, "-e", "bogus"], "unknown event"),
        (&["-p", &pid, "--call-graph", "lbr"], "dwarf, fp or none"),
        (&["-p", &pid, "--call-graph", "dwarf,70000"], "65528"),
        (&["-p", &pid, "--size-limit", "2K"], "at least 64 KB"),
        (&["-p", &pid, "--tag", &"x".repeat(200)], "128"),
        (&["-p", &pid, "-o", "/no/such/folder/x"], "give another -o"),
        (&["--", "/no/such/program"], "cannot run"),
    ] {
        daemon.verb(&["record"]).args(arguments).fails(&[words]);
    }
    let service = &daemon.client().service;
    for seconds in [0, -1, i32::MIN, i32::MAX] {
        assert_eq!(code_of(service.record(sleeper.pid(), seconds)), ERROR_INVALID_ARGUMENT);
    }
    assert_eq!(
        [0, -1, gone.pid()].map(|pid| code_of(service.record(pid, 1))),
        [ERROR_INVALID_ARGUMENT, ERROR_INVALID_ARGUMENT, ERROR_NO_SUCH_TARGET]
    );

    assert_eq!(service.listCaptures().unwrap().len(), 1);
    assert_eq!(daemon.verb(&["cat", "1"]).output().unwrap().stdout, kept);
    assert_eq!(std::fs::read(daemon.scratch.path("perf.data")).unwrap(), kept);
}

#[test]
fn a_daemon_that_cannot_start_says_why() {
    let running = Daemon::start("");
    let scratch = &running.scratch;
    let start = |socket: &str, data: &str, config: &str| {
        let mut command = Command::new(env!("CARGO_BIN_EXE_profilerd"));
        command.current_dir(scratch.path("")).args([
            "--socket",
            socket,
            "--data-dir",
            data,
            "--config",
            config,
        ]);
        command
    };
    scratch.write("broken", "store {\n  quota_mb: 5\n  quota: 6\n}\n");
    start("s", "d", "broken").fails(&["broken, line 3", "quota"]);
    start("s", "d", "missing").fails(&["missing cannot be read"]);
    start("s", "d", "/dev/zero").fails(&["is over 256 KB"]);
    start("s", "config/d", "config").fails(&[
        "cannot write to the data directory",
        "config/d",
        "--data-dir",
    ]);
    start("s", "data", "config").fails(&["another profilerd"]);
    start("socket", "d", "config").fails(&["cannot listen on socket"]);
    running.verb(&["status"]).ok();
    profiler().args(["--socket", "/no/such/socket", "list"]).fails(&["no daemon answers"]);
}

#[test]
fn a_data_directory_that_goes_away_is_an_error_until_it_is_back() {
    let daemon = Daemon::start("");
    let sleeper = daemon.scratch.sleeper();
    let record =
        || daemon.verb(&["record", "-p", &sleeper.pid().to_string(), "--duration", "0.01"]);
    let data = daemon.scratch.path("data");
    let away = daemon.scratch.path("away");
    record().ok();
    std::fs::rename(&data, &away).unwrap();
    record().fails(&["cannot write to the data directory"]);
    std::fs::rename(&away, &data).unwrap();
    record().ok();
    assert_eq!(daemon.client().service.listCaptures().unwrap().len(), 2);
}
