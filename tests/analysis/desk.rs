//! A folder in which to run `profiler`, and the files that most tests start from.

use std::io::Write;
use std::path::PathBuf;
use std::process::{Command, Output};

use serde_json::Value;
use tempfile::TempDir;

use crate::handmade::{Handmade, FUNCTION_BYTES, KERNEL, USER};

pub const APP: u64 = 0x5500_0000_0000;
pub const LIBRARY: u64 = 0x7f00_0000_0000;
pub const KERNEL_TEXT: u64 = 0xffff_ffff_8100_0000;
pub const CUT: u64 = 0x800;
pub const MAIN: u64 = APP + 8;
pub const DRAW: u64 = MAIN + FUNCTION_BYTES;
pub const UI_THREAD: (u32, u32) = (10, 10);
pub const WORKER: (u32, u32) = (10, 11);

/// A directory of files, in which `profiler` runs.
pub struct Desk(pub TempDir);

impl Desk {
    pub fn new() -> Self {
        Self(TempDir::new().unwrap())
    }

    pub fn with(name: &str, file: &Handmade) -> Self {
        let desk = Self::new();
        desk.put(name, &file.bytes());
        desk
    }

    pub fn put(&self, name: &str, bytes: &[u8]) {
        std::fs::create_dir_all(self.path(name).parent().unwrap()).unwrap();
        std::fs::write(self.path(name), bytes).unwrap();
    }

    pub fn path(&self, name: &str) -> PathBuf {
        self.0.path().join(name)
    }

    /// The output of another program, which must succeed.
    pub fn tool(&self, program: &str, arguments: &str) -> String {
        let output = self.command(program, arguments).output().unwrap();
        assert!(output.status.success(), "{program} {arguments}: {output:?}");
        String::from_utf8(output.stdout).unwrap()
    }

    /// Says that the test is skipped if not.
    pub fn has(&self, program: &str) -> bool {
        let is_there = self.command(program, "--version").output().is_ok();
        if !is_there {
            skip(&format!("{program} is not installed"));
        }
        is_there
    }

    /// Records the stripped `split` into `a`, and leaves its unstripped build in `symbols/`.
    pub fn with_split() -> Self {
        let desk = Self::new();
        desk.put("src/split.c", include_bytes!("../../examples/workload/split.c"));
        std::fs::create_dir_all(desk.path("symbols/system/bin")).unwrap();
        desk.tool("cc", "-O2 -g -pthread -Wl,--build-id src/split.c -o symbols/system/bin/split");
        desk.tool("strip", "symbols/system/bin/split -o split");
        // A busy machine gives the workload less of each second.
        for seconds in [1, 4, 16] {
            desk.text(&format!("record -e cpu-clock -f 4000 -o a -- ./split {seconds}"));
            if desk.json("info a")["samples"].as_u64() > Some(2000) {
                break;
            }
        }
        desk
    }

    /// Builds `unusual`, from `unusual_code.c`.
    pub fn with_unusual(flags: &str) -> Self {
        let desk = Self::new();
        desk.put("unusual.c", include_bytes!("../workloads/unusual_code.c"));
        desk.tool("cc", &format!("-O2 {flags} unusual.c -o unusual"));
        desk
    }

    /// Runs `perf record`, and says that the test is skipped if it may not.
    pub fn perf_record(&self, arguments: &str) -> Option<Output> {
        let trial = self
            .command("perf", "record -N --no-bpf-event -e cpu-clock:u -o /dev/null true")
            .output();
        if !trial.is_ok_and(|output| output.status.success()) {
            skip("perf is not installed, or may not record");
            return None;
        }
        let output = self
            .command("perf", &format!("record -N --no-bpf-event {arguments}"))
            .output()
            .unwrap();
        assert!(output.status.success(), "{}", String::from_utf8_lossy(&output.stderr));
        Some(output)
    }

    pub fn folded(&self, arguments: &str) -> Folded {
        Folded(self.text(&format!("export --format folded {arguments}")))
    }

    pub fn command(&self, program: &str, arguments: &str) -> Command {
        let mut command = Command::new(program);
        command.current_dir(&self.0).args(arguments.split(' '));
        command
            .env("HOME", self.0.path())
            .env_remove("ANDROID_PRODUCT_OUT")
            .env_remove("ANDROID_BUILD_TOP");
        command
    }

    pub fn run(&self, arguments: &str) -> Output {
        self.command(env!("CARGO_BIN_EXE_profiler"), arguments).output().unwrap()
    }

    pub fn text(&self, arguments: &str) -> String {
        let output = self.run(arguments);
        assert!(output.status.success(), "{arguments}: {output:?}");
        String::from_utf8(output.stdout).unwrap()
    }

    pub fn json(&self, arguments: &str) -> Value {
        serde_json::from_str(&self.text(&format!("{arguments} --json"))).unwrap()
    }

    /// The one line of a failure.
    pub fn error(&self, arguments: &str) -> String {
        let Output { status, stdout, stderr } = self.run(arguments);
        let message = String::from_utf8(stderr).unwrap();
        assert!(status.code().is_some_and(|code| code != 0), "{arguments}: {status}");
        assert!(stdout.is_empty() && message.lines().count() == 1, "{arguments}: {message}");
        message
    }
}

/// Stacks from the root, each with its weight.
pub struct Folded(pub String);

impl Folded {
    /// The percentage of the weight whose stacks pass.
    pub fn share(&self, passes: impl Fn(&str) -> bool) -> f64 {
        let stacks = self.0.lines().map(|line| line.rsplit_once(' ').unwrap());
        let weights = stacks.map(|(stack, weight)| (passes(stack), weight.parse::<f64>().unwrap()));
        let passed: f64 = weights.clone().filter(|it| it.0).map(|it| it.1).sum();
        100.0 * passed / weights.map(|it| it.1).sum::<f64>()
    }

    /// Nearly all stacks reach their root, and have these frames.
    #[track_caller]
    pub fn assert_whole_with(&self, frames: &str) {
        let share = self.share(|stack| stack.contains(frames) && !stack.contains("[truncated]"));
        assert!(share > 85.0, "{share:.1}% have {frames}:\n{}", self.0);
    }
}

pub fn skip(why: &str) {
    // Past the harness, which hides what a passing test prints.
    std::io::stderr().write_all(format!("SKIPPED: {why}\n").as_bytes()).unwrap();
}

/// Each row as its `key`, self share and total share.
pub fn shares(report: &Value, key: &str) -> Vec<String> {
    let describe = |row: &Value| {
        let [own, total] = ["self_percent", "total_percent"].map(|it| row[it].as_f64().unwrap());
        format!("{} {own} {total}", row[key].as_str().unwrap())
    };
    report["rows"].as_array().unwrap().iter().map(describe).collect()
}

pub fn app(events: &[&str]) -> Handmade {
    let mut file = Handmade::new(events);
    file.elf_symbols(b"/bin/app", &[b"main", b"_ZN2ui4drawEi"]);
    file.name(10, 10, b"app").name(10, 11, b"worker").map(10, APP, 0x1000, b"/bin/app");
    file
}

/// Periods of 100 in all: recursion, a kernel leaf, and an unnamed leaf in a cut stack.
pub fn capture() -> Handmade {
    let mut file = app(&["cpu-clock"]);
    file.kernel_symbols(KERNEL_TEXT, &[b"schedule"]);
    file.map(10, LIBRARY, 0x1000, b"/lib/libz.so").map(10, 0, 0x1000, b"[truncated]");
    file.sample(0, UI_THREAD, 50, &[USER, DRAW, DRAW, MAIN]);
    file.sample(0, UI_THREAD, 10, &[USER, DRAW + 1, DRAW + 2, MAIN]);
    file.sample(0, UI_THREAD, 25, &[KERNEL, KERNEL_TEXT, USER, MAIN]);
    file.sample(0, WORKER, 15, &[USER, LIBRARY + 0x234, CUT]);
    file.manifest(
        r#"format_version: 1 trigger: "request" stop_reason: "duration" notes: "lend mappings"
           settings { frequency_hz: 997 ring_bytes: 4194304 } cost { cpu_ns: 2500000 }
           counts { lost_samples: 12 truncations { cause: "no_mapping" stacks: 1 } }
           gaps { cause: "ring_full" cpu: 3 }"#,
    );
    file
}

/// Splits the samples of `main` among `f0`, `f1` and so on, with a millisecond for each.
pub fn split_among(samples: &[u64]) -> Handmade {
    let names: Vec<_> = (0..samples.len()).map(|index| format!("f{index}")).collect();
    let names: Vec<_> = ["main"].into_iter().chain(names.iter().map(|it| &**it)).collect();
    let mut file = Handmade::new(&["cpu-clock"]);
    file.elf_symbols(b"/bin/app", &Vec::from_iter(names.iter().map(|it| it.as_bytes())));
    file.name(10, 10, b"app").map(10, APP, 0x10_0000, b"/bin/app");
    for (&count, index) in samples.iter().zip(1..) {
        for _ in 0..count {
            file.sample(0, UI_THREAD, 1_000_000, &[USER, MAIN + index * FUNCTION_BYTES, MAIN]);
        }
    }
    file
}

/// The chosen cells of each row, with spaces between them.
pub fn cells(rows: &Value, keys: &[&str]) -> Vec<String> {
    let text = |cell: &Value| cell.as_str().map_or(cell.to_string(), String::from);
    let describe = |row: &Value| Vec::from_iter(keys.iter().map(|&key| text(&row[key]))).join(" ");
    rows.as_array().unwrap().iter().map(describe).collect()
}

pub fn row<'a>(rows: &'a Value, key: &str, value: &str) -> &'a Value {
    let found = rows.as_array().unwrap().iter().find(|row| row[key] == value);
    found.unwrap_or_else(|| panic!("no {value} in {rows:#}"))
}
