//! What history and triggers cost, and how often `explain` is right.
//!
//!     cargo bench --bench history -- [stalls] [idle] [watch] [latency] [timeline]
//!
//! Run it as root, on a quiet machine.

#[allow(dead_code)]
#[path = "../tests/service/support/logd.rs"]
mod logd;
#[allow(dead_code)]
mod support;

use std::io::{BufRead, BufReader, Write};
use std::path::Path;
use std::process::{Command, ExitCode, Stdio};
use std::thread::sleep;
use std::time::{Duration, Instant};

use nix::sys::signal::{kill, Signal};
use serde_json::Value;
use support::aidl::{Anomaly::Anomaly, WatchConfig::WatchConfig};
use support::{compile, median, poll, verdict, Connection, Daemon, Process, Result};

const HISTORY: &str = "history { system_wide: true }";
const EAGER: &str = "triggers { rule { kind: \"jank\" cooldown_seconds: 0 after_seconds: 0 \
                     per_hour: 999 per_day: 999 } }";
const PATIENCE: Duration = Duration::from_secs(30);
const SECOND: Duration = Duration::from_secs(1);

struct App(Process);

impl App {
    fn start(scratch: &Path) -> Result<Self> {
        let mut janky = Command::new(compile("examples/workload/janky.c", scratch)?);
        Process::spawn(janky.stdin(Stdio::piped()).stdout(Stdio::piped())).map(Self)
    }

    fn config(&self) -> WatchConfig {
        WatchConfig { pid: self.0.pid().as_raw(), ..Default::default() }
    }

    /// Returns the function at fault, and the stall's real length.
    fn stall(&mut self, kind: &str, millis: u32) -> Result<(String, i64)> {
        let child = &mut self.0 .0;
        let mut line = String::new();
        child
            .stdin
            .as_ref()
            .ok_or("no pipe")?
            .write_all(format!("{kind} {millis}\n").as_bytes())?;
        BufReader::new(child.stdout.as_mut().ok_or("no pipe")?).read_line(&mut line)?;
        let [_, function, lasted] = line.split_whitespace().collect::<Vec<_>>()[..] else {
            return Err("the app has failed".into());
        };
        Ok((function.into(), lasted.parse()?))
    }

    /// Returns once the capture can be opened.
    fn report(&self, connection: &Connection, lasted: i64, ended: Instant) -> Result<i64> {
        let pid = self.0.pid().as_raw();
        let ago = ended.elapsed().as_millis() as i64;
        let anomaly = Anomaly {
            kind: "jank".into(),
            pid,
            lastedMillis: lasted,
            endedMillisAgo: ago,
            ..Default::default()
        };
        let id = connection.service.trigger(&anomaly)?.captureId;
        finely(|| connection.service.openCapture(id).is_ok()).map(|()| id)
    }
}

fn finely(mut is_done: impl FnMut() -> bool) -> Result<()> {
    let began = Instant::now();
    while !is_done() {
        if began.elapsed() > PATIENCE {
            return Err("no capture came".into());
        }
        sleep(SECOND / 1000);
    }
    Ok(())
}

fn explain(connection: &Connection) -> Result<Value> {
    let newest = connection.service.listCaptures()?.into_iter().next().ok_or("no capture")?;
    let output = Command::new(env!("CARGO_BIN_EXE_profiler"))
        .args(["explain", "--json", &newest.path])
        .output()?;
    Ok(serde_json::from_slice::<Value>(&output.stdout)?["captures"][0].take())
}

fn stalls(scratch: &Path) -> Result<()> {
    let daemon = Daemon::start(&format!("{HISTORY} {EAGER}"))?;
    let mut app = App::start(scratch)?;
    let connection = daemon.connect()?;
    let mut random = fastrand::Rng::with_seed(60);
    connection.service.watch(&app.config())?;
    let mut kinds = [
        ("compute", "running"),
        ("sleep", "sleep"),
        ("lock", "lock"),
        ("io", "io"),
        ("starve", "starved"),
    ]
    .repeat(8);
    random.shuffle(&mut kinds);
    let mut right = 0;
    let mut false_claims = 0;
    for (kind, expected) in kinds {
        sleep(SECOND);
        let ((function, lasted), ended) = (app.stall(kind, random.u32(50..=500))?, Instant::now());
        sleep(SECOND * random.u32(..500) / 1000);
        app.report(&connection, lasted, ended)?;
        let it = explain(&connection)?;
        let culprit = if kind == "starve" { &it["holder"]["process"] } else { &it["function"] };
        match (it["kind"] == expected || it["wait"] == expected) && *culprit == function {
            true => right += 1,
            false => println!("  wrong, for {lasted} ms of {kind}: {}", it["verdict"]),
        }
    }
    for _ in 0..10 {
        sleep(SECOND);
        app.report(&connection, random.i64(50..=500), Instant::now())?;
        false_claims += u32::from(explain(&connection)?["kind"] != "no_stall");
    }
    println!("explain is right for {right} of 40 stalls; target 38: {}", verdict(right >= 38));
    println!(
        "it claims a stall in {false_claims} of 10 false reports; target 0: {}",
        verdict(false_claims == 0)
    );
    Ok(())
}

fn idle(scratch: &Path) -> Result<()> {
    let daemon = Daemon::start(HISTORY)?;
    let _app = App::start(scratch)?;
    sleep(3 * SECOND);
    let percent = daemon.cost(|| sleep(20 * SECOND))?;
    let megabytes = daemon.process.resident_megabytes()?;
    println!(
        "system-wide history: {percent:.3}% of a core, {megabytes:.1} MB; target 0.1%: {}",
        verdict(percent < 0.1)
    );

    let near = tempfile::tempdir()?;
    let socket = near.path().join("logdr");
    let logd = logd::Logd::listen(&near.path().join("logdr"));
    let daemon = Daemon::start_with("", &["--logd".as_ref(), socket.as_os_str()])?;
    let log = logd.accept();
    let percent = daemon.cost(|| {
        for line in 0..2000 {
            log.line(
                1,
                1000,
                "ActivityManager",
                &format!("Start proc {line}:com.example/u0a1 for a service"),
            );
            sleep(SECOND / 100);
        }
    })?;
    println!(
        "100 log lines a second: {percent:.3}% of a core; target 0.1%: {}",
        verdict(percent < 0.1)
    );
    Ok(())
}

/// Daemons with and without it run side by side. Plain files stand in for a phone's nodes.
fn timeline(scratch: &Path) -> Result<()> {
    let sysfs = scratch.join("sys");
    let mut nodes = Vec::new();
    nodes.extend((0..8).map(|cpu| format!("devices/system/cpu/cpu{cpu}/cpufreq/scaling_cur_freq")));
    nodes.extend((0..24).map(|zone| format!("class/thermal/thermal_zone{zone}/temp")));
    nodes.extend(["gpuclk", "gpu_busy_percentage"].map(|it| format!("class/kgsl/kgsl-3d0/{it}")));
    for node in nodes.iter().map(|node| sysfs.join(node)) {
        std::fs::create_dir_all(node.parent().ok_or("no folder")?)?;
        std::fs::write(node, "1000\n")?;
    }
    let sleeper = Process::spawn(Command::new("sleep").arg("600"))?;
    for (work, config) in [("system-wide history", HISTORY), ("a session on a sleeper", "")] {
        let daemons = [
            Daemon::start(&format!("{config} timeline {{ enabled: false }}"))?,
            Daemon::start(config)?,
            Daemon::start_with(config, &["--device-sysfs".as_ref(), sysfs.as_os_str()])?,
        ];
        for daemon in daemons.iter().filter(|_| config.is_empty()) {
            daemon.connect()?.service.record(sleeper.pid().as_raw(), 60)?;
        }
        sleep(3 * SECOND);
        let mut with_nodes = Ok(0.0);
        let mut plain = Ok(0.0);
        let off = daemons[0].cost(|| {
            plain = daemons[1].cost(|| with_nodes = daemons[2].cost(|| sleep(30 * SECOND)));
        })?;
        println!(
            "{work}: {off:.3}% of a core with no timeline, {:.3}% with it, {:.3}% with {} nodes \
             more",
            plain?,
            with_nodes?,
            nodes.len()
        );
    }
    Ok(())
}

/// Rounds of computing, each followed by a short sleep so that context switches count too.
fn bystander_speed() -> f64 {
    let mut state = 1u64;
    let mut rounds = Vec::new();
    for _ in 0..2000 {
        let began = Instant::now();
        // Each step waits for the last, in registers, so that its cost is steady.
        let step = |state: u64, _| (state ^ (state >> 29)).wrapping_mul(0xbf58_476d_1ce4_e5b9);
        state = std::hint::black_box((0..150_000).fold(state, step));
        sleep(Duration::from_micros(1));
        rounds.push(began.elapsed().as_secs_f64());
    }
    // The slowest hundredth is the hypervisor's doing.
    rounds.sort_by(f64::total_cmp);
    1.0 / rounds[..1980].iter().sum::<f64>()
}

fn watch(scratch: &Path) -> Result<()> {
    let daemon = Daemon::start("")?;
    let app = App::start(scratch)?;
    let connection = daemon.connect()?;
    let before = daemon.process.resident_megabytes()?;
    connection.service.watch(&app.config())?;
    sleep(3 * SECOND);
    let percent = daemon.cost(|| sleep(32 * SECOND))?;
    let megabytes = daemon.process.resident_megabytes()? - before;
    println!("one watched app: {percent:.2}% of a core; target 1%: {}", verdict(percent < 1.0));
    println!(
        "  {megabytes:.1} MB more, rings included; target 16 MB: {}",
        verdict(megabytes < 16.0)
    );
    let mut slowdowns = Vec::new();
    for _ in 0..15 {
        let watched = bystander_speed();
        connection.service.unwatch(&app.config())?;
        // The kernel's hooks for per-thread events go a second after the last event.
        sleep(3 * SECOND / 2);
        slowdowns.push(100.0 * (bystander_speed() / watched - 1.0));
        connection.service.watch(&app.config())?;
        sleep(SECOND / 2);
    }
    let spread =
        median(slowdowns.iter().map(|it| (it - median(slowdowns.clone())).abs()).collect());
    let slowdown = median(slowdowns);
    println!(
        "  a bystander is {slowdown:.2}% slower (median deviation {spread:.2}); target 1%: {}",
        verdict(slowdown < 1.0)
    );
    Ok(())
}

fn latency(scratch: &Path) -> Result<()> {
    let daemon = Daemon::start(&format!("{HISTORY} {EAGER}"))?;
    let app = App::start(scratch)?;
    let connection = daemon.connect()?;
    let folder = scratch.join("perf");
    connection.service.watch(&app.config())?;
    std::fs::create_dir(&folder)?;
    let mut perf = Command::new("perf");
    perf.args("record -q -a -g -F 99 -e cpu-clock --overwrite --switch-output -o".split(' '))
        .arg(folder.join("perf.data"));
    let perf = Process::spawn(perf.stderr(Stdio::null()))?;
    let files = || {
        std::fs::read_dir(&folder).map_or(0, |files| {
            files.flatten().filter(|file| file.file_name() != "perf.data").count()
        })
    };
    poll(PATIENCE, || Ok(folder.join("perf.data").exists().then_some(())))?;
    let mut ours = Vec::new();
    let mut theirs = Vec::new();
    for done in 0..5 {
        sleep(5 * SECOND);
        let began = Instant::now();
        app.report(&connection, 100, began)?;
        ours.push(began.elapsed().as_secs_f64() * 1e3);
        sleep(SECOND);
        let began = Instant::now();
        kill(perf.pid(), Signal::SIGUSR2)?;
        finely(|| files() > done)?;
        theirs.push(began.elapsed().as_secs_f64() * 1e3);
    }
    let ours = median(ours);
    let theirs = median(theirs);
    println!(
        "trigger to file: {ours:.1} ms, perf {theirs:.1} ms, {:.2}x; target 0.5x: {}",
        ours / theirs,
        verdict(ours <= theirs / 2.0)
    );
    Ok(())
}

fn main() -> ExitCode {
    support::run_parts(&[
        ("stalls", stalls),
        ("idle", idle),
        ("watch", watch),
        ("latency", latency),
        ("timeline", timeline),
    ])
}
