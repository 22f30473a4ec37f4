//! No caller can crowd out the system.

use super::*;
use crate::access::user_build;
use std::os::unix::process::CommandExt;
use std::process::Command;

const SYSTEM: u32 = 1000;
const SHELL: u32 = 2000;

#[test]
fn shell_takes_none_of_the_systems_captures_budgets_watches_or_sessions() {
    skip_unless!(is_root(), "root, to change uid");
    let config = "store { max_captures: 4 }
        triggers { rule { kind: 'anr' cooldown_seconds: 0 after_seconds: 0 per_hour: 3 } }";
    let (daemon, processes) = user_build(config, &[("open", 10_001)]);
    let pid = processes[0].pid().to_string();
    let client = daemon.client();
    let anr = |uid| {
        let id = daemon
            .verb_as(uid, &["trigger", "--kind", "anr", "-p", &pid])
            .ok()
            .out
            .trim()
            .parse::<i64>()
            .ok()?;
        let is_listed = || client.service.listCaptures().unwrap().iter().any(|it| it.id == id);
        eventually("the capture", || is_listed().then_some(()));
        Some(id)
    };
    let first = anr(SYSTEM).unwrap();
    assert_eq!([SHELL; 4].map(|uid| anr(uid).is_some()), [true, true, true, false]);
    for _ in 0..4 {
        daemon
            .verb_as(SHELL, &["record", "--duration", "0.01", "-o", "/dev/null", "-p", &pid])
            .ok();
    }
    let [second, third] = [SYSTEM; 2].map(|uid| anr(uid).unwrap());
    let listed = client.service.listCaptures().unwrap();
    let systems: Vec<_> =
        listed.iter().filter(|it| it.callerUid != SHELL as i32).map(|it| it.id).collect();
    assert_eq!((systems, listed.len()), (vec![third, second, first], 4));

    let take_all = |uid, verb: &dyn Fn(usize) -> Vec<String>| {
        let is_taken = |&number: &usize| {
            daemon.verb_as(uid, &[]).args(verb(number)).output().unwrap().status.success()
        };
        (0..12).take_while(is_taken).count()
    };
    let watch = |number| vec!["watch".into(), format!("--name=absent{number}")];
    assert_eq!([SHELL, SYSTEM].map(|uid| take_all(uid, &watch)), [4, 8]);
    let start = |_| {
        ["start", "--urgent", "-f", "50", "--duration", "99", "-p", &pid].map(Into::into).into()
    };
    assert_eq!([SHELL, SYSTEM].map(|uid| take_all(uid, &start)), [2, 4]);
    daemon.verb_as(SHELL, &["configure", "--reset"]).fails(&["uid 2000 may not configure"]);
}

#[test]
fn idle_connections_of_another_uid_lock_nobody_else_out() {
    skip_unless!(is_root(), "root, to change uid");
    let daemon = Daemon::start("access { allow_uid: 4242 }");
    let script = "import socket, sys
held = [socket.socket(socket.AF_UNIX) for _ in range(300)]
for one in held: one.connect(sys.argv[1])
print(flush=True)
input()";
    let hold = |uid| {
        let mut python = Command::new("/usr/bin/python3");
        python.args(["-c", script]).arg(daemon.scratch.path("socket")).uid(uid);
        let mut holder = Process::spawn(&mut python);
        holder.line();
        holder
    };
    let _refused = hold(NOBODY);
    daemon.verb_as(4242, &["status"]).ok();
    let _admitted = hold(4242);
    daemon.verb(&["status"]).ok();
}
