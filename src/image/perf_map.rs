//! `perf-PID.map`, in which a JIT lists its functions, one `START SIZE NAME` a line.

use super::elf::Symbol;
use crate::model::{Nanos, MB, SECOND};
use crate::platform::ON_ANDROID;
use crate::sys::{clock, procfs};
use std::collections::BTreeMap;
use std::fs::File;
use std::io::{BufRead, BufReader, Read};
use std::os::fd::AsRawFd;
use std::os::unix::fs::{MetadataExt, OpenOptionsExt};

const MAX_FILE_BYTES: u64 = 256 * MB;
const MAX_LINE_BYTES: u64 = 4096;
const MAX_ALL_NAME_BYTES: usize = 16 * MB as usize;

/// Where a process would write its list. Found while it lives, since some write only as they exit.
pub struct PerfMap {
    /// Its own root, and its pid as it knows it.
    root: Option<File>,
    own_pid: u32,
    uid: u32,
    /// An older list is that of an earlier process with the same pid.
    not_before_realtime: Nanos,
}

impl PerfMap {
    pub fn path(pid: u32) -> String {
        format!("{}/tmp/perf-{pid}.map", if ON_ANDROID { "/data/local" } else { "" })
    }

    pub fn of(pid: u32) -> Self {
        let status = std::fs::read(format!("/proc/{pid}/status")).unwrap_or_default();
        let own_pid = String::from_utf8_lossy(&status).lines().find_map(|line| {
            line.strip_prefix("NSpid:")?.split_whitespace().next_back()?.parse().ok()
        });
        let age = |stat: procfs::Stat| clock::boottime().saturating_sub(stat.id.started_boottime);
        let age = procfs::stat(pid).map_or(0, age) + 2 * SECOND;
        Self {
            root: File::open(format!("/proc/{pid}/root")).ok(),
            own_pid: own_pid.unwrap_or(pid),
            uid: procfs::uid(pid).unwrap_or(nix::unistd::geteuid().as_raw()),
            not_before_realtime: clock::realtime().saturating_sub(age),
        }
    }

    /// The functions, in address order, that hold any of `addresses`, which are sorted.
    pub fn symbols_at(&self, addresses: &[u64]) -> Vec<Symbol> {
        self.open().map_or(Vec::new(), |file| parse(file.take(MAX_FILE_BYTES), addresses))
    }

    /// Anyone can write to the folder, so only the process's own user and root are believed.
    fn open(&self) -> Option<File> {
        let root = self.root.as_ref().map(|root| format!("/proc/self/fd/{}", root.as_raw_fd()));
        let path = root.unwrap_or_default() + &Self::path(self.own_pid);
        let is_its = |file: std::fs::Metadata| {
            let is_fresh = file.mtime() >= (self.not_before_realtime / SECOND) as i64;
            file.is_file() && [0, self.uid].contains(&file.uid()) && is_fresh
        };
        std::fs::symlink_metadata(&path).is_ok_and(is_its).then_some(())?;
        let flags = libc::O_NOFOLLOW | libc::O_NONBLOCK;
        let file = File::options().read(true).custom_flags(flags).open(path).ok()?;
        file.metadata().is_ok_and(is_its).then_some(file)
    }
}

fn parse_line(line: &[u8]) -> Option<(u64, u64, &[u8])> {
    let mut fields = line.strip_suffix(b"\n")?.splitn(3, |&byte| byte == b' ');
    let mut hex = || {
        let digits = std::str::from_utf8(fields.next()?).ok()?;
        u64::from_str_radix(digits.trim_start_matches("0x"), 16).ok()
    };
    Some((hex()?, hex()?, fields.next()?))
}

/// The lines have no times, so where code was replaced, the later line names it throughout.
pub(super) fn parse(list: impl Read, addresses: &[u64]) -> Vec<Symbol> {
    let mut list = BufReader::new(list);
    let mut line = Vec::new();
    let mut sampled = Vec::new();
    let mut name_bytes = 0;
    while name_bytes < MAX_ALL_NAME_BYTES
        && (&mut list).take(MAX_LINE_BYTES).read_until(b'\n', &mut line).is_ok_and(|read| read > 0)
    {
        if let Some((address, length, name)) = parse_line(&line) {
            let next = addresses.get(addresses.partition_point(|&sampled| sampled < address));
            if next.is_some_and(|next| next - address < length) {
                name_bytes += name.len() + size_of::<Symbol>();
                sampled.push(Symbol { address, length, name: name.into() });
            }
        }
        line.clear();
    }
    let mut kept = BTreeMap::<u64, Symbol>::new();
    for symbol in sampled.into_iter().rev() {
        let end = |symbol: &Symbol| symbol.address.saturating_add(symbol.length);
        let before = kept.range(..end(&symbol)).next_back();
        if before.is_none_or(|(_, later)| end(later) <= symbol.address) {
            kept.insert(symbol.address, symbol);
        }
    }
    kept.into_values().collect()
}

#[cfg(test)]
#[test]
fn a_later_line_replaces_an_earlier_and_junk_is_skipped() {
    let list = b"100 20 old\nnonsense\n0x200 0x10 void a.B.c(int, long)\n300 8 unsampled\n\
                 108 40 new\nffffffffffffffff ffffffffffffffff last\n400 8 half a li";
    let names = parse(&list[..], &[0x110, 0x20f, 0x400]).into_iter().map(|symbol| symbol.name);
    assert_eq!(names.collect::<Vec<_>>(), [&b"new"[..], b"void a.B.c(int, long)"]);
}
