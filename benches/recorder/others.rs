//! A recording by perf or simpleperf, with the settings of ours.

use std::fs::File;
use std::io::{Read, Write};
use std::path::{Path, PathBuf};
use std::process::{Command, Stdio};
use std::time::{Duration, Instant};

use nix::sys::signal::{kill, Signal};
use nix::sys::wait::{waitid, Id, WaitPidFlag, WaitStatus};
use tempfile::TempDir;

use super::{Ending, Recording};
use crate::support::{scratch, Process, Result};

/// As root, simpleperf may change any of these and leave them changed.
const SYSCTLS: [&str; 5] = [
    "/proc/sys/kernel/perf_event_paranoid",
    "/proc/sys/kernel/perf_event_max_sample_rate",
    "/proc/sys/kernel/perf_event_mlock_kb",
    "/proc/sys/kernel/perf_cpu_time_max_percent",
    "/proc/sys/kernel/kptr_restrict",
];

/// Puts the settings back when dropped.
struct SavedSysctls(Vec<(&'static str, String)>);

impl SavedSysctls {
    fn new() -> Self {
        let saved = |path| Some((path, std::fs::read_to_string(path).ok()?));
        Self(SYSCTLS.into_iter().filter_map(saved).collect())
    }
}

impl Drop for SavedSysctls {
    fn drop(&mut self) {
        for (path, value) in &self.0 {
            if std::fs::read_to_string(path).is_ok_and(|now| now != *value) {
                if let Err(cause) = std::fs::write(path, value) {
                    eprintln!("cannot put {path} back to {}: {cause}", value.trim());
                }
            }
        }
    }
}

pub enum Tool {
    Perf,
    Simpleperf(PathBuf),
}

impl Tool {
    pub fn name(&self) -> &'static str {
        match self {
            Self::Perf => "perf",
            Self::Simpleperf(_) => "simpleperf",
        }
    }

    pub fn start(&self, target: &Process, frequency_hz: i32) -> Result<Run> {
        // Each is made to write to its stdout once it samples. perf's side band for BPF would
        // add a second to its exit, and without -N it would copy binaries to the home directory.
        let (program, flags) = match self {
            Self::Perf => (
                Path::new("perf"),
                "--call-graph dwarf,65528 --no-bpf-event -N --delay=-1 --control fd:0,1 -F",
            ),
            // It copies 65,528 bytes by default, and refuses that size when asked for it.
            Self::Simpleperf(path) => {
                (path.as_path(), "--call-graph dwarf --start_profiling_fd 1 -f")
            }
        };
        let directory = scratch()?;
        let mut command = Command::new(program);
        command.arg("record").args(flags.split(' ')).arg(frequency_hz.to_string());
        command.args(["-e", "cpu-clock"]);
        command.arg("-p").arg(target.pid().to_string());
        command.arg("-o").arg(directory.path().join("perf.data"));
        command.stdin(Stdio::piped()).stdout(Stdio::piped());
        command.stderr(File::create(directory.path().join("log"))?);

        // Put back as soon as it samples, so that Ctrl-C seldom finds them changed.
        let _sysctls = matches!(self, Self::Simpleperf(_)).then(SavedSysctls::new);
        let called = Instant::now();
        let mut process = Process::spawn(&mut command)?;
        let pipes = process.0.stdin.as_mut().zip(process.0.stdout.as_mut());
        let (control, answer) = pipes.ok_or("no pipes")?;
        let started = control.write_all(b"enable\n").and_then(|()| answer.read_exact(&mut [0; 3]));
        let run = Run { process, start_latency: called.elapsed(), directory };
        started.map_err(|_| run.failure())?;
        Ok(run)
    }
}

pub struct Run {
    process: Process,
    start_latency: Duration,
    directory: TempDir,
}

impl Run {
    fn failure(&self) -> String {
        let log = std::fs::read_to_string(self.directory.path().join("log")).unwrap_or_default();
        format!("the recorder failed: {log}")
    }
}

impl Recording for Run {
    fn recorder(&self) -> &Process {
        &self.process
    }

    fn start_latency(&self) -> Duration {
        self.start_latency
    }

    fn stop(&mut self) -> Result<Ending> {
        let pid = self.process.pid();
        let mut peak_megabytes = self.process.megabytes("VmHWM:")?;
        let asked = Instant::now();
        kill(pid, Signal::SIGINT)?;
        // Left unreaped, so that its CPU time can be read. Its peak memory goes when it exits.
        let flags = WaitPidFlag::WEXITED | WaitPidFlag::WNOWAIT | WaitPidFlag::WNOHANG;
        loop {
            match waitid(Id::Pid(pid), flags)? {
                WaitStatus::StillAlive => std::thread::sleep(Duration::from_millis(1)),
                WaitStatus::Exited(_, 0) | WaitStatus::Signaled(_, Signal::SIGINT, _) => break,
                _ => return Err(self.failure().into()),
            }
            peak_megabytes = self.process.megabytes("VmHWM:").unwrap_or(peak_megabytes);
        }
        let latency = asked.elapsed();
        let cpu_time = self.process.cpu_time()?;

        let capture = self.directory.path().join("perf.data");
        let file_bytes = capture.metadata()?.len() as f64;
        let mut info = Command::new(env!("CARGO_BIN_EXE_profiler"));
        info.args(["info", "--json"]).arg(capture);
        let info = info.stderr(Stdio::inherit()).output()?.stdout;
        let info: serde_json::Value = serde_json::from_slice(&info)?;
        let count = |key: &str| info[key].as_f64().ok_or(format!("info gave no {key}"));
        let samples = count("samples")?;
        let lost_samples = count("lost_samples")?;
        Ok(Ending { latency, cpu_time, peak_megabytes, samples, lost_samples, file_bytes })
    }
}
