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
