//! A capture outlives the daemon that was writing it.

use crate::support::aidl::SessionConfig::SessionConfig;
use crate::support::*;
use nix::sys::signal::Signal;
use std::fs;
use std::os::unix::fs::PermissionsExt;
use std::os::unix::process::ExitStatusExt;
use std::path::Path;
use std::process::Command;
use std::time::Instant;

const WHOLE: [&str; 5] = ["_start", "main", "work", "one_round", "burn_60"];

/// Waits until `length` has grown this many times. A save is over when the next has begun.
fn wait_for_growth(times: u32, length: impl Fn() -> u64) {
    for _ in 0..times {
        let before = length();
        eventually("more bytes", || (length() > before).then_some(()));
    }
}

pub fn wait_for_saves(daemon: &Daemon, journal: &str, saves: u32) {
    let path = daemon.scratch.path(&format!("data/captures/{journal}"));
    wait_for_growth(saves, || path.metadata().map_or(0, |file| file.len()));
}

/// Leaves session 1 unfinished, with the daemon and the target dead. Returns its least samples.
fn interrupt(daemon: &mut Daemon, program: &Path) -> u64 {
    let client = daemon.client();
    let target = Process::start(program, &["120"]);
    client.wait_for_samples(client.follow(&target), 500);
    // On a busy machine the writer lags, and the journal's next entries may be of older samples.
    let sent = || client.service.getStatus().unwrap().sessions[0].sizeBytes as u64;
    wait_for_growth(1, sent);
    let needed = sent();
    let partial = daemon.scratch.capture_file(1, "partial");
    eventually("the writer", || (partial.metadata().unwrap().len() >= needed).then_some(()));
    wait_for_saves(daemon, "1.journal", 2);
    daemon.stop(Signal::SIGKILL);
    500
}

fn files(daemon: &Daemon) -> Vec<String> {
    let entries = fs::read_dir(daemon.scratch.path("data/captures")).unwrap();
    let mut names: Vec<_> =
        entries.map(|it| it.unwrap().file_name().into_string().unwrap()).collect();
    names.sort();
    names
}

fn wait_for_log(daemon: &Daemon, words: &str) {
    eventually(words, || daemon.log().contains(words).then_some(()));
}

/// perf finds as many samples, and as many cut stacks, as the capture claims.
#[track_caller]
fn assert_recovered(capture: &Capture) {
    assert_eq!(capture.info["stop_reason"], "interrupted");
    let counts = &capture.info["counts"];
    let mut perf = Command::new("perf");
    let script = perf
        .args(["script", "--no-inline", "-F", "event,ip,dso", "-i"])
        .arg(&capture.path)
        .ok()
        .out;
    let samples = script.lines().filter(|line| line.trim_end().ends_with(':')).count();
    assert_eq!(counts["samples"], samples);
    assert_eq!(counts["truncated_stacks"], script.matches("[truncated]").count());
}

#[test]
fn the_thread_that_saves_a_session_does_not_give_way_to_a_busy_machine() {
    let daemon = Daemon::start("");
    let client = daemon.client();
    let split = Process::start(&daemon.scratch.split(), &["120"]);
    client.wait_for_samples(client.follow(&split), 100);
    wait_for_saves(&daemon, "1.journal", 1);
    let threads = fs::read_dir(format!("/proc/{}/task", client.service.getStatus().unwrap().pid));
    let read = |thread: fs::DirEntry| fs::read_to_string(thread.path().join("stat")).ok();
    let stats: Vec<_> = threads.unwrap().flatten().filter_map(read).collect();
    let nice = |name| {
        let fields = stats.iter().find_map(|stat| stat.split_once(name)).unwrap().1;
        fields.split_whitespace().nth(16).unwrap()
    };
    assert_eq!(nice("(write)"), nice("(session 1)"));
}

#[test]
fn a_killed_daemons_capture_comes_back_named_for_every_reader() {
    let mut daemon = Daemon::start("");
    let client = daemon.client();
    let split = Process::start(&daemon.scratch.split(), &["120"]);
    let config = SessionConfig {
        pid: split.pid(),
        untilExit: true,
        tag: "kept".into(),
        ..Default::default()
    };
    let id = client.start(&config).unwrap();
    client.wait_for_samples(id, 500);
    daemon.verb(&["mark", "before the end"]).ok();
    // What the target did last must be saved though no more samples follow.
    split.signal(Signal::SIGSTOP);
    wait_for_saves(&daemon, "1.journal", 3);
    let last_seen = client.service.getStatus().unwrap().sessions.remove(0);
    daemon.stop(Signal::SIGKILL);
    drop(split);
    daemon.start_again();

    let capture = daemon.capture_of(id);
    assert_recovered(&capture);
    capture.assert_whole(&WHOLE);
    let listed = daemon.client().service.listCaptures().unwrap().remove(0);
    assert_eq!((listed.samples, listed.lostSamples), (last_seen.samples, last_seen.lostSamples));
    assert_eq!((listed.tag.as_str(), listed.processName.as_str()), ("kept", "split"));
    assert!(listed.durationMillis + 2000 >= last_seen.elapsedMillis, "{listed:?} {last_seen:?}");
    assert!(capture.info["notes"].to_string().contains("daemon died"), "{}", capture.info);
    let timeline = &capture.info["timeline"];
    assert_eq!(timeline["markers"][0]["name"], "before the end");
    assert_eq!(timeline["markers"].as_array().unwrap().len(), 1);
    let polls = timeline["polls_monotonic_ns"].as_array().unwrap();
    let span = polls.last().unwrap().as_u64().unwrap() - polls[0].as_u64().unwrap();
    assert!(span > 1_000_000_000 && timeline["gauges"][0]["values"][1].is_number(), "{timeline}");
    eventually("the drafts go", || (files(&daemon) == ["1.perf.data"]).then_some(()));
    let perf = Command::new("perf").args(["script", "-F", "ip,sym", "-i"]).arg(&capture.path).ok();
    assert!(perf.out.contains("burn_60"));

    let simpleperf = std::env::var_os("SIMPLEPERF");
    skip_unless!(simpleperf.is_some(), "SIMPLEPERF, the path of simpleperf, for its last step");
    fs::remove_file(daemon.scratch.path("split")).unwrap();
    let report = Command::new(simpleperf.unwrap()).args(["report", "-i"]).arg(&capture.path).ok();
    assert!(report.out.contains("burn_60"), "{}", report.out);
}

#[test]
fn a_power_cut_keeps_what_was_synced_and_the_old_kernels_names() {
    skip_unless!(Mounts::are_allowed() && Path::new("/dev/loop-control").exists(), "a loop device");
    let scratch = Scratch::new();
    let mounts = Mounts::new();
    // The file system commits nothing of its own accord for as long as the test runs.
    let mount = "mkdir data; mkfs.ext4 -q -E lazy_itable_init=0 disk 32M
        mount -o loop,commit=600 disk data";
    mounts.shell(&scratch, mount);
    let mut daemon = mounts.daemon(scratch, "store { keep_free_mb: 0 }");
    let dd = Process::start("dd".as_ref(), &["if=/dev/urandom", "of=/dev/null", "bs=1M"]);
    let client = daemon.client();
    client.wait_for_samples(client.follow(&dd), 300);
    let length = "stat -c %s data/captures/1.journal";
    wait_for_growth(3, || mounts.shell(&daemon.scratch, length).trim().parse().unwrap());
    daemon.stop(Signal::SIGKILL);
    drop(dd);
    mounts.shell(
        &daemon.scratch,
        "cp disk cut; umount data; mount -o loop cut data
        cat /proc/sys/kernel/random/uuid >boot_id
        mount --bind boot_id /proc/sys/kernel/random/boot_id
        mount --bind /dev/null /proc/kallsyms",
    );
    daemon.start_again();
    wait_for_log(&daemon, "recovered the interrupted capture 1");
    let capture = daemon.fetch(1);
    assert_recovered(&capture);
    assert!(capture.count("samples") >= 300, "{}", capture.info);
    assert!(capture.info["notes"].to_string().contains("device restarted"), "{}", capture.info);
    if fs::read_to_string("/proc/kallsyms").unwrap().contains("ffff") {
        assert!(capture.percent(&["vfs_read"], &[]) > 50.0, "{}", capture.listing(&[]));
    }
}

#[test]
fn a_torn_or_zeroed_tail_of_either_file_costs_only_what_follows_it() {
    let mut daemon = Daemon::start("");
    let split = daemon.scratch.split();
    let least = interrupt(&mut daemon, &split);
    let whole = ["partial", "journal"]
        .map(|suffix| fs::read(daemon.scratch.capture_file(1, suffix)).unwrap());
    let damages: [fn(&mut Vec<u8>, usize); 4] = [
        |bytes, at| bytes.truncate(at),
        |bytes, at| bytes[at..].fill(0),
        |bytes, at| bytes[at..][..32].fill(0xa5),
        |bytes, _| bytes.extend([0; 4096]),
    ];
    let mut id = 1;
    for (file, damage) in [0, 1].into_iter().flat_map(|file| damages.map(|it| (file, it))) {
        let mut pair = whole.clone();
        // Idle gauges end a journal in zeros, and zeroing those is no damage.
        let last_set = whole[file].iter().rposition(|&byte| byte != 0).unwrap();
        damage(&mut pair[file], last_set - 39);
        id += 1;
        fs::write(daemon.scratch.capture_file(id, "partial"), &pair[0]).unwrap();
        fs::write(daemon.scratch.capture_file(id, "journal"), &pair[1]).unwrap();
    }
    fs::write(daemon.scratch.capture_file(10, "partial"), b"").unwrap();
    fs::write(daemon.scratch.capture_file(10, "journal"), &whole[1]).unwrap();
    daemon.start_again();

    let all = daemon.capture_of(1).count("samples");
    assert!(all >= least);
    for id in 2..=9 {
        let capture = daemon.capture_of(id);
        assert_recovered(&capture);
        match [5, 9].contains(&id) {
            true => assert_eq!(capture.count("samples"), all),
            false => {
                assert!((1..all).contains(&capture.count("samples")), "{id}: {}", capture.info)
            }
        }
        assert!(capture.weight(&["one_round"]) > 0 || capture.count("samples") < 100);
    }
    let empty = daemon.capture_of(10);
    assert_recovered(&empty);
    assert!(empty.info["empty_reason"].to_string().contains("died before"), "{}", empty.info);
}

#[test]
fn a_recovered_capture_is_listed_only_once_its_recovery_is_over() {
    let mut daemon = Daemon::start("");
    let split = daemon.scratch.split();
    interrupt(&mut daemon, &split);
    for suffix in ["partial", "journal"] {
        for id in 2..=20 {
            fs::copy(
                daemon.scratch.capture_file(1, suffix),
                daemon.scratch.capture_file(id, suffix),
            )
            .unwrap();
        }
    }
    daemon.start_again();
    let client = daemon.client();
    (1..=20).for_each(|id| client.delete_once_listed(id));
}

#[test]
fn a_program_that_has_changed_since_gives_no_names_until_its_build_is_back() {
    for build_id in ["-Wl,--build-id", "-Wl,--build-id=none"] {
        let mut daemon = Daemon::start("");
        let build = |name, define| {
            daemon.scratch.compile("examples/workload/split.c", name, &[build_id, define])
        };
        let program = build("split", "-DSAME");
        let other = build("other", "-Dburn_60=burn_99");
        interrupt(&mut daemon, &program);
        let sampled = fs::read(&program).unwrap();
        // In place: the same inode, the same size, and the same time.
        let modified = program.metadata().unwrap().modified().unwrap();
        let pair = ["partial", "journal"].map(|it| {
            (
                daemon.scratch.capture_file(2, it),
                fs::read(daemon.scratch.capture_file(1, it)).unwrap(),
            )
        });
        let put = |bytes: &[u8]| {
            fs::write(&program, bytes).unwrap();
            fs::File::open(&program).unwrap().set_modified(modified).unwrap();
        };
        put(&fs::read(other).unwrap());
        daemon.start_again();
        wait_for_log(&daemon, "recovered the interrupted capture 1");
        // GNU ld gives both one build id, which is all that a reader could go by.
        fs::remove_file(&program).unwrap();
        let capture = daemon.capture_of(1);
        assert_recovered(&capture);
        assert_eq!(capture.weight(&["one_round"]), 0, "{}", capture.listing(&[]));
        assert!(capture.info["notes"].to_string().contains("1 files have no names"));

        put(&sampled);
        if !build_id.ends_with("none") {
            Capture::read(&capture.path).assert_whole(&WHOLE);
        }
        pair.iter().for_each(|(path, bytes)| fs::write(path, bytes).unwrap());
        daemon.restart(Signal::SIGKILL);
        wait_for_log(&daemon, "recovered the interrupted capture 2");
        fs::remove_file(&program).unwrap();
        daemon.capture_of(2).assert_whole(&WHOLE);
    }
}

#[test]
fn a_leftover_that_kills_the_daemon_is_given_up_step_by_step() {
    // Where it dies, how often, and whether the capture then has names, if there is one.
    for (fatal, deaths, named) in
        [("1.perf.data", 1, Some(true)), ("/split", 2, Some(false)), ("1.perf.data", 3, None)]
    {
        let mut daemon = Daemon::start("");
        let split = daemon.scratch.split();
        let library =
            daemon.scratch.compile("tests/workloads/fatal.c", "fatal.so", &["-shared", "-fPIC"]);
        interrupt(&mut daemon, &split);
        for _ in 0..deaths {
            let mut command = Command::new(env!("CARGO_BIN_EXE_profilerd"));
            command
                .current_dir(daemon.scratch.path(""))
                .env("LD_PRELOAD", &library)
                .env("FATAL", fatal);
            let mut doomed = Process::spawn(
                command
                    .args(["--socket", "socket", "--data-dir", "data"])
                    .stderr(std::process::Stdio::null()),
            );
            assert_eq!(
                eventually("its death", || doomed.child.try_wait().unwrap()).signal(),
                Some(9)
            );
        }
        daemon.start_again();
        let Some(named) = named else {
            wait_for_log(&daemon, "dropped the unfinished capture 1: the daemon died each time");
            assert!(files(&daemon).is_empty());
            continue;
        };
        wait_for_log(&daemon, "recovered the interrupted capture 1");
        fs::remove_file(split).unwrap();
        let capture = daemon.capture_of(1);
        assert_recovered(&capture);
        assert_eq!(capture.weight(&WHOLE) > 0, named);
    }
}

#[test]
fn rubbish_among_the_captures_neither_stops_the_daemon_nor_holds_the_quota() {
    let mut daemon = Daemon::start("store { quota_mb: 1 }");
    daemon.stop(Signal::SIGTERM);
    let mut random = fastrand::Rng::with_seed(8);
    for name in
        ["1.partial", "2.journal", "3.partial", "3.journal", "4.early.partial", "4.early.journal"]
    {
        let noise: Vec<_> = std::iter::repeat_with(|| random.u8(..)).take(400 << 10).collect();
        daemon.scratch.write(&format!("data/captures/{name}"), [&[0], &noise[..]].concat());
    }
    let odd = "mkfifo 5.partial 5.journal 6.perf.data; mkdir 7.partial
        ln -s ../../config 8.partial; : >8.journal";
    Command::new("sh").args(["-ec", odd]).current_dir(daemon.scratch.path("data/captures")).ok();
    daemon.start_again();
    wait_for_log(&daemon, "dropped the unfinished capture 4");
    assert_eq!(files(&daemon), ["6.perf.data", "7.partial"]);
    assert_eq!(daemon.client().service.getStatus().unwrap().storeBytes, 0);
    assert_eq!(fs::read(daemon.scratch.path("config")).unwrap(), b"store { quota_mb: 1 }");
    let sleeper = daemon.scratch.sleeper();
    assert_eq!(daemon.client().follow(&sleeper), 9);
}

#[test]
fn a_recovered_capture_is_shown_to_the_same_callers() {
    skip_unless!(is_root(), "root, to change uid");
    let (mut daemon, processes) =
        crate::access::user_build("", &[("shy", 10_002), ("open", 10_001)]);
    for (uid, process) in [1000, 2000].into_iter().zip(&processes) {
        daemon.verb_as(uid, &["start", "-p", &process.pid().to_string(), "--duration", "300"]).ok();
    }
    wait_for_saves(&daemon, "1.journal", 1);
    wait_for_saves(&daemon, "2.journal", 1);
    daemon.restart(Signal::SIGKILL);
    let mode = |id| daemon.capture_of(id).path.metadata().unwrap().permissions().mode() & 0o777;
    assert_eq!([mode(1), mode(2)], [0o600, 0o640]);
    let listed = |uid| daemon.verb_as(uid, &["list"]).ok().out;
    assert!(listed(1000).contains("shy") && listed(2000).contains("open"));
    assert!(!(listed(2000) + &daemon.log()).contains("shy"));
}

#[test]
fn an_automatic_capture_that_awaits_its_seconds_after_is_recovered_with_its_history() {
    let mut daemon = Daemon::start(
        "triggers { rule { kind: \"jank\" after_seconds: 60 } rule { kind: \"anr\" } }",
    );
    let client = daemon.client();
    let mut app = Process::start(&daemon.scratch.janky("janky"), &[]);
    app.stall("none", 0);
    daemon.verb(&["watch", "-p", &app.pid().to_string()]).ok();
    let first = app.stall("compute", 300);
    let id = client.report("jank", app.pid(), first, Instant::now());
    wait_for_saves(&daemon, "1.early.journal", 1);
    let lasted = app.stall("compute", 300);
    assert_eq!(client.report("anr", app.pid(), lasted, Instant::now()), id);
    let paused = app.paused();
    wait_for_saves(&daemon, "1.early.journal", 3);
    daemon.stop(Signal::SIGKILL);
    drop(app);
    daemon.start_again();

    let capture = daemon.capture_of(id);
    assert_recovered(&capture);
    assert_eq!(capture.info["trigger"], "anr");
    assert_eq!(capture.info["triggers"].as_array().unwrap().len(), 2);
    // Both stalls, and neither of them twice.
    let both = f64::from(first + lasted);
    crate::history::assert_time_in(&capture, &["decode_bitmap"], both, 0.2, paused);
    let explained = profiler().arg("explain").arg(&capture.path).ok().out;
    assert!(explained.contains("decode_bitmap"), "{explained}");
    eventually("the drafts go", || (files(&daemon) == ["1.perf.data"]).then_some(()));
}
