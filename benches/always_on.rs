//! What the shipped config costs with stock policy's rights, what a watch costs its threads, and what
//! a fleet's captures cost the host.
//!
//!     cargo bench --bench always_on -- [shipped] [toll] [host]
//!
//! Run it as root, on a quiet machine. It sets kernel.perf_event_paranoid to -1 meanwhile.

#[allow(dead_code)]
#[path = "../tests/service/support/logd.rs"]
mod logd;
#[allow(dead_code)]
mod support;

use std::io::{BufRead, BufReader, Write};
use std::os::unix::process::CommandExt;
use std::path::Path;
use std::process::{Command, ExitCode, Stdio};
use std::thread::sleep;
use std::time::Duration;

use support::aidl::{Anomaly::Anomaly, WatchConfig::WatchConfig};
use support::{compile, measure, median, open_to_all, poll, verdict, Daemon, Process, Result};
use tempfile::TempDir;

const SECOND: Duration = Duration::from_secs(1);
const SHIPPED: &str = include_str!("../init/profilerd.textproto");
const WATCHED: [&str; 3] = ["system_server", "com.android.systemui", "surfaceflinger"];
const PARANOIA: &str = "/proc/sys/kernel/perf_event_paranoid";
const DAEMON_UID: u32 = 61_234;
const APP_UID: u32 = 10_123;

/// Puts the kernel's setting back.
struct AndroidsParanoia(String);

impl AndroidsParanoia {
    fn set() -> Result<Self> {
        let before = Self(std::fs::read_to_string(PARANOIA)?);
        Ok(std::fs::write(PARANOIA, "-1").map(|()| before)?)
    }
}

impl Drop for AndroidsParanoia {
    fn drop(&mut self) {
        if let Err(error) = std::fs::write(PARANOIA, &self.0) {
            eprintln!("cannot put {PARANOIA} back to {}: {error}", self.0);
        }
    }
}

/// With no capability, and a copy of the tracepoints' formats, as init starts it.
fn stock_daemon(folder: &Path) -> Result<Daemon> {
    let script = "mkdir tracefs events && mount -t tracefs none tracefs && cd tracefs/events && \
                  cp --parents sched/sched_{switch,waking,stat_runtime}/format raw_syscalls/sys_exit/format \
                  task/task_rename/format \
                  ../../events && chmod -R a+rX ../../events";
    let mut copy = Command::new("unshare");
    copy.args(["--mount", "bash", "-c", script]).current_dir(folder).status()?;
    std::fs::copy(env!("CARGO_BIN_EXE_profilerd"), folder.join("profilerd"))?;
    let mut daemon = Command::new(folder.join("profilerd"));
    daemon.uid(DAEMON_UID).gid(DAEMON_UID).current_dir(folder);
    let config = format!("{SHIPPED} follow {{ checkpoint_dir: {folder:?} }}");
    let arguments = ["--trace-events=events", "--logd=logdr"].map(AsRef::as_ref);
    Daemon::launch(daemon, TempDir::new()?, &config, &arguments)
}

fn report_wakeups(when: &str, daemon: &Process) -> Result<()> {
    const SECONDS: u32 = 30;
    // For the alert that any change may start, and for its events to be closed.
    sleep(15 * SECOND);
    let before = daemon.switches()?;
    sleep(SECONDS * SECOND);
    let rate = (daemon.switches()? - before) / f64::from(SECONDS);
    println!("{when}: {rate:.2} wakeups a second; target 1: {}", verdict(rate <= 1.0));
    Ok(())
}

fn shipped(_: &Path) -> Result<()> {
    let _paranoia = AndroidsParanoia::set()?;
    let folder = TempDir::new()?;
    let folder = folder.path();
    let logd = logd::Logd::listen(&folder.join("logdr"));
    [folder, &folder.join("logdr")].into_iter().try_for_each(open_to_all)?;
    let daemon = stock_daemon(folder)?;
    let log = logd.accept();
    let program = compile("examples/workload/chained.c", folder)?;
    let start = |name| {
        std::fs::hard_link(&program, folder.join(name))?;
        let mut app = Command::new(folder.join(name));
        Process::spawn(app.uid(APP_UID).stdin(Stdio::piped()).stdout(Stdio::null()))
    };
    let apps = WATCHED.into_iter().map(start).collect::<Result<Vec<_>>>()?;
    // History is full after this.
    sleep(35 * SECOND);
    let watches = daemon.connect()?.service.getStatus()?.watches;
    if watches.iter().filter(|watch| watch.state == "watching").count() != WATCHED.len() {
        return Err(format!("the apps are not all watched: {watches:?}").into());
    }
    let percent = daemon.cost(|| sleep(30 * SECOND))?;
    let megabytes = daemon.process.resident_megabytes()?;
    println!(
        "the shipped config: {percent:.2}% of a core; target 0.5%: {}",
        verdict(percent <= 0.5)
    );
    println!(
        "the shipped config: {megabytes:.1} MB with rings; target 16: {}",
        verdict(megabytes <= 16.0)
    );

    log.screen(false);
    report_wakeups("the screen off, and the apps running", &daemon.process)?;
    log.screen(true);
    sleep(2 * SECOND);
    drop(apps);
    let rest =
        |name| Process::spawn(Command::new("cat").arg0(name).uid(APP_UID).stdin(Stdio::piped()));
    let _idle = WATCHED.into_iter().map(rest).collect::<Result<Vec<_>>>()?;
    report_wakeups("the screen on, and every watched thread idle", &daemon.process)
}

struct App(Process);

impl App {
    fn start(source: &str, scratch: &Path) -> Result<Self> {
        let mut app = Command::new(compile(source, scratch)?);
        Process::spawn(app.arg(scratch).stdin(Stdio::piped()).stdout(Stdio::piped())).map(Self)
    }

    fn config(&self) -> WatchConfig {
        WatchConfig { pid: self.0.pid().as_raw(), ..Default::default() }
    }

    /// Returns the last number of its answer.
    fn order(&mut self, kind: &str, number: u32) -> Result<f64> {
        let child = &mut self.0 .0;
        writeln!(child.stdin.as_ref().ok_or("no pipe")?, "{kind} {number}")?;
        let mut line = String::new();
        BufReader::new(child.stdout.as_mut().ok_or("no pipe")?).read_line(&mut line)?;
        Ok(line.split_whitespace().last().ok_or("the app has failed")?.parse()?)
    }
}

/// Two watched threads hand a byte back and forth on one CPU.
fn toll(scratch: &Path) -> Result<()> {
    const TURNS: usize = 5;
    const PERIOD: Duration = Duration::from_millis(250);
    let daemon = Daemon::start("")?;
    let connection = daemon.connect()?;
    let service = &connection.service;
    let mut app = App::start("tests/workloads/unruly.c", scratch)?;
    let watch = app.config();
    let mut in_turns = |run: &dyn Fn(&mut App) -> Result<f64>| -> Result<(f64, f64)> {
        let [mut alone, mut watched] = [Vec::new(), Vec::new()];
        for _ in 0..TURNS {
            alone.push(run(&mut app)?);
            service.watch(&watch)?;
            run(&mut app)?;
            watched.push(run(&mut app)?);
            service.unwatch(&watch)?;
            sleep(PERIOD);
        }
        Ok((median(alone), median(watched)))
    };
    for trips in [100, 700] {
        let burst = |app: &mut App| {
            sleep(PERIOD);
            app.order("trips", trips)
        };
        let (alone, watched) = in_turns(&|app| (0..4).map(|_| burst(app)).sum())?;
        let percent = 100.0 * (watched - alone) / 2.0 / (4 * PERIOD).as_micros() as f64;
        println!(
            "{trips} switches each {PERIOD:?}: a thread loses {percent:.2}% of its time; target 2%: {}",
            verdict(percent <= 2.0)
        );
    }
    let (alone, watched) = in_turns(&|app| app.order("pingpong", 1000))?;
    let percent = 100.0 * (1.0 - watched / alone);
    println!(
        "flat out: {watched} switches a second against {alone}, {percent:.1}% fewer; target 2%: {}",
        verdict(percent <= 2.0)
    );
    Ok(())
}

fn host(scratch: &Path) -> Result<()> {
    const CAPTURES: usize = 10_000;
    let daemon = Daemon::start("history { system_wide: true }")?;
    let connection = daemon.connect()?;
    let service = &connection.service;
    let mut app = App::start("examples/workload/janky.c", scratch)?;
    service.watch(&app.config())?;
    sleep(6 * SECOND);
    let lasted = app.order("compute", 200)? as i64;
    let pid = app.config().pid;
    service.trigger(&Anomaly {
        kind: "jank".into(),
        pid,
        lastedMillis: lasted,
        ..Default::default()
    })?;
    let capture =
        poll(10 * SECOND, || Ok(service.listCaptures()?.pop()))?.ok_or("no capture came")?;
    println!(
        "{CAPTURES} captures of {} samples and {} KB each",
        capture.samples,
        capture.sizeBytes >> 10
    );
    std::fs::create_dir(scratch.join("fleet"))?;
    for number in 0..CAPTURES {
        std::fs::hard_link(&capture.path, scratch.join(format!("fleet/{number}.perf.data")))?;
    }
    drop(app);
    for arguments in ["report fleet", "explain fleet --json", "html fleet -o page.html"] {
        let cost = measure(scratch, env!("CARGO_BIN_EXE_profiler"), arguments, 1)?;
        println!("  target 1 GB: {}", verdict(cost.megabytes < 1024.0));
    }
    Ok(())
}

fn main() -> ExitCode {
    support::run_parts(&[("shipped", shipped), ("toll", toll), ("host", host)])
}
