//! How often a chain ends at the right root, and what watches and alerts cost.
//!
//!     cargo bench --bench chains -- [roots] [calm] [bystander] [alerts]
//!
//! Run it as root, on a quiet machine.

#[allow(dead_code)]
mod support;

use std::io::{BufRead, BufReader, Read, Write};
use std::os::unix::net::UnixStream;
use std::path::{Path, PathBuf};
use std::process::{Command, ExitCode, Stdio};
use std::sync::Barrier;
use std::thread::sleep;
use std::time::{Duration, Instant};

use serde_json::Value;
use support::aidl::{SessionConfig::SessionConfig, WatchConfig::WatchConfig};
use support::{compile, median, poll, verdict, Connection, Daemon, Process, Result};

const SECOND: Duration = Duration::from_secs(1);
const EVERY_STALL: &str = "triggers { stall { ms: 45 } rule { kind: \"stall\" cooldown_seconds: 0 \
                           before_seconds: 2 after_seconds: 0 per_hour: 999 per_day: 999 } }";
/// With what the root does in each.
const KINDS: [(&str, &str); 12] = [
    ("compute", "running"),
    ("sleep", "sleep"),
    ("lock_compute", "running"),
    ("lock_call", "running"),
    ("lock_sleep", "sleep"),
    ("lock_starved", "starved"),
    ("condition", "running"),
    ("call", "running"),
    ("pipe", "running"),
    ("tcp", "running"),
    ("nested", "running"),
    ("queued", "running"),
];

struct App(Process);

struct Confession {
    thread: String,
    function: String,
}

impl App {
    fn start(program: &Path) -> Result<Self> {
        let mut app = Command::new(program);
        let mut app = Self(Process::spawn(app.stdin(Stdio::piped()).stdout(Stdio::piped()))?);
        app.stall("none", 0).map(|_| app)
    }

    fn config(&self) -> WatchConfig {
        WatchConfig { pid: self.0.pid().as_raw(), ..Default::default() }
    }

    fn stall(&mut self, kind: &str, millis: u32) -> Result<Confession> {
        let child = &mut self.0 .0;
        writeln!(child.stdin.as_ref().ok_or("no pipe")?, "{kind} {millis}")?;
        let mut line = String::new();
        BufReader::new(child.stdout.as_mut().ok_or("no pipe")?).read_line(&mut line)?;
        match line.split_whitespace().collect::<Vec<_>>()[..] {
            [_, thread, function, _] => {
                Ok(Confession { thread: thread.into(), function: function.into() })
            }
            _ => Err("the app has failed".into()),
        }
    }
}

fn chained(scratch: &Path) -> Result<PathBuf> {
    compile("examples/workload/chained.c", scratch)
}

/// One process that never sleeps for each CPU.
fn busy_machine(scratch: &Path) -> Result<Vec<Process>> {
    let split = compile("examples/workload/split.c", scratch)?;
    let spawn = |_| Process::spawn(Command::new(&split).arg("600").stdout(Stdio::null()));
    (0..std::thread::available_parallelism()?.get()).map(spawn).collect()
}

fn explain_next(connection: &Connection, last_id: i64) -> Result<Option<Value>> {
    let newest = || Ok(connection.service.listCaptures()?.into_iter().find(|it| it.id > last_id));
    let Some(capture) = poll(3 * SECOND, newest)? else { return Ok(None) };
    let mut explain = Command::new(env!("CARGO_BIN_EXE_profiler"));
    let output = explain.args(["explain", "--json", &capture.path]).output()?;
    Ok(Some(serde_json::from_slice::<Value>(&output.stdout)?["captures"][0].take()))
}

fn roots(scratch: &Path) -> Result<()> {
    let daemon = Daemon::start(EVERY_STALL)?;
    let connection = daemon.connect()?;
    let mut app = App::start(&chained(scratch)?)?;
    connection.service.watch(&app.config())?;
    sleep(SECOND);
    let mut random = fastrand::Rng::with_seed(15);
    let mut strangers = Vec::new();
    let mut right = 0;
    let mut wrong = 0;
    for (number, (kind, deed)) in KINDS.into_iter().cycle().take(100).enumerate() {
        if number == 50 {
            strangers = busy_machine(scratch)?;
        }
        sleep(SECOND / 2);
        let last_id = connection.service.listCaptures()?.first().map_or(0, |it| it.id);
        let millis = random.u32(50..=1000);
        let truth = app.stall(kind, millis)?;
        let it = explain_next(&connection, last_id)?.unwrap_or_default();
        let root = &it["root"];
        let is_deed = root["kind"] == deed || root["wait"] == deed;
        let is_place = deed == "starved" || root["function"] == truth.function;
        if root["thread"] == truth.thread && is_deed && is_place {
            right += 1;
        } else {
            wrong += u32::from(!root.is_null() && root["kind"] != "unseen");
            println!(
                "  {millis} ms of {kind}, beside {} strangers: {}",
                strangers.len(),
                it["verdict"]
            );
        }
    }
    println!("the right root in {right} of 100 stalls; target 95: {}", verdict(right >= 95));
    println!("a wrong one, as a fact, in {wrong}; target 1: {}", verdict(wrong <= 1));
    Ok(())
}

fn watch_three(connection: &Connection, scratch: &Path) -> Result<Vec<App>> {
    let program = chained(scratch)?;
    let apps: Vec<_> = (0..3).map(|_| App::start(&program)).collect::<Result<_>>()?;
    apps.iter().try_for_each(|app| connection.service.watch(&app.config()))?;
    sleep(3 * SECOND);
    Ok(apps)
}

fn calm(scratch: &Path) -> Result<()> {
    let daemon = Daemon::start("triggers { stall { ms: 200 } }")?;
    let connection = daemon.connect()?;
    let _apps = watch_three(&connection, scratch)?;
    let percent = daemon.cost(|| sleep(600 * SECOND))?;
    let megabytes = daemon.process.resident_megabytes()?;
    println!(
        "three calm watches: {percent:.2}% of a core, {megabytes:.0} MB; target 0.5%: {}",
        verdict(percent < 0.5)
    );
    let stalls: i64 = connection.service.getStatus()?.triggerCounts.iter().map(|it| it.count).sum();
    println!("{stalls} stalls in their 10 minutes; target 0: {}", verdict(stalls == 0));
    Ok(())
}

/// The fastest tenth of a ping-pong between two threads on one CPU, in microseconds. Both threads
/// are older than whatever `begin` starts.
fn context_switch(begin: impl FnOnce() -> Result<()>) -> Result<f64> {
    const ROUNDS: usize = 200;
    const TRIPS: u32 = 100;
    let (mut near, mut far) = UnixStream::pair()?;
    let gate = &Barrier::new(3);
    let take_place = || {
        let tid = nix::unistd::gettid().to_string();
        let pinned = Command::new("taskset").args(["-pc", "0", &tid]).output();
        gate.wait();
        gate.wait();
        pinned.map(drop)
    };
    let mut rounds = std::thread::scope(|scope| -> Result<Vec<f64>> {
        scope.spawn(move || {
            take_place()?;
            while far.read(&mut [0])? > 0 {
                far.write_all(&[0])?;
            }
            std::io::Result::Ok(())
        });
        let player = scope.spawn(move || {
            take_place()?;
            let round = |_| {
                let began = Instant::now();
                (0..TRIPS).try_for_each(|_| {
                    near.write_all(&[0]).and_then(|()| near.read_exact(&mut [0]))
                })?;
                Ok(began.elapsed().as_secs_f64() * 1e6 / f64::from(2 * TRIPS))
            };
            (0..ROUNDS).map(round).collect::<std::io::Result<_>>()
        });
        gate.wait();
        let begun = begin();
        gate.wait();
        begun?;
        Ok(player.join().map_err(|_| "the ping-pong has failed")??)
    })?;
    rounds.sort_by(f64::total_cmp);
    Ok(rounds[..ROUNDS / 10].iter().sum::<f64>() / (ROUNDS / 10) as f64)
}

fn bystander(scratch: &Path) -> Result<()> {
    let daemon = Daemon::start("")?;
    let connection = daemon.connect()?;
    let service = &connection.service;
    let apps = watch_three(&connection, scratch)?;
    let mut of_watches = Vec::new();
    let mut of_recording = Vec::new();
    for _ in 0..11 {
        let watched = context_switch(|| Ok(()))?;
        apps.iter().try_for_each(|app| service.unwatch(&app.config()))?;
        sleep(2 * SECOND);
        let alone = context_switch(|| Ok(()))?;
        let config =
            SessionConfig { pid: apps[0].config().pid, offCpu: true, ..Default::default() };
        let mut id = 0;
        let recorded = context_switch(|| Ok(service.start(&config, None).map(|it| id = it)?))?;
        of_recording.push(recorded - alone);
        service.stop(id)?;
        of_watches.push(watched - alone);
        apps.iter().try_for_each(|app| service.watch(&app.config()))?;
        sleep(2 * SECOND);
    }
    let added = median(of_watches);
    println!(
        "three watches add {added:.2} µs to a bystander's switch; target 0.5: {}",
        verdict(added < 0.5)
    );
    println!("record --off-cpu of one process adds {:.2} µs", median(of_recording));
    Ok(())
}

/// With no trigger, so that only the tracing counts.
fn alerts(scratch: &Path) -> Result<()> {
    let daemon = Daemon::start("")?;
    let mut app = App::start(&chained(scratch)?)?;
    daemon.connect()?.service.watch(&app.config())?;
    sleep(3 * SECOND);
    for has_flood in [false, true] {
        let _strangers = busy_machine(scratch)?;
        let mut outcome = Ok(());
        let percent = daemon.cost(|| {
            let began = Instant::now();
            std::thread::scope(|scope| {
                scope.spawn(|| {
                    while has_flood
                        && began.elapsed() < 60 * SECOND
                        && context_switch(|| Ok(())).is_ok()
                    {}
                });
                while outcome.is_ok() && began.elapsed() < 60 * SECOND {
                    outcome = app.stall("lock_call", 300).map(drop);
                }
            });
        })?;
        outcome?;
        let beside = if has_flood { "busy CPUs and a ping-pong" } else { "busy CPUs" };
        println!(
            "a minute of stalls, beside {beside}: {percent:.2}% of a core; target 2%: {}",
            verdict(percent <= 2.0)
        );
    }
    Ok(())
}

fn main() -> ExitCode {
    support::run_parts(&[
        ("roots", roots),
        ("bystander", bystander),
        ("alerts", alerts),
        ("calm", calm),
    ])
}
