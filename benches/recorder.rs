//! What recording costs, beside perf and simpleperf on the same work in the same run.
//!
//!     cargo bench --bench recorder -- [--simpleperf PATH] [--runs N] [cost|rings|start|idle|long|app]...

#[path = "recorder/others.rs"]
mod others;
#[path = "recorder/ours.rs"]
mod ours;
#[allow(dead_code)]
mod support;

use std::path::{Path, PathBuf};
use std::process::{Command, ExitCode};
use std::thread::sleep;
use std::time::Duration;

use clap::Parser;

use others::Tool;
use ours::{Session, CONFIG};
use support::{compile, verdict, Daemon, Process, Result};

const BUSY_HZ: i32 = 4000;
const BUSY_THREADS: u32 = 2;
/// Threads for each CPU, as while a phone starts a large app.
const CROWD: u32 = 8;
const SESSION: Duration = Duration::from_secs(5);
/// What the other recorders are given when ours takes its default.
const DEFAULT_HZ: i32 = 1000;
/// The kernel keeps its scheduler hooks for a second after the last event closes, which would
/// make every start but the first look cheap.
const COOL_DOWN: Duration = Duration::from_millis(1200);
/// Two sessions of one length differ by about this much.
const MEMORY_NOISE_MEGABYTES: f64 = 0.5;

#[derive(Parser)]
struct Options {
    /// The parts to run [default: all]
    #[arg(value_enum)]
    parts: Vec<Part>,
    /// Also measure this simpleperf; the targets are ratios to it
    #[arg(long, value_name = "PATH")]
    simpleperf: Option<PathBuf>,
    /// Leave out perf, which writes about 2.5 GB a run
    #[arg(long)]
    no_perf: bool,
    /// Each figure is the median of this many runs
    #[arg(long, default_value_t = 5, value_parser = clap::value_parser!(u16).range(1..))]
    runs: u16,
    /// Passed by `cargo bench`, and not by `cargo test`
    #[arg(long, hide = true)]
    bench: bool,
}

#[derive(Clone, Copy, PartialEq, clap::ValueEnum)]
enum Part {
    /// CPU, loss, peak memory, the time to a readable file, and its size
    Cost,
    /// What a fitted copy saves, and what it loses on crowded CPUs
    Rings,
    /// The time from the call to sampling
    Start,
    /// The daemon with nothing to do
    Idle,
    /// The memory of a session ten times as long
    Long,
    /// A process with 300 libraries and a 100 MB file like an odex
    App,
}

/// A recorder that is sampling.
trait Recording {
    fn recorder(&self) -> &Process;
    fn start_latency(&self) -> Duration;
    /// Returns once the file can be read.
    fn stop(&mut self) -> Result<Ending>;
}

struct Ending {
    /// From the request to stop.
    latency: Duration,
    /// Since the recorder's process began.
    cpu_time: Duration,
    peak_megabytes: f64,
    samples: f64,
    lost_samples: f64,
    file_bytes: f64,
}

/// Records for a time. The peak comes back with the rings in it.
fn record(mut recording: impl Recording, time: Duration) -> Result<Ending> {
    sleep(time);
    let rings = recording.recorder().uncounted_ring_megabytes()?;
    let ending = recording.stop()?;
    if ending.samples == 0.0 {
        return Err("a recorder took no samples, so its cost means nothing".into());
    }
    Ok(Ending { peak_megabytes: ending.peak_megabytes + rings, ..ending })
}

/// In a daemon that has recorded before, and so has the kernel's symbols. Its unwind tables are cold.
fn record_again(target: &Process) -> Result<Ending> {
    let daemon = Daemon::start(CONFIG)?;
    let first = record(Session::start(&daemon, target, BUSY_HZ)?, SESSION / 5)?;
    sleep(COOL_DOWN);
    let second = record(Session::start(&daemon, target, BUSY_HZ)?, SESSION)?;
    Ok(Ending { cpu_time: second.cpu_time - first.cpu_time, ..second })
}

/// In a new daemon, so that its peak is this session's and its unwind tables are cold.
fn record_busy(target: &Process, time: Duration) -> Result<Ending> {
    let daemon = Daemon::start(CONFIG)?;
    record(Session::start(&daemon, target, BUSY_HZ)?, time)
}

fn median(values: impl IntoIterator<Item = f64>) -> f64 {
    let mut values: Vec<_> = values.into_iter().collect();
    values.sort_by(f64::total_cmp);
    (values[(values.len() - 1) / 2] + values[values.len() / 2]) / 2.0
}

fn milliseconds(time: Duration) -> f64 {
    time.as_secs_f64() * 1e3
}

struct Bench {
    workload: PathBuf,
    tools: Vec<Tool>,
    runs: u16,
}

impl Bench {
    fn busy(&self, threads: u32) -> Result<Process> {
        // Its own limit ends it if the benchmark is killed.
        let target =
            Process::spawn(Command::new(&self.workload).args(["900", &threads.to_string()]));
        sleep(Duration::from_millis(200));
        target
    }

    /// Each recorder's runs, ours first. They take turns, so that a noisy minute hits all alike.
    fn take_turns<T>(&self, run: impl Fn(Option<&Tool>) -> Result<T>) -> Result<Vec<Vec<T>>> {
        let recorders: Vec<_> = [None].into_iter().chain(self.tools.iter().map(Some)).collect();
        let mut results: Vec<_> = recorders.iter().map(|_| Vec::new()).collect();
        for _ in 0..self.runs {
            for (&recorder, results) in recorders.iter().zip(&mut results) {
                results.push(run(recorder)?);
            }
        }
        Ok(results)
    }

    /// Prints each recorder's median and range, and returns our median. With a `target`, it also
    /// prints our ratio to each.
    fn compare<T>(
        &self,
        title: &str,
        target: Option<f64>,
        results: &[Vec<T>],
        figure: impl Fn(&T) -> f64,
    ) -> f64 {
        println!("{title}");
        let ours = median(results[0].iter().map(&figure));
        let names = ["profilerd"].into_iter().chain(self.tools.iter().map(Tool::name));
        for (name, runs) in names.zip(results) {
            let figures = || runs.iter().map(&figure);
            let least = figures().fold(f64::MAX, f64::min);
            let most = figures().fold(0.0, f64::max);
            let middle = median(figures());
            let ratio = ours / middle;
            let judgement = match (name, target) {
                ("profilerd", _) | (_, None) => String::new(),
                ("perf", _) => format!("  ours is {ratio:.3}x"),
                (_, Some(target)) => {
                    format!("  ours is {ratio:.3}x; target {target}x: {}", verdict(ratio <= target))
                }
            };
            println!("  {name:<11}{middle:>10.2}  ({least:.2} to {most:.2}){judgement}");
        }
        ours
    }

    fn cost(&self) -> Result<()> {
        let target = self.busy(BUSY_THREADS)?;
        let runs = self.take_turns(|tool| match tool {
            None => record_again(&target),
            Some(tool) => record(tool.start(&target, BUSY_HZ)?, SESSION),
        })?;
        println!("\n{BUSY_THREADS} busy threads, {BUSY_HZ} Hz, DWARF, {SESSION:?}");
        self.compare("Recorder CPU, ms", Some(0.1), &runs, |run| milliseconds(run.cpu_time));
        let first =
            (0..self.runs).map(|_| Ok(milliseconds(record_busy(&target, SESSION)?.cpu_time)));
        println!(
            "  a new daemon, from its exec: {:.2}",
            median(first.collect::<Result<Vec<_>>>()?)
        );
        self.compare("Samples kept", None, &runs, |run| run.samples);
        let lost = self.compare("Samples lost, %", None, &runs, |run| {
            100.0 * run.lost_samples / (run.samples + run.lost_samples)
        });
        println!("  target under 1%: {}", verdict(lost < 1.0));
        self.compare("Peak memory with rings, MB", Some(0.1), &runs, |run| run.peak_megabytes);
        let title = "From the end to a readable file, ms";
        self.compare(title, Some(0.25), &runs, |run| milliseconds(run.latency));
        self.compare_sizes(&runs);
        Ok(())
    }

    /// A recorder that loses samples must not look the better for it.
    fn compare_sizes(&self, runs: &[Vec<Ending>]) {
        self.compare("Capture, KB", None, runs, |run| run.file_bytes / 1024.0);
        self.compare("Capture, bytes a sample", Some(1.0), runs, |run| {
            run.file_bytes / run.samples
        });
    }

    fn rings(&self) -> Result<()> {
        let cpus = std::thread::available_parallelism()?.get() as u32;
        let target = self.busy(CROWD * cpus)?;
        println!("\n{CROWD} busy threads for each CPU, {BUSY_HZ} Hz, DWARF, {SESSION:?}");
        for (name, stack_bytes) in [("whole copy", 65_528), ("fitted copy", 0)] {
            let run = |_| {
                let daemon = Daemon::start(CONFIG)?;
                record(Session::copying(stack_bytes, &daemon, &target, BUSY_HZ)?, SESSION)
            };
            let runs = (0..self.runs).map(run).collect::<Result<Vec<_>>>()?;
            let lost: Vec<_> = runs.iter().map(|run| run.lost_samples).collect();
            let peak = median(runs.iter().map(|run| run.peak_megabytes));
            println!("  {name:<13}{peak:.1} MB at the peak; samples lost in each run: {lost:?}");
        }
        Ok(())
    }

    fn start(&self) -> Result<()> {
        fn latency(mut recording: impl Recording) -> Result<Duration> {
            sleep(Duration::from_millis(100));
            recording.stop().map(|_| recording.start_latency())
        }
        let target = self.busy(1)?;
        let daemon = Daemon::start(CONFIG)?;
        let runs = self.take_turns(|tool| {
            sleep(COOL_DOWN);
            match tool {
                None => latency(Session::start(&daemon, &target, 0)?),
                Some(tool) => latency(tool.start(&target, DEFAULT_HZ)?),
            }
        })?;
        println!("\n1 busy thread, default rate, DWARF");
        self.compare("From the call to sampling, ms", Some(0.15), &runs, |&run| milliseconds(run));
        Ok(())
    }

    fn app(&self, directory: &Path) -> Result<()> {
        let script = concat!(env!("CARGO_MANIFEST_DIR"), "/benches/recorder/app.sh");
        if !Command::new(script).current_dir(directory).status()?.success() {
            return Err(
                "could not build the libraries; this needs binutils and xz, on x86_64".into()
            );
        }
        let app = compile("benches/recorder/app.c", directory)?;
        let target = Process::spawn(Command::new(app).current_dir(directory))?;
        sleep(Duration::from_secs(1));
        let runs = self.take_turns(|tool| match tool {
            None => record(Session::start(&Daemon::start(CONFIG)?, &target, 0)?, SESSION),
            Some(tool) => record(tool.start(&target, DEFAULT_HZ)?, SESSION),
        })?;
        println!("\n300 libraries and a 100 MB odex, default rate, DWARF, {SESSION:?}");
        let title = "From the end to a readable file, ms";
        self.compare(title, Some(0.5), &runs, |run| milliseconds(run.latency));
        self.compare("Recorder CPU, ms", None, &runs, |run| milliseconds(run.cpu_time));
        self.compare("Peak memory with rings, MB", None, &runs, |run| run.peak_megabytes);
        self.compare("Samples kept", None, &runs, |run| run.samples);
        self.compare_sizes(&runs);
        Ok(())
    }

    fn idle(&self) -> Result<()> {
        println!("\nA daemon with nothing to record or follow, for {SESSION:?}");
        let daemon = Daemon::start(CONFIG)?;
        watch_idle("newly started", &daemon.process)?;
        record(Session::start(&daemon, &self.busy(BUSY_THREADS)?, BUSY_HZ)?, SESSION / 5)?;
        watch_idle("after a session", &daemon.process)
    }

    fn long(&self) -> Result<()> {
        let target = self.busy(BUSY_THREADS)?;
        let peak = |time| record_busy(&target, time).map(|ending| ending.peak_megabytes);
        let short = median((0..self.runs).map(|_| peak(SESSION)).collect::<Result<Vec<_>>>()?);
        let long = peak(SESSION * 10)?;
        println!("\nPeak memory with rings: {short:.2} MB in {SESSION:?}");
        println!(
            "  {long:.2} MB in one session ten times as long, {:.3}x; target no more, within \
             {MEMORY_NOISE_MEGABYTES} MB: {}",
            long / short,
            verdict(long <= short + MEMORY_NOISE_MEGABYTES)
        );
        Ok(())
    }
}

fn watch_idle(when: &str, daemon: &Process) -> Result<()> {
    // For the threads of a closed connection to end.
    sleep(Duration::from_secs(1));
    let switches_before = daemon.switches()?;
    let cpu_before = daemon.cpu_time()?;
    sleep(SESSION);
    // A thread that came and went leaves no count, but it leaves CPU time.
    let wake_ups = daemon.switches()? - switches_before;
    let cpu = daemon.cpu_time()? - cpu_before;
    let megabytes = daemon.resident_megabytes()?;
    println!(
        "  {when:<16}{megabytes:.2} MB, {wake_ups} wake-ups, {cpu:?} of CPU; target under 8 MB \
         and none: {}",
        verdict(megabytes < 8.0 && wake_ups == 0.0 && cpu.is_zero())
    );
    Ok(())
}

fn run(options: Options, directory: &Path) -> Result<()> {
    let perf = (!options.no_perf).then_some(Tool::Perf);
    let bench = Bench {
        workload: compile("examples/workload/split.c", directory)?,
        tools: perf.into_iter().chain(options.simpleperf.map(Tool::Simpleperf)).collect(),
        runs: options.runs,
    };
    println!("Medians of {} runs, with their ranges.", bench.runs);
    let all = <Part as clap::ValueEnum>::value_variants();
    for part in if options.parts.is_empty() { all } else { &options.parts } {
        match part {
            Part::Cost => bench.cost()?,
            Part::Rings => bench.rings()?,
            Part::Start => bench.start()?,
            Part::Idle => bench.idle()?,
            Part::Long => bench.long()?,
            Part::App => bench.app(directory)?,
        }
    }
    Ok(())
}

fn main() -> ExitCode {
    let options = Options::parse();
    support::run_benchmark(options.bench, |directory| run(options, directory))
}
