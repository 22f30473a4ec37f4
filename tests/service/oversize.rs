//! A file that is past its limit is refused by its length, unread.

use crate::support::{is_root, Daemon, Process, Run, Scratch};
use std::fs;
use std::path::Path;

/// Valid text, then a hole.
fn write_huge(scratch: &Scratch, name: &str, start: &str) {
    let file = fs::File::options().write(true).open(scratch.write(name, start)).unwrap();
    file.set_len(1 << 30).unwrap();
}

fn bytes_read(daemon: &Daemon) -> u64 {
    let io = fs::read_to_string(format!("/proc/{}/io", daemon.process.pid())).unwrap();
    io.split_whitespace().nth(1).unwrap().parse().unwrap()
}

#[test]
fn huge_state_files_and_captures_do_not_hold_up_a_start() {
    let scratch = Scratch::new();
    fs::create_dir_all(scratch.path("data/captures")).unwrap();
    for name in ["last-id", "budgets", "loan", "processes", "captures/7.perf.data"] {
        write_huge(&scratch, &format!("data/{name}"), "");
    }
    let daemon = Daemon::start_in(scratch, "follow { enabled: true }", &[]);
    assert!(bytes_read(&daemon) < 1 << 20, "{} bytes", bytes_read(&daemon));
    let app = Process::start(Path::new("sleep"), &["600"]);
    assert_eq!(daemon.verb(&["start", "-p", &app.pid().to_string()]).ok().out, "8\n");
}

/// Cut at the limit, its last line could give an app another's uid.
#[test]
fn a_huge_list_of_packages_allows_no_app() {
    skip_unless!(is_root(), "root, to change uid");
    let (daemon, apps) = crate::access::user_build("", &[("open", 10_001)]);
    let start = || daemon.verb_as(2000, &["start", "-f", "1", "-p", &apps[0].pid().to_string()]);
    start().ok();
    let list = fs::read_to_string(daemon.scratch.path("packages.list")).unwrap();
    write_huge(&daemon.scratch, "packages.list", &list);
    start().fails(&["may not profile"]);
    assert!(daemon.log().contains("is over 4 MB"), "{}", daemon.log());
}
