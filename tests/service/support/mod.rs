//! What the tests share: scratch folders, workloads, a daemon, and captures read back.

mod daemon;
mod device;
mod janky;
mod logd;
mod mounts;
mod process;
mod profile;

pub use daemon::{aidl, code_of, Client, Daemon};
pub use device::{Build, Host, Phone};
pub use logd::{LogReader, Logd};
pub use mounts::Mounts;
pub use process::{Process, Run};
pub use profile::Capture;

use std::os::unix::fs::PermissionsExt;
use std::path::{Path, PathBuf};
use std::process::Command;
use std::time::{Duration, Instant};

/// Far longer than anything should take. No test passes or fails by its speed.
pub const PATIENCE: Duration = Duration::from_secs(60);
pub const NOBODY: u32 = 65_534;

/// Leaves the test, and says so where the harness does not hide it.
macro_rules! skip_unless {
    ($condition:expr, $needs:expr) => {
        if !$condition {
            use std::io::Write;
            let test = std::thread::current().name().unwrap_or_default().to_owned();
            let line = format!("SKIPPED {test}: it needs {}\n", $needs);
            std::io::stderr().write_all(line.as_bytes()).unwrap();
            return;
        }
    };
}

pub fn is_root() -> bool {
    nix::unistd::geteuid().is_root()
}

pub fn paranoia() -> i32 {
    std::fs::read_to_string("/proc/sys/kernel/perf_event_paranoid").unwrap().trim().parse().unwrap()
}

#[track_caller]
pub fn eventually<T>(what: &str, mut ask: impl FnMut() -> Option<T>) -> T {
    let began = Instant::now();
    loop {
        if let Some(answer) = ask() {
            return answer;
        }
        assert!(began.elapsed() < PATIENCE, "never saw {what}");
        std::thread::sleep(Duration::from_millis(10));
    }
}

pub fn profiler() -> Command {
    Command::new(env!("CARGO_BIN_EXE_profiler"))
}

/// A folder that every user can reach and write to.
pub struct Scratch(tempfile::TempDir);

impl Scratch {
    pub fn new() -> Self {
        let folder = tempfile::Builder::new().prefix("profilerd-test-").tempdir().unwrap();
        std::fs::set_permissions(&folder, std::fs::Permissions::from_mode(0o777)).unwrap();
        Self(folder)
    }

    pub fn path(&self, name: &str) -> PathBuf {
        self.0.path().join(name)
    }

    /// Where a daemon keeps a capture, or a draft of it.
    pub fn capture_file(&self, id: i64, suffix: &str) -> PathBuf {
        self.path(&format!("data/captures/{id}.{suffix}"))
    }

    pub fn write(&self, name: &str, contents: impl AsRef<[u8]>) -> PathBuf {
        std::fs::write(self.path(name), contents).unwrap();
        self.path(name)
    }

    /// Builds a C file of the repository, by default without frame pointers.
    pub fn compile(&self, source: &str, name: &str, flags: &[&str]) -> PathBuf {
        let mut cc = Command::new("cc");
        cc.args([
            "-O2",
            "-fomit-frame-pointer",
            "-pthread",
            "-Wall",
            "-Wextra",
            "-Werror",
            "-Wl,--build-id",
        ]);
        cc.arg(Path::new(env!("CARGO_MANIFEST_DIR")).join(source))
            .args(flags)
            .arg("-o")
            .arg(self.path(name))
            .ok();
        self.path(name)
    }

    pub fn split(&self) -> PathBuf {
        self.compile("examples/workload/split.c", "split", &[])
    }

    pub fn lifecycle(&self) -> PathBuf {
        self.compile("tests/workloads/lifecycle.c", "lifecycle", &["-ldl"])
    }

    /// A target that stands still until it is told to go on, and so yields no samples.
    pub fn sleeper(&self) -> Process {
        Process::ready(&self.lifecycle(), &["family"])
    }

    /// `profiler`, run as another user, who may have no way into the build's folder.
    pub fn profiler_as(&self, uid: u32) -> Command {
        use std::os::unix::process::CommandExt;
        let copy = self.path("profiler");
        if !copy.exists() {
            Command::new("cp").arg(env!("CARGO_BIN_EXE_profiler")).arg(&copy).ok();
        }
        let mut command = Command::new(copy);
        command.uid(uid).gid(uid).current_dir(self.0.path());
        command
    }

    /// Profiles a command with the embedded service.
    pub fn record(&self, options: &[&str], program: &Path, arguments: &[&str]) -> Capture {
        let file = self.path("perf.data");
        profiler()
            .arg("record")
            .args(options)
            .arg("-o")
            .arg(&file)
            .arg("--")
            .arg(program)
            .args(arguments)
            .ok();
        Capture::read(&file)
    }
}
