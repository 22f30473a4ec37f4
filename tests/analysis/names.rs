//! Names for frames, wherever they are kept, and a note for each image that stays without.

use std::io::{BufRead, BufReader};
use std::process::Stdio;

use crate::desk::*;

const RECORD: &str = "record -e cpu-clock:u -f 4000 -o a";
const CHAIN: &str = ";main;outer;middle;count_down";

fn notes(desk: &Desk, arguments: &str) -> String {
    desk.json(&format!("report {arguments}"))["notes"].to_string()
}

/// The workload prints the path of its perf map first.
fn remove_perf_map(output: &str) {
    std::fs::remove_file(output.lines().next().unwrap()).unwrap();
}

#[test]
fn a_debug_link_is_followed_only_to_the_file_of_that_build() {
    for build_id in ["sha1", "none"] {
        let desk = Desk::with_unusual(&format!("-g -Wl,--build-id={build_id}"));
        desk.put(".debug/placeholder", b"");
        desk.tool("objcopy", "--only-keep-debug unusual .debug/unusual.debug");
        desk.tool("objcopy", "--strip-all --add-gnu-debuglink=.debug/unusual.debug unusual");
        desk.text(&format!("{RECORD} -- ./unusual plain 0.3"));
        desk.folded("a").assert_whole_with(CHAIN);

        desk.tool(
            "cc",
            &format!("-O1 -g -Wl,--build-id={build_id} unusual.c -o .debug/unusual.debug"),
        );
        desk.text(&format!("{RECORD} -- ./unusual plain 0.1"));
        assert_eq!(desk.folded("a").share(|stack| stack.contains(";middle")), 0.0);
        assert!(notes(&desk, "a").contains("unusual are unnamed: no symbol covers them"));
    }
}

#[test]
fn inlined_functions_keep_their_names_after_dwz() {
    let desk = Desk::with_split();
    if !desk.has("dwz") {
        return;
    }
    std::fs::copy(desk.path("symbols/system/bin/split"), desk.path("twin")).unwrap();
    desk.tool("dwz", "-m common.debug -r symbols/system/bin/split twin");
    assert!(desk.folded("a --symbols symbols").0.contains(";burn_60;spin "));
    std::fs::rename(desk.path("common.debug"), desk.path("symbols/moved")).unwrap();
    assert!(desk.folded("a --symbols symbols").0.contains(";burn_60;spin "));
    std::fs::remove_file(desk.path("symbols/moved")).unwrap();
    assert!(!desk.folded("a --symbols symbols").0.contains(";spin "));
}

#[test]
fn debug_information_that_would_unpack_past_the_limit_is_refused() {
    let desk = Desk::with_split();
    let program = "symbols/system/bin/split";
    desk.tool("objcopy", &format!("--compress-debug-sections=zlib {program}"));
    let sections = desk.tool("readelf", &format!("-SW {program}"));
    let offset = sections.split_once(".debug_info").unwrap().1.split_whitespace().nth(2).unwrap();
    let mut bytes = std::fs::read(desk.path(program)).unwrap();
    let size_at = usize::from_str_radix(offset, 16).unwrap() + 8;
    bytes[size_at..][..8].copy_from_slice(&(3u64 << 30).to_le_bytes());
    desk.put(program, &bytes);
    let report = desk.text("report a --symbols symbols");
    assert!(report.contains("unpacks to over 2 GB") && report.contains("burn_60"), "{report}");
}

#[test]
fn each_stub_has_the_name_that_objdump_gives_it() {
    use crate::handmade::{Handmade, USER};
    let builds = [
        ("", ""),
        ("", "-fcf-protection -Wl,-z,ibtplt"),
        ("", "-fuse-ld=lld -Wl,-z,now"),
        ("aarch64-linux-gnu-", ""),
        ("aarch64-linux-gnu-", "-no-pie -Wl,-z,force-bti,-z,pac-plt"),
    ];
    for (tools, flags) in builds {
        let desk = Desk::new();
        if !desk.has(&format!("{tools}gcc"))
            || (tools.is_empty() && cfg!(not(target_arch = "x86_64")))
        {
            continue;
        }
        desk.put("split.c", include_bytes!("../../examples/workload/split.c"));
        let id = "ab".repeat(20);
        desk.tool(
            &format!("{tools}gcc"),
            format!("-pthread split.c -o split -Wl,--build-id=0x{id} {flags}").trim(),
        );
        let listing = desk.tool(&format!("{tools}objdump"), "-d split");
        let labels =
            listing.lines().filter_map(|line| line.strip_suffix("@plt>:")?.split_once(" <"));
        let mut file = Handmade::new(&["cpu-clock"]);
        file.stripped(b"/split").build_id(b"/split", [0xab; 20]).name(10, 10, b"t");
        file.map(10, APP, 0x100_0000, b"/split");
        let mut expected = Vec::new();
        for ((address, name), weight) in labels.zip(1..) {
            file.sample(
                0,
                UI_THREAD,
                weight,
                &[USER, APP + u64::from_str_radix(address, 16).unwrap() + 4],
            );
            expected.push(format!("t;{name}@plt {weight}"));
        }
        desk.put("a", &file.bytes());
        expected.sort();
        assert!(expected.len() > 3, "{tools}gcc {flags}");
        assert_eq!(
            Vec::from_iter(desk.folded("a --symbols .").0.lines()),
            expected,
            "{tools}gcc {flags}"
        );
    }
}

#[test]
fn the_daemon_names_stubs_too_and_those_of_indirect_functions() {
    let desk = Desk::new();
    desk.put("calls.c", include_bytes!("../workloads/stub_calls.c"));
    desk.tool("cc", "-O2 -fno-builtin calls.c -o calls");
    desk.text(&format!("{RECORD} -- ./calls"));
    let stacks = desk.folded("a");
    for stub in ["labs", "chosen"] {
        assert!(stacks.0.contains(&format!(";main;{stub}@plt ")), "{}", stacks.0);
    }
}

#[test]
fn jit_code_in_shared_memory_is_named_from_its_perf_map_by_either_recorder() {
    let desk = Desk::with_unusual("-fno-omit-frame-pointer");
    for memory in ["memfd", "shared"] {
        remove_perf_map(&desk.text(&format!("{RECORD} -- ./unusual {memory} 0.3")));
        desk.folded("a").assert_whole_with(";main;outer;middle;Script::count down");
        let Some(output) =
            desk.perf_record(&format!("-g -e cpu-clock:u -o b ./unusual {memory} 0.3"))
        else {
            continue;
        };
        desk.folded("b").assert_whole_with(";main;outer;middle;Script::count down");
        remove_perf_map(&String::from_utf8_lossy(&output.stdout));
        assert!(notes(&desk, "b").contains("no perf map lists it"));
    }
}

#[test]
fn a_containers_perf_map_outlasts_the_container() {
    let desk = Desk::with_unusual("-fno-omit-frame-pointer");
    if !desk.command("unshare", "-mpf true").status().is_ok_and(|status| status.success()) {
        return skip("this user may not make namespaces");
    }
    desk.put("inside.sh", b"mount -t tmpfs none /tmp && ./unusual memfd 1 && rm /tmp/perf-*.map\n");
    // The session goes on when the container has gone.
    desk.put("outside.sh", b"unshare -mpf sh inside.sh && sleep 0.3\n");
    desk.text(&format!("{RECORD} -- sh outside.sh"));
    assert!(desk.folded("a").share(|stack| stack.ends_with(";Script::count down")) > 85.0);
}

#[test]
fn code_that_was_moved_onto_anonymous_pages_keeps_its_names_and_tables() {
    let desk = Desk::with_unusual("-g");
    desk.text(&format!("{RECORD} -- ./unusual moved 0.3"));
    desk.folded("a").assert_whole_with(CHAIN);

    // The same in a library.
    desk.tool(
        "cc",
        "-O2 -shared -fPIC -D__executable_start=__ehdr_start unusual.c -o libunusual.so",
    );
    desk.tool("cc", "-L. -lunusual -Wl,-rpath,$ORIGIN -o thin");
    desk.text(&format!("{RECORD} -- ./thin moved 0.5"));
    desk.folded("a").assert_whole_with(CHAIN);

    let mut child = desk.command("./unusual", "moved 60").stdout(Stdio::piped()).spawn().unwrap();
    BufReader::new(child.stdout.take().unwrap()).read_line(&mut String::new()).unwrap();
    desk.text(&format!("{RECORD} --duration 0.5 -p {}", child.id()));
    let perfs = "--call-graph dwarf -F 500 -e cpu-clock:u -o";
    let has_perf =
        desk.perf_record(&format!("{perfs} attached -p {} sleep 0.5", child.id())).is_some();
    child.kill().and_then(|()| child.wait()).unwrap();
    desk.folded("a").assert_whole_with(CHAIN);
    if has_perf {
        desk.perf_record(&format!("{perfs} started ./unusual moved 0.3"));
        desk.folded("attached").assert_whole_with(CHAIN);
        desk.folded("started").assert_whole_with(CHAIN);
    }
}

#[test]
fn code_that_perf_has_injected_from_a_jitdump_is_named() {
    let desk = Desk::with_unusual("-fno-omit-frame-pointer");
    if desk.perf_record("-k 1 -g -e cpu-clock:u -o raw ./unusual jitdump 0.3").is_some() {
        desk.tool("perf", "inject --jit -i raw -o a");
        desk.folded("a").assert_whole_with(";main;outer;middle;dumped_script");
        assert!(!notes(&desk, "a").contains("differs"));
    }
}

#[test]
fn with_no_build_id_the_file_at_the_path_is_used_until_something_contradicts_it() {
    let desk = Desk::with_unusual("-fno-omit-frame-pointer");
    if desk.perf_record("-B -g -e cpu-clock:u -o a ./unusual plain 0.3").is_none() {
        return;
    }
    desk.folded("a").assert_whole_with(CHAIN);
    assert!(notes(&desk, "a").contains("was not verified"));

    let below_root = format!("root{}", desk.path("unusual").display());
    desk.put(&below_root, &std::fs::read(desk.path("unusual")).unwrap());
    // Written over in place, and then replaced by an older file.
    desk.put("unusual", &std::fs::read(desk.path(&below_root)).unwrap());
    assert!(notes(&desk, "a").contains("is newer or another machine's"));
    desk.tool("cp", &format!("{below_root} other"));
    desk.tool("touch", "-d 2020-01-01 other");
    desk.tool("mv", "other unusual");
    assert_eq!(desk.folded("a").share(|stack| stack.contains("middle")), 0.0);
    desk.folded("a --symbols root").assert_whole_with(CHAIN);
    desk.tool("rm", "unusual");
    assert!(notes(&desk, "a").contains("no such file is here"));
}
