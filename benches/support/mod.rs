//! What the benchmarks share: a real daemon, C workloads, and what the kernel says of a process.

use std::fs::File;
use std::path::{Path, PathBuf};
use std::process::{Child, Command, ExitCode, Stdio};
use std::time::{Duration, Instant};

use nix::unistd::Pid;
use rsbinder::entry::{WireProfile, WireVersion};
use rsbinder::rpc::FileDescriptorTransportMode;
use rsbinder::Strong;
use tempfile::TempDir;

pub use generated::android::system::profiler as aidl;

mod generated {
    include!(concat!(env!("OUT_DIR"), "/aidl.rs"));
}

pub type Result<T> = std::result::Result<T, Box<dyn std::error::Error>>;

/// Gives the benchmark a directory of its own. `cargo test --all-targets` does not ask for one.
pub fn run_benchmark(asked: bool, benchmark: impl FnOnce(&Path) -> Result<()>) -> ExitCode {
    if !asked {
        println!("skipped: run it with `cargo bench`");
        return ExitCode::SUCCESS;
    }
    let load = std::fs::read_to_string("/proc/loadavg").unwrap_or_default();
    if let Some(load) = number_after("", &load).filter(|&load| load > 1.0) {
        println!("The load average is {load}: other work will distort these figures.");
    }
    match scratch().and_then(|directory| benchmark(directory.path())) {
        Ok(()) => ExitCode::SUCCESS,
        Err(cause) => {
            eprintln!("the benchmark failed: {cause}");
            ExitCode::FAILURE
        }
    }
}

pub type Part = fn(&Path) -> Result<()>;

/// Runs those that the arguments name, or else all.
pub fn run_parts(parts: &[(&str, Part)]) -> ExitCode {
    let is_asked = |name: &str| std::env::args_os().any(|argument| argument == name);
    run_benchmark(is_asked("--bench"), |scratch| {
        let all = !parts.iter().any(|(name, _)| is_asked(name));
        let mut asked = parts.iter().filter(|(name, _)| all || is_asked(name));
        asked.try_for_each(|(_, part)| part(scratch))
    })
}

pub fn median(mut values: Vec<f64>) -> f64 {
    values.sort_by(f64::total_cmp);
    values[values.len() / 2]
}

/// On the build's disk, since /tmp may be memory.
pub fn scratch() -> Result<TempDir> {
    Ok(TempDir::new_in(env!("CARGO_TARGET_TMPDIR"))?)
}

pub fn open_to_all(path: &Path) -> std::io::Result<()> {
    std::fs::set_permissions(path, std::os::unix::fs::PermissionsExt::from_mode(0o777))
}

/// What a program cost, by GNU time.
pub struct Cost {
    pub seconds: f64,
    pub megabytes: f64,
}

/// The run with the median time.
pub fn measure(folder: &Path, program: &str, arguments: &str, runs: usize) -> Result<Cost> {
    let mut costs = Vec::new();
    for _ in 0..runs {
        let mut time = Command::new("time");
        time.args(["-f", "%M", "-o", "peak", program])
            .args(arguments.split(' '))
            .current_dir(folder);
        let began = Instant::now();
        let status = time.stdout(Stdio::null()).stderr(Stdio::null()).status();
        let seconds = began.elapsed().as_secs_f64();
        if !status.map_err(|cause| format!("cannot run GNU time: {cause}"))?.success() {
            return Err(format!("{program} {arguments} failed").into());
        }
        let kilobytes: f64 = std::fs::read_to_string(folder.join("peak"))?.trim().parse()?;
        costs.push(Cost { seconds, megabytes: kilobytes / 1024.0 });
    }
    costs.sort_by(|a, b| a.seconds.total_cmp(&b.seconds));
    let cost = costs.swap_remove(runs / 2);
    let name = program.rsplit('/').next().unwrap_or(program);
    println!("{:8.2} s {:7.0} MB  {name} {arguments}", cost.seconds, cost.megabytes);
    Ok(cost)
}

/// Builds a C file of the repository, without frame pointers.
pub fn compile(source: &str, directory: &Path) -> Result<PathBuf> {
    let source = Path::new(env!("CARGO_MANIFEST_DIR")).join(source);
    let program = directory.join(source.file_stem().ok_or("a source file needs a name")?);
    let mut cc = Command::new("cc");
    cc.args(["-O2", "-fomit-frame-pointer", "-pthread", "-Wall", "-Werror", "-o"]);
    if !cc.arg(&program).arg(&source).status()?.success() {
        return Err(format!("cc could not build {}", source.display()).into());
    }
    Ok(program)
}

/// Asks every 10 ms, until there is an answer or the time is up.
pub fn poll<T>(limit: Duration, mut ask: impl FnMut() -> Result<Option<T>>) -> Result<Option<T>> {
    let began = Instant::now();
    loop {
        let answer = ask()?;
        if answer.is_some() || began.elapsed() > limit {
            return Ok(answer);
        }
        std::thread::sleep(Duration::from_millis(10));
    }
}

/// The number after `key` at the start of a line.
pub fn number_after(key: &str, text: &str) -> Option<f64> {
    text.lines().find_map(|line| line.strip_prefix(key)?.split_whitespace().next()?.parse().ok())
}

pub fn verdict(met: bool) -> &'static str {
    if met {
        "met"
    } else {
        "MISSED"
    }
}

/// A child that ends with its owner.
pub struct Process(pub Child);

impl Process {
    pub fn spawn(command: &mut Command) -> Result<Self> {
        let child = command.spawn();
        Ok(Self(child.map_err(|cause| format!("cannot run {:?}: {cause}", command.get_program()))?))
    }

    pub fn pid(&self) -> Pid {
        Pid::from_raw(self.0.id() as i32)
    }

    /// Of all its threads, ended ones too. It can be read until the process is reaped.
    pub fn cpu_time(&self) -> Result<Duration> {
        Ok(nix::time::clock_getcpuclockid(self.pid())?.now()?.into())
    }

    /// A figure from /proc/PID/status, such as `VmRSS:`.
    pub fn megabytes(&self, key: &str) -> Result<f64> {
        let status = std::fs::read_to_string(format!("/proc/{}/status", self.pid()))?;
        Ok(number_after(key, &status).ok_or("the process has exited")? / 1024.0)
    }

    /// How often its living threads have left a CPU.
    pub fn switches(&self) -> Result<f64> {
        let mut switches = 0.0;
        for thread in std::fs::read_dir(format!("/proc/{}/task", self.pid()))? {
            let status = std::fs::read_to_string(thread?.path().join("status"))?;
            for key in ["voluntary_ctxt_switches:", "nonvoluntary_ctxt_switches:"] {
                switches += number_after(key, &status).ok_or("/proc counts no switches")?;
            }
        }
        Ok(switches)
    }

    /// The part of its perf rings that the kernel leaves out of its resident size.
    pub fn uncounted_ring_megabytes(&self) -> Result<f64> {
        let smaps = std::fs::read_to_string(format!("/proc/{}/smaps", self.pid()))?;
        let rings = smaps.split("[perf_event]\n").skip(1);
        let uncounted = |ring| Some(number_after("Size:", ring)? - number_after("Rss:", ring)?);
        Ok(rings.filter_map(uncounted).sum::<f64>() / 1024.0)
    }

    /// Rings included.
    pub fn resident_megabytes(&self) -> Result<f64> {
        Ok(self.megabytes("VmRSS:")? + self.uncounted_ring_megabytes()?)
    }
}

impl Drop for Process {
    fn drop(&mut self) {
        let _ = self.0.kill();
        let _ = self.0.wait();
    }
}

pub struct Daemon {
    pub process: Process,
    socket: PathBuf,
    _directories: [TempDir; 2],
}

pub struct Connection {
    pub service: Strong<dyn aidl::IProfilerService::IProfilerService>,
    _session: rsbinder::Client,
}

impl Daemon {
    /// Returns once it is serving.
    pub fn start(config: &str) -> Result<Self> {
        Self::start_with(config, &[])
    }

    pub fn start_with(config: &str, arguments: &[&std::ffi::OsStr]) -> Result<Self> {
        Self::launch(Command::new(env!("CARGO_BIN_EXE_profilerd")), scratch()?, config, arguments)
    }

    /// `command` runs the daemon, as any user.
    pub fn launch(
        mut command: Command,
        data: TempDir,
        config: &str,
        arguments: &[&std::ffi::OsStr],
    ) -> Result<Self> {
        // A socket's path has room for about 100 bytes.
        let near = TempDir::new()?;
        open_to_all(near.path())?;
        open_to_all(data.path())?;
        let [socket, config_file, log] = ["socket", "config", "log"].map(|it| near.path().join(it));
        std::fs::write(&config_file, config)?;
        command.arg("--socket").arg(&socket).arg("--config").arg(config_file);
        command.args(arguments).arg("--data-dir").arg(data.path()).stderr(File::create(&log)?);
        let mut process = Process::spawn(&mut command)?;
        let serving = poll(Duration::from_secs(60), || {
            let serving = std::fs::read_to_string(&log)?.contains("serving");
            Ok((serving || process.0.try_wait()?.is_some()).then_some(serving))
        })?;
        if serving != Some(true) {
            return Err(
                format!("profilerd did not start: {}", std::fs::read_to_string(log)?).into()
            );
        }
        Ok(Self { process, socket, _directories: [near, data] })
    }

    /// Its CPU time during some work, as a percentage of a core.
    pub fn cost(&self, work: impl FnOnce()) -> Result<f64> {
        let spent = self.process.cpu_time()?;
        let began = Instant::now();
        work();
        Ok(100.0 * (self.process.cpu_time()? - spent).as_secs_f64() / began.elapsed().as_secs_f64())
    }

    pub fn connect(&self) -> Result<Connection> {
        let android_16 = WireProfile::Android13Plus(WireVersion::new(2)?);
        let uri = rsbinder::Uri::new(rsbinder::Endpoint::unix(&self.socket)).with_wire(android_16);
        let session = rsbinder::Client::open_with(uri, |options, _| {
            // For captures, and for the callback.
            options.fd_mode = Some(FileDescriptorTransportMode::Unix);
            options.incoming_connections = Some(1);
        })?;
        Ok(Connection { service: session.get("profiler")?, _session: session })
    }
}
