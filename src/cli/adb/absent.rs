//! Finds out from adb's shell why a device has no daemon to ask.

use super::Adb;
use crate::commands::Outcome;
use crate::platform::diagnosis::{Diagnosis, Health};
use std::io;

/// Prints `KEY=VALUE` lines. Shell may not look at a daemon's program, so a refusal shows that
/// it is there and has a label of its own. Android 15's `ls` can give "Invalid argument" for both a
/// refusal and a missing file.
const SCRIPT: &str = r#"
answer=$(cmd profiler list 2>&1)
case $answer in cmd:*) echo "answer=$answer" ;; *) exit 0 ;; esac
echo "enabled=$(getprop persist.profilerd.enabled)"
echo "state=$(getprop init.svc.profilerd)"
echo "program=$(stat -c %C /system_ext/bin/profilerd 2>&1)"
echo "rc=$(stat -c %C /system_ext/etc/init/profilerd.rc 2>&1)"
logcat -b all -d -v tag | grep profiler | grep -e 'avc: *denied' -e '^[EF]/profilerd' -e '^[EF]/init' | tail -n 20 | sed 's/^/log=/'
"#;

impl Adb {
    /// None if the daemon answers.
    pub fn why_no_daemon(&self) -> Outcome<Option<Diagnosis>> {
        let mut facts = Vec::new();
        let mut keep = |line: &[u8]| {
            facts.extend_from_slice(line);
            Ok(())
        };
        self.shell(SCRIPT, &mut keep, &mut io::sink())?;
        Ok(diagnose(&String::from_utf8_lossy(&facts)))
    }
}

fn diagnose(facts: &str) -> Option<Diagnosis> {
    let all = |key| facts.lines().filter_map(move |line| line.strip_prefix(key)?.strip_prefix('='));
    let fact = |key| all(key).next().unwrap_or_default();
    let answer = fact("answer").strip_prefix("cmd: ")?;
    let is_missing = |key| fact(key).contains("No such file");
    let denial = all("log").rfind(|line| line.contains("avc:"));
    let error = all("log").rfind(|line| !line.contains("avc:"));
    let state = fact("state");
    let (detail, remedy) = if fact("enabled") == "0" {
        ("it is turned off".into(), "adb shell setprop persist.profilerd.enabled 1")
    } else if is_missing("program") {
        (
            "it is not in this build".into(),
            "inherit profilerd-product.mk in device.mk (docs/integrate.md)",
        )
    } else if fact("program").contains(":system_file:") {
        (
            "its program has no SELinux label of its own".into(),
            "include profilerd-board.mk in BoardConfig.mk, for the policy",
        )
    } else if is_missing("rc") {
        ("init has no profilerd.rc".into(), "restore `init_rc` in Android.bp")
    } else if state.is_empty() {
        (
            format!("init has never started it{}", quote(error)),
            "check the `service`, `user` and `class_start` lines of profilerd.rc; `adb shell dmesg` \
             has init's errors",
        )
    } else if denial.is_some() {
        (
            format!("it is {state}, and SELinux refused{}", quote(denial)),
            "restore that rule from sepolicy/stock, and its service_contexts",
        )
    } else if error.is_some() {
        (format!("it is {state}{}", quote(error)), "mend that, and init starts it again")
    } else {
        (
            format!("it is {state}, but does not answer: {answer}"),
            "check the service's line in profilerd.rc, and read `adb logcat -b all`",
        )
    };
    Some(Health::Failed.of("daemon", detail).remedy(remedy))
}

fn quote(line: Option<&str>) -> String {
    line.map(|line| format!(": {line}")).unwrap_or_default()
}

#[cfg(test)]
#[test]
fn each_reason_for_a_missing_daemon_is_told_apart() {
    assert!(diagnose("").is_none());
    let denial = "log=E/SELinux : avc:  denied  { add } for name=profiler";
    for (facts, cause) in [
        ("enabled=0\nstate=stopped", "turned off"),
        (
            "program=stat: '/system_ext/bin/profilerd': No such file or directory",
            "not in this build",
        ),
        ("program=u:object_r:system_file:s0", "no SELinux label"),
        ("rc=stat: 'profilerd.rc': No such file or directory", "no profilerd.rc"),
        ("program=ls: Permission denied\nstate=", "never started"),
        (&format!("state=restarting\n{denial}\nlog=E/profilerd: no"), "denied  { add }"),
        ("state=restarting\nlog=E/profilerd: cannot do it", "cannot do it"),
        ("state=running", "does not answer"),
    ] {
        let found =
            diagnose(&format!("answer=cmd: Can't find service: profiler\n{facts}")).unwrap();
        assert!(found.detail.contains(cause) && !found.remedy.is_empty(), "{}", found.detail);
    }
}
