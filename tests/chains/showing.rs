//! A chain, wherever a cause is shown.

use crate::rig::*;
use crate::support::*;
use serde_json::Value;
use std::path::PathBuf;
use std::process::Command;

/// Prints the names at both ends of each flow, and the stacks of the sleeps.
const READ_TRACE: &str = "
import json, sys
from perfetto.protos.perfetto.trace import perfetto_trace_pb2 as protos
trace = protos.Trace.FromString(open(sys.argv[1], 'rb').read())
names = {it.track_descriptor.uuid: it.track_descriptor.thread.thread_name for it in trace.packet}
events = [it.track_event for it in trace.packet]
starts = {flow: names[it.track_uuid] for it in events for flow in it.flow_ids}
print(json.dumps({
    'flows': [[starts[flow], names[it.track_uuid]] for it in events for flow in it.terminating_flow_ids],
    'sleeps': [it.debug_annotations[0].string_value for it in events if it.name == 'asleep'],
}))";

#[test]
fn captures_group_by_their_root_and_open_in_other_readers() {
    skip_unless!(can_trace(), "root, and the scheduler's tracepoints");
    let mut rig = Rig::finding_stalls(Rights::Root);
    let captures =
        ["lock_call", "call", "lock_sleep"].map(|kind| rig.capture_of_stall(kind, 400).1);
    let groups =
        profiler().args(["explain", "--json"]).args(&captures).ok().json()["groups"].take();
    assert_eq!(groups[0]["cause"], "waited for server, which ran in decode_all", "{groups}");
    assert_eq!(groups[0]["count"], 2);
    let table = profiler().arg("explain").args(&captures).ok().out;
    let file_columns =
        Vec::from_iter(table.lines().filter_map(|line| line.find("OPEN").or(line.find('/'))));
    assert_eq!(file_columns, [file_columns[0]; 3], "{table}");

    let asleep = profiler()
        .args(["report", "--json", "--event", "asleep", "--during-stall"])
        .arg(&captures[1])
        .ok();
    assert_eq!(asleep.json()["rows"][0]["symbol"], "call_server", "{}", asleep.out);
    let script = Command::new("perf")
        .args(["script", "--force", "-F", "comm,event", "-i"])
        .arg(&captures[0])
        .ok();
    assert!(script.out.lines().any(|line| line.contains("indexer") && line.contains("wakeup")));

    let readers = std::env::var_os("PROFILERD_READERS").map(PathBuf::from);
    skip_unless!(readers.is_some(), "PROFILERD_READERS, from tools/readers, for its last part");
    let trace = rig.daemon.scratch.path("trace");
    profiler().args(["export", "--format", "perfetto", "-o"]).arg(&trace).arg(&captures[0]).ok();
    let read = Command::new(readers.unwrap().join("bin/python"))
        .args(["-c", READ_TRACE])
        .arg(&trace)
        .ok()
        .json();
    for flow in [["server", "indexer"], ["indexer", "chained"]] {
        assert!(
            read["flows"].as_array().unwrap().contains(&Value::from(flow.to_vec())),
            "{}",
            read["flows"]
        );
    }
    assert!(read["sleeps"].to_string().contains(r"look_up\ndo_frame"));
}

#[test]
fn time_off_a_cpu_is_recorded_from_the_tracepoint_with_stock_rights_even_for_a_new_thread() {
    skip_unless!(can_trace(), "root, and the scheduler's tracepoints");
    let mut rig = Rig::awaiting_reports(Rights::Stock);
    let id = rig.daemon.verb(&["start", "--off-cpu", "-p", &rig.app.pid().to_string()]).ok().out;
    rig.stall("lock_sleep", 400);
    rig.daemon.verb(&["stop", id.trim()]).ok();
    let asleep =
        rig.daemon.capture_of(id.trim().parse().unwrap()).target_only(&["--event", "asleep"]);
    for function in ["look_up", "wait_for_quota"] {
        let millis = asleep.weight(&[function]) / 1_000_000;
        assert!((300..600).contains(&millis), "{millis} ms in {function}");
    }
}
