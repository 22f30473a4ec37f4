//! How captures leave a device: the listener, the summary, and what a fleet is sliced by.

use crate::history::{watched_app, EAGER};
use crate::support::aidl::Anomaly::Anomaly;
use crate::support::aidl::CaptureInfo::CaptureInfo;
use crate::support::aidl::ICaptureListener::{BnCaptureListener, ICaptureListener};
use crate::support::aidl::IProfilerService::{ERROR_BUSY, ERROR_INVALID_ARGUMENT};
use crate::support::aidl::SessionConfig::SessionConfig;
use crate::support::*;
use nix::sys::signal::Signal;
use serde_json::{json, Value};
use std::sync::atomic::{AtomicUsize, Ordering::Relaxed};
use std::sync::mpsc::{channel, Receiver, Sender};
use std::time::{Duration, Instant};

#[derive(Debug)]
struct Offer {
    id: i64,
    sequence: i64,
}

struct Listener {
    offers: Sender<Offer>,
    refusals: AtomicUsize,
}

impl rsbinder::Interface for Listener {}

impl ICaptureListener for Listener {
    fn onCapture(&self, info: &CaptureInfo) -> rsbinder::BinderResult<bool> {
        let _ = self.offers.send(Offer { id: info.id, sequence: info.sequence });
        Ok(self.refusals.fetch_update(Relaxed, Relaxed, |left| left.checked_sub(1)).is_err())
    }
}

fn try_listening(
    client: &Client,
    name: &str,
    after: i64,
    refusals: usize,
) -> rsbinder::BinderResult<Receiver<Offer>> {
    let (offers, offered) = channel();
    let listener = BnCaptureListener::new_binder(Listener { offers, refusals: refusals.into() });
    client.service.listen(name, Some(&listener), after).map(|()| offered)
}

fn next(offers: &Receiver<Offer>) -> Offer {
    offers.recv_timeout(PATIENCE).unwrap()
}

#[test]
fn a_listener_gets_each_capture_once_in_the_order_of_their_ends_across_restarts() {
    let mut daemon = Daemon::start("");
    let target = daemon.scratch.sleeper();
    let client = daemon.client();
    let start = |client: &Client, millis| {
        client
            .start(&SessionConfig {
                pid: target.pid(),
                durationMillis: millis,
                ..Default::default()
            })
            .unwrap()
    };
    let offers = try_listening(&client, "a", 0, 0).unwrap();
    let [long, unfinished, short] = [500_000, 500_000, 1].map(|millis| start(&client, millis));
    assert_eq!(next(&offers).id, short);
    client.service.stop(long).unwrap();
    let last = next(&offers);
    assert_eq!(last.id, long);
    // An uploader may delete what it has taken, and the numbers must not go back.
    [long, short].into_iter().for_each(|id| client.service.deleteCapture(id).unwrap());
    let journal = daemon.scratch.capture_file(unfinished, "journal");
    eventually("the journal", || journal.metadata().ok().filter(|file| file.len() > 0));
    drop(client);
    daemon.restart(Signal::SIGKILL);

    let client = daemon.client();
    let offers = try_listening(&client, "a", last.sequence, 1).unwrap();
    assert_eq!(next(&offers).id, unfinished);
    // It has refused that one, so the next capture comes only after it.
    let newest = start(&client, 1);
    let again = next(&offers);
    assert_eq!([again.id, next(&offers).id], [unfinished, newest]);

    let replacement = try_listening(&client, "a", again.sequence, 0).unwrap();
    let last = start(&client, 1);
    assert_eq!([next(&replacement).id, next(&replacement).id], [newest, last]);
    assert!(offers.try_recv().is_err());

    let others: Vec<_> =
        (0..8).map(|number| try_listening(&client, &number.to_string(), i64::MAX, 0)).collect();
    assert_eq!(code_of(others.into_iter().last().unwrap()), ERROR_BUSY);
    client.service.listen("a", None, 0).unwrap();
    try_listening(&client, "b", 0, 0).unwrap();
}

#[test]
fn a_summary_is_small_and_is_explained_as_its_capture_is() {
    let scratch = Scratch::new();
    let packages = scratch.write(
        "packages.list",
        format!("janky {} 1 /d default none 1 4711 1\n", nix::unistd::getuid()),
    );
    let fleet = r#"fleet { build: "b1" model: "=cmd|m" label: "ring=dogfood" }"#;
    let access = format!("access {{ build_type: 'userdebug' packages_list: {packages:?} }}");
    let daemon = Daemon::start_in(scratch, &format!("{fleet} {access} {EAGER}"), &[]);
    let client = daemon.client();
    let mut app = watched_app(&daemon);
    let lasted = app.stall("compute", 300);
    let ended =
        Duration::from(nix::time::ClockId::CLOCK_MONOTONIC.now().unwrap()).as_nanos() as i64;
    // As a one-way call may wait.
    std::thread::sleep(Duration::from_millis(400));
    let anomaly = |ended, labels: &[&str]| Anomaly {
        kind: "jank".into(),
        pid: app.pid(),
        lastedMillis: lasted.into(),
        endedMonotonicNanos: ended,
        labels: labels.iter().map(|&label| label.into()).collect(),
        ..Default::default()
    };
    for bad in [anomaly(i64::MAX, &[]), anomaly(0, &["no value"]), anomaly(0, &["a=b"; 9])] {
        assert_eq!(code_of(client.service.trigger(&bad)), ERROR_INVALID_ARGUMENT);
    }
    let id = client
        .service
        .trigger(&anomaly(ended, &[" Interaction = scroll", "ring=mine"]))
        .unwrap()
        .captureId;
    let capture = daemon.capture_of(id);
    let summary = daemon.verb(&["summary", &id.to_string()]).output().unwrap().stdout;
    assert!(summary.len() < 8 << 10, "{} bytes", summary.len());
    let summary = daemon.scratch.write("1.summary", summary);

    let explain = |files: &[&std::path::Path]| {
        profiler().args(["explain", "--json"]).args(files).ok().json()["captures"].take()
    };
    let whole = explain(&[&capture.path])[0].take();
    let short = explain(&[&summary])[0].take();
    assert_eq!(whole["function"], "decode_bitmap", "{whole}");
    let expected = json!({"build": "b1", "model": "=cmd|m", "app_version_code": 4711, "labels": {"interaction": "scroll", "ring": "dogfood"}});
    expected.as_object().unwrap().iter().for_each(|(key, value)| assert_eq!(&whole[key], value));
    for key in [
        "capture",
        "cause",
        "verdict",
        "stall_ms",
        "device",
        "build",
        "labels",
        "app_version_code",
        "in_stall_ms",
    ] {
        assert_eq!(whole[key], short[key], "{key}");
    }
    assert_eq!(explain(&[&summary, &capture.path]).as_array().map(Vec::len), Some(1));
    let stacks =
        profiler().args(["export", "--format", "folded", "-e", "cpu-clock"]).arg(&summary).ok().out;
    assert!(stacks.contains(";do_frame;decode_bitmap"), "{stacks}");
    let csv = profiler().args(["explain", "--csv", "--by", "model"]).arg(&summary).ok().out;
    assert!(csv.lines().nth(1).unwrap().starts_with("'=cmd|m,1,1,"), "{csv}");
}

#[test]
fn the_device_id_outlasts_a_restart_and_not_a_reset() {
    let mut daemon = Daemon::start(EAGER);
    let id_now = |daemon: &Daemon| -> Value {
        let id = daemon.client().report("jank", std::process::id() as i32, 1, Instant::now());
        daemon.capture_of(id).info["device"]["id"].clone()
    };
    let first = id_now(&daemon);
    assert_eq!(first.as_str().map(str::len), Some(32));
    daemon.restart(Signal::SIGTERM);
    assert_eq!(id_now(&daemon), first);
    daemon.verb(&["reset-device-id"]).ok();
    assert_ne!(id_now(&daemon), first);
}
