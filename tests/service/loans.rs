//! Borrowing counters, from files laid out as the two lenders' nodes.

use crate::support::aidl::{CountConfig::CountConfig, SessionConfig::SessionConfig};
use crate::support::{eventually, profiler, Capture, Process, Run, Scratch};
use nix::sys::signal::Signal;
use std::fs;
use std::os::unix::process::ExitStatusExt;
use std::path::Path;
use std::process::Command;

const LITTLE: &str = "sys/class/devfreq/cpu0-lat/governor";
const BIG: &str = "sys/class/devfreq/cpu4-lat/governor";
const PMU_LIB: &str = "sys/devices/system/cpu/pmu_lib/enable_counters";
const UNRELATED: [(&str, &str); 2] = [
    ("sys/class/devfreq/bus/governor", "performance\n"),
    ("sys/class/devfreq/gpu/governor", "simple_ondemand\n"),
];
const HELD: [&str; 3] = ["mem_latency", "mem_latency", "on"];
const LENT: [&str; 3] = ["performance", "performance", "off"];
/// Writing the journal, naming it, three loans, three returns, and removing the journal.
const STEPS: u32 = 9;

struct Device(Scratch);

impl Device {
    fn new(config: &str) -> Self {
        let scratch = Scratch::new();
        let lenders = [(LITTLE, "mem_latency\n"), (BIG, "mem_latency\n"), (PMU_LIB, "1\n")];
        for (node, text) in lenders.into_iter().chain(UNRELATED) {
            fs::create_dir_all(scratch.path(node).parent().unwrap()).unwrap();
            let file = fs::File::open(scratch.write(node, text)).unwrap();
            file.set_modified(std::time::UNIX_EPOCH).unwrap();
        }
        scratch.write("config", config);
        scratch.compile("tests/workloads/mishap.c", "mishap.so", &["-shared", "-fPIC", "-ldl"]);
        Self(scratch)
    }

    fn profilerd(&self) -> Command {
        let mut command = Command::new(env!("CARGO_BIN_EXE_profilerd"));
        command
            .current_dir(self.0.path(""))
            .args("--socket socket --data-dir data --config config --device-sysfs sys".split(' '));
        command.env("LD_PRELOAD", self.0.path("mishap.so")).env("MISHAP", self.0.path("mishap"));
        command
    }

    fn start(&self) -> Process {
        let daemon =
            Process::spawn(self.profilerd().stderr(fs::File::create(self.0.path("log")).unwrap()));
        eventually("the daemon serve", || self.read("log").contains("serving").then_some(()));
        daemon
    }

    fn verb(&self, words: &str) -> Command {
        let mut command = profiler();
        command.current_dir(self.0.path("")).args(["--socket", "socket"]).args(words.split(' '));
        command
    }

    fn borrow_briefly(&self) -> Command {
        self.verb("stat --use-devfreq-counters -e task-clock --json -- true")
    }

    /// Starts a recording that borrows, and returns the words that stop it.
    fn borrow(&self) -> String {
        let start = format!(
            "start -p {} -f 10 -e cpu-clock --duration 300 --borrow-counters always",
            std::process::id()
        );
        format!("stop {}", self.verb(&start).ok().out.trim())
    }

    fn read(&self, name: &str) -> String {
        fs::read_to_string(self.0.path(name)).unwrap()
    }

    /// A plain file keeps what was written, where pmu_lib would show 0 or 1.
    fn nodes(&self) -> [String; 3] {
        for (node, _) in UNRELATED {
            assert_eq!(
                self.0.path(node).metadata().unwrap().modified().unwrap(),
                std::time::UNIX_EPOCH,
                "{node} was written"
            );
        }
        [LITTLE, BIG, PMU_LIB].map(|node| match self.read(node).trim() {
            "1" | "BEEFDEAD" => "on".into(),
            "DEADBEEF" => "off".into(),
            other => other.into(),
        })
    }

    fn is_settled(&self) -> bool {
        self.nodes() == HELD && !self.0.path("data/loan").exists()
    }
}

#[test]
fn a_kill_at_any_step_is_put_right_by_the_next_start_or_by_the_flag() {
    let device = Device::new("");
    let mut half_done = 0;
    for (step, when) in (1..=STEPS).flat_map(|step| [(step, "kill"), (step, "kill-after")]) {
        device.0.write("mishap", format!("{when} {step}"));
        let mut daemon = device.start();
        device.borrow_briefly().fails(&[]);
        assert_eq!(daemon.child.wait().unwrap().signal(), Some(9), "{when} {step}");
        half_done += u32::from(device.nodes() != HELD);
        device.0.write("mishap", "");
        match when {
            "kill" => drop(device.start()),
            _ => drop(device.profilerd().arg("--return-counters").ok()),
        }
        assert!(device.is_settled(), "{when} {step}: {:?}", device.nodes());
    }
    assert_eq!(half_done, 10);
    device.0.write("mishap", format!("kill {}", STEPS + 1));
    let _daemon = device.start();
    device.borrow_briefly().ok();
}

#[test]
fn a_kill_during_recovery_is_put_right_too() {
    let device = Device::new("");
    let daemon = device.start();
    device.borrow();
    drop(daemon);
    device.0.write("mishap", "kill-after 1");
    for restored in 1..=3 {
        assert_eq!(device.profilerd().output().unwrap().status.signal(), Some(9));
        assert_eq!(device.nodes()[..], [&HELD[..restored], &LENT[restored..]].concat());
    }
    device.0.write("mishap", "");
    let _daemon = device.start();
    assert!(device.is_settled());
}

#[test]
fn a_write_that_fails_at_any_step_leaves_every_node_as_it_was() {
    let device = Device::new("");
    for step in 1..STEPS {
        device.0.write("mishap", format!("fail {step}"));
        let _daemon = device.start();
        match step {
            1..=2 => drop(device.borrow_briefly().fails(&["cannot journal"])),
            3..=5 => drop(
                device
                    .borrow_briefly()
                    .fails(&["cannot write", [LITTLE, BIG, PMU_LIB][step as usize - 3]]),
            ),
            _ => drop(device.borrow_briefly().ok()),
        }
        eventually("every node restored", || device.is_settled().then_some(()));
    }
}

#[test]
fn overlapping_borrowers_share_one_loan_and_every_result_records_it() {
    let device = Device::new("");
    let _daemon = device.start();
    let stop_first = device.borrow();
    let stop_second = device.borrow();
    device.verb(&stop_first).ok();
    device.profilerd().arg("--return-counters").ok();
    assert_eq!(device.nodes(), LENT);
    assert_eq!(device.verb("events --json").ok().json()["on_loan"].as_array().unwrap().len(), 3);
    let bystander = device.verb("stat --borrow-counters never -e cs --json -- true").ok();
    assert_eq!(bystander.json()["lenders"].as_array().unwrap().len(), 3);
    assert!(bystander.err.contains("memory timing"), "{}", bystander.err);

    device.verb(&stop_second).ok();
    assert!(device.is_settled());
    let counters =
        |id| Capture::read(&device.0.capture_file(id, "perf.data")).info["counters"].clone();
    assert_eq!(counters(1)["plan"], "borrowed");
    assert!(Path::new(counters(1)["loan"]["nodes"][0].as_str().unwrap()).ends_with(LITTLE));
    assert_eq!(counters(2)["loan"]["ending"], "finished");
    assert_eq!(
        device.verb("stat -e cs --json -- true").ok().json()["lenders"],
        serde_json::json!([])
    );
}

#[test]
fn a_loan_ends_with_its_time_limit_a_failed_start_or_the_daemon() {
    let device = Device::new("counters { max_loan_seconds: 1 }");
    let daemon = device.start();
    let stop = device.borrow();
    eventually("the loan expire", || device.is_settled().then_some(()));
    assert!(device.verb(&stop).ok().err.contains("time limit"));
    device
        .verb("record --use-devfreq-counters -f 10000 --memory-limit 1 -- true")
        .fails(&["memory"]);
    assert!(device.is_settled());

    drop(daemon);
    device.0.write("config", "");
    let mut daemon = device.start();
    let client = crate::support::Client::connect(&device.0.path("socket"));
    let config = SessionConfig {
        pid: daemon.pid(),
        event: "cs".into(),
        durationMillis: 300_000,
        borrowCounters: "always".into(),
        ..Default::default()
    };
    client.service.startCounting(&config, &CountConfig::default()).unwrap();
    assert_eq!(device.nodes(), LENT);
    daemon.signal(Signal::SIGTERM);
    assert!(daemon.child.wait().unwrap().success() && device.is_settled());
}

#[test]
fn a_node_that_someone_else_changed_and_an_earlier_boots_journal_are_left_alone() {
    let device = Device::new("");
    let daemon = device.start();
    let stop = device.borrow();
    device.0.write(BIG, "powersave\n");
    assert!(device.verb(&stop).ok().err.contains("left alone"));
    assert_eq!(device.nodes(), ["mem_latency", "powersave", "on"]);

    device.borrow();
    drop(daemon);
    let boot_id = fs::read_to_string("/proc/sys/kernel/random/boot_id").unwrap();
    device.0.write("data/loan", device.read("data/loan").replace(boot_id.trim(), "earlier"));
    let _daemon = device.start();
    assert_eq!(device.nodes(), ["performance", "powersave", "off"]);
    assert!(!device.0.path("data/loan").exists());
    device.borrow_briefly().fails(&["no lender"]);
}

#[test]
fn an_embedded_service_does_not_borrow() {
    profiler().args(["stat", "--use-devfreq-counters", "--", "true"]).fails(&["only a daemon"]);
}
