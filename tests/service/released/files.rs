//! Released captures read as they did, and released state and settings are honoured.

use super::json::{assert_kept, Compare};
use super::{boot_id, entries, Release};
use crate::support::aidl::Anomaly::Anomaly;
use crate::support::{profiler, Daemon, Process, Run, Scratch};
use nix::time::{clock_gettime, ClockId};
use protobuf::well_known_types::empty::Empty;
use protobuf::{CodedOutputStream, Message};
use std::fs;

const LENDER: &str = "sys/class/devfreq/cpu0-lat/governor";

#[test]
fn each_capture_gives_the_answers_that_it_gave_at_its_release() {
    for release in Release::all() {
        let mut compared = 0;
        for answer in entries(&release.0.join("answers")) {
            let name = answer.file_name().unwrap();
            let then = fs::read_to_string(&answer).unwrap();
            let name = name.to_str().unwrap();
            let run = |id, words: &[&str]| {
                let file = format!("data/captures/{id}.perf.data");
                profiler().current_dir(&release.0).args(words).arg(file).ok()
            };
            match name.split('.').collect::<Vec<_>>()[..] {
                [id, "folded"] => assert_eq!(run(id, &["export", "--format", "folded"]).out, then),
                [id, "explain", "json"] => {
                    let mut now = run(id, &["explain", "--json"]).json();
                    let then_json: serde_json::Value = serde_json::from_str(&then).unwrap();
                    let [verdict, first_words] =
                        [&now, &then_json].map(|it| &it["captures"][0]["verdict"]);
                    // A verdict is for people, and may say more than it did.
                    assert!(
                        verdict.as_str().unwrap().starts_with(first_words.as_str().unwrap()),
                        "{verdict}"
                    );
                    now["captures"][0]["verdict"] = first_words.clone();
                    assert_kept(name, &then, &now, Compare::Values)
                }
                [id, verb, "json"] => {
                    let mut now = run(id, &[verb, "--json"]).json();
                    // So are the notes.
                    if let Some(notes) = now.get_mut("notes").and_then(|it| it.as_array_mut()) {
                        notes.retain(|note| then.contains(&note.to_string()));
                    }
                    assert_kept(name, &then, &now, Compare::Values)
                }
                _ => continue,
            }
            compared += 1;
        }
        assert!(compared >= 10, "only {compared} answers in {:?}", release.0);
    }
}

#[test]
fn the_daemon_lists_and_serves_them_unchanged() {
    for release in Release::all() {
        let daemon = release.daemon();
        let listed = daemon.verb(&["list", "--json"]).ok().json();
        let then = release.text_for(&daemon.scratch, "answers/list.json");
        assert_kept("list", &then, &listed, Compare::Values);
        for id in listed.as_array().unwrap().iter().map(|it| it["id"].to_string()) {
            let frozen = fs::read(release.0.join(format!("data/captures/{id}.perf.data"))).unwrap();
            assert!(daemon.verb(&["cat", &id]).output().unwrap().stdout == frozen, "capture {id}");
        }
    }
}

#[test]
fn a_session_that_an_update_interrupted_is_recovered_as_its_own_release_would() {
    let with_journals: Vec<_> =
        Release::all().filter(|it| it.0.join("leftovers").exists()).collect();
    assert!(!with_journals.is_empty());
    for release in with_journals {
        let scratch = release.scratch();
        for file in entries(&release.0.join("leftovers")) {
            fs::copy(&file, scratch.path("data/captures").join(file.file_name().unwrap())).unwrap();
        }
        let then: serde_json::Value =
            serde_json::from_str(&release.text("answers/recovered.json")).unwrap();
        let daemon = Daemon::start_in(scratch, "", &[]);
        let now = daemon.capture_of(then["session_id"].as_i64().unwrap());
        assert!(now.count("samples") > 0);
        for key in ["samples", "stop_reason", "duration_ns", "target", "timeline"] {
            assert_kept(key, &then[key].to_string(), &now.info[key], Compare::Values);
        }
    }
}

#[test]
fn watches_overrides_the_device_id_and_summaries_outlast_an_update() {
    let with_state: Vec<_> = Release::all().filter(|it| it.0.join("state").exists()).collect();
    assert!(!with_state.is_empty());
    for release in with_state {
        let scratch = Scratch::new();
        fs::create_dir(scratch.path("data")).unwrap();
        for name in ["watches", "overrides", "device-id", "last-sequence"] {
            fs::copy(release.0.join("state").join(name), scratch.path("data").join(name)).unwrap();
        }
        let app = scratch.sleeper();
        let daemon = Daemon::start_in(scratch, "", &[]);
        let client = daemon.client();
        let status = client.service.getStatus().unwrap();
        assert_eq!(status.watches[0].processName, "com.example.kept");
        assert_eq!(status.cpuBudgetPercent, 77);
        client.service.stop(client.follow(&app)).unwrap();
        let capture = client.next_capture();
        assert_eq!(capture.info["device"]["id"], release.text("state/device-id").trim());
        assert!(
            capture.count("sequence") > release.text("state/last-sequence").trim().parse().unwrap()
        );

        let explained = |file: &str| {
            profiler().args(["explain", "--json"]).arg(release.0.join(file)).ok().json()
        };
        let verdict = |file| explained(file)["captures"][0]["verdict"].take();
        assert_eq!(verdict("state/3.summary"), verdict("data/captures/3.perf.data"));
    }
}

/// The state counts only in its own boot, and for a day. Of a field that comes twice the last
/// holds, so this dates it anew and changes none of its bytes.
fn saved_just_now(release: &Release, name: &str) -> Vec<u8> {
    let mut bytes = fs::read(release.0.join(name)).unwrap();
    let mut fields = CodedOutputStream::vec(&mut bytes);
    fields.write_string(1, &boot_id()).unwrap();
    if name.ends_with("budgets") {
        let now = std::time::Duration::from(clock_gettime(ClockId::CLOCK_BOOTTIME).unwrap());
        fields.write_uint64(2, now.as_nanos() as u64).unwrap();
    }
    fields.flush().unwrap();
    drop(fields);
    bytes
}

/// What a daemon with the release's config makes of a data directory.
#[derive(Debug, PartialEq)]
struct Honoured {
    governor: String,
    restored_processes: Option<usize>,
    next_id: String,
    jank_suppressed_by: String,
}

fn honoured(release: &Release, scratch: Scratch) -> Honoured {
    fs::create_dir_all(scratch.path(LENDER).parent().unwrap()).unwrap();
    scratch.write(LENDER, "performance");
    let config = release.text_for(&scratch, "config.textproto");
    let sysfs = scratch.path("sys");
    let app = Process::start(&scratch.janky("janky"), &[]);
    let daemon = Daemon::start_in(scratch, &config, &["--device-sysfs", sysfs.to_str().unwrap()]);
    let next_id = daemon.verb(&["start", "-p", &app.pid().to_string()]).ok().out;
    let client = daemon.client();
    let status = client.service.getStatus().unwrap();
    assert_eq!((status.quotaBytes, status.sessions[0].durationMillis), (9 << 20, 7000));
    assert_eq!(status.watches[0].processName, "com.example.absent");
    assert!(status.warnings.iter().all(|it| !it.contains("config")), "{:?}", status.warnings);
    let jank =
        Anomaly { kind: "jank".into(), pid: app.pid(), lastedMillis: 100, ..Default::default() };
    let log = daemon.log();
    let restored = log.split_once("restored the mappings of ").map(|(_, rest)| rest);
    Honoured {
        governor: fs::read_to_string(daemon.scratch.path(LENDER)).unwrap(),
        restored_processes: restored.and_then(|rest| rest.split(' ').next()?.parse().ok()),
        next_id,
        jank_suppressed_by: client.service.trigger(&jank).unwrap().suppressedBy,
    }
}

#[test]
fn the_daemon_takes_the_released_config_and_honours_the_released_state() {
    for release in Release::all() {
        let scratch = release.scratch();
        for name in ["data/last-id", "data/loan"] {
            scratch.write(name, release.text_for(&scratch, name));
        }
        for name in ["data/budgets", "data/processes"] {
            scratch.write(name, saved_just_now(&release, name));
        }
        let table = Empty::parse_from_bytes(&saved_just_now(&release, "data/processes")).unwrap();
        let processes = table.unknown_fields().iter().filter(|&(field, _)| field == 4).count();
        let last_id: i64 = release.text("data/last-id").trim().parse().unwrap();
        let with_state = Honoured {
            governor: "mem_latency".into(),
            restored_processes: Some(processes),
            next_id: format!("{}\n", last_id + 1),
            jank_suppressed_by: "daily_budget".into(),
        };
        assert_eq!(honoured(&release, scratch), with_state);
        let without = Honoured {
            governor: "performance".into(),
            restored_processes: None,
            next_id: "4\n".into(),
            jank_suppressed_by: "".into(),
        };
        assert_eq!(honoured(&release, release.scratch()), without);
    }
}
