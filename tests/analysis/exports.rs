//! Each export, as its format's own reader shows it.

use std::collections::HashMap;
use std::path::Path;
use std::time::{Duration, Instant};

use serde_json::{json, Value};

use crate::desk::*;
use crate::handmade::{Handmade, USER};
use crate::symbols::assert_split;

const HOSTILE: [&[u8]; 6] =
    [b"<img src=x>", b"a;b", b"line\nbreak", b"\x1b[2J\xff\xef\xbf\xbf", b"worker 12", b"]]>&"];

/// `tools/readers` installs those that Debian lacks.
fn reader(name: &str) -> Option<String> {
    let folder = std::env::var("PROFILERD_READERS").unwrap_or_default();
    let path = Some(format!("{folder}/bin/{name}"))
        .filter(|it| !folder.is_empty() && Path::new(it).exists());
    if path.is_none() {
        skip(&format!(
            "PROFILERD_READERS names no folder with bin/{name}; tools/readers makes one"
        ));
    }
    path
}

/// The word at `index` of the first line that ends with `name`.
fn figure(table: &str, name: &str, index: usize) -> f64 {
    let line = table.lines().find(|line| line.ends_with(name)).unwrap_or_else(|| panic!("{table}"));
    line.split_whitespace().nth(index).unwrap().trim_end_matches('%').parse().unwrap()
}

/// The phone has slept for 100 s, and sleeps for 5 s more near the end.
fn eventful() -> Handmade {
    let mut file = app(&["cpu-clock", "asleep"]);
    file.at(2_000_000_000).sample(0, UI_THREAD, 3_000_000, &[USER, DRAW, MAIN]);
    file.sample(0, UI_THREAD, 1_000_000, &[USER, MAIN]);
    file.at(2_500_000_000).sample(1, UI_THREAD, 400_000_000, &[USER, MAIN]);
    file.manifest(
        "device { boot_id: 'one' } duration_ns: 2000000000
         start { monotonic_ns: 1000000000 boottime_ns: 101000000000 realtime_ns: 1700000000000000000 }
         clock_changes { monotonic_ns: 2800000000 boottime_ns: 107800000000 realtime_ns: 1700000006800000000 }
         triggers { kind: 'jank' pid: 10 tag: '<img src=x>' lasted_ns: 500000000 ended_monotonic_ns: 2500000000 }
         timeline {
           polls_monotonic_ns: 1000000000 polls_monotonic_ns: 2000000000 polls_monotonic_ns: 3000000000
           gauges { name: 'gpu frequency' unit: 'MHz' first_poll: 1 values: 300 values: 585 }
           markers { name: 'scroll' pid: 10 monotonic_ns: 1100000000 duration_ns: 200000000 }
           markers { name: 'fling' pid: 10 monotonic_ns: 1200000000 duration_ns: 200000000 }
           markers { name: 'tap' monotonic_ns: 1500000000 }
         }",
    );
    file
}

#[test]
fn pprof_and_gprof_and_a_flame_graph_show_the_known_split() {
    let desk = Desk::with_split();
    for format in ["pprof", "gmon", "svg"] {
        desk.text(&format!("export a --symbols symbols --format {format} -o {format}"));
    }
    let gprof = desk.tool("gprof", "--brief symbols/system/bin/split gmon");
    assert_split("gprof", |name| figure(&gprof, name, 0));
    let report = desk.json("report a --symbols symbols --no-inline --gprof flat");
    let seconds = row(&report["rows"], "symbol", "burn_60")["self_weight"].as_f64().unwrap() / 1e9;
    assert!((figure(&gprof, "burn_60", 2) - seconds).abs() < 0.011, "{seconds} s in {gprof}");
    let callees = gprof
        .split("-----")
        .find(|it| it.lines().any(|it| it.starts_with('[') && it.contains("one_round")));
    assert_eq!(callees.unwrap().matches(" burn_").count(), 3, "{gprof}");

    if desk.has("xmllint") {
        let titles = desk.tool("xmllint", "--xpath //*[local-name()='title']/text() svg");
        let share = |name: &str| {
            let title = titles.lines().find(|it| it.starts_with(&format!("{name} ("))).unwrap();
            title.rsplit(' ').next().unwrap().trim_end_matches("%)").parse().unwrap()
        };
        assert_split("xmllint", share);
    }
    if desk.has("go") {
        let top = desk.tool("go", "tool pprof -symbolize=none -top pprof");
        assert_split("pprof", |name| figure(&top, name, 4));
        assert!(
            top.starts_with("File: split\n") && figure(&top, "spin (inline)", 1) > 85.0,
            "{top}"
        );
        let listed =
            desk.tool("go", "tool pprof -symbolize=none -list=^spin$ -tagfocus=thread=split pprof");
        assert!(listed.contains("while (steps--)"), "{listed}");
    }
}

#[test]
fn gmon_holds_more_ticks_than_a_bin_and_only_the_chosen_image() {
    let desk = Desk::new();
    desk.put("f.c", b"int main(void) { return 0; }\n");
    desk.tool("cc", "f.c -o app");
    let symbols = desk.tool("nm", "app");
    let main =
        u64::from_str_radix(&symbols.lines().find(|it| it.ends_with(" T main")).unwrap()[..16], 16)
            .unwrap();
    let mut file = Handmade::new(&["cpu-clock"]);
    file.stripped(b"/app")
        .stripped(b"/lib.so")
        .map(10, APP, 0x10_0000, b"/app")
        .map(10, LIBRARY, 0x1000, b"/lib.so");
    for _ in 0..70_000 {
        file.sample(0, UI_THREAD, 1_000_000, &[USER, APP + main + 4]);
    }
    desk.put("a", &file.sample(0, UI_THREAD, 100_000_000_000, &[USER, LIBRARY]).bytes());
    desk.text("export a --format gmon --image app -o gmon");
    assert_eq!(figure(&desk.tool("gprof", "--brief --flat-profile app gmon"), "main", 2), 70.0);
    assert!(desk.error("export a --format gmon --image absent").contains("passes the filters"));
}

#[test]
fn hostile_names_stay_text_in_a_flame_graph_and_in_pprof() {
    let mut file = Handmade::new(&["cpu-clock"]);
    file.elf_symbols(b"/bin/app", &HOSTILE).name(10, 10, b"# <script>").map(
        10,
        APP,
        0x1000,
        b"/bin/app",
    );
    for index in 0..HOSTILE.len() as u64 {
        file.sample(0, UI_THREAD, 5000, &[USER, MAIN + index * 0x100]);
    }
    let desk = Desk::with("a", &file);
    desk.text("export a --format svg -o svg");
    desk.text("diff a a --svg diff");
    desk.text("export a --format pprof -o pprof");
    if desk.has("xmllint") {
        for svg in ["svg", "diff"] {
            let ask = |path: &str| desk.tool("xmllint", &format!("--xpath {path} {svg}"));
            assert_eq!(ask("count(//*[local-name()='img'])").trim(), "0");
            let titles =
                (1..=8).map(|at| ask(&format!("string((//*[local-name()='title'])[{at}])")));
            let mut names: Vec<_> =
                titles.map(|it| it.rsplit_once(" (").unwrap().0.to_owned()).collect();
            names.sort();
            let expected = [
                "#\u{a0}<script>",
                "<img src=x>",
                "\\u{1b}[2J\u{fffd}\u{fffd}",
                "]]>&",
                "a:b",
                "all",
                "line\\nbreak",
                "worker\u{a0}12",
            ];
            assert_eq!(names, expected);
        }
    }
    if desk.has("go") {
        let top = desk.tool("go", "tool pprof -symbolize=none -top pprof");
        assert!(top.contains("line\\nbreak") && !top.contains('\x1b'), "{top}");
    }
}

/// The trace's packets, as Perfetto's own schema reads them. It must know every field.
fn perfetto_packets(desk: &Desk, python: &str, arguments: &str) -> Vec<Value> {
    desk.text(&format!("export {arguments} --format perfetto -o trace"));
    let script = "from perfetto.protos.perfetto.trace.perfetto_trace_pb2 import Trace; \
        from google.protobuf.json_format import MessageToJson; \
        raw = open('trace', 'rb').read(); trace = Trace.FromString(raw); \
        trace.DiscardUnknownFields(); assert trace.ByteSize() == len(raw); \
        print(MessageToJson(trace, preserving_proto_field_name=True))";
    let output = desk.command(python, "-c").arg(script).output().unwrap();
    assert!(output.status.success(), "{}", String::from_utf8_lossy(&output.stderr));
    serde_json::from_slice::<Value>(&output.stdout).unwrap()["packet"].as_array().unwrap().clone()
}

#[test]
fn perfettos_schema_reads_the_split_and_the_timeline_on_the_boot_clock() {
    let Some(python) = reader("python") else { return };
    let desk = Desk::with_split();
    let packets = perfetto_packets(&desk, &python, "a --symbols symbols --no-inline");
    let interned = |table: &str| -> HashMap<_, _> {
        let entries =
            packets.iter().filter_map(|it| it["interned_data"][table].as_array()).flatten();
        entries.map(|entry| (entry["iid"].to_string(), entry)).collect()
    };
    let [stacks, frames, names] = ["callstacks", "frames", "function_names"].map(interned);
    let leaves: Vec<_> = (packets.iter().filter_map(|it| it.get("perf_sample")))
        .map(|sample| {
            let leaf = stacks[&sample["callstack_iid"].to_string()]["frame_ids"]
                .as_array()
                .unwrap()
                .last();
            names[&frames[&leaf.unwrap().to_string()]["function_name_id"].to_string()]["str"]
                .clone()
        })
        .collect();
    // JSON holds bytes in base64.
    let encoded = HashMap::from([
        ("burn_60", "YnVybl82MA=="),
        ("burn_25", "YnVybl8yNQ=="),
        ("burn_15", "YnVybl8xNQ=="),
    ]);
    assert_split("Perfetto", |name| {
        100.0 * leaves.iter().filter(|it| *it == encoded[name]).count() as f64 / leaves.len() as f64
    });

    desk.put("b", &eventful().bytes());
    let packets = perfetto_packets(&desk, &python, "b");
    let clocks = packets.iter().find_map(|it| it["clock_snapshot"].get("clocks")).unwrap();
    assert_eq!(
        cells(clocks, &["clock_id", "timestamp"]),
        ["6 101000000000", "3 1000000000", "1 1700000000000000000"]
    );
    let tracks: HashMap<_, _> = (packets.iter().filter_map(|it| it.get("track_descriptor")))
        .map(|it| (it["uuid"].to_string(), it))
        .collect();
    let events = packets.iter().filter_map(|packet| {
        let event = packet.get("track_event")?;
        let track = tracks[&event["track_uuid"].to_string()];
        let millis = packet["timestamp"].as_str()?.parse::<u64>().ok()? / 1_000_000;
        let what =
            event.get("name").or(event.get("double_counter_value")).unwrap_or(&event["type"]);
        let name = track.get("name").unwrap_or(&track["thread"]["thread_name"]);
        Some(json!({"at": millis, "track": name, "uuid": track["uuid"], "what": what}))
    });
    assert_eq!(
        cells(&events.collect(), &["at", "uuid", "track", "what"]),
        [
            "102100 2 app asleep",
            "102500 2 app TYPE_SLICE_END",
            "102000 4 gpu frequency 300.0",
            "108000 4 gpu frequency 585.0",
            "101100 5 Markers scroll",
            "101300 5 Markers TYPE_SLICE_END",
            "101200 6 Markers fling",
            "101400 6 Markers TYPE_SLICE_END",
            "101500 7 Markers tap",
            "102000 8 Triggers jank: <img src=x>",
            "102500 8 Triggers TYPE_SLICE_END",
        ]
    );
    assert!(desk
        .error("export a b --symbols symbols --format perfetto")
        .contains("not of one boot"));
}

/// The Firefox Profiler's own command line, which keeps a profile open in a daemon.
struct Firefox<'a> {
    desk: &'a Desk,
    program: String,
}

impl<'a> Firefox<'a> {
    fn load(desk: &'a Desk, program: &str, arguments: &str) -> Self {
        desk.text(&format!("export {arguments} --format firefox -o profile.json"));
        let firefox = Self { desk, program: program.into() };
        let began = Instant::now();
        // On a busy machine it stops waiting for its daemon, which still starts.
        firefox.run("load profile.json --session test");
        while firefox.run("thread select t-0 --session test").is_none() {
            assert!(began.elapsed() < Duration::from_secs(120), "the profile did not load");
            std::thread::sleep(Duration::from_millis(200));
        }
        firefox
    }

    fn run(&self, arguments: &str) -> Option<Vec<u8>> {
        let mut command = self.desk.command(&self.program, arguments);
        let output = command.env("PROFILER_CLI_SESSION_DIR", self.desk.path("fx")).output().ok()?;
        output.status.success().then_some(output.stdout)
    }

    fn ask(&self, question: &str) -> Value {
        serde_json::from_slice(&self.run(&format!("{question} --json --session test")).unwrap())
            .unwrap()
    }
}

impl Drop for Firefox<'_> {
    fn drop(&mut self) {
        self.run("stop --all");
    }
}

#[test]
fn firefoxs_reader_shows_the_split_the_weights_and_the_markers() {
    let Some(program) = reader("profiler-cli") else { return };
    let desk = Desk::with_split();
    let answer = Firefox::load(&desk, &program, "a --symbols symbols").ask("thread functions");
    assert_split("Firefox", |name| {
        row(&answer["functions"], "name", name)["totalPercentage"].as_f64().unwrap()
    });

    let desk = Desk::with("a", &eventful());
    let firefox = Firefox::load(&desk, &program, "a");
    let markers = firefox.ask("thread markers").to_string();
    for name in ["asleep", "scroll", "fling", "jank: <img src=x>"] {
        assert!(markers.contains(&format!("\"{name}\"")), "{name} in {markers}");
    }
    assert!(firefox.ask("thread markers --thread t-1").to_string().contains("gpu frequency"));

    let mut file = app(&["cycles"]);
    for _ in 0..100 {
        file.sample(0, UI_THREAD, 3000, &[USER, DRAW, MAIN]).sample(
            0,
            UI_THREAD,
            1000,
            &[USER, MAIN],
        );
    }
    let desk = Desk::with("a", &file);
    let answer = Firefox::load(&desk, &program, "a").ask("thread functions");
    assert_eq!(
        cells(&answer["functions"], &["name", "selfPercentage"]),
        ["ui::draw(int) 75", "main 25"]
    );
}
