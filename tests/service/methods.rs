//! The AIDL's contract.

use crate::support::aidl::IProfilerService::*;
use crate::support::aidl::SessionConfig::SessionConfig;
use crate::support::*;
use nix::sys::signal::Signal;
use rsbinder::ParcelFileDescriptor;
use std::fs::File;
use std::os::unix::fs::PermissionsExt;
use std::time::Instant;

#[test]
fn record_answers_at_once_and_the_capture_appears_only_when_finished() {
    let daemon = Daemon::start("");
    let client = daemon.client();
    let split = Process::start(&daemon.scratch.split(), &["120"]);
    let service = &client.service;
    let id = service.record(split.pid(), 300).unwrap();
    client.wait_for_samples(id, 200);
    assert!(service.listCaptures().unwrap().is_empty());
    assert_eq!(
        [code_of(service.openCapture(id)), code_of(service.deleteCapture(id))],
        [ERROR_BUSY; 2]
    );

    service.stop(id).unwrap();
    let listed = eventually("the capture", || service.listCaptures().unwrap().pop());
    assert_eq!(
        (listed.id, &*listed.stopReason, &*listed.trigger, &*listed.processName),
        (id, "requested", "request", "split")
    );
    assert_eq!(std::fs::metadata(&listed.path).unwrap().permissions().mode() & 0o007, 0);
    service.stop(id).unwrap();

    let mut opened = File::from(service.openCapture(id).unwrap().as_ref().try_clone().unwrap());
    service.deleteCapture(id).unwrap();
    assert_eq!([code_of(service.openCapture(id)), code_of(service.stop(99))], [ERROR_NOT_FOUND; 2]);
    let copy = daemon.scratch.path("copy");
    assert_eq!(
        std::io::copy(&mut opened, &mut File::create(&copy).unwrap()).unwrap() as i64,
        listed.sizeBytes
    );
    Capture::read(&copy).assert_whole(&["main", "burn_60"]);
}

#[test]
fn every_session_gets_exactly_one_callback_however_it_ends() {
    let mut daemon = Daemon::start("");
    let client = daemon.client();
    let program = daemon.scratch.lifecycle();
    let [sleeper, mortal] = [(); 2].map(|()| Process::ready(&program, &["family"]));
    let timed = client
        .start(&SessionConfig { pid: sleeper.pid(), durationMillis: 50, ..Default::default() })
        .unwrap();
    let stopped = client.follow(&sleeper);
    let bereaved = client.follow(&mortal);
    let interrupted = client.follow(&sleeper);
    (0..3).for_each(|_| client.service.stop(stopped).unwrap());
    drop(mortal);
    let mut endings = vec![client.ending(), client.ending(), client.ending()];
    daemon.restart(Signal::SIGTERM);
    endings.push(client.ending());
    assert!(client.endings.try_recv().is_err());

    endings.sort_by_key(|ending| ending.id);
    let reasons: Vec<_> =
        endings.iter().map(|ending| (ending.id, ending.stopReason.as_str())).collect();
    assert_eq!(
        reasons,
        [
            (timed, "duration"),
            (stopped, "requested"),
            (bereaved, "target_exited"),
            (interrupted, "interrupted")
        ]
    );
    assert!(endings[0].emptyReason.contains("did not run"), "{:?}", endings[0]);
    let listed = daemon.verb(&["list", "--json"]).ok().json();
    assert_eq!(
        listed.as_array().unwrap().iter().map(|it| it["id"].as_i64().unwrap()).collect::<Vec<_>>(),
        [4, 3, 2, 1]
    );
    assert_eq!(Capture::read(endings[3].path.as_ref()).info["stop_reason"], "interrupted");
}

#[test]
fn one_callback_object_serves_session_after_session_and_goes_with_its_client() {
    let daemon = Daemon::start("");
    let sleeper = daemon.scratch.sleeper();
    let descriptors =
        || std::fs::read_dir(format!("/proc/{}/fd", daemon.process.pid())).unwrap().count();
    let idle = descriptors();
    let client = daemon.client();
    let config = SessionConfig {
        pid: sleeper.pid(),
        durationMillis: 1,
        callGraph: "none".into(),
        ..Default::default()
    };
    for _ in 0..200 {
        assert_eq!(client.start(&config).unwrap(), client.ending().id);
    }
    drop(client);
    daemon.verb(&["record", "-p", &sleeper.pid().to_string(), "--duration", "0.01"]).ok();
    eventually("every descriptor closed", || (descriptors() == idle).then_some(()));
}

#[test]
fn a_client_that_dies_or_hangs_holds_nothing_up() {
    let daemon = Daemon::start("");
    let client = daemon.client();
    let sleeper = daemon.scratch.sleeper();
    for (id, signal) in [(1, Signal::SIGKILL), (2, Signal::SIGSTOP)] {
        let waiter = Process::spawn(&mut daemon.verb(&[
            "record",
            "-p",
            &sleeper.pid().to_string(),
            "--duration",
            "300",
        ]));
        client.wait_for_samples(id, 0);
        waiter.signal(signal);
        daemon.verb(&["stop"]).ok();
        assert_eq!(client.service.listCaptures().unwrap()[0].id, id);
    }
}

#[test]
fn only_the_callers_own_maps_can_be_lent() {
    let daemon = Daemon::start("");
    let client = daemon.client();
    let lend = |path: &str| {
        client.service.lendMappings(&ParcelFileDescriptor::new(File::open(path).unwrap()))
    };
    for other in [&format!("/proc/{}/maps", daemon.process.pid()), "/proc/self/status", "/dev/zero"]
    {
        assert_eq!(code_of(lend(other)), ERROR_INVALID_ARGUMENT);
    }
    lend("/proc/self/maps").unwrap();
    assert_eq!(client.service.getStatus().unwrap().lenders, 1);
}

#[test]
fn a_tag_stays_text() {
    let daemon = Daemon::start("");
    let sleeper = daemon.scratch.sleeper();
    let tag = "../x\n\x1b[2J\"é";
    daemon
        .verb(&["record", "-p", &sleeper.pid().to_string(), "--duration", "0.01", "--tag", tag])
        .ok();
    assert_eq!(daemon.verb(&["list", "--json"]).ok().json()[0]["tag"], tag);
    for verb in ["list", "status"] {
        assert!(daemon.verb(&[verb]).ok().out.contains("../x\\n\\u{1b}[2J\"é"));
    }
}

#[test]
fn a_capture_is_listed_only_once_its_session_is_over() {
    let daemon = Daemon::start("limits { sessions { default: 1 ceiling: 1 } }");
    let client = daemon.client();
    let program = daemon.scratch.lifecycle();
    let service = &client.service;
    let sleeper = Process::ready(&program, &["family"]);
    for _ in 0..40 {
        let id = service.record(sleeper.pid(), 300).unwrap();
        service.stop(id).unwrap();
        client.delete_once_listed(id);
        let status = service.getStatus().unwrap();
        assert_eq!((status.sessions.len(), status.recentEndings[0].id), (0, id));
    }
}

#[test]
fn an_automatic_capture_is_listed_only_once_it_is_over() {
    let daemon = Daemon::start(crate::history::EAGER);
    let client = daemon.client();
    let sleeper = daemon.scratch.sleeper();
    daemon.verb(&["watch", "-p", &sleeper.pid().to_string()]).ok();
    for _ in 0..20 {
        let id = client.report("jank", sleeper.pid(), 100, Instant::now());
        client.delete_once_listed(id);
        assert_eq!(client.service.getStatus().unwrap().recentEndings[0].id, id);
    }
}
