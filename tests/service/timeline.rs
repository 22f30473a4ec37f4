//! Gauges and markers, from the real /proc and from nodes laid out as drivers make them.

use crate::support::aidl::{Marker::Marker, SessionConfig::SessionConfig};
use crate::support::{eventually, is_root, profiler, Capture, Daemon, Process, Run, Scratch};
use nix::sys::signal::Signal;
use serde_json::Value;
use std::os::unix::process::CommandExt;
use std::path::Path;
use std::process::Command;
use std::time::Instant;

const FAST: &str = "timeline { interval_ms: 20 history_interval_ms: 20 }";
const HOSTILE: &str = "<img src=x>\n\x1b[2J;=1";

fn daemon_with(nodes: &[(&str, &str)], config: &str) -> Daemon {
    let scratch = Scratch::new();
    for (name, text) in nodes {
        let path = scratch.path("sys").join(name);
        std::fs::create_dir_all(path.parent().unwrap()).unwrap();
        std::fs::write(path, format!("{text}\n")).unwrap();
    }
    let sysfs = scratch.path("sys");
    Daemon::start_in(scratch, config, &["--device-sysfs", sysfs.to_str().unwrap()])
}

fn sleeper(uid: Option<u32>) -> Process {
    let mut command = Command::new("sleep");
    uid.into_iter().for_each(|uid| _ = command.uid(uid));
    Process::spawn(command.arg("600"))
}

fn record(daemon: &Daemon, process: &Process, millis: i64) -> Capture {
    let config = SessionConfig { pid: process.pid(), durationMillis: millis, ..Default::default() };
    let client = daemon.client();
    client.start(&config).unwrap();
    client.next_capture()
}

fn list<'a>(capture: &'a Capture, key: &str) -> &'a [Value] {
    capture.info["timeline"][key].as_array().unwrap()
}

/// The values that could be read.
fn values(capture: &Capture, name: &str) -> Vec<f64> {
    let gauges = list(capture, "gauges").iter().filter(|gauge| gauge["name"] == name);
    gauges.flat_map(|gauge| gauge["values"].as_array().unwrap()).filter_map(Value::as_f64).collect()
}

fn marker_names(capture: &Capture) -> Vec<&str> {
    list(capture, "markers").iter().map(|marker| marker["name"].as_str().unwrap()).collect()
}

/// How often the daemon's threads of this name have each slept.
fn sleeps_of(daemon: &Daemon, thread: &str) -> Vec<u64> {
    let tasks = std::fs::read_dir(format!("/proc/{}/task", daemon.process.pid())).unwrap();
    let sleeps = |task: std::fs::DirEntry| {
        let status = std::fs::read_to_string(task.path().join("status")).ok()?;
        let field = |key| status.lines().find_map(|line| line.strip_prefix(key)).map(str::trim);
        field("voluntary_ctxt_switches:").filter(|_| field("Name:") == Some(thread))?.parse().ok()
    };
    tasks.flatten().filter_map(sleeps).collect()
}

fn wait_for_polls(daemon: &Daemon, polls: u64) {
    let sleeps = || sleeps_of(daemon, "timeline").first().copied();
    let first = eventually("polling", sleeps);
    eventually("more polls", || sleeps().filter(|&now| now >= first + polls));
}

#[test]
fn each_drivers_node_gives_its_gauge_in_the_right_unit() {
    let qualcomm = [
        ("devices/system/cpu/cpu0/cpufreq/scaling_cur_freq", "1804800"),
        ("devices/system/cpu/cpu10/cpufreq/scaling_cur_freq", "300000"),
        ("class/kgsl/kgsl-3d0/gpuclk", "585000000"),
        ("class/kgsl/kgsl-3d0/gpu_busy_percentage", "37 %"),
        ("class/thermal/thermal_zone0/type", "skin"),
        ("class/thermal/thermal_zone0/temp", "41500"),
        ("class/thermal/thermal_zone1/type", "skin"),
        ("class/thermal/thermal_zone1/temp", "-2000"),
        ("class/thermal/thermal_zone2/temp", "not a number"),
        ("class/thermal/cooling_device0/type", "fan"),
        ("class/power_supply/battery/type", "Battery"),
        ("class/power_supply/battery/voltage_now", "3912000"),
        ("class/power_supply/battery/current_now", "-412000"),
        ("class/power_supply/usb/type", "USB"),
        ("class/power_supply/usb/voltage_now", "5000000"),
        ("class/regulator/regulator.1/name", "vdd_cx"),
        ("class/regulator/regulator.1/microvolts", "752000"),
        ("class/regulator/regulator.1/microamps", "3000000"),
    ];
    let qualcomm_gauges = [
        "cpu0 frequency: 1804.8 MHz",
        "cpu10 frequency: 300 MHz",
        "gpu load: 37 %",
        "gpu frequency: 585 MHz",
        "skin temperature: 41.5 C",
        "skin temperature #2: -2 C",
        "battery voltage: 3.912 V",
        "vdd_cx voltage: 0.752 V",
        "battery current: -412 mA",
    ];
    let pixel = [
        ("class/misc/mali0/device/cur_freq", "848000"),
        ("class/misc/mali0/device/utilization", "64"),
    ];
    let board = [
        ("class/devfreq/soc:gpubw/cur_freq", "7"),
        ("class/devfreq/dmc/cur_freq", "933000000"),
        ("class/devfreq/ff9a00000.gpu/cur_freq", "400000000"),
        ("class/hwmon/hwmon0/name", "ina226"),
        ("class/hwmon/hwmon0/in1_input", "5048"),
        ("class/hwmon/hwmon0/curr1_input", "730"),
        ("class/hwmon/hwmon0/curr1_label", "VDD_IN"),
    ];
    let board_gauges =
        ["gpu frequency: 400 MHz", "ina226 in1 voltage: 5.048 V", "VDD_IN current: 730 mA"];
    let process = sleeper(None);
    for (nodes, expected) in [
        (&qualcomm[..], &qualcomm_gauges[..]),
        (&pixel, &["gpu load: 64 %", "gpu frequency: 848 MHz"]),
        (&board, &board_gauges),
    ] {
        let daemon = daemon_with(nodes, FAST);
        let found = eventually("a capture with the drivers' gauges", || {
            let capture = record(&daemon, &process, 200);
            let line = |gauge: &Value| {
                let [name, group, unit] = ["name", "group", "unit"].map(|key| gauge[key].as_str());
                let value = *values(&capture, name?).last()?;
                (!["cpu_load", "memory", "disk", "pressure"].contains(&group?))
                    .then_some(format!("{}: {value} {}", name?, unit?))
            };
            let lines: Vec<_> = list(&capture, "gauges").iter().filter_map(line).collect();
            (lines.len() >= expected.len()).then_some(lines)
        });
        assert_eq!(found, expected);
    }
}

#[test]
fn a_busy_cpu_and_the_memory_read_as_they_are() {
    let scratch = Scratch::new();
    let status = std::fs::read_to_string("/proc/self/status").unwrap();
    let cpu = status.split("Cpus_allowed_list:").nth(1).unwrap().trim_start();
    let cpu = cpu.split(|c: char| !c.is_ascii_digit()).next().unwrap();
    let mut spin = Command::new("taskset");
    let mut spin = Process::spawn(spin.args(["-c", cpu, "sh", "-c", "echo; while :; do :; done"]));
    spin.line();
    let capture = scratch.record(&[], Path::new("sleep"), &["1"]);

    let loads = values(&capture, &format!("cpu{cpu} load"));
    assert!(loads.len() >= 2 && loads.iter().all(|&load| load > 85.0), "{loads:?}");
    let meminfo = std::fs::read_to_string("/proc/meminfo").unwrap();
    let total: f64 = meminfo.split_whitespace().nth(1).unwrap().parse().unwrap();
    let [used, free] = ["memory used", "memory available"].map(|name| values(&capture, name)[0]);
    assert!((used + free - total / 1024.0).abs() < 1.0, "{used} + {free}");

    let polls: Vec<_> =
        list(&capture, "polls_monotonic_ns").iter().flat_map(Value::as_u64).collect();
    assert!(polls.is_sorted());
    for gauge in list(&capture, "gauges") {
        let count = gauge["values"].as_array().unwrap().len() as u64;
        assert_eq!(gauge["first_poll"].as_u64().unwrap() + count, polls.len() as u64);
    }
    let text = profiler().arg("info").arg(&capture.path).ok().out;
    assert_eq!(text.lines().filter(|line| line.contains(&format!("cpu{cpu} load"))).count(), 1);
    assert!(!text.contains("values"), "{text}");
}

#[test]
fn a_node_that_hangs_costs_only_its_own_gauge_and_one_thread() {
    let zone = "class/thermal/thermal_zone0/temp";
    let daemon = daemon_with(&[(zone, "30000"), ("class/kgsl/kgsl-3d0/type", "")], FAST);
    let hung = daemon.scratch.path("sys/class/kgsl/kgsl-3d0/gpuclk");
    nix::unistd::mkfifo(&hung, nix::sys::stat::Mode::S_IRWXU).unwrap();
    let process = sleeper(None);
    for _ in 0..6 {
        let capture = eventually("the node after the one that hangs", || {
            let capture = record(&daemon, &process, 100);
            values(&capture, "thermal_zone0 temperature").contains(&30.0).then_some(capture)
        });
        assert!(values(&capture, "gpu frequency").is_empty());
        assert!(!values(&capture, "memory used").is_empty());
    }
    eventually("one thread left", || (sleeps_of(&daemon, "sensors").len() == 1).then_some(()));
}

#[test]
fn an_automatic_capture_has_the_seconds_before_and_polling_ends_with_the_watch() {
    let node = "class/kgsl/kgsl-3d0/gpuclk";
    let daemon = daemon_with(&[(node, "100000000")], FAST);
    assert!(sleeps_of(&daemon, "timeline").is_empty());
    // Beside an idle process the polls are so far apart that the first would be too old to keep.
    let process = crate::history::watched_app(&daemon);
    let client = daemon.client();
    // A node that cannot be read for a while leaves a hole.
    for text in ["busy", "200000000"] {
        wait_for_polls(&daemon, 30);
        std::fs::write(daemon.scratch.path("sys").join(node), text).unwrap();
    }
    daemon.verb(&["mark", HOSTILE, "--lasted-ms", "40"]).ok();
    wait_for_polls(&daemon, 10);
    let capture = daemon.capture_of(client.report("jank", process.pid(), 100, Instant::now()));

    let mut clocks = values(&capture, "gpu frequency");
    clocks.dedup();
    assert_eq!(clocks, [100.0, 200.0]);
    let gpu = list(&capture, "gauges").iter().find(|it| it["group"] == "gpu_frequency").unwrap();
    assert!(gpu["values"].as_array().unwrap().contains(&Value::Null));
    assert_eq!(marker_names(&capture), [HOSTILE]);
    assert_eq!(list(&capture, "markers")[0]["duration_ns"], 40_000_000);
    let text = profiler().arg("info").arg(&capture.path).ok().out;
    assert!(text.contains("<img src=x>\\n\\u{1b}[2J;=1, at ") && !text.contains('\x1b'), "{text}");

    daemon.verb(&["unwatch", "-p", &process.pid().to_string()]).ok();
    let is_idle = || ["timeline", "sensors"].iter().all(|it| sleeps_of(&daemon, it).is_empty());
    eventually("polling end", || is_idle().then_some(()));
    assert!(daemon.verb(&["mark", "lost"]).ok().err.contains("nothing keeps it"));
}

#[test]
fn a_flood_of_markers_is_counted_and_keeps_to_the_size_limit() {
    let mut daemon = daemon_with(&[], FAST);
    let process = sleeper(None);
    let client = daemon.client();
    for (file_kb, kept) in [(0, 1024..=1024), (64, 100..=400)] {
        let config = SessionConfig { pid: process.pid(), untilExit: true, ..Default::default() };
        let id = client.start(&SessionConfig { maxFileKb: file_kb, ..config }).unwrap();
        let named = |name: String| Marker { name, ..Default::default() };
        for refused in [
            named(" ".into()),
            Marker { pid: -1, ..named("a".into()) },
            Marker { durationNanos: -1, ..named("b".into()) },
            Marker { monotonicNanos: i64::MAX, durationNanos: i64::MAX, ..named("c".into()) },
        ] {
            client.service.mark(&refused).unwrap();
        }
        (1..=3000).for_each(|count| client.service.mark(&named(format!("{count:é<99}"))).unwrap());
        client.service.stop(id).unwrap();
        let capture = client.next_capture();
        let names = marker_names(&capture);
        assert!(kept.contains(&names.len()), "{}", names.len());
        assert_eq!(*names.last().unwrap(), format!("{:é<66}", 3000));
        assert_eq!(capture.info["timeline"]["dropped_markers"], 3000 - names.len());
        assert!(file_kb == 0 || capture.path.metadata().unwrap().len() <= 64 << 10);
    }
    assert!(daemon.log().contains("refused mark"));
    drop(client);

    let listed = daemon.verb(&["list", "--json"]).ok().json();
    daemon.restart(Signal::SIGTERM);
    assert_eq!(daemon.verb(&["list", "--json"]).ok().json(), listed);
}

#[test]
fn on_a_user_build_a_marker_reaches_only_those_who_may_profile_its_app() {
    skip_unless!(is_root(), "root, to call as other users");
    let [shell, open, other, closed, unlisted] = [2000, 10_001, 10_002, 10_003, 10_004];
    let scratch = Scratch::new();
    let line = |uid, flag| format!("app{uid} {uid} 0 /data default none {flag} 1 {flag} @null\n");
    let packages = scratch.write("packages", line(open, 1) + &line(other, 1) + &line(closed, 0));
    let allowed = [open, other, closed].map(|uid| format!("allow_package: \"app{uid}\" ")).concat();
    let config = format!("access {{ build_type: \"user\" packages_list: {packages:?} {allowed} }}");
    let daemon = Daemon::start_in(scratch, &config, &[]);
    let apps = [open, other, closed, unlisted].map(|uid| (uid, sleeper(Some(uid))));
    let first = apps[0].1.pid().to_string();

    let start = |uid, target: &[&str]| {
        let arguments = [&["start", "--duration", "600", "-f", "10"], target].concat();
        daemon.verb_as(uid, &arguments).ok().out.trim().parse::<i64>().unwrap()
    };
    let sessions = [
        (start(shell, &["-p", &first]), vec!["10001", "2000"]),
        (start(shell, &["-a"]), vec!["2000"]),
        (start(0, &["-p", &first]), vec!["10001", "0", "2000"]),
        (start(0, &["-a"]), vec!["10001", "10002", "0", "2000"]),
    ];
    // The verb's second call is refused to an app, after its marker has gone.
    let mark =
        |uid, name: &str, pid: &str| daemon.verb_as(uid, &["mark", name, "-p", pid]).output();
    for (uid, process) in &apps {
        mark(*uid, &uid.to_string(), &process.pid().to_string()).unwrap();
    }
    mark(other, "forged", &first).unwrap();
    [0, shell].into_iter().for_each(|uid| drop(mark(uid, &uid.to_string(), &first)));
    for (id, expected) in sessions {
        daemon.verb(&["stop", &id.to_string()]).ok();
        assert_eq!(marker_names(&daemon.capture_of(id)), expected, "session {id}");
    }
}

#[test]
fn the_config_can_turn_it_off() {
    let daemon = Daemon::start("timeline { enabled: false }");
    assert!(record(&daemon, &sleeper(None), 50).info["timeline"].is_null());
    let config = daemon.scratch.write("bad", "\ntimeline { interval_ms: 1 }");
    let mut record = profiler();
    record.args(["record", "-o", "/dev/null", "--config"]).arg(config).arg("true");
    record.fails(&["line 2", "timeline.interval_ms", "from 20"]);
}
