//! `top`: embedded, through a daemon, and over adb.

use crate::support::aidl::{IProfilerService as codes, SessionConfig::SessionConfig};
use crate::support::{code_of, eventually, is_root, profiler, Daemon, Host, Process, Run, Scratch};
use nix::sys::signal::Signal;
use serde_json::Value;
use std::process::{Command, Stdio};

/// `split`, with a C++ name on one function, and a hostile one on another and on its file.
fn workload(scratch: &Scratch) -> (Process, String) {
    let program = scratch.path("a\x1b[2Jb");
    let names = ["burn_60=_ZN3art4burnEi", "burn_25=<b>\x1b]0;x\x07"];
    let flags = names.iter().flat_map(|name| ["--redefine-sym", name]);
    Command::new("objcopy").args(flags).arg(scratch.split()).arg(&program).ok();
    let process = Process::start(&program, &["600"]);
    let pid = process.pid().to_string();
    (process, pid)
}

fn sessions(daemon: &Daemon) -> usize {
    daemon.client().service.getStatus().unwrap().sessions.len()
}

/// Over all the frames, in percent.
fn share(frames: &[Value], symbol: &str, key: &str) -> f64 {
    let samples = |frame: &Value| frame["samples"].as_f64().unwrap();
    let part = |frame: &Value| {
        let row = frame["rows"].as_array().unwrap().iter().find(|row| row["symbol"] == symbol);
        row.map_or(0.0, |row| row[key].as_f64().unwrap() * samples(frame))
    };
    frames.iter().map(part).sum::<f64>() / frames.iter().map(samples).sum::<f64>()
}

#[test]
fn each_route_shows_the_known_split_demangled_and_leaves_nothing() {
    let host = Host::new();
    let (daemon, (_process, pid)) = (host.plug_in("one"), workload(&host.0));
    let routes: [&dyn Fn() -> Command; 3] =
        [&profiler, &|| daemon.verb(&[]), &|| host.profiler(&["--adb"])];
    for route in routes {
        let top = |flags: &[&str]| route().args(["top", "-p", &pid]).args(flags).ok().out;
        let mut frames = Vec::<Value>::new();
        while frames.iter().map(|frame| frame["samples"].as_u64().unwrap()).sum::<u64>() < 1000 {
            let lines = top(&["-g", "-I", "300", "-n", "3", "-f", "1999", "--json"]);
            assert_eq!(lines.lines().count(), 3);
            frames.extend(lines.lines().map(|line| serde_json::from_str::<Value>(line).unwrap()));
        }
        let [hottest, coolest, work] = [
            ("art::burn(int)", "self_percent"),
            ("burn_15", "self_percent"),
            ("work", "total_percent"),
        ]
        .map(|(symbol, key)| share(&frames, symbol, key));
        assert!((hottest - 60.0).abs() < 10.0 && (coolest - 15.0).abs() < 8.0, "{frames:?}");
        assert!(work > 90.0 && share(&frames, "work", "self_percent") < 5.0, "{frames:?}");

        let text = top(&["-I", "500", "-n", "2", "--rows", "3"]);
        assert_eq!(text.matches("FUNCTION").count(), 2, "{text}");
        assert!(text.lines().count() <= 12 && !text.contains(['\x1b', '\x07']), "{text}");
        assert!(text.contains("a\\u{1b}[2Jb") && text.contains("<b>\\u{1b}]0;x"), "{text}");
    }
    assert_eq!(sessions(&daemon), 0);
    assert_eq!(std::fs::read_dir(daemon.scratch.path("data/captures")).unwrap().count(), 0);
}

#[test]
fn on_a_terminal_it_redraws_until_a_key_and_puts_the_terminal_back() {
    use std::io::Write;
    let host = Host::new();
    let (daemon, (_process, pid)) = (host.plug_in("one"), workload(&host.0));
    for (route, key) in [("", "q"), ("--socket devices/one/socket", "\x03"), ("--adb", "q")] {
        let line = format!(
            "stty rows 5; stty -g >before; \"$PROFILER\" {route} top -p {pid} -I 200 \
             && stty -g >after"
        );
        let mut script = Command::new("script");
        host.prepare(script.args(["-qefc", &line, "screen"]).env("SHELL", "/bin/sh"));
        let mut terminal = Process::spawn(&mut script);
        while !terminal.line().contains("Frame 2") {}
        while !terminal.line().contains("art::burn(int)") {}
        terminal.child.stdin.as_ref().unwrap().write_all(key.as_bytes()).unwrap();
        assert!(eventually("it quit", || terminal.child.try_wait().unwrap()).success());

        let read = |name| std::fs::read_to_string(host.0.path(name)).unwrap();
        let screen = read("screen");
        let (drawn, left) = screen.split_once("\x1b[?1049l").unwrap();
        assert!(drawn.split("\x1b[H").skip(1).all(|frame| frame.matches('\n').count() < 5));
        assert!(left.contains("FUNCTION") && !screen.contains("\x1b]0;x"), "{screen:?}");
        assert_eq!((read("before"), sessions(&daemon)), (read("after"), 0));
    }
}

#[test]
fn it_ends_with_its_client_its_reader_or_its_target() {
    let host = Host::new();
    let (daemon, (target, pid)) = (host.plug_in("one"), workload(&host.0));
    let start = |mut command: Command| {
        let mut top =
            Process::spawn(command.args(["top", "-p", &pid, "-I", "100"]).stderr(Stdio::null()));
        top.line();
        top
    };
    for command in [daemon.verb(&[]), host.profiler(&["--adb"])] {
        let mut top = start(command);
        top.signal(Signal::SIGINT);
        assert!(top.child.wait().unwrap().success());
        assert_eq!(sessions(&daemon), 0);
    }

    let mut head = Command::new("sh");
    let line = format!("\"$PROFILER\" --socket devices/one/socket top -p {pid} -I 100 | head -n 1");
    host.prepare(head.args(["-c", &line]));
    assert_eq!(head.ok().err, "");
    drop(start(daemon.verb(&[])));
    eventually("the sessions end", || (sessions(&daemon) == 0).then_some(()));

    let mut top = start(daemon.verb(&[]));
    drop(target);
    assert!(top.child.wait().unwrap().success());
}

#[test]
fn it_is_bounded_like_any_session() {
    let daemon = Daemon::start(
        "limits { sessions { default: 1 } duration_seconds { ceiling: 1 } \
         frequency_hz { ceiling: 2000 } }",
    );
    let process = Process::spawn(Command::new("sleep").arg("600"));
    let pid = process.pid().to_string();
    let top = |flags: &[&str]| daemon.verb(&[&["top", "-p", &pid], flags].concat());
    let ended = top(&[]).ok().err;
    assert!(ended.contains("Stop reason: duration") && ended.contains("did not run"), "{ended}");
    top(&["-f", "2001"]).fails(&["ceiling"]);
    top(&["-I", "5"]).fails(&["100 to 60000"]);
    top(&["-e", "cpu-clock,page-faults"]).fails(&["one event"]);

    let client = daemon.client();
    let config = SessionConfig { pid: process.pid(), ..Default::default() };
    eventually("a second session refused", || {
        client.service.startLive(&config, 0).ok()?;
        let refusal = client.service.startLive(&config, 0).err()?;
        (refusal.service_specific_error() == codes::ERROR_BUSY).then_some(())
    });
    assert_eq!(code_of(client.service.getLiveFrame(999, 0)), codes::ERROR_NOT_FOUND);
}

#[test]
fn on_a_user_build_shell_sees_only_what_it_may_profile() {
    use std::os::unix::process::CommandExt;
    skip_unless!(is_root(), "root, to call as other users");
    let scratch = Scratch::new();
    let packages = scratch.write("packages", "app 10001 0 /data default none 1 1 1 @null\n");
    let (_platform, pid) = workload(&scratch);
    let _app = Process::spawn(Command::new(scratch.path("split")).arg("600").uid(10_001));
    let config = format!("access {{ build_type: \"user\" packages_list: {packages:?} }}");
    let daemon = Daemon::start_in(scratch, &config, &[]);
    daemon.verb_as(2000, &["top", "-p", &pid]).fails(&["may not profile"]);
    let frames = daemon.verb_as(2000, &["top", "-a", "-n", "1", "--json"]).ok();
    assert!(frames.out.contains("burn_60") && !frames.out.contains("art::burn"), "{}", frames.out);
    let frame = frames.json();
    let mut in_kernel = frame["rows"].as_array().unwrap().iter();
    assert!(in_kernel.all(|it| it["image"] != "[kernel.kallsyms]" || it["symbol"] == "[kernel]"));
}
