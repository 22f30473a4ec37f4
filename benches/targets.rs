//! What it costs to wait for a launch and to count calls, and how soon a watch by name begins.
//!
//!     cargo bench --bench targets -- [wait] [watch] [calls]
//!
//! Run it as root, on a quiet machine.

// Each benchmark uses its own part.
#[allow(dead_code)]
mod support;

use std::io::{BufRead, BufReader, Write};
use std::path::Path;
use std::process::{Command, ExitCode, Stdio};
use std::thread::sleep;
use std::time::{Duration, Instant};

use support::aidl::{SessionConfig::SessionConfig, WatchConfig::WatchConfig, WatchInfo::WatchInfo};
use support::{compile, median, Daemon, Process, Result};

const RUNS: usize = 11;

fn main() -> ExitCode {
    support::run_parts(&[("wait", wait), ("watch", watch), ("calls", calls)])
}

fn wait(scratch: &Path) -> Result<()> {
    let daemon = Daemon::start("")?;
    let config =
        SessionConfig { processName: "never".into(), waitForStart: true, ..Default::default() };
    daemon.connect()?.service.start(&config, None)?;
    let cost = || daemon.cost(|| sleep(Duration::from_secs(10)));
    println!("Waiting on an idle machine: {:.2}% of a core", cost()?);
    let threads = std::thread::available_parallelism()?.to_string();
    let split = compile("examples/workload/split.c", scratch)?;
    let _busy = Process::spawn(Command::new(split).args(["60", &threads]))?;
    println!("Waiting with every CPU busy: {:.2}% of a core", cost()?);
    Ok(())
}

/// The daemon's status is asked for with no pause, which takes one core.
fn watch(scratch: &Path) -> Result<()> {
    const NAME: &str = "com.example.watched.app";
    let daemon = Daemon::start("")?;
    let connection = daemon.connect()?;
    connection.service.watch(&WatchConfig { processName: NAME.into(), ..Default::default() })?;
    let mut launcher = Command::new(compile("tests/workloads/launcher.c", scratch)?);
    let mut zygote = Process::spawn(launcher.stdin(Stdio::piped()).stdout(Stdio::piped()))?;
    let mut children = BufReader::new(zygote.0.stdout.take().ok_or("no pipe")?).lines();
    let mut delays = Vec::new();
    for _ in 0..RUNS {
        sleep(Duration::from_secs(1));
        writeln!(zygote.0.stdin.as_ref().ok_or("no pipe")?, "{NAME} 0 0.5")?;
        let pid: i32 = children.next().ok_or("no child")??.parse()?;
        while !std::fs::read(format!("/proc/{pid}/cmdline"))?.starts_with(NAME.as_bytes()) {}
        let named = Instant::now();
        let is_on_it = |watch: &WatchInfo| watch.pid == pid && watch.state == "watching";
        while !connection.service.getStatus()?.watches.iter().any(is_on_it) {
            std::fs::metadata(format!("/proc/{pid}")).map_err(|_| "it ended unwatched")?;
        }
        delays.push(named.elapsed().as_secs_f64() * 1e3);
    }
    let most = delays.iter().copied().fold(0.0, f64::max);
    println!("From its name to its watch: {:.1} ms, and {most:.1} at most", median(delays));
    Ok(())
}

/// The function is empty and is called with no pause, so all of the time is the probe's.
fn calls(scratch: &Path) -> Result<()> {
    let mut callers = Command::new(compile("tests/workloads/callers.c", scratch)?);
    let mut target =
        Process::spawn(callers.arg("forever").stdin(Stdio::piped()).stdout(Stdio::piped()))?;
    BufReader::new(target.0.stdout.as_mut().ok_or("no pipe")?).read_line(&mut String::new())?;
    writeln!(target.0.stdin.as_ref().ok_or("no pipe")?)?;
    let mut costs = Vec::new();
    for _ in 0..RUNS {
        let mut stat = Command::new(env!("CARGO_BIN_EXE_profiler"));
        stat.args(
            "stat --json -e task-clock --duration 0.5 --calls leaf --calls-limit 2000000 -p"
                .split(' '),
        );
        let output = stat.arg(target.pid().to_string()).output()?.stdout;
        let counts: serde_json::Value = serde_json::from_slice(&output)?;
        let number = |path| counts.pointer(path).and_then(|it| it.as_f64()).ok_or("no count");
        costs.push(number("/events/0/count")? / number("/calls/0/count")? / 1e3);
    }
    println!("A counted call: {:.2} µs of its thread's time", median(costs));
    Ok(())
}
