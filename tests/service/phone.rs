//! What only a phone does to the daemon: it stops it in a hurry, installs apps, runs them under
//! several users, and keeps their compiled code private.

use crate::access::user_build;
use crate::support::aidl::IProfilerService::ERROR_INVALID_ARGUMENT;
use crate::support::*;
use nix::sys::signal::Signal;
use rsbinder::ParcelFileDescriptor;
use std::fs::{self, File, Permissions};
use std::os::unix::fs::PermissionsExt;
use std::os::unix::process::CommandExt;
use std::process::Command;

const SYSTEM: u32 = 1000;
const SHELL: u32 = 2000;

fn watches(daemon: &Daemon) -> Vec<(i32, String)> {
    let watches = daemon.client().service.getStatus().unwrap().watches;
    watches.into_iter().map(|watch| (watch.pid, watch.state)).collect()
}

#[test]
fn after_prepare_stop_even_a_kill_loses_nothing() {
    skip_unless!(is_root(), "root, to follow every process");
    let mut daemon = Daemon::start("follow { enabled: true }");
    let prepare_stop = |daemon: &Daemon| {
        let mut command = Command::new(env!("CARGO_BIN_EXE_profilerd"));
        command.arg("--prepare-stop").arg("--data-dir").arg(daemon.scratch.path("data")).ok();
    };
    let app = Process::start(&daemon.scratch.split(), &["60"]);
    let client = daemon.client();
    let session = client.follow(&app);
    client.wait_for_samples(session, 100);
    let anr = client.report("anr", app.pid(), 100, std::time::Instant::now());
    let _ = fs::remove_file(daemon.scratch.path("data/processes"));

    prepare_stop(&daemon);
    daemon.verb(&["start"]).fails(&["shutting down"]);
    daemon.stop(Signal::SIGKILL);
    assert!(daemon.scratch.path("data/processes").exists());
    assert_eq!(fs::read_dir(daemon.scratch.path("data/captures")).unwrap().count(), 2);
    let capture = |id| Capture::read(&daemon.scratch.capture_file(id, "perf.data"));
    capture(session).assert_whole(&["main", "one_round", "burn_60"]);
    assert_eq!(capture(anr).info["stop_reason"], "interrupted");
    // init also runs it at a boot with the daemon turned off.
    prepare_stop(&daemon);
}

#[test]
fn a_watch_follows_the_consent_of_an_app_that_is_installed_later() {
    skip_unless!(is_root(), "root, to change uid");
    let config = "history { on_user_builds: true watch: \"late\" }";
    let (daemon, apps) = user_build(config, &[("late", 10_004)]);
    eventually("the refusal", || watches(&daemon)[0].1.contains("may not profile").then_some(()));
    // As the package manager does, by renaming a new list over the old.
    let list =
        daemon.scratch.write("new.list", "late 10004 0 /data/late default none 0 1 1 @null\n");
    fs::rename(list, daemon.scratch.path("packages.list")).unwrap();
    eventually("the watch", || (watches(&daemon)[0].0 == apps[0].pid()).then_some(()));
}

#[test]
fn one_app_under_two_android_users_is_chosen_between_and_both_are_watched() {
    skip_unless!(is_root(), "root, to change uid");
    let daemon = Daemon::start("");
    let program = daemon.scratch.janky("com.example.twice");
    let start = |uid| Process::spawn(Command::new(&program).uid(uid));
    let owners = start(10_123);
    daemon.verb(&["watch", "--name", "com.example.twice"]).ok();
    let work_profiles = start(1_010_123);
    let both = [owners.pid(), work_profiles.pid()];
    let watched = || Vec::from_iter(watches(&daemon).into_iter().map(|(pid, _)| pid));
    eventually("both watched", || (watched() == both).then_some(()));

    let record = |flags: &[&str]| {
        let words = [&["record", "--name", "com.example.twice", "--duration", "0.01"], flags];
        daemon.verb(&words.concat())
    };
    let recorded =
        || Capture::read(&daemon.scratch.path("perf.data")).info["target"]["pid"].clone();
    fs::write(format!("/proc/{}/oom_score_adj", owners.pid()), "900").unwrap();
    assert!(record(&[]).ok().err.contains("This is user 10"));
    assert_eq!(recorded(), work_profiles.pid());
    record(&["--user", "0"]).ok();
    assert_eq!(recorded(), owners.pid());
    record(&["--user", "11"]).fails(&["no process is named", "under user 11"]);

    daemon.verb(&["unwatch", "--name", "com.example.twice"]).ok();
    assert_eq!(watched(), [0; 0]);
}

#[test]
fn a_private_odex_is_told_of_until_it_is_lent_and_then_is_read() {
    skip_unless!(is_root(), "root, to change uid");
    let scratch = Scratch::new();
    let odex = scratch.compile("examples/workload/split.c", "base.odex", &[]);
    fs::set_permissions(&odex, Permissions::from_mode(0o700)).unwrap();
    // As on the stock tier, it samples every process, and may not override a file's mode.
    let launcher = [
        "setpriv",
        "--reuid=7640",
        "--regid=7640",
        "--clear-groups",
        "--inh-caps=+perfmon,+ipc_lock",
        "--ambient-caps=+perfmon,+ipc_lock",
    ];
    let daemon = Daemon::start_unprivileged(scratch, &launcher, "follow { enabled: true }");
    let app = Process::start(&odex, &["60"]);
    let client = daemon.client();
    let record = || {
        let id = client.follow(&app);
        client.wait_for_samples(id, 200);
        client.service.stop(id).unwrap();
        client.next_capture()
    };

    let closed = record();
    let notes = closed.info["notes"].to_string();
    let told = format!("stacks stop unnamed in {}", odex.display());
    assert!(notes.contains(&told) && notes.contains("lendFile"), "{notes}");
    assert_eq!(closed.weight(&["burn_60"]), 0);

    let lend = |file| client.service.lendFile(&ParcelFileDescriptor::new(file));
    let folder = File::open(daemon.scratch.path("")).unwrap();
    assert_eq!(code_of(lend(folder)), ERROR_INVALID_ARGUMENT);
    lend(File::open(&odex).unwrap()).unwrap();
    let lent = record();
    lent.assert_whole(&["main", "one_round", "burn_60"]);
    assert!(!lent.info["notes"].to_string().contains("lendFile"), "{}", lent.info["notes"]);
}

#[test]
fn on_a_user_build_jank_in_an_app_that_shell_watches_is_shells_to_fetch() {
    skip_unless!(is_root(), "root, to change uid");
    let folder = Scratch::new();
    let socket = folder.path("logdr");
    let logd = Logd::listen(&socket);
    let config = "triggers { rule { kind: \"jank\" cooldown_seconds: 0 } }";
    let programs = [("open", 10_001), ("shy", 10_002)];
    let (mut daemon, apps) = user_build(config, &programs);
    daemon.add_arguments(&["--logd", socket.to_str().unwrap()]);
    daemon.restart(Signal::SIGTERM);
    let reader = logd.accept();
    daemon.verb_as(SHELL, &["watch", "--name", "open"]).ok();
    for (app, (_, uid)) in apps.iter().zip(programs) {
        reader.line(app.pid(), uid, "Choreographer", "Skipped 60 frames!  The application");
    }
    let listed = |uid| {
        let list = daemon.verb_as(uid, &["list", "--json"]).ok().json();
        Vec::from_iter(list.as_array().unwrap().iter().map(|it| it["process_name"].clone()))
    };
    eventually("both captures", || (listed(SYSTEM).len() == 2).then_some(()));
    assert_eq!(listed(SHELL), ["open"]);
}
