//! The `profilerd` program.

use super::{stopping, Places, Service};
use crate::config::Config;
use crate::model::printable_path;
use crate::platform::{binder, logging, ON_ANDROID};
use crate::pmu::{Lenders, Loans};
use crate::sys::memory::{self, Resource};
use crate::sys::signal::StopSignals;
use clap::Parser;
use std::path::{Path, PathBuf};
use std::process::ExitCode;

const ANDROID_CONFIG: &str = "/system_ext/etc/profilerd.textproto";
/// Where the rc file puts them.
const ANDROID_TRACE_EVENTS: &str = "/dev/profilerd_events";
/// profilerd.rc holds zygote back until this exists, so that its mappings are seen.
const ANDROID_STARTED: &str = "/dev/profilerd/started";

/// Takes bounded CPU profiles on request, through binder.
#[derive(Parser)]
#[command(name = "profilerd", version)]
struct DaemonArguments {
    /// Serve on this Unix socket [default: kernel binder if there is one, else the socket that
    /// `profiler` knows]
    #[arg(long, value_name = "PATH")]
    socket: Option<PathBuf>,
    /// Keep captures here [default: /data/misc/profilerd, /var/lib/profilerd for root, or
    /// ~/.local/state/profilerd]
    #[arg(long, value_name = "DIR")]
    data_dir: Option<PathBuf>,
    /// Read settings from this protobuf text file
    #[arg(long, value_name = "FILE")]
    config: Option<PathBuf>,
    /// Read the log from this socket, for jank and ANRs [default: logd's, on Android]
    #[arg(long, value_name = "SOCKET")]
    logd: Option<PathBuf>,
    /// A copy of tracefs's events/, for a daemon that may not read the real one [default: init's
    /// copy on Android, else tracefs]
    #[arg(long, value_name = "DIR")]
    trace_events: Option<PathBuf>,
    /// Stands in for /sys, for the nodes of devices such as the lenders of counters
    #[arg(long, value_name = "DIR", default_value = "/sys")]
    device_sysfs: PathBuf,
    /// Return the counters that a killed daemon had borrowed, and exit
    #[arg(long)]
    return_counters: bool,
    /// Have the daemon with this data directory finish its captures, and wait for that. It then
    /// exits at a SIGTERM, or after 5 seconds
    #[arg(long, conflicts_with = "return_counters")]
    prepare_stop: bool,
}

/// Runs the daemon until it is told to terminate.
pub fn main() -> ExitCode {
    let arguments = DaemonArguments::parse();
    logging::init(log::LevelFilter::Info);
    let run = match arguments {
        DaemonArguments { return_counters: true, .. } => return_counters,
        DaemonArguments { prepare_stop: true, .. } => prepare_stop,
        _ => serve,
    };
    match run(arguments) {
        Ok(()) => ExitCode::SUCCESS,
        Err(error) => {
            log::error!("{error}");
            ExitCode::FAILURE
        }
    }
}

/// For any process that hosts the service. Call before any thread starts.
pub fn prepare_process() {
    memory::keep_heap_small();
    memory::raise_limit(Resource::Descriptors);
    memory::raise_limit(Resource::LockedMemory);
}

/// A daemon that is running has seen to it already.
fn return_counters(arguments: DaemonArguments) -> Result<(), Box<dyn std::error::Error>> {
    let data_dir = arguments.data_dir.unwrap_or_else(default_data_dir);
    let lenders = Lenders::open(&data_dir, &arguments.device_sysfs, false)?;
    match lenders.is_none_or(|lenders| Loans::new(lenders, 0).faults.is_empty()) {
        true => Ok(()),
        false => Err("some counters are still on loan; check the nodes' owners and labels".into()),
    }
}

fn prepare_stop(arguments: DaemonArguments) -> Result<(), Box<dyn std::error::Error>> {
    let data_dir = arguments.data_dir.unwrap_or_else(default_data_dir);
    stopping::prepare(&data_dir).map_err(|error| {
        format!("the daemon has not finished its captures: {error}; its next start recovers them")
            .into()
    })
}

fn serve(arguments: DaemonArguments) -> Result<(), Box<dyn std::error::Error>> {
    let signals = StopSignals::block()?;
    prepare_process();
    let (config, warnings) = match arguments.config {
        Some(path) => (Config::read(&path)?, Vec::new()),
        None if ON_ANDROID => device_config(Path::new(ANDROID_CONFIG)),
        None => Default::default(),
    };
    let data_dir = arguments.data_dir.unwrap_or_else(default_data_dir);
    let service = Service::new(
        config,
        Places {
            is_lasting: true,
            data_dir: &data_dir,
            device_sysfs: Some(&arguments.device_sysfs),
            logd: arguments.logd,
            trace_events: arguments
                .trace_events
                .or(ON_ANDROID.then(|| ANDROID_TRACE_EVENTS.into())),
        },
        warnings,
    )?;
    if let Some(Err(error)) = ON_ANDROID.then(|| std::fs::write(ANDROID_STARTED, "")) {
        log::warn!("cannot write {ANDROID_STARTED}, which the boot waits for: {error}");
    }
    let socket = arguments.socket.or_else(|| (!binder::has_kernel_binder()).then(default_socket));
    let access = service.shared.access.clone();
    let class_of = move |uid| access.class_of(uid);
    match &socket {
        Some(path) => {
            binder::publish_on_socket(service.clone(), path, class_of).map_err(|error| {
                format!(
                    "cannot listen on {}: {error}; stop the daemon that is there, or give another \
                 --socket",
                    printable_path(path)
                )
            })?
        }
        None => binder::publish(service.clone())?,
    }
    if let Err(error) = stopping::listen(service.clone(), &data_dir) {
        log::warn!("--prepare-stop will not reach this daemon: {error}");
    }
    let place = socket.as_deref().map_or("kernel binder".into(), printable_path);
    log::info!("serving on {place}, with captures in {}", printable_path(&data_dir));

    signals.wait()?;
    service.shut_down();
    log::info!("stopped");
    // A socket that is left is replaced at the next start.
    socket.into_iter().for_each(|path| drop(std::fs::remove_file(path)));
    Ok(())
}

/// Exiting over a broken config would only make init start the daemon again.
fn device_config(path: &Path) -> (Config, Vec<String>) {
    match path.exists().then(|| Config::read(path)) {
        Some(Ok(config)) => (config, Vec::new()),
        Some(Err(error)) => {
            let warning = format!("using the built-in settings: {error}");
            log::error!("{warning}");
            (Config::default(), vec![warning])
        }
        None => (Config::default(), Vec::new()),
    }
}

fn default_data_dir() -> PathBuf {
    let variable =
        |name| std::env::var_os(name).map(PathBuf::from).filter(|path| path.is_absolute());
    let state = variable("XDG_STATE_HOME").or_else(|| Some(variable("HOME")?.join(".local/state")));
    match state.filter(|_| !nix::unistd::geteuid().is_root()) {
        _ if ON_ANDROID => "/data/misc/profilerd".into(),
        Some(state) => state.join("profilerd"),
        None => "/var/lib/profilerd".into(),
    }
}

/// In a directory that no other user can write to.
pub fn default_socket() -> PathBuf {
    match nix::unistd::geteuid().is_root() {
        true => "/run/profilerd.sock".into(),
        false => default_data_dir().join("socket"),
    }
}

#[cfg(test)]
#[test]
fn a_devices_broken_config_is_a_warning_with_its_line() {
    let file = tempfile::NamedTempFile::new().unwrap();
    for (text, line) in [(&b"store {\n  quota_mb: -1\n}"[..], 2), (b"\xff\xfes\0t\0", 1)] {
        std::fs::write(&file, text).unwrap();
        let (config, warnings) = device_config(file.path());
        assert_eq!(config, Config::default());
        assert!(warnings[0].contains(&format!("line {line}:")), "{warnings:?}");
    }
}
