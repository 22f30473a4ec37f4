//! `tools/device-test`, against stand-ins for a device.

use crate::support::{eventually, is_root, Build, Host, Phone, Process, Run};
use nix::sys::signal::{killpg, Signal};
use nix::unistd::Pid;
use serde_json::Value;
use std::os::unix::process::CommandExt;
use std::process::Command;

const SCRIPT: &str = concat!(env!("CARGO_MANIFEST_DIR"), "/tools/device-test");
const SWITCH: &str = "persist.profilerd.enabled";
const NEEDS: &str = "root, to change uid";

struct Report(String);

impl Report {
    /// Runs it, and holds its last line and its exit code to its other lines.
    fn of(phone: &Phone, arguments: &[&str]) -> Self {
        let output = phone.on_host(SCRIPT).args(arguments).output().unwrap();
        let report = Self(String::from_utf8(output.stdout).unwrap());
        println!("{}", report.0);
        assert_eq!(String::from_utf8_lossy(&output.stderr), "");
        let [passed, failed, skipped] =
            ["ok", "FAILED", "skipped"].map(|result| report.checks(result).len());
        let totals = format!("device-test: {passed} passed, {failed} failed, {skipped} skipped");
        assert_eq!(report.0.lines().last(), Some(totals.as_str()));
        assert_eq!(output.status.code(), Some(i32::from(failed > 0)));
        report
    }

    fn checks(&self, result: &str) -> Vec<&str> {
        let rests = self.0.lines().filter_map(|line| line.strip_prefix(result));
        rests.filter_map(|rest| rest.split_whitespace().next()).collect()
    }

    fn line(&self, check: &str) -> &str {
        self.0.lines().find(|line| line.split_whitespace().nth(1) == Some(check)).unwrap()
    }
}

fn busy() -> Command {
    let mut command = Command::new("sh");
    command.args(["-c", "while :; do :; done"]);
    command
}

fn status(phone: &Phone) -> Value {
    phone.verb(&["status", "--json"]).ok().json()
}

/// One field of each object in an array.
fn column(array: &Value, key: &str) -> Vec<Value> {
    array.as_array().unwrap().iter().map(|object| object[key].clone()).collect()
}

fn captures(phone: &Phone, key: &str) -> Vec<Value> {
    column(&phone.verb(&["list", "--json"]).ok().json(), key)
}

#[track_caller]
fn expect_workload_to_end(target_line: &str) {
    let pid = target_line.rsplit(' ').next().unwrap().parse::<i32>().unwrap();
    // A zombie has no command line.
    let command_line = || std::fs::read(format!("/proc/{pid}/cmdline")).unwrap_or_default();
    eventually("the workload end", || command_line().is_empty().then_some(()));
}

#[test]
fn a_userdebug_device_passes_every_check_and_is_left_as_it_was() {
    skip_unless!(is_root(), NEEDS);
    let phone = Phone::boot(&Build::new("userdebug"));
    let own_pid = std::process::id().to_string();
    phone.verb(&["record", "-p", &own_pid, "--duration", "0.01", "-o", "/dev/null"]).ok();
    phone.verb(&["watch", "--name", "it's not here"]).ok();

    let report = Report::of(&phone, &["phone"]);
    assert_eq!(report.checks("FAILED"), [""; 0]);
    assert_eq!(report.checks("skipped"), [""; 0]);
    assert!(report.0.contains("Not put back: the daemon was restarted"));

    assert_eq!(captures(&phone, "id"), [1]);
    assert_eq!(column(&status(&phone)["watches"], "process_name"), ["it's not here"]);
    assert_eq!(phone.property(SWITCH), "");
    expect_workload_to_end(report.line("target"));
}

#[test]
fn a_user_device_passes_twice_and_says_what_was_skipped() {
    skip_unless!(is_root(), NEEDS);
    let mut phone = Phone::boot(&Build::new("user"));
    phone.launch("com.example.bank", Command::new("sleep").arg("600"));
    let without_app = Report::of(&phone, &[]);
    assert_eq!(without_app.checks("FAILED"), [""; 0]);
    let needs_su = ["system-call", "jank-capture", "kill"];
    let needs_app = ["target", "shell-call", "cmd-cat", "watch", "trigger"];
    let mut skipped = without_app.checks("skipped");
    skipped.retain(|check| !needs_su.contains(check));
    assert_eq!(skipped, needs_app);
    assert!(without_app.0.contains("Not put back: the jank line's capture is the system's"));

    phone.launch("com.example.game", &mut busy());
    let with_app = Report::of(&phone, &[]);
    assert_eq!(with_app.checks("FAILED"), [""; 0]);
    assert_eq!(with_app.checks("skipped"), needs_su);
    assert!(with_app.line("target").contains("com.example.game"));

    // The second line may have come during the first one's cooldown.
    assert!(captures(&phone, "trigger").iter().all(|trigger| trigger == "jank"));
    assert_eq!(status(&phone)["watches"], Value::Array(Vec::new()));
}

#[test]
fn a_bad_rc_file_and_a_denial_fail_their_own_checks() {
    skip_unless!(is_root(), NEEDS);
    let mut build = Build::new("userdebug");
    let lines = build.rc.lines().filter(|line| !line.contains("--prepare-stop"));
    build.rc = lines.collect::<Vec<_>>().join("\n").replace("    gentle_kill", "    oneshot");
    let phone = Phone::boot(&build);
    phone.audit("avc:  denied  { read } for scontext=u:r:profilerd:s0 tclass=file permissive=0");

    let report = Report::of(&phone, &[]);
    let mut failed = report.checks("FAILED");
    // It reads the log too.
    failed.retain(|&check| check != "doctor");
    assert_eq!(failed, ["kill", "switch", "denials"]);
    assert!(report.line("kill").contains("init did not restart"));
    assert!(report.line("switch").contains("killed before it had finished"));
    assert_eq!(captures(&phone, "id"), [0; 0]);
}

#[test]
fn loose_rules_a_deaf_log_reader_and_short_transfers_fail_their_own_checks() {
    skip_unless!(is_root(), NEEDS);
    let build = Build { daemons_variant: "userdebug", switch: "0", ..Build::new("user") };
    let phone = Phone::boot(&build);
    std::fs::remove_file(phone.path("logdr")).unwrap();
    phone.set_state("short");

    let report = Report::of(&phone, &["--app", "com.example.absent"]);
    let failed = ["doctor", "target", "cmd-cat", "jank-line", "access", "switch"];
    assert_eq!(report.checks("FAILED"), failed);
    assert!(report.line("cmd-cat").contains("gave 500 bytes"));
    assert!(report.line("access").contains("shell was allowed"));

    assert_eq!(phone.property(SWITCH), "0");
    assert_eq!(phone.property("init.svc.profilerd"), "stopped");
    assert_eq!(phone.stored_files(), [""; 0]);
}

#[test]
fn a_switch_that_cannot_be_put_back_fails_the_run() {
    skip_unless!(is_root(), NEEDS);
    let phone = Phone::boot(&Build { switch: "0", ..Build::new("user") });
    let setprop = include_str!("support/device/setprop");
    phone.install("setprop", &format!("#!/bin/sh\n[ \"$2\" != 0 ] || exit 1\n{setprop}"));

    let report = Report::of(&phone, &[]);
    assert_eq!(report.checks("FAILED"), ["switch", "put-back"]);
    assert!(report.line("put-back").contains("setprop"));
}

/// Starts the script as a terminal would, and gives the line that names its workload.
fn start_in_foreground(phone: &Phone) -> (Process, String) {
    // A test that runs in the background has inherited that Ctrl-C is ignored.
    let mut script = phone.on_host("env");
    let mut script = Process::spawn(script.args(["--default-signal=INT", SCRIPT]).process_group(0));
    let target_line =
        std::iter::repeat_with(|| script.line()).find(|line| line.contains(" target ")).unwrap();
    (script, target_line)
}

#[track_caller]
fn expect_all_put_back_after_ctrl_c(phone: &Phone, mut script: Process, target_line: &str) {
    assert_eq!(script.child.wait().unwrap().code(), Some(130));
    assert_eq!(phone.property(SWITCH), "0");
    assert_eq!(phone.property("init.svc.profilerd"), "stopped");
    assert_eq!(phone.stored_files(), [""; 0]);
    expect_workload_to_end(target_line);
}

#[test]
fn ctrl_c_during_a_session_puts_everything_back() {
    skip_unless!(is_root(), NEEDS);
    let phone = Phone::boot(&Build { switch: "0", ..Build::new("userdebug") });
    let (script, target_line) = start_in_foreground(&phone);
    eventually("a session", || column(&status(&phone)["sessions"], "id").pop());
    killpg(Pid::from_raw(script.pid()), Signal::SIGINT).unwrap();
    expect_all_put_back_after_ctrl_c(&phone, script, &target_line);
}

/// Stands in for a tool of the host's. The first to run during a session meets Ctrl-C.
const INTERRUPTED_TOOL: &str = r#"#!/bin/sh
if [ -z "${DEVICE-}" ] && "$PROFILER" --socket "$DEVICES/phone/socket" status --json 2>&1 |
    grep -q elapsed_ms && mkdir "$DEVICES/../interrupted" 2>/dev/null; then
    kill -INT 0
fi
PATH=/usr/bin:/bin exec "${0##*/}" "$@"
"#;

#[test]
fn ctrl_c_that_kills_a_tool_of_the_hosts_loses_no_sessions_id() {
    skip_unless!(is_root(), NEEDS);
    let phone = Phone::boot(&Build { switch: "0", ..Build::new("userdebug") });
    for tool in ["awk", "cp", "sed", "tr"] {
        phone.install(tool, INTERRUPTED_TOOL);
    }
    let (script, target_line) = start_in_foreground(&phone);
    expect_all_put_back_after_ctrl_c(&phone, script, &target_line);
}

#[test]
fn a_missing_device_or_service_or_a_bad_argument_is_named() {
    let host = Host::new();
    let script = |arguments: &[&str]| {
        let mut command = Command::new(SCRIPT);
        host.prepare(command.args(arguments));
        command
    };
    script(&[]).fails(&["cannot reach the device", "no devices"]);
    script(&["one", "two"]).fails(&["Usage"]);
    script(&["--app"]).fails(&["Usage"]);

    host.set_state("one", "device");
    host.0.write("devices/one/log", "");
    let report = Report(script(&["one"]).fails(&[]).out);
    assert_eq!(report.checks("FAILED"), ["service"]);
    assert!(report.line("service").contains("Can't find service"));
}
