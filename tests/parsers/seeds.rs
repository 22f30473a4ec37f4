//! Valid inputs for each parser: from the real tools, from the last release, or else written here.

use std::path::{Path, PathBuf};
use std::process::Command;

const FROZEN_BOOT: &[u8] = b"00000000-0000-4000-8000-000000000000";

pub struct Built(tempfile::TempDir);

fn repository(path: &str) -> PathBuf {
    Path::new(env!("CARGO_MANIFEST_DIR")).join(path)
}

/// As if from this boot.
fn released(name: &str) -> Vec<u8> {
    let mut bytes = std::fs::read(repository("tests/released/0.1.0").join(name)).unwrap();
    if let Some(at) = bytes.windows(FROZEN_BOOT.len()).position(|it| it == FROZEN_BOOT) {
        let boot = std::fs::read("/proc/sys/kernel/random/boot_id").unwrap();
        bytes[at..][..FROZEN_BOOT.len()].copy_from_slice(boot.trim_ascii());
    }
    bytes
}

fn words(values: &[u64]) -> Vec<u8> {
    values.iter().flat_map(|value| value.to_le_bytes()).collect()
}

fn texts(texts: &[&str]) -> Vec<Vec<u8>> {
    texts.iter().map(|&text| text.into()).collect()
}

/// A capture's records are laid out as a ring's, but none has a stack, and none is an exit.
fn ring() -> Vec<u8> {
    let record = |kind: u64, body: &[u64]| {
        words(&[&[kind | (2 << 32) | ((8 + 8 * body.len() as u64) << 48)], body].concat())
    };
    let thread = 0x15_0000_0015;
    let trailer = [0x15_0000_0015, 9, 0, 1];
    let sample = [&[1, 0x1000, thread, 9, 0, 1, 0, 2][..], &[7; 17], &[16, 1, 2, 16]].concat();
    let task = |kind| record(kind, &[&[0x15_0000_0016, 0x15_0000_0016, 9][..], &trailer].concat());
    let capture = released("data/captures/2.perf.data");
    let data = u64::from_le_bytes(*capture[40..].first_chunk().unwrap()) as usize;
    [&record(9, &sample), &task(7), &task(4), &capture[data..data + 2048]].concat()
}

/// Changes a capture's build ids. Else each run would load this machine's debug information.
fn of_unknown_builds(mut capture: Vec<u8>) -> Vec<u8> {
    let word = |at: usize| u64::from_le_bytes(*capture[at..].first_chunk().unwrap()) as usize;
    // Theirs is the first section in the table that follows the data.
    let table = word(40) + word(48);
    let mut record = word(table);
    let end = word(table) + word(table + 8);
    while record < end {
        capture[record + 12] ^= 0xff;
        record += usize::from(u16::from_le_bytes([capture[record + 6], capture[record + 7]]));
    }
    capture
}

/// ART's descriptor, two entries, and the file that both name.
fn jit_list(file: Vec<u8>) -> Vec<u8> {
    let descriptor = words(&[1, 0, 48, u64::from_le_bytes(*b"Android2"), 0, 2 << 32]);
    let entry = |next, time| words(&[next, 0, 144, file.len() as u64, time, 0]);
    [descriptor, entry(96, 900), entry(0, 100), file].concat()
}

fn log_packets() -> Vec<Vec<u8>> {
    let payloads: [(u32, &[u8]); 5] = [
        (0, b"\x04Choreographer\0Skipped 60 frames!\0"),
        (3, b"\x04Looper\0Slow dispatch took 215ms main\0"),
        (0, b"\x04FrameTracker\0Missed App frame:JANK, 7, CUJ=J<SHADE>\0"),
        (2, b"\xf2\x0a\0\0\x02\x07\0\0\0Blocked"),
        (2, b"\x38\x75\0\0\x03\x05\0\0\0\0\0\0\x07\0\0\0\x02\x01\0\0\0a\0\0\0\0\0\x02\x0d\0\0\0Waited 5003ms"),
    ];
    let packet = |(buffer, payload): (u32, &[u8])| {
        let header = [(28 << 16) | payload.len() as u32, 700, 701, 1_000_000, 0, buffer, 1000];
        [&header.map(u32::to_le_bytes).concat(), payload].concat()
    };
    payloads.map(packet).into()
}

impl Built {
    pub fn new() -> Self {
        let folder = tempfile::tempdir().unwrap();
        let mut script = Command::new(repository("tests/parsers/build-seeds.sh"));
        script.env("PROGRAMS", Path::new(env!("CARGO_BIN_EXE_profiler")).parent().unwrap());
        assert!(script.current_dir(&folder).status().unwrap().success());
        Self(folder)
    }

    fn files(&self, names: &[&str]) -> Vec<Vec<u8>> {
        names.iter().map(|name| std::fs::read(self.0.path().join(name)).unwrap()).collect()
    }

    pub fn seeds(&self, parser: &str) -> Vec<Vec<u8>> {
        match parser {
            "ring" => vec![ring()],
            "elf" | "cfi" => self.files(&[
                "native.so",
                "arm64.so",
                "debug_frame.so",
                "mini.so",
                "zlib.so",
                "zstd.so",
            ]),
            "kernel_file" => self.files(&["module.ko"]),
            "perf_records" => {
                let made = ["piped.data", "packed.data"]
                    .into_iter()
                    .filter(|it| self.0.path().join(it).exists());
                [self.files(&Vec::from_iter(made)), self.seeds("store")].concat()
            }
            "saved_stack" => texts(&[
                "rip: 1010\nrsp: 4100\nrbp: 4108\n\x001000-2000 r-xp 0 00:00 0 a.so\n\0b.so \
                 a.so\n\0\0A\0\0\0\0\0\0stack",
                "pc: 1010\nsp: 4100\nlr: 1020\nx29: 4100\n\x001000-2000 r-xp 1000 00:00 0 \
                 a.apk\n\0\0\0A\0\0\0\0\0\0",
            ]),
            "zip" => self.files(&["library.apk"]),
            "xz" => self.files(&["blocks.xz", "whole.xz"]),
            "dex" => self.files(&["classes.dex", "classes.jar"]),
            "jit" => self.files(&["debug_frame.so", "mini.so"]).into_iter().map(jit_list).collect(),
            "perf_map" => texts(&["100 80 old\n0x200 0x40 void a.B.c(int, long)\n108 80 new\n"]),
            "kallsyms" => texts(&["ffffffff81000000 T _text\nffffffff81000100 t \
                                   schedule\nffffffffc0000000 t probe\t[wifi]\n"]),
            "logd" => log_packets(),
            "packages" => texts(&["com.a 10001 1 /data/user/0/com.a default 3003 0 1 1 @null\n"]),
            "proc" => texts(&[
                "1000-3000 r-xp 00001000 fe:01 9   /lib/a b.so (deleted)\n2000-6000 rwxp 00000000 \
                 00:00 0 \n",
                "7 (a) R 9 (b) S 1 7 7 0 -1 0 0 0 0 0 30 12 0 0 20 0 1 0 555 0 0\n",
                "some avg10=0.00 avg60=0.00 avg300=0.00 total=12\nfull avg10=0.00 total=0\n",
                "0-3,6\n",
            ]),
            "gauges" => texts(&[
                "cpu 9\ncpu0 1 0 1 8 0 0 0 0\n\0cpu 9\ncpu0 5 0 2 9 0 0 0 0\n",
                "MemTotal: 900 kB\nMemAvailable: 500 kB\nCached: 9 kB\nSwapTotal: 9 kB\nSwapFree: \
                 1 kB\n",
                "8 0 sda 1 0 8 0 1 0 8\n8 1 sda1 1 0 8 0 1 0 8\n\x008 0 sda 2 0 90 0 2 0 70\n",
                "some avg10=0.00 total=12\n\0some avg10=0.00 total=9000\n",
                "37 %\n",
            ]),
            "config" => {
                let shipped = std::fs::read(repository("init/profilerd.textproto")).unwrap();
                vec![released("config.textproto"), shipped]
            }
            "budgets" | "loan" | "processes" => vec![released(&format!("data/{parser}"))],
            "store" => vec![released("data/captures/2.perf.data")],
            "journal" => self.files(&["journal"]),
            "views" => {
                let captures =
                    self.seeds("perf_data").into_iter().filter(|it| it.starts_with(b"PERFILE2"));
                captures.map(of_unknown_builds).chain(self.files(&["today.summary"])).collect()
            }
            "perf_data" => [
                self.files(&["today.data", "today.summary"]),
                self.seeds("store"),
                vec![released("data/captures/3.perf.data")],
            ]
            .concat(),
            "r8" => texts(&["com.Main -> a:\n    1:2:void b.C.in():7:8 -> b\n    1:2:void \
                             run(int):9 -> b\n    int x -> c\n"]),
            "events" => {
                texts(&["cycles:u,{instructions,cs}:k,r1b", "dTLB-load-misses, task-clock"])
            }
            "verbs" => {
                let lines = String::from_utf8(released("command-lines")).unwrap();
                lines.lines().filter(|line| line.starts_with("profiler ")).map(Into::into).collect()
            }
            _ => panic!("give {parser} some seeds"),
        }
    }
}
