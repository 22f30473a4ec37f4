//! One request, made by a real `profiler` process, which may be killed before it is done.

use super::{Soak, TARGETS};
use crate::support::PATIENCE;
use nix::poll::{poll, PollFd, PollFlags, PollTimeout};
use std::os::fd::AsFd;
use std::os::unix::process::ExitStatusExt;
use std::process::{Child, Command, Output, Stdio};
use std::sync::atomic::Ordering::SeqCst;
use std::time::Duration;

/// Low rates and short copies keep the rings, and so the CPU time, small.
const REQUESTS: [&str; 10] = [
    "record -f 200 --call-graph dwarf,8192 -o /dev/null",
    "record -f 50 -o /dev/null",
    "record -f 200 --call-graph fp -o /dev/null",
    "start -f 200 --call-graph dwarf,8192",
    "start -f 200 --call-graph none",
    "start -f 50 --call-graph fp --off-cpu",
    "stat -e task-clock --per-thread",
    "trigger --kind jank --lasted-ms 100",
    "trigger --kind anr",
    "trigger --kind soak",
];
/// What a healthy daemon may say to a request.
const REFUSALS: [&str; 2] = ["sessions at once", "check the pid"];

pub fn spawn(mut command: Command) -> Child {
    command.stdin(Stdio::null()).stdout(Stdio::piped()).stderr(Stdio::piped()).spawn().unwrap()
}

/// A client that is not to be killed must end by itself.
pub fn finish(mut child: Child, kill_after: Option<Duration>) -> Output {
    let hang_up = PollFd::new(child.stderr.as_ref().unwrap().as_fd(), PollFlags::empty());
    let limit = PollTimeout::try_from(kill_after.unwrap_or(PATIENCE)).unwrap();
    let has_ended = poll(&mut [hang_up], limit).unwrap() > 0;
    if !has_ended {
        child.kill().unwrap();
    }
    let output = child.wait_with_output().unwrap();
    assert!(has_ended || kill_after.is_some(), "a client hung: {output:?}");
    output
}

impl Soak {
    pub(super) fn request(&self, random: &mut fastrand::Rng) {
        let words: Vec<_> = random.choice(REQUESTS).unwrap().split(' ').collect();
        let verb = words[0];
        let daemon = self.daemon.read().unwrap();
        let mut command = daemon.verb(&words);
        let life = self.life.load(SeqCst);
        drop(daemon);
        let pid = self.targets.lock().unwrap()[random.usize(..TARGETS)].pid();
        command.args(["-p", &pid.to_string()]);
        if verb != "trigger" {
            command.args(["--duration", &format!("0.{:03}", random.u32(1..200))]);
        }
        let kill_after = (random.u8(..10) == 0).then(|| Duration::from_millis(random.u64(..100)));
        let output = finish(spawn(command), kill_after);
        let said = String::from_utf8_lossy(&output.stderr);
        let outcome = match (output.status.code(), output.status.signal()) {
            (Some(0), _) if said.contains("suppressed") => "suppressed",
            (Some(0), _) => "done",
            (_, Some(9)) if kill_after.is_some() => "killed",
            (Some(1), _) if self.life.load(SeqCst) != life => "cut off by a restart",
            (Some(1), _) if REFUSALS.iter().any(|words| said.contains(words)) => "refused",
            _ => panic!("{words:?} on {pid} gave {output:?}"),
        };
        self.count(&format!("{verb}: {outcome}"));
        if let Ok(id) = String::from_utf8_lossy(&output.stdout).trim().parse() {
            self.ledger.lock().unwrap().promise(id, life);
        }
    }
}
