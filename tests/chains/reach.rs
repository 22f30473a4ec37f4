//! Stalls of processes that nobody named, and reports of stalls that a watch has seen.

use crate::rig::*;
use crate::support::*;
use std::process::Command;

#[test]
fn the_app_in_front_is_watched_and_its_log_line_joins_its_stall() {
    skip_unless!(can_trace(), "root, and the scheduler's tracepoints");
    let near = Scratch::new();
    let logd = Logd::listen(&near.path("logdr"));
    Command::new("chmod").arg("666").arg(near.path("logdr")).ok();
    let config = "history { watch_app_in_front: true } triggers { stall { ms: 250 } }";
    let mut rig = Rig::start(Rights::Stock, config, |_| {
        vec![format!("--logd={}", near.path("logdr").display())]
    });
    let log = logd.accept();
    let watches = |rig: &Rig| rig.daemon.verb(&["status", "--json"]).ok().json()["watches"].take();
    let comes_to_front = |pid: i32, rig: &Rig| {
        log.app_in_front(pid, APP_UID);
        eventually("the watch move", || (watches(rig)[0]["pid"] == pid).then_some(()));
    };
    let launcher = near.sleeper();
    comes_to_front(launcher.pid(), &rig);
    comes_to_front(rig.app.pid(), &rig);
    // An app in the background cannot take the watch away.
    std::fs::write(format!("/proc/{}/oom_score_adj", launcher.pid()), "900").unwrap();
    log.app_in_front(launcher.pid(), APP_UID);
    rig.pass_frames(60);

    rig.stall("lock_call", 600);
    log.line(rig.app.pid(), APP_UID, "Choreographer", "Skipped 36 frames!");
    let listed = eventually("a capture", || rig.listed().pop());
    assert_eq!(listed["root"]["function"], "decode_all", "{listed}");
    let status = eventually("both triggers", || {
        let status = rig.daemon.verb(&["status", "--json"]).ok().json();
        Some(status).filter(|it| it["triggers"].as_array().unwrap().len() == 2)
    });
    let mut outcomes: Vec<_> =
        status["triggers"].as_array().unwrap().iter().map(|it| it["outcome"].as_str()).collect();
    outcomes.sort();
    assert_eq!(outcomes, [Some("captured"), Some("merged")]);
    assert!(
        status["watches"].as_array().unwrap().len() == 1
            && status["watches"][0]["app_in_front"] == true
    );
}

#[test]
fn an_anr_of_a_process_that_was_not_watched_says_where_it_waits_as_far_as_the_rights_reach() {
    skip_unless!(can_trace(), "root, and the scheduler's tracepoints");
    for rights in [Rights::Root, Rights::Stock] {
        let mut rig = Rig::awaiting_reports(rights);
        rig.order("deadlock", 1);
        rig.app.wait_for_thread("indexer");
        pause(200);
        let explained = explain(&rig.report("anr", 5000));
        match rights {
            Rights::Root => {
                assert!(
                    explained["wait"] == "lock" && explained["function"] == "look_up",
                    "{explained}"
                );
                assert_eq!(
                    explained["also_stuck"][0]["function"], "invalidate_frame",
                    "{explained}"
                );
            }
            _ => assert!(
                explained["verdict"].as_str().unwrap().contains("It is asleep now"),
                "{explained}"
            ),
        }
    }
}
