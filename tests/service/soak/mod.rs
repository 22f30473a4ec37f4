//! Many clients at once, while clients, targets and the daemon are killed. `tools/soak` runs it long.
//!
//! It goes in rounds. The daemon is killed only in the first few, since a restart would hide a leak.

mod always_on;
mod clients;
mod footprint;
mod ledger;

use crate::support::{eventually, Daemon, Process, Run, Scratch};
use footprint::Footprint;
use ledger::{Ledger, MAX_CAPTURES};
use nix::sys::signal::Signal;
use std::collections::BTreeMap;
use std::path::{Path, PathBuf};
use std::sync::atomic::{AtomicU64, Ordering::SeqCst};
use std::sync::{Mutex, RwLock};
use std::time::{Duration, Instant};

const CLIENTS: u64 = 16;
/// The first is an app with a light load and a watch. The others sleep.
const TARGETS: usize = 6;
const WATCHING: Duration = Duration::from_millis(200);

struct Plan {
    seed: u64,
    rounds: u64,
    rounds_with_restarts: u64,
    requests_a_round: u64,
    requests_a_restart: u64,
}

struct Soak {
    /// Whoever holds it for reading may count on the daemon being up.
    daemon: RwLock<Daemon>,
    /// Rises before each restart and after it.
    life: AtomicU64,
    app: PathBuf,
    targets: Mutex<Vec<Process>>,
    ledger: Mutex<Ledger>,
    tally: Mutex<BTreeMap<String, u64>>,
}

fn config() -> String {
    // With one priority for all, the store evicts strictly the oldest.
    let rule = |kind| {
        let budget = "cooldown_seconds: 0 per_hour: 1000 per_day: 1000 priority: 50";
        format!("rule {{ kind: \"{kind}\" before_seconds: 1 after_seconds: 0 {budget} }}")
    };
    format!(
        "limits {{ sessions {{ default: {CLIENTS} }} cpu_percent {{ default: 100 }} }}
        store {{ max_captures: {MAX_CAPTURES} }} follow {{ enabled: true }} history {{ seconds: 2 }}
        triggers {{ {} }}",
        ["jank", "anr", "*"].map(rule).join(" ")
    )
}

fn start_target(app: &Path, index: usize) -> Process {
    match index {
        0 => Process::start(app, &[]),
        _ => Process::start(Path::new("sleep"), &["7200"]),
    }
}

impl Soak {
    fn new() -> Self {
        let scratch = Scratch::new();
        let app = scratch.janky(&format!("soak{}", std::process::id()));
        Self {
            daemon: Daemon::start_in(scratch, &config(), &[]).into(),
            life: 0.into(),
            targets: Mutex::new((0..TARGETS).map(|index| start_target(&app, index)).collect()),
            app,
            ledger: Default::default(),
            tally: Default::default(),
        }
    }

    fn count(&self, what: &str) {
        *self.tally.lock().unwrap().entry(what.into()).or_default() += 1;
    }

    fn set_watch(&self, daemon: &Daemon, verb: &str) {
        daemon.verb(&[verb, "--name"]).arg(self.app.file_name().unwrap()).ok();
    }

    fn restart_daemon(&self, signal: Signal) {
        let mut daemon = self.daemon.write().unwrap();
        self.life.fetch_add(1, SeqCst);
        daemon.restart(signal);
        self.life.fetch_add(1, SeqCst);
        self.count(&format!("daemons ended by {signal}"));
        // Those that were being written or published as it died.
        self.ledger.lock().unwrap().check(&daemon, CLIENTS as usize);
        self.set_watch(&daemon, "watch");
    }

    fn replace_target(&self, index: usize) {
        self.targets.lock().unwrap()[index] = start_target(&self.app, index);
        self.count("targets killed");
    }

    /// Returns how long the slowest `status` took.
    fn watch_over(&self, is_over: impl Fn() -> bool) -> Duration {
        let mut slowest = Duration::ZERO;
        while !is_over() {
            std::thread::sleep(WATCHING);
            let daemon = self.daemon.read().unwrap();
            let asked = Instant::now();
            let answer = clients::finish(clients::spawn(daemon.verb(&["status"])), None);
            assert!(answer.status.success(), "status: {answer:?}\n{}", daemon.log());
            slowest = slowest.max(asked.elapsed());
            self.count("status answers");
            self.ledger.lock().unwrap().check(&daemon, 0);
        }
        slowest
    }

    fn round(&self, plan: &Plan, round: u64) -> Duration {
        self.set_watch(&self.daemon.read().unwrap(), "watch");
        let next = AtomicU64::new(round * plan.requests_a_round);
        let client = || loop {
            let number = next.fetch_add(1, SeqCst);
            if number >= (round + 1) * plan.requests_a_round {
                break;
            }
            let mut random = fastrand::Rng::with_seed(plan.seed ^ (number << 32));
            let is_due = number % plan.requests_a_restart == plan.requests_a_restart / 2;
            if is_due && round < plan.rounds_with_restarts {
                let is_gentle = number / plan.requests_a_restart % 4 == 3;
                self.restart_daemon(if is_gentle { Signal::SIGTERM } else { Signal::SIGKILL });
            } else if random.u8(..25) == 0 {
                self.replace_target(random.usize(..TARGETS));
            }
            self.request(&mut random);
        };
        std::thread::scope(|scope| {
            let clients: Vec<_> = (0..CLIENTS).map(|_| scope.spawn(client)).collect();
            self.watch_over(|| clients.iter().all(|client| client.is_finished()))
        })
    }

    /// Waits for the sessions of killed clients too, and checks every capture.
    fn come_to_rest(&self) {
        let daemon = self.daemon.read().unwrap();
        let mut ledger = self.ledger.lock().unwrap();
        self.set_watch(&daemon, "unwatch");
        eventually("every session end, and every promised capture", || {
            let is_idle = daemon.client().service.getStatus().unwrap().sessions.is_empty();
            ledger.check(&daemon, 0);
            (is_idle && ledger.is_settled(self.life.load(SeqCst), &daemon.log())).then_some(())
        });
        ledger.check(&daemon, MAX_CAPTURES);
    }
}

fn given(name: &str) -> Option<u64> {
    std::env::var(name).ok().map(|it| it.parse().expect(name))
}

fn seed() -> u64 {
    given("SEED").unwrap_or_else(|| fastrand::u32(..).into())
}

fn requests() -> u64 {
    given("REQUESTS").unwrap_or(10_000)
}

fn run(plan: Plan) {
    let soak = Soak::new();
    let began = Instant::now();
    let mut first = None;
    println!("Seed {}. At rest after each round:", plan.seed);
    for round in 0..plan.rounds {
        let slowest = soak.round(&plan, round);
        soak.come_to_rest();
        let footprint = Footprint::settled(&soak.daemon.read().unwrap(), first.as_ref());
        let requests = (round + 1) * plan.requests_a_round;
        println!("{requests:>6} requests: {footprint}; the slowest status took {slowest:.0?}");
        // The daemon that is left has had a whole round to fill its caches.
        if round == plan.rounds_with_restarts {
            first = Some(footprint);
        }
    }
    soak.tally.lock().unwrap().iter().for_each(|(what, count)| println!("{count:>6} {what}"));
    let captures = soak.ledger.lock().unwrap().finished_count();
    println!("{captures:>6} captures finished, and none was lost, in {:.0?}", began.elapsed());
    assert!(captures as u64 > plan.rounds * plan.requests_a_round / 3, "most requests failed");
}

#[test]
fn a_short_run_stays_flat_and_loses_nothing() {
    run(Plan {
        seed: 1,
        rounds: 3,
        rounds_with_restarts: 1,
        requests_a_round: 64,
        requests_a_restart: 40,
    });
}

#[test]
#[ignore = "takes minutes; tools/soak runs it"]
fn a_long_run_stays_flat_and_loses_nothing() {
    run(Plan {
        seed: seed(),
        rounds: 10,
        rounds_with_restarts: 3,
        requests_a_round: requests().div_ceil(10),
        requests_a_restart: 60,
    });
}
