//! `doctor` passes a sound daemon, and names each part that is broken.

use crate::support::*;
use serde_json::Value;
use std::fs::{self, Permissions};
use std::os::unix::fs::PermissionsExt;
use std::os::unix::process::CommandExt;
use std::process::Command;

const SHELL: u32 = 2000;
const DENIAL: &str = "avc:  denied  { read } for scontext=u:r:profilerd:s0 \
                      tcontext=u:object_r:proc_stat:s0 tclass=file permissive=0";

struct Report(Value);

impl Report {
    /// The exit code must agree with the checks.
    fn of(mut command: Command) -> Self {
        let output = command.output().unwrap();
        let report = Self(serde_json::from_slice(&output.stdout).unwrap());
        let passed = report.failed().is_empty();
        assert_eq!(report.0["passed"], passed);
        assert_eq!(output.status.code(), Some(i32::from(!passed)));
        report
    }

    fn checks(&self) -> impl Iterator<Item = &Value> {
        self.0["checks"].as_array().unwrap().iter()
    }

    fn failed(&self) -> Vec<&str> {
        let failed = self.checks().filter(|check| check["status"] == "failed");
        failed.map(|check| check["check"].as_str().unwrap()).collect()
    }

    #[track_caller]
    fn assert(&self, name: &str, status: &str, words: &str) {
        let is_it = |check: &Value| {
            check["check"] == name && check["status"] == status && check.to_string().contains(words)
        };
        assert!(self.checks().any(is_it), "no {status} {name} with {words:?} in {:#}", self.0);
    }
}

#[test]
fn a_sound_daemon_passes_and_keeps_its_store_as_it_was() {
    skip_unless!(is_root(), "root, to sample the kernel");
    let daemon = Daemon::start("store { max_captures: 1 } history { system_wide: true }");
    let app = Process::start(&daemon.scratch.janky("system_server"), &[]);
    daemon.verb(&["record", "-p", &app.pid().to_string(), "--duration", "0.05"]).ok();
    daemon.verb(&["watch", "-p", &app.pid().to_string()]).ok();
    daemon.verb(&["watch", "--name", "not_started"]).ok();

    let report = Report::of(daemon.verb(&["doctor", "--json"]));
    assert_eq!(report.failed(), [""; 0]);
    report.assert("unwinding", "ok", "with names");
    report.assert("kernel_frames", "ok", "with names");
    report.assert("history", "ok", "Hz");
    report.assert("watch", "ok", &format!("pid {}: watching", app.pid()));
    report.assert("watch", "skipped", "not_started: waiting");
    // Its stacks are whole, but it is no Java program, so nothing is claimed of Java.
    report.assert("system_server", "warning", "0 have Java names; it ran too little Java");
    let files = fs::read_dir(daemon.scratch.path("data/captures")).unwrap();
    assert_eq!(Vec::from_iter(files.map(|it| it.unwrap().file_name())), ["1.perf.data"]);
    assert!(daemon.verb(&["doctor"]).ok().out.contains("0 failed"));
}

#[test]
fn with_no_daemon_it_checks_record_by_itself_unless_one_was_named() {
    skip_unless!(is_root() || paranoia() <= 2, "perf events");
    let scratch = Scratch::new();
    let doctor = |flags: &[&str]| {
        let mut command = profiler();
        command.env("XDG_STATE_HOME", scratch.path("")).args(flags).args(["doctor", "--json"]);
        Report::of(command)
    };
    let alone = doctor(&[]);
    alone.assert("daemon", "skipped", "none is running");
    alone.assert("unwinding", "ok", "whole and right");
    doctor(&["--socket", "nowhere"]).assert("daemon", "failed", "start profilerd");
}

#[test]
fn a_device_serves_with_a_broken_data_directory_and_records_once_it_is_mended() {
    skip_unless!(is_root() && paranoia() <= 2, "root, to change uid");
    let scratch = Scratch::new();
    let list = scratch.write("packages.list", "app 10001 1\n");
    fs::set_permissions(&list, Permissions::from_mode(0o640)).unwrap();
    fs::create_dir(scratch.path("data")).unwrap();
    let config = format!("access {{ build_type: \"userdebug\" packages_list: {list:?} }}");
    let launcher = ["setpriv", "--reuid=7640", "--regid=7640", "--clear-groups"];
    let daemon = Daemon::start_unprivileged(scratch, &launcher, &config);

    let report = Report::of(daemon.verb(&["doctor", "--json"]));
    report.assert("store", "failed", "the `mkdir` lines of profilerd.rc");
    report.assert("packages", "failed", "add `package_info` to the `group` line");
    assert!(daemon.verb(&["status"]).ok().out.contains("Warning: cannot write to the data dir"));

    std::os::unix::fs::chown(daemon.scratch.path("data"), Some(7640), None).unwrap();
    Report::of(daemon.verb(&["doctor", "--json"])).assert("store", "ok", "can be written");
    daemon.verb(&["record", "-p", &daemon.process.pid().to_string(), "--duration", "0.01"]).ok();
}

#[test]
fn the_log_must_show_other_users_lines_and_a_denial_becomes_its_rule() {
    let scratch = Scratch::new();
    let socket = scratch.path("logdr");
    let logd = Logd::listen(&socket);
    let daemon = Daemon::start_in(scratch, "", &["--logd", socket.to_str().unwrap()]);
    let _stream = logd.accept();
    let with_line_of = |uid: u32| {
        std::thread::scope(|scope| {
            scope.spawn(|| logd.accept().line(1, uid, "auditd", DENIAL));
            Report::of(daemon.verb(&["doctor", "--json"]))
        })
    };
    with_line_of(nix::unistd::geteuid().as_raw()).assert("log", "failed", "0 of 1 lines");
    let report = with_line_of(1036);
    report.assert("log", "ok", "1 of 1 lines");
    report.assert("denials", "warning", "allow profilerd proc_stat:file { read };");
    drop(logd);
    Report::of(daemon.verb(&["doctor", "--json"])).assert("log", "failed", "read_logd");
}

#[test]
fn on_a_user_build_shell_learns_no_name_of_the_systems() {
    skip_unless!(is_root(), "root, to change uid");
    let config = "history { on_user_builds: true watch: \"shy\" }";
    let (daemon, _apps) = crate::access::user_build(config, &[("shy", 10_002)]);
    let mut server = Command::new(daemon.scratch.janky("system_server"));
    let _server = Process::spawn(server.uid(1000));
    let report = Report::of(daemon.verb_as(SHELL, &["doctor", "--json"]));
    report.assert("watch", "ok", "one of the system's");
    report.assert("system_server", "warning", "call stacks are whole");
    report.assert("kernel_frames", "ok", "[kernel]");
    assert!(!report.0.to_string().contains("shy"), "{:#}", report.0);
}
