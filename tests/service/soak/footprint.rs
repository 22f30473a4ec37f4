//! What a daemon at rest holds.

use crate::support::{Daemon, PATIENCE};
use std::fs;
use std::os::unix::fs::MetadataExt;
use std::path::Path;
use std::time::{Duration, Instant};

/// The allocator's slack, and the table of whatever else runs on the machine.
const MEMORY_NOISE_KB: u64 = 1536;
/// The budgets and the process table, which have bounds of their own.
const STATE_KB: u64 = 1024;
const QUIET: Duration = Duration::from_millis(200);

#[derive(Clone, Copy, Default, PartialEq)]
pub struct Footprint {
    /// Not the program's own pages, which come in as rare paths first run.
    memory_kb: u64,
    descriptors: usize,
    threads: usize,
    rings: usize,
    /// In the captures' folder, beside those that are listed.
    stray_files: usize,
    captures_kb: u64,
    /// All the rest of the data directory's blocks, with those set aside past a file's end.
    other_kb: u64,
}

fn disk_kb(path: &Path) -> u64 {
    let inside = fs::read_dir(path).into_iter().flatten().flatten();
    path.metadata().map_or(0, |it| it.blocks() / 2)
        + inside.map(|entry| disk_kb(&entry.path())).sum::<u64>()
}

impl Footprint {
    fn of(daemon: &Daemon) -> Self {
        let listed = daemon.client().service.listCaptures().unwrap();
        let captures_kb = listed.iter().map(|it| (it.sizeBytes as u64).div_ceil(4096) * 4).sum();
        // For that connection to be closed.
        std::thread::sleep(QUIET);
        let process = Path::new("/proc").join(daemon.process.pid().to_string());
        let text = |name| fs::read_to_string(process.join(name)).unwrap();
        let entries = |path| fs::read_dir(path).unwrap().count();
        // The daemon may have a disk of its own mounted there.
        let data =
            process.join("root").join(daemon.scratch.path("data").strip_prefix("/").unwrap());
        let status = text("status");
        let memory = status.split_once("RssAnon:").unwrap().1.split_whitespace().next();
        Self {
            memory_kb: memory.unwrap().parse().unwrap(),
            descriptors: entries(process.join("fd")),
            threads: entries(process.join("task")),
            rings: text("maps").matches("[perf_event]").count(),
            stray_files: entries(data.join("captures")).saturating_sub(listed.len()),
            captures_kb,
            other_kb: disk_kb(&data).saturating_sub(captures_kb),
        }
    }

    fn is_within(&self, first: &Self) -> bool {
        self.memory_kb <= first.memory_kb + MEMORY_NOISE_KB
            && self.descriptors <= first.descriptors
            && self.threads <= first.threads
            && self.rings <= first.rings
            && self.stray_files == 0
            && self.other_kb <= STATE_KB
    }

    /// Once it has stopped changing, and is no more than the `first`. Events close in the background.
    pub fn settled(daemon: &Daemon, first: Option<&Self>) -> Self {
        let began = Instant::now();
        let mut last = Self::of(daemon);
        loop {
            let now = Self::of(daemon);
            let is_still = (now.descriptors, now.threads) == (last.descriptors, last.threads);
            let first = first.unwrap_or(&now);
            if is_still && now.is_within(first) {
                return now;
            }
            assert!(began.elapsed() < PATIENCE, "it held {first}, and now holds {now}");
            last = now;
        }
    }
}

impl std::fmt::Display for Footprint {
    fn fmt(&self, f: &mut std::fmt::Formatter<'_>) -> std::fmt::Result {
        let Self { memory_kb, descriptors, threads, rings, stray_files, captures_kb, other_kb } =
            self;
        write!(f, "{memory_kb} KB of memory, {descriptors} descriptors, {threads} threads, ")?;
        write!(f, "{rings} rings, {captures_kb} + {other_kb} KB on disk, {stray_files} stray files")
    }
}

#[test]
fn growth_of_any_kind_is_seen() {
    let first = Footprint::default();
    let grown = [
        Footprint { memory_kb: MEMORY_NOISE_KB + 1, ..first },
        Footprint { descriptors: 1, ..first },
        Footprint { threads: 1, ..first },
        Footprint { rings: 1, ..first },
        Footprint { stray_files: 1, ..first },
        Footprint { other_kb: STATE_KB + 1, ..first },
    ];
    assert!(first.is_within(&first) && !grown.iter().any(|it| it.is_within(&first)));
}
