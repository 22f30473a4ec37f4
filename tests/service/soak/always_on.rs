//! The daemon left to itself: history, a watch whose app stalls and restarts, programs that come and
//! go, and a disk that is too small for it all.

use super::footprint::Footprint;
use crate::support::*;
use nix::sys::signal::Signal;
use std::process::Command;

const DISK_KB: i64 = 1536;
const CONFIG: &str = "store { quota_mb: 1 keep_free_mb: 0 } follow { checkpoint_dir: 'SCRATCH' }
    history { seconds: 3 system_wide: true watch: 'NAME' }
    triggers { stall { ms: 250 }
        rule { kind: 'stall' cooldown_seconds: 0 after_seconds: 0 per_hour: 1000 per_day: 1000 }
        rule { kind: 'anr' cooldown_seconds: 0 after_seconds: 1 per_hour: 1000 per_day: 1000 } }";
const STALLS: [&str; 3] = ["compute", "sleep", "lock"];

fn newest_id(client: &Client) -> i64 {
    client.service.listCaptures().unwrap().first().map_or(0, |newest| newest.id)
}

/// Each stall must come to a capture with samples, however full the store is.
fn round(daemon: &Daemon, app: &std::path::Path, stalls: u32, random: &mut fastrand::Rng) {
    let client = daemon.client();
    let _churn =
        Process::spawn(Command::new("sh").args(["-c", "while :; do /bin/true; sleep 0.002; done"]));
    let mut app = Process::start(app, &[]);
    let is_watched = || client.service.getStatus().unwrap().watches[0].state == "watching";
    eventually("the watch begin", || is_watched().then_some(()));
    for _ in 0..stalls {
        (0..30).for_each(|_| _ = app.stall("none", 0));
        let before = newest_id(&client);
        let lasted = app.stall(random.choice(STALLS).unwrap(), random.u32(300..600));
        if random.bool() {
            client.report("anr", app.pid(), lasted, std::time::Instant::now());
        }
        let id = eventually("a capture", || Some(newest_id(&client)).filter(|&id| id > before));
        let status = client.service.getStatus().unwrap();
        let ending = status.recentEndings.iter().find(|it| it.id == id).unwrap();
        assert!(ending.samples > 0 && !ending.verdict.is_empty(), "{ending:?}");
        assert!(status.storeBytes <= status.quotaBytes && status.shedCount == 0, "{status:?}");
    }
    assert!(!daemon.log().contains("ended with no capture"), "{}", daemon.log());
}

fn run(rounds: u32, stalls_a_round: u32, seed: u64) {
    skip_unless!(Mounts::are_allowed(), "a mount namespace");
    let scratch = Scratch::new();
    let name = format!("always{}", std::process::id());
    let app = scratch.janky(&name);
    let mounts = Mounts::new();
    mounts.shell(&scratch, &format!("mkdir data; mount -t tmpfs -o size={DISK_KB}K none data"));
    let config =
        CONFIG.replace("NAME", &name).replace("SCRATCH", scratch.path("").to_str().unwrap());
    let mut daemon = mounts.daemon(scratch, &config);
    skip_unless!(daemon.client().service.getStatus().unwrap().tracepoints == "on", "tracepoints");
    let mut random = fastrand::Rng::with_seed(seed);
    let mut first = None;
    println!("Seed {seed}. At rest after each round:");
    for number in 0..rounds {
        round(&daemon, &app, stalls_a_round, &mut random);
        if number == 0 {
            daemon.restart(Signal::SIGKILL);
            continue;
        }
        // The tracer lets go of its threads when the last watch's history has run out.
        eventually("the tracer close", || (!daemon.process.has_thread("tables")).then_some(()));
        let footprint = Footprint::settled(&daemon, first.as_ref());
        println!("{:>6} stalls: {footprint}", (number + 1) * stalls_a_round);
        first = first.or(Some(footprint));
    }
    assert!(
        rounds * stalls_a_round < 50
            || daemon.client().service.getStatus().unwrap().evictedCaptures > 0
    );
}

#[test]
fn a_short_time_left_alone_stays_flat_and_loses_nothing() {
    run(3, 3, 1);
}

#[test]
#[ignore = "takes minutes; tools/soak runs it"]
fn a_long_run_left_alone_stays_flat_and_loses_nothing() {
    run(10, (super::requests() / 1000).max(1) as u32, super::seed());
}
