//! The gauges that the kernel keeps in /proc. Reading them waits for no driver.

#[cfg(all(feature = "internals", feature = "host"))]
pub mod fuzz;

use super::gauges::{GaugeGroup, Gauges, Slot};
use super::series::Poll;
use crate::model::{Nanos, MB, SECOND};
use std::collections::BTreeMap;
use std::fs::File;
use std::os::unix::fs::FileExt;

pub const MAX_CPUS: u32 = 128;
const MAX_FILE_BYTES: usize = 64 << 10;
const SECTOR_BYTES: f64 = 512.0;

enum GaugeReading {
    Level(f64),
    /// Two counts that only grow. The gauge is the one's growth over the other's.
    Ratio(f64, f64),
}

type GaugeParser = fn(&str, Nanos, &mut dyn FnMut(&str, GaugeReading));

/// Each file, what its gauges' names start with, and whether one read gives all that is wanted.
const FILES: [(&str, &str, GaugeGroup, GaugeParser, bool); 6] = [
    ("/proc/stat", "", GaugeGroup::CpuLoad, loads, true),
    ("/proc/meminfo", "", GaugeGroup::Memory, memory, true),
    ("/proc/diskstats", "", GaugeGroup::Disk, disks, false),
    ("/proc/pressure/cpu", "cpu ", GaugeGroup::Pressure, cpu_stalls, true),
    ("/proc/pressure/memory", "memory ", GaugeGroup::Pressure, stalls, true),
    ("/proc/pressure/io", "io ", GaugeGroup::Pressure, stalls, true),
];

#[derive(Default)]
pub struct KernelGauges {
    pub polled: Nanos,
    sources: [GaugeSource; FILES.len()],
    buffer: Vec<u8>,
}

#[derive(Default)]
struct GaugeSource {
    file: Option<File>,
    gauges: BTreeMap<String, KnownGauges>,
}

struct KnownGauges {
    slot: Option<Slot>,
    /// A ratio's counts, and the time of the poll that read them.
    last: (f64, f64, Nanos),
}

impl KernelGauges {
    pub fn read(&mut self, gauges: &Gauges, poll: &mut Poll) {
        let before = std::mem::replace(&mut self.polled, poll.time);
        let now = poll.time;
        self.buffer.resize(MAX_FILE_BYTES, 0);
        for (source, (path, prefix, group, parse, is_whole)) in self.sources.iter_mut().zip(FILES) {
            source.file = source.file.take().or_else(|| File::open(path).ok());
            let Some(file) = &source.file else { continue };
            let mut length = 0;
            while let Ok(more @ 1..) = file.read_at(&mut self.buffer[length..], length as u64) {
                length += more;
                if is_whole {
                    break;
                }
            }
            let text = std::str::from_utf8(&self.buffer[..length]).unwrap_or_default();
            parse(text, now, &mut |key, reading| {
                if !source.gauges.contains_key(key) {
                    let suffix = if group == GaugeGroup::CpuLoad { " load" } else { "" };
                    let slot = gauges.slot(group, &format!("{prefix}{key}{suffix}"));
                    source
                        .gauges
                        .insert(key.into(), KnownGauges { slot, last: (0.0, 0.0, Nanos::MAX) });
                }
                if let Some(known) = source.gauges.get_mut(key) {
                    let value = known.value(reading, before, now);
                    known.slot.into_iter().for_each(|slot| poll.set(slot, value as f32));
                }
            });
        }
    }

    /// Frees what only polling needs.
    pub fn rest(&mut self) {
        *self = Self::default();
    }
}

impl KnownGauges {
    fn value(&mut self, reading: GaugeReading, before: Nanos, now: Nanos) -> f64 {
        let (part, whole) = match reading {
            GaugeReading::Level(value) => return value,
            GaugeReading::Ratio(part, whole) => (part, whole),
        };
        let last = std::mem::replace(&mut self.last, (part, whole, now));
        let is_share = self.slot.is_some_and(|slot| slot.group != GaugeGroup::Disk);
        match last.2 == before && whole > last.1 {
            // The counts are not read at one instant, and some can step back.
            true => ((part - last.0) / (whole - last.1))
                .clamp(0.0, if is_share { 100.0 } else { f64::MAX }),
            false => f64::NAN,
        }
    }
}

fn number(word: &str) -> f64 {
    word.parse::<u64>().unwrap_or(0) as f64
}

/// A CPU that is offline has no line.
fn loads(stat: &str, _: Nanos, found: &mut dyn FnMut(&str, GaugeReading)) {
    for line in stat.lines().skip(1).take(MAX_CPUS as usize) {
        let mut words = line.split_ascii_whitespace();
        let Some(cpu) = words.next().filter(|name| name.starts_with("cpu")) else { break };
        // The columns after these, for guests, are counted twice.
        let ticks: [f64; 8] = std::array::from_fn(|_| words.next().map_or(0.0, number));
        let all = ticks.iter().sum::<f64>();
        let idle_or_waiting = ticks[3] + ticks[4];
        found(cpu, GaugeReading::Ratio(100.0 * (all - idle_or_waiting), all));
    }
}

fn memory(meminfo: &str, _: Nanos, found: &mut dyn FnMut(&str, GaugeReading)) {
    let megabytes = |key| {
        let rest = meminfo.lines().find_map(|line| line.strip_prefix(key))?;
        Some(number(rest.split_ascii_whitespace().next()?) / 1024.0)
    };
    let less = |all: Option<f64>, free| Some(all.filter(|&all| all > 0.0)? - megabytes(free)?);
    for (name, value) in [
        ("memory used", less(megabytes("MemTotal:"), "MemAvailable:")),
        ("memory available", megabytes("MemAvailable:")),
        ("memory cached", megabytes("Cached:")),
        ("swap used", less(megabytes("SwapTotal:"), "SwapFree:")),
    ] {
        value.into_iter().for_each(|value| found(name, GaugeReading::Level(value)));
    }
}

/// Whole, real disks only, or one transfer would count again in each layer above its disk.
fn disks(diskstats: &str, now: Nanos, found: &mut dyn FnMut(&str, GaugeReading)) {
    const LAYERS: [&str; 5] = ["loop", "ram", "zram", "dm-", "md"];
    let mut disk = None;
    let mut read = 0.0;
    let mut written = 0.0;
    for line in diskstats.lines() {
        let mut words = line.split_ascii_whitespace().skip(2);
        let Some(name) = words.next() else { continue };
        if !LAYERS.iter().any(|layer| name.starts_with(layer))
            && !disk.is_some_and(|disk| is_partition(name, disk))
        {
            disk = Some(name);
            read += words.nth(2).map_or(0.0, number);
            written += words.nth(3).map_or(0.0, number);
        }
    }
    for (name, sectors) in disk.iter().flat_map(|_| [("disk read", read), ("disk write", written)])
    {
        found(
            name,
            GaugeReading::Ratio(sectors * SECTOR_BYTES / MB as f64, now as f64 / SECOND as f64),
        );
    }
}

fn is_partition(name: &str, disk: &str) -> bool {
    let separator = if disk.ends_with(|c: char| c.is_ascii_digit()) { "p" } else { "" };
    let rest = name.strip_prefix(disk).and_then(|rest| rest.strip_prefix(separator));
    rest.is_some_and(|rest| rest.parse::<u32>().is_ok())
}

/// Totals are in microseconds.
fn stalls(pressure: &str, now: Nanos, found: &mut dyn FnMut(&str, GaugeReading)) {
    for (line, total) in pressure.lines().filter_map(|line| line.rsplit_once(" total=")) {
        let name = if line.starts_with("some") { "some stalled" } else { "all stalled" };
        found(name, GaugeReading::Ratio(100.0 * number(total), now as f64 / 1000.0));
    }
}

/// For the whole system, the kernel leaves the CPU's second line at zero.
fn cpu_stalls(pressure: &str, now: Nanos, found: &mut dyn FnMut(&str, GaugeReading)) {
    stalls(pressure.lines().next().unwrap_or_default(), now, found);
}

#[cfg(test)]
mod tests {
    use super::*;

    /// What the gauges read when a file changes from one text to the other in a second.
    fn change(parse: GaugeParser, group: GaugeGroup, texts: [&str; 2]) -> Vec<(String, f64)> {
        let mut known = BTreeMap::new();
        let mut values = Vec::new();
        for (text, now) in texts.into_iter().zip([SECOND, 2 * SECOND]) {
            values.clear();
            parse(text, now, &mut |key, reading| {
                let new = KnownGauges { slot: Some(Slot { index: 0, group }), last: (0.0, 0.0, 1) };
                let known = known.entry(key.to_owned()).or_insert(new);
                values.push((key.to_owned(), known.value(reading, now - SECOND, now)));
            });
        }
        values
    }

    #[test]
    fn loads_leave_out_waiting_and_a_cpu_that_was_offline() {
        let before = "cpu  9 9\ncpu0 10 0 10 100 5 0 0 0 7 0\nintr 5\n";
        let after = "cpu  9 9\ncpu0 30 0 15 165 15 0 0 0 27 0\ncpu2 1 1 1 1 1 1 1 1 0 0\nintr 5\n";
        let loads = change(loads, GaugeGroup::CpuLoad, [before, after]);
        assert_eq!((loads.len(), &loads[0]), (2, &("cpu0".into(), 25.0)));
        assert!(loads[1].1.is_nan());
    }

    #[test]
    fn each_transfer_counts_once() {
        let names =
            ["loop0", "sda", "sda1", "sdaa", "nvme0n1", "nvme0n1p2", "nvme0n10", "dm-3", "zram0"];
        let text = |read: u32, written: u32| {
            names.map(|name| format!(" 8 0 {name} 1 1 {read} 1 1 1 {written} 1 0 1 1\n")).concat()
        };
        let rates = change(disks, GaugeGroup::Disk, [&text(5, 5), &text(5 + 2048, 5 + 204_800)]);
        assert_eq!(rates, [("disk read".into(), 4.0), ("disk write".into(), 400.0)]);
    }

    #[test]
    fn stalls_are_shares_of_the_time() {
        let text = |some, full| {
            format!("some avg10=1.00 total={some}\nfull avg10=0.00 avg60=0.00 total={full}\n")
        };
        let shares = change(stalls, GaugeGroup::Pressure, [&text(5, 5), &text(250_005, 5)]);
        assert_eq!(shares, [("some stalled".into(), 25.0), ("all stalled".into(), 0.0)]);
    }
}
