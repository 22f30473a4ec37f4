//! Running programs, and talking to them.

use nix::sys::signal::{kill, Signal};
use std::io::{BufRead, BufReader, Write};
use std::path::Path;
use std::process::{Child, ChildStdout, Command, Stdio};

pub struct Outcome {
    pub out: String,
    pub err: String,
}

impl Outcome {
    pub fn json(&self) -> serde_json::Value {
        serde_json::from_str(&self.out).unwrap()
    }
}

pub trait Run {
    fn ok(&mut self) -> Outcome;
    /// It must fail, without a panic, and say all of `words`.
    fn fails(&mut self, words: &[&str]) -> Outcome;
}

fn run(command: &mut Command) -> (Option<i32>, Outcome) {
    let output = command.output().unwrap_or_else(|error| panic!("cannot run {command:?}: {error}"));
    let [out, err] =
        [&output.stdout, &output.stderr].map(|bytes| String::from_utf8_lossy(bytes).into());
    (output.status.code(), Outcome { out, err })
}

impl Run for Command {
    #[track_caller]
    fn ok(&mut self) -> Outcome {
        let (code, outcome) = run(self);
        assert_eq!(code, Some(0), "{self:?}: {}", outcome.err);
        outcome
    }

    #[track_caller]
    fn fails(&mut self, words: &[&str]) -> Outcome {
        let (code, outcome) = run(self);
        assert!(matches!(code, Some(1 | 2)), "{self:?} gave {code:?}: {}", outcome.err);
        assert!(
            words.iter().all(|word| outcome.err.contains(word)),
            "{self:?} did not say {words:?}: {}",
            outcome.err
        );
        outcome
    }
}

/// A child that is killed when dropped.
pub struct Process {
    pub child: Child,
    output: BufReader<ChildStdout>,
}

impl Process {
    pub fn start(program: &Path, arguments: &[&str]) -> Self {
        Self::spawn(Command::new(program).args(arguments))
    }

    pub fn spawn(command: &mut Command) -> Self {
        let mut child = command.stdin(Stdio::piped()).stdout(Stdio::piped()).spawn().unwrap();
        Self { output: BufReader::new(child.stdout.take().unwrap()), child }
    }

    /// Starts a workload, and waits until it hands over.
    pub fn ready(program: &Path, arguments: &[&str]) -> Self {
        let mut process = Self::start(program, arguments);
        process.line();
        process
    }

    pub fn pid(&self) -> i32 {
        self.child.id() as i32
    }

    pub fn line(&mut self) -> String {
        let mut line = String::new();
        assert_ne!(self.output.read_line(&mut line).unwrap(), 0, "the process ended");
        line.trim().into()
    }

    /// Lets a workload that has handed over go on.
    pub fn go(&mut self) {
        self.child.stdin.as_ref().unwrap().write_all(b"\n").unwrap();
    }

    pub fn has_thread(&self, name: &str) -> bool {
        let is_it = |task: std::fs::DirEntry| {
            std::fs::read_to_string(task.path().join("comm")).is_ok_and(|it| it.trim() == name)
        };
        std::fs::read_dir(format!("/proc/{}/task", self.pid())).unwrap().flatten().any(is_it)
    }

    pub fn wait_for_thread(&self, name: &str) {
        super::eventually(name, || self.has_thread(name).then_some(()));
    }

    pub fn wait_for_main_thread_to_exit(&self) {
        let stat = || std::fs::read_to_string(format!("/proc/{}/stat", self.pid())).unwrap();
        super::eventually("its main thread exit", || stat().contains(") Z").then_some(()));
    }

    pub fn signal(&self, signal: Signal) {
        kill(nix::unistd::Pid::from_raw(self.pid()), signal).unwrap();
    }
}

impl Drop for Process {
    fn drop(&mut self) {
        let _ = self.child.kill();
        let _ = self.child.wait();
    }
}
