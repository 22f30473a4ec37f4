//! `diff`, on draws from known distributions.

use crate::desk::*;
use crate::handmade::{Handmade, USER};

/// Samples that fall on the functions at random, in proportion to `weights`.
fn draw(weights: &[u64], samples: usize, random: &mut fastrand::Rng) -> Vec<u8> {
    let faces: Vec<_> =
        (weights.iter().enumerate()).flat_map(|(index, &it)| vec![index; it as usize]).collect();
    let mut counts = vec![0; weights.len()];
    (0..samples).for_each(|_| counts[faces[random.usize(..faces.len())]] += 1);
    split_among(&counts).bytes()
}

fn exit_code(desk: &Desk, arguments: &str) -> Option<i32> {
    desk.run(arguments).status.code()
}

#[test]
fn the_same_work_shows_no_change_and_a_small_real_one_is_found() {
    let desk = Desk::new();
    let mut random = fastrand::Rng::with_seed(7);
    // A few hot functions, and a long tail of rare ones.
    let usual = [&[300, 200, 100][..], &[2; 200]].concat();
    let slower = [&[300, 200, 170][..], &[2; 200]].concat();
    for round in 0..20 {
        desk.put("before", &draw(&usual, 5000, &mut random));
        desk.put("same", &draw(&usual, 2500, &mut random));
        desk.put("slower", &draw(&slower, 5000, &mut random));
        assert_eq!(desk.json("diff before same")["significant"], 0, "round {round}");
        assert_eq!(desk.json("diff before slower")["rows"][0]["symbol"], "f2", "round {round}");
    }
}

#[test]
fn the_threshold_sets_the_exit_code_only_for_growth_beyond_the_noise() {
    let desk = Desk::with("a", &split_among(&[6000, 2500, 1500]));
    desk.put("b", &split_among(&[5000, 2500, 2500]).bytes());
    desk.put("few", &split_among(&[5, 2, 3]).bytes());
    desk.put("empty", &split_among(&[0]).bytes());
    let keys = ["symbol", "before_percent", "after_percent", "change_points"];
    assert_eq!(
        cells(&desk.json("diff a b")["rows"], &keys),
        ["f0 60.0 50.0 -10.0", "f2 15.0 25.0 10.0"]
    );
    assert_eq!(desk.text("diff a b --all --csv").lines().count(), 4);
    for (arguments, code) in [
        ("diff a b", 0),
        ("diff a b --threshold 9%", 3),
        ("diff a --threshold 11 b", 0),
        ("diff a b --threshold 1 --sort thread", 0),
        ("diff a few --threshold 0", 0),
        ("diff a empty --threshold 1", 1),
        ("diff a", 2),
    ] {
        assert_eq!(exit_code(&desk, arguments), Some(code), "{arguments}");
    }
    let complaint = desk.run("diff a b --threshold 5").stderr;
    assert!(String::from_utf8_lossy(&complaint).contains("f2 grew by 10.00 points"));
}

#[test]
fn a_sets_own_scatter_counts_as_noise() {
    let desk = Desk::new();
    for (set, firsts) in
        [("steady", [500; 4]), ("erratic", [200, 900, 300, 600]), ("later", [600; 4])]
    {
        for (run, first) in firsts.into_iter().enumerate() {
            desk.put(&format!("{set}/{run}.data"), &split_among(&[first, 1000 - first]).bytes());
        }
    }
    assert_eq!(desk.json("diff steady later")["significant"], 2);
    assert_eq!(desk.json("diff erratic later")["significant"], 0);
    let listed = desk.json("diff --before steady/0.data steady/1.data --after later");
    assert_eq!(
        [&listed["before"]["files"], &listed["after"]["files"], &listed["significant"]],
        [2, 4, 2]
    );
}

#[test]
fn a_slowdown_of_everything_shows_only_in_absolute_terms() {
    let desk = Desk::with("a", &split_among(&[600, 400]));
    desk.put("b", &split_among(&[900, 600]).bytes());
    let shares = desk.json("diff a b");
    assert_eq!(
        [shares["significant"].as_f64(), shares["weight_change_percent"].as_f64()],
        [Some(0.0), Some(50.0)]
    );
    let absolute = desk.json("diff --before a a --after b --absolute --total");
    assert_eq!(
        cells(&absolute["rows"], &["symbol", "change_points"]),
        ["main 50.0", "f0 30.0", "f1 20.0"]
    );
}

#[test]
fn the_flame_graph_colours_only_what_changed() {
    let desk = Desk::with("a", &split_among(&[6000, 2500, 1500]));
    desk.put("b", &split_among(&[5000, 2520, 2480]).bytes());
    desk.text("diff a b --svg d.svg");
    let svg = std::fs::read_to_string(desk.path("d.svg")).unwrap();
    let red_over_blue = |name: &str| {
        let frame = svg.split_once(&format!("<title>{name} (")).unwrap().1;
        let colour = frame.split_once("rgb(").unwrap().1.split_once(')').unwrap().0;
        let [red, _, blue] =
            Vec::from_iter(colour.split(',').map(|it| it.parse::<i32>().unwrap()))[..]
        else {
            panic!("{colour}");
        };
        (red - blue).signum()
    };
    assert_eq!(["f0", "f1", "f2"].map(red_over_blue), [-1, 0, 1]);
}

#[test]
fn another_build_of_the_same_code_is_no_change() {
    let desk = Desk::new();
    for (file, names) in
        [("a", &[&b"work.llvm.479"[..]][..]), ("b", &[b"work.llvm.906"]), ("stripped", &[])]
    {
        let mut build = Handmade::new(&["cpu-clock"]);
        build.elf_symbols(b"/bin/app", names).map(10, APP, 0x1000, b"/bin/app");
        (0..500).for_each(|_| _ = build.sample(0, UI_THREAD, 1, &[USER, MAIN]));
        desk.put(file, &build.bytes());
    }
    assert_eq!(
        cells(&desk.json("diff a b --all")["rows"], &["symbol", "change_points"]),
        ["work 0.0"]
    );
    assert!(desk.text("diff stripped b --threshold 1").contains("only one side has names in app"));
}

/// Six runs of about 290 ms, in `f0` and `f1`, with a sleep in `f1` if it has any length.
fn put_runs(
    desk: &Desk,
    folder: &str,
    [first, second]: [u64; 2],
    sleep_ms: u64,
    random: &mut fastrand::Rng,
) {
    for run in 0..6 {
        let mut file = Handmade::new(&["cpu-clock", "asleep"]);
        file.elf_symbols(b"/bin/app", &[b"f0", b"f1"]).map(10, APP, 0x1000, b"/bin/app");
        for (function, samples) in [(MAIN, first), (DRAW, second)] {
            let samples = samples * random.u64(96..105) / 100;
            (0..samples).for_each(|_| _ = file.sample(0, UI_THREAD, 1_000_000, &[USER, function]));
        }
        if sleep_ms > 0 {
            file.sample(1, UI_THREAD, sleep_ms * 1_000_000 + random.u64(..900_000), &[USER, DRAW]);
        }
        desk.put(&format!("{folder}/{run}.data"), &file.bytes());
    }
}

fn gate(desk: &Desk, arguments: &str) -> (Option<i32>, String) {
    let output = desk.run(&format!("diff {arguments}"));
    (output.status.code(), String::from_utf8(output.stderr).unwrap())
}

#[test]
fn the_gate_sees_a_new_sleep_and_a_slower_whole_and_says_what_it_cannot_see() {
    let desk = Desk::new();
    let mut random = fastrand::Rng::with_seed(3);
    for round in 0..15 {
        let sleep_ms = [0, 50, 200][round % 3];
        put_runs(&desk, "a", [270, 20], sleep_ms, &mut random);
        put_runs(&desk, "same", [270, 20], sleep_ms, &mut random);
        put_runs(&desk, "sleeps", [270, 20], sleep_ms + 200, &mut random);
        let flags = "-e wall-clock --absolute --threshold 2";
        assert_eq!(gate(&desk, &format!("a same {flags}")).0, Some(0), "round {round}");
        let (code, said) = gate(&desk, &format!("a sleeps {flags}"));
        assert!(code == Some(3) && said.contains("f1 grew"), "round {round}: {said}");
    }
    // No one function's growth stands out among so many.
    for (folder, samples) in [("usual", 21), ("slower", 25)] {
        (0..6).for_each(|run| {
            desk.put(&format!("{folder}/{run}.data"), &split_among(&[samples; 14]).bytes())
        });
    }
    let (code, said) = gate(&desk, "usual slower --absolute --threshold 2");
    assert!(code == Some(3) && said.contains("the whole grew by 19.05"), "{said}");

    put_runs(&desk, "hidden", [280, 15], 0, &mut random);
    put_runs(&desk, "a", [280, 10], 0, &mut random);
    let (code, said) = gate(&desk, "a hidden --threshold 1");
    assert!(
        code == Some(0) && said.contains("cannot see a change as small as 1 points: f1"),
        "{said}"
    );
    let runs = desk.json("diff a hidden --threshold 1")["gate"]["runs_needed"].as_u64().unwrap();
    assert!((12..40).contains(&runs) && said.contains(&format!("about {runs} runs")), "{said}");
}

#[test]
fn a_function_that_was_only_renamed_can_pass() {
    let desk = Desk::new();
    for (file, name) in [("a", &b"_Z4loadi"[..]), ("b", b"_Z5fetchi")] {
        let mut build = Handmade::new(&["cpu-clock"]);
        build.elf_symbols(b"/bin/app", &[name, b"rest"]).map(10, APP, 0x1000, b"/bin/app");
        (0..500)
            .for_each(|index| _ = build.sample(0, UI_THREAD, 1, &[USER, [MAIN, DRAW][index % 2]]));
        desk.put(file, &build.bytes());
    }
    let (code, said) = gate(&desk, "a b --threshold 20");
    assert!(code == Some(3) && said.contains("--rename 'load(int)=fetch(int)'"), "{said}");
    for renaming in ["load(int)=fetch(int)", "load=fetch"] {
        assert_eq!(gate(&desk, &format!("a b --threshold 20 --rename {renaming}")).0, Some(0));
    }
}

fn put_stall(desk: &Desk, number: usize, build: &str, device: usize, wait: &str) {
    let link = format!("pid: 1 tid: 1 process: 'app' cause: '{wait}' function: 0");
    let manifest = format!(
        "format_version: 1 session_id: {number} trigger: 'jank' triggers {{ kind: 'jank' }} start {{}} \
         device {{ build_fingerprint: '{build}' id: '{device}' }} \
         digest {{ images: '/app' functions {{ name: 'in_{wait}.llvm.{number}' }} own {{ {link} }} \
         chains {{ links {{ {link} }} }} basis: 'measured' to_monotonic_ns: 100000000 \
         in_stall_ns: 0 in_stall_ns: 0 in_stall_ns: 0 normal_shares: 0 normal_shares: 0 normal_shares: 0 }}"
    );
    desk.put(&format!("{build}/{number}.summary"), &Handmade::summary(&manifest));
}

#[test]
fn a_cause_that_becomes_more_frequent_is_a_regression_unless_one_device_has_it_all() {
    let desk = Desk::new();
    let mut random = fastrand::Rng::with_seed(5);
    let mut number = 0;
    for (build, locks, faults) in
        [("old", 20, 0), ("same", 24, 0), ("new", 62, 0), ("fresh", 20, 20), ("lemon", 62, 0)]
    {
        for index in 0..108 {
            let usual = ["sleep", "io", "gc"][index % 3];
            let wait = if index < locks {
                "lock"
            } else if index < locks + faults {
                "page_fault"
            } else {
                usual
            };
            let is_the_bad_device = build == "lemon" && (20..locks).contains(&index);
            number += 1;
            put_stall(
                &desk,
                number,
                build,
                if is_the_bad_device { 9 } else { random.usize(..6) },
                wait,
            );
        }
    }
    let changes = |sides: &str| {
        cells(
            &desk.json(&format!("diff {sides}"))["causes"]["rows"],
            &["trend", "cause", "after_captures"],
        )
    };
    assert_eq!(changes("old new")[0], "more waited for a lock in in_lock 62");
    assert_eq!(changes(". --builds old n?w --sort cause"), changes("old new"));
    assert_eq!(changes("old fresh"), ["new waited for page faults in in_page_fault 20"]);
    assert_eq!(changes("fresh old"), ["gone waited for page faults in in_page_fault 0"]);
    assert!(changes("old same").is_empty() && changes("old lemon").is_empty());
    let (code, said) = gate(&desk, "old new --threshold 2");
    assert!(code == Some(3) && said.contains("rose from 20 stalls to 62"), "{said}");
    assert!(desk.error("diff . --builds old none").contains("no capture is of the build none"));
}

#[test]
fn record_exits_as_its_command_did_only_when_asked() {
    let desk = Desk::new();
    desk.put("killed.sh", b"kill -9 $$");
    let codes =
        ["-- false", "--exit-code -- false", "--exit-code -- true", "--exit-code -- sh killed.sh"];
    assert_eq!(codes.map(|it| exit_code(&desk, &format!("record {it}")).unwrap()), [0, 1, 0, 137]);
    assert_eq!(desk.json("info perf.data")["stop_reason"], "target_exited");
}
