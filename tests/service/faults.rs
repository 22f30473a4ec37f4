//! Faults that break profilers: full disks and rings, dying threads, odd stacks, low limits.

use crate::following::plugin;
use crate::recovery::wait_for_saves;
use crate::support::aidl::IProfilerService::*;
use crate::support::aidl::SessionConfig::SessionConfig;
use crate::support::*;
use nix::sys::signal::Signal;
use std::fs;
use std::path::{Path, PathBuf};
use std::process::Command;
use std::time::Instant;

fn hazards(scratch: &Scratch) -> PathBuf {
    scratch.compile("tests/workloads/hazards.c", "hazards", &["-ldl"])
}

/// Root with no capability is held to per-thread events and to its own processes, as any user is.
fn unprivileged() -> &'static [&'static str] {
    if is_root() {
        &["setpriv", "--bounding-set=-all"]
    } else {
        &["env"]
    }
}

/// With all that the test's user may do, and as a plain user, where the kernel lets one profile.
fn both_ways() -> impl Iterator<Item = &'static [&'static str]> {
    [&["env"][..]].into_iter().chain((is_root() && paranoia() <= 2).then(unprivileged))
}

/// Waits until it hands over, and gives the number that it said.
fn launch(launcher: &[&str], program: &Path, case: &str, more: impl AsRef<Path>) -> (Process, u64) {
    let mut command = Command::new(launcher[0]);
    command.args(&launcher[1..]).arg(program).arg(case).arg(more.as_ref());
    let mut process = Process::spawn(&mut command);
    let said = process.line().parse().unwrap();
    (process, said)
}

fn take_a_turn(process: &mut Process) -> u64 {
    process.go();
    process.line().parse().unwrap()
}

#[test]
fn a_full_disk_ends_the_session_and_harms_nothing() {
    skip_unless!(Mounts::are_allowed(), "a mount namespace");
    let scratch = Scratch::new();
    let mounts = Mounts::new();
    mounts.shell(&scratch, "mkdir data; mount -t tmpfs -o size=4M none data");
    let mut daemon = mounts.daemon(scratch, "store { keep_free_mb: 0 }");
    let split = Process::start(&daemon.scratch.split(), &["120"]);
    let fill =
        |daemon: &Daemon| mounts.shell(&daemon.scratch, "cat /dev/zero >>data/ballast || true");
    let make_room = |daemon: &Daemon| mounts.shell(&daemon.scratch, "rm data/ballast");
    let has_written = |daemon: &Daemon, id| {
        let size = format!("stat -c %s data/captures/{id}.partial");
        eventually("samples on the disk", || {
            (mounts.shell(&daemon.scratch, &size).trim().len() > 4).then_some(())
        });
    };
    let client = daemon.client();
    let pid = split.pid().to_string();
    daemon.verb(&["record", "-p", &pid, "--duration", "0.2"]).ok();

    has_written(&daemon, client.follow(&split));
    fill(&daemon);
    assert_eq!(client.ending().stopReason, "storage_full");
    let cut_short = daemon.fetch(2);
    cut_short.assert_whole(&["main", "burn_60"]);
    assert!(cut_short.info["notes"].to_string().contains("No space left"), "{}", cut_short.info);
    fill(&daemon);
    assert_eq!(code_of(client.service.record(split.pid(), 1)), ERROR_STORAGE);

    // A crash, and a restart on a disk that has filled meanwhile.
    make_room(&daemon);
    let id = client.follow(&split);
    has_written(&daemon, id);
    daemon.stop(Signal::SIGKILL);
    fill(&daemon);
    daemon.start_again();
    eventually("its recovery", || daemon.log().contains("recovered the").then_some(()));
    assert_eq!(daemon.fetch(id).info["stop_reason"], "interrupted");
    let bytes = |path| fs::read(path).unwrap();
    assert_eq!(bytes(daemon.fetch(1).path), bytes(daemon.scratch.path("perf.data")));
    make_room(&daemon);
    daemon.verb(&["record", "-p", &pid, "--duration", "0.2"]).ok();
}

#[test]
fn crash_after_crash_keeps_to_the_quota() {
    let mut daemon = Daemon::start("store { quota_mb: 1 }");
    let split = Process::start(&daemon.scratch.split(), &["120"]);
    for _ in 0..4 {
        let client = daemon.client();
        let config = SessionConfig {
            pid: split.pid(),
            frequencyHz: 4000,
            untilExit: true,
            ..Default::default()
        };
        let id = client.start(&config).unwrap();
        let draft = daemon.scratch.capture_file(id, "partial");
        eventually("300 KB", || (draft.metadata().unwrap().len() > 300 << 10).then_some(()));
        daemon.restart(Signal::SIGKILL);
        assert_eq!(daemon.capture_of(id).info["stop_reason"], "interrupted");
        let files = fs::read_dir(daemon.scratch.path("data/captures")).unwrap();
        let bytes: u64 = files.flat_map(|file| file.unwrap().metadata()).map(|it| it.len()).sum();
        assert!(bytes <= 1 << 20, "{bytes}");
    }
}

#[test]
fn a_reader_that_falls_behind_counts_its_losses_and_reads_the_mappings_again() {
    for launcher in both_ways() {
        let daemon = Daemon::start_through(launcher, "");
        let library = plugin(&daemon.scratch, "late.so", "in_late", 64);
        let (mut target, before) = launch(launcher, &hazards(&daemon.scratch), "floods", library);
        let client = daemon.client();
        let began = Instant::now();
        let event = "cpu-clock".into();
        let id = client
            .start(&SessionConfig {
                pid: target.pid(),
                untilExit: true,
                event,
                ..Default::default()
            })
            .unwrap();
        wait_for_saves(&daemon, "1.journal", 2);
        daemon.process.signal(Signal::SIGSTOP);
        take_a_turn(&mut target);
        daemon.process.signal(Signal::SIGCONT);
        client.wait_for_samples(id, 1);
        let millis = take_a_turn(&mut target) - before;
        client.service.stop(id).unwrap();

        let capture = client.next_capture();
        capture.assert_whole(&["serves", "run", "in_late"]);
        assert!(capture.info["counts"]["lost_records"].as_u64() > Some(0), "{}", capture.info);
        assert_eq!(capture.info["gaps"][0]["cause"], "ring_full");
        // A CPU's ring also loses the samples of whatever else ran there.
        let most = match capture.info["settings"]["scope"] == "per_cpu" {
            true => {
                began.elapsed().as_millis() as u64
                    * capture.info["device"]["online_cpus"].as_u64().unwrap()
            }
            false => millis * 12 / 10,
        };
        let all = capture.count("samples") + capture.count("lost_samples");
        assert!((millis * 8 / 10..=most).contains(&all), "{millis} ms gave {}", capture.info);
    }
}

#[test]
fn a_process_is_followed_past_the_exit_of_its_main_thread() {
    for launcher in both_ways() {
        // At this rate, the rings of all three fit in what a plain user may lock.
        let config = r#"limits { frequency_hz { default: 61 } } history { thread: "headless" }
            triggers { rule { kind: "jank" after_seconds: 0 } }"#;
        let daemon = Daemon::start_through(launcher, config);
        let library = plugin(&daemon.scratch, "lib.so", "in_lib", 64);
        let program = daemon.scratch.compile("tests/workloads/hazards.c", "headless", &["-ldl"]);
        let (mut target, _) = launch(launcher, &program, "loses-main", &library);
        let client = daemon.client();
        let during = client.follow(&target);
        wait_for_saves(&daemon, "1.journal", 2);
        take_a_turn(&mut target);
        target.wait_for_main_thread_to_exit();
        // Only the threads that are left lead to the process's name, and to its deleted files.
        let reaches_deleted = is_root() && launcher == ["env"];
        if reaches_deleted {
            fs::remove_file(library).unwrap();
        }
        let after = daemon.verb(&["start", "--name", "headless", "--duration", "300"]).ok().out;
        daemon.verb(&["watch", "-p", &target.pid().to_string()]).ok();
        take_a_turn(&mut target);
        let whole = ["serves", "run", "in_lib"];
        daemon
            .capture_of(client.report("jank", target.pid(), 300, Instant::now()))
            .assert_whole(&whole);
        assert_eq!(client.service.getStatus().unwrap().sessions.len(), 2);
        drop(target);
        for capture in [during, after.trim().parse().unwrap()].map(|id| daemon.capture_of(id)) {
            capture.assert_whole(&whole);
            assert_eq!(capture.info["stop_reason"], "target_exited");
        }
    }
}

#[test]
fn every_start_succeeds_while_threads_die_and_a_killed_target_ends_them_all() {
    for launcher in both_ways() {
        // At this rate, two sessions' rings fit in what a plain user may lock.
        let daemon = Daemon::start_through(launcher, "limits { frequency_hz { default: 61 } }");
        let (mut target, _) = launch(launcher, &hazards(&daemon.scratch), "churns", "");
        let client = daemon.client();
        let pid = target.pid().to_string();
        target.go();
        for _ in 0..15 {
            client
                .start(&SessionConfig {
                    pid: target.pid(),
                    durationMillis: 5,
                    ..Default::default()
                })
                .unwrap();
            assert_eq!(client.ending().stopReason, "duration");
            daemon.verb(&["watch", "-p", &pid]).ok();
            daemon.verb(&["unwatch", "-p", &pid]).ok();
        }
        daemon.verb(&["stat", "-p", &pid, "-e", "task-clock", "--duration", "0.01"]).ok();
        // Far longer than a test waits. Its parent has not reaped it.
        let id = client.service.record(target.pid(), 600).unwrap();
        client.follow(&target);
        target.signal(Signal::SIGKILL);
        assert_eq!(client.ending().stopReason, "target_exited");
        assert_eq!(daemon.capture_of(id).info["stop_reason"], "target_exited");
        assert_eq!(code_of(client.service.record(target.pid(), 1)), ERROR_NO_SUCH_TARGET);
    }
}

#[test]
fn a_library_that_is_gone_keeps_its_names_only_where_it_can_still_be_reached() {
    for launcher in both_ways() {
        let daemon = Daemon::start_through(launcher, "");
        let client = daemon.client();
        let program = hazards(&daemon.scratch);
        for (is_replaced, was_sampled) in [(true, false), (false, false), (true, true)] {
            let library = plugin(&daemon.scratch, "lib.so", "in_old", 64);
            let (mut target, _) = launch(launcher, &program, "loses-main", &library);
            take_a_turn(&mut target);
            let early = was_sampled.then(|| client.follow(&target)).inspect(|&id| {
                take_a_turn(&mut target);
                client.wait_for_samples(id, 100);
            });
            fs::remove_file(&library).unwrap();
            if is_replaced {
                plugin(&daemon.scratch, "lib.so", "in_new", 96);
            }
            let id = early.unwrap_or_else(|| client.follow(&target));
            take_a_turn(&mut target);
            client.wait_for_samples(id, 100);
            client.service.stop(id).unwrap();
            let capture = client.next_capture();
            assert_eq!(capture.weight(&["in_new"]), 0);
            if was_sampled || (is_root() && launcher == ["env"]) {
                capture.assert_whole(&["serves", "run", "in_old"]);
            } else {
                let is_bare = |frame: &String| frame.starts_with("lib.so") && frame.contains("[+");
                assert!(
                    capture.stacks.iter().any(|(frames, _)| frames.iter().any(is_bare)),
                    "{}",
                    capture.listing(&[])
                );
                assert!(capture.info["notes"].to_string().contains("files that are deleted"));
            }
        }
    }
}

#[test]
fn a_child_that_runs_another_program_at_the_same_addresses_shares_nothing_with_its_parent() {
    let scratch = Scratch::new();
    let [a, b] = ["a", "b"].map(|name| {
        let own = format!("-DOWN=in_program_{name}");
        scratch.compile("tests/workloads/hazards.c", name, &["-ldl", "-no-pie", "-fno-pie", &own])
    });
    let capture = scratch.record(&[], &a, &["becomes", b.to_str().unwrap()]);
    capture.assert_whole(&["a", "main", "in_program_a"]);
    capture.assert_whole(&["b", "main", "in_program_b"]);
    assert_eq!(capture.weight(&["a", "in_program_b"]) + capture.weight(&["b", "in_program_a"]), 0);
}

#[test]
fn odd_stacks_keep_their_leaves_and_are_whole_or_marked() {
    let scratch = Scratch::new();
    let capture = scratch.record(&[], &hazards(&scratch), &["odd-stacks"]);
    let deep: Vec<_> = ["main"].into_iter().chain(["recurse"; 2001]).collect();
    for (whole, caller, leaf) in [
        (&["coroutine"][..], "coroutine", "in_coroutine"),
        (&["main", "odd_stacks"], "hazards", "on_other_stack"),
        (&deep, "recurse", "under_many_frames"),
        (&["main", "large_frame"], "large_frame", "under_large_frame"),
    ] {
        assert!(capture.percent(&[caller, leaf], &[]) > 10.0, "{}", capture.listing(&[leaf]));
        let is_sound = |frames: &[String]| {
            let mut rest = frames.iter();
            frames[1] == "[truncated]" || whole.iter().all(|it| rest.any(|frame| frame == it))
        };
        let mut found =
            capture.stacks.iter().filter(|(frames, _)| frames.iter().any(|it| it == leaf));
        assert!(found.all(|(frames, _)| is_sound(frames)), "{}", capture.listing(&[leaf]));
    }
}

#[test]
fn each_descriptor_limit_gives_whole_stacks_or_an_error_with_the_numbers() {
    for launcher in both_ways() {
        let scratch = Scratch::new();
        let program = scratch.lifecycle();
        let file = scratch.path("perf.data");
        let (mut crowd, _) = launch(launcher, &program, "crowd", "200");
        let record = |limit: u64, seconds| {
            let mut command = Command::new(launcher[0]);
            command.args(&launcher[1..]).args(["prlimit", &format!("--nofile={limit}")]);
            command.args([env!("CARGO_BIN_EXE_profiler"), "record", "--duration", seconds, "-o"]);
            command.arg(&file).args(["-p", &crowd.pid().to_string()]);
            command
        };
        // The least limit under which a session starts.
        let hard = Command::new("sh").args(["-c", "ulimit -Hn"]).ok().out;
        let mut refused = 16;
        let mut enough = hard.trim().parse::<u64>().unwrap().min(1 << 16);
        while enough > refused + 1 {
            let limit = (refused + enough) / 2;
            match record(limit, "0.001").output().unwrap().status.success() {
                true => enough = limit,
                false => refused = limit,
            }
        }
        record(refused, "0.001").fails(&["descriptors", &refused.to_string(), "ulimit -n"]);
        // A little is left for descriptors that are open only for a moment.
        let mut recorder =
            Process::spawn(record(enough + 2, "300").stderr(std::process::Stdio::null()));
        recorder.wait_for_thread("write");
        crowd.go();
        assert!(recorder.child.wait().unwrap().success());
        Capture::read(&file).assert_whole(&["worker", "in_thread"]);
    }
}

#[test]
fn a_watch_that_cannot_reach_every_thread_is_refused_with_the_numbers() {
    skip_unless!((1..=2).contains(&paranoia()), "kernel.perf_event_paranoid at 1 or 2");
    let daemon =
        Daemon::start_through(&[unprivileged(), &["prlimit", "--nofile=150"]].concat(), "");
    let (crowd, _) = launch(unprivileged(), &daemon.scratch.lifecycle(), "crowd", "200");
    daemon.verb(&["watch", "-p", &crowd.pid().to_string()]).fails(&["descriptors", "150"]);
    assert!(daemon.client().service.getStatus().unwrap().watches.is_empty());
}
