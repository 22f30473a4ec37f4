//! What it costs to follow every process's mappings through the kernel's records.
//!
//!     cargo bench --bench follow
//!
//! The daemon follows the whole machine, so run this as root on a quiet one.

#[allow(dead_code)]
mod support;

use std::io::Read;
use std::path::Path;
use std::process::{Command, ExitCode, Stdio};
use std::thread::sleep;
use std::time::{Duration, Instant};

use support::aidl::ServiceStatus::ServiceStatus;
use support::{compile, number_after, poll, verdict, Daemon, Process, Result};

const CONFIG: &str = "follow { enabled: true }";
const CHILDREN: i32 = 1000;
const MAPPINGS: i32 = 2000;
/// The machine's other processes come and go meanwhile.
const BYSTANDERS: i32 = 20;
const LAUNCHES: u32 = 60;
const PATIENCE: Duration = Duration::from_secs(60);

fn status(daemon: &Daemon) -> Result<ServiceStatus> {
    Ok(daemon.connect()?.service.getStatus()?)
}

/// The status once the number of followed processes is as wanted, if it comes to be.
fn status_when(daemon: &Daemon, wanted: impl Fn(i32) -> bool) -> Result<Option<ServiceStatus>> {
    let connection = daemon.connect()?;
    poll(PATIENCE, || {
        Ok(Some(connection.service.getStatus()?).filter(|now| wanted(now.followedProcesses)))
    })
}

/// Prints the daemon's state, and returns its memory.
fn show(when: &str, daemon: &Daemon, status: &ServiceStatus) -> Result<f64> {
    let megabytes = daemon.process.resident_megabytes()?;
    let ServiceStatus { followedProcesses: followed, followGaps: gaps, .. } = status;
    println!("  {when:<26}{megabytes:>7.2} MB, {followed} processes followed, {gaps} gaps");
    Ok(megabytes)
}

fn memory(zygote: &Path) -> Result<()> {
    println!(
        "{CHILDREN} children of a parent with {MAPPINGS} mappings; the whole daemon, with rings"
    );
    let daemon = Daemon::start(CONFIG)?;
    let before = status_when(&daemon, |followed| followed > 0)?;
    let before = before.ok_or("the daemon follows nothing; run this as root")?;
    show("before", &daemon, &before)?;

    let mut command = Command::new(zygote);
    command.args([CHILDREN, MAPPINGS].map(|count| count.to_string()));
    let mut parent = Process::spawn(command.stdin(Stdio::piped()).stdout(Stdio::piped()))?;
    parent.0.stdout.as_mut().ok_or("no pipe")?.read_exact(&mut [0; 1])?;
    let all = |followed| followed >= CHILDREN.max(before.followedProcesses + CHILDREN - BYSTANDERS);
    let running = status_when(&daemon, all)?.ok_or("the daemon missed some of the children")?;
    let megabytes = show("while they run", &daemon, &running)?;
    let peak = daemon.process.megabytes("VmHWM:")? + daemon.process.uncounted_ring_megabytes()?;
    println!("  {:<26}{peak:>7.2} MB", "at the peak");
    println!("  target under 16 MB: {}", verdict(megabytes.max(peak) < 16.0));

    drop(parent.0.stdin.take());
    parent.0.wait()?;
    let exited = Instant::now();
    let forgotten = status_when(&daemon, |it| it <= before.followedProcesses + BYSTANDERS)?;
    let waited = exited.elapsed();
    show("after they exit", &daemon, &status(&daemon)?)?;
    println!("  target forgotten: {}, after {waited:.1?}", verdict(forgotten.is_some()));
    Ok(())
}

fn cpu(zygote: &Path) -> Result<()> {
    let forks = || -> Result<f64> {
        let statistics = std::fs::read_to_string("/proc/stat")?;
        Ok(number_after("processes", &statistics).ok_or("/proc/stat counts no forks")?)
    };
    let daemon = Daemon::start(CONFIG)?;
    sleep(Duration::from_secs(1));
    let began = Instant::now();
    let cpu_before = daemon.process.cpu_time()?;
    let forks_before = forks()?;
    for _ in 0..LAUNCHES {
        // With no children it is an ordinary short program: a fork, an exec, libc and an exit.
        if !Command::new(zygote).args(["0", "0"]).output()?.status.success() {
            return Err("the workload failed".into());
        }
        sleep(Duration::from_secs(1));
    }
    // Records may still wait in a ring, and a status call reads them. Its cost counts too.
    let gaps = status(&daemon)?.followGaps;
    let cpu = daemon.process.cpu_time()? - cpu_before;
    let forks = forks()? - forks_before;
    let percent = 100.0 * cpu.as_secs_f64() / began.elapsed().as_secs_f64();
    println!(
        "\nOne new process a second for {LAUNCHES} s ({forks} new tasks on the whole machine)"
    );
    println!("  {cpu:.2?} of CPU, {percent:.4}% of a core, {gaps} gaps");
    println!("  target under 0.1%: {}", verdict(percent < 0.1));
    Ok(())
}

/// The kernel cannot report only the files that hold bytecode, so every mapping of data has a cost.
fn data_mappings(mapper: &Path) -> Result<()> {
    const PAIRS: f64 = 200_000.0;
    let nanoseconds = || -> Result<f64> {
        let printed = String::from_utf8(Command::new(mapper).output()?.stdout)?;
        Ok(number_after("", &printed).ok_or("the workload failed")?)
    };
    let alone = nanoseconds()?;
    let daemon = Daemon::start(CONFIG)?;
    sleep(Duration::from_secs(1));
    let cpu_before = daemon.process.cpu_time()?;
    let followed = nanoseconds()?;
    let gaps = status(&daemon)?.followGaps;
    let each = (daemon.process.cpu_time()? - cpu_before).as_nanos() as f64 / PAIRS;
    println!("\nAn mmap and munmap of data, {PAIRS} times in bursts of 1,000");
    println!("  {alone} ns alone, {followed} ns followed; {each:.0} ns in the daemon, {gaps} gaps");
    Ok(())
}

fn main() -> ExitCode {
    support::run_benchmark(std::env::args().any(|flag| flag == "--bench"), |directory| {
        let zygote = compile("benches/follow/zygote.c", directory)?;
        data_mappings(&compile("benches/follow/mapper.c", directory)?)?;
        memory(&zygote).and_then(|()| cpu(&zygote))
    })
}
