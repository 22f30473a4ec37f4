//! Finds a process's `perf-PID.map`, and keeps hold of it past the end of its container.

use crate::image::{perf_map, Symbol};
use crate::model::{Nanos, SECOND};
use crate::platform::ON_ANDROID;
use crate::sys::{clock, procfs};
use std::fs::File;
use std::os::fd::AsRawFd;
use std::os::unix::fs::{MetadataExt, OpenOptionsExt};

const FOLDER: &str = if ON_ANDROID { "/data/local/tmp" } else { "/tmp" };

/// Where a process would write its list. Found while it lives, since some write only as they exit.
pub struct PerfMap {
    /// Its own, which stays open when its mounts have gone.
    folder: Option<File>,
    /// The list as it was first found, which stays open when its folder has been emptied.
    first_found: Option<File>,
    /// Its pid as it knows it.
    own_pid: u32,
    uid: u32,
    /// An older list is that of an earlier process with the same pid.
    not_before_realtime: Nanos,
}

impl PerfMap {
    pub fn path(pid: u32) -> String {
        format!("{FOLDER}/perf-{pid}.map")
    }

    pub fn of(pid: u32) -> Self {
        let status = std::fs::read(format!("/proc/{pid}/status")).unwrap_or_default();
        let own_pid = String::from_utf8_lossy(&status).lines().find_map(|line| {
            line.strip_prefix("NSpid:")?.split_whitespace().next_back()?.parse().ok()
        });
        let age = |stat: procfs::Stat| clock::boottime().saturating_sub(stat.id.started_boottime);
        let age = procfs::stat(pid).map_or(0, age) + 2 * SECOND;
        let mut as_folder = File::options();
        as_folder.read(true).custom_flags(libc::O_DIRECTORY);
        let map = Self {
            folder: as_folder.open(format!("/proc/{pid}/root{FOLDER}")).ok(),
            first_found: None,
            own_pid: own_pid.unwrap_or(pid),
            uid: procfs::uid(pid).unwrap_or(nix::unistd::geteuid().as_raw()),
            not_before_realtime: clock::realtime().saturating_sub(age),
        };
        Self { first_found: map.open(), ..map }
    }

    /// The functions, in address order, that hold any of `addresses`, which are sorted.
    pub fn symbols_at(&self, addresses: &[u64]) -> Vec<Symbol> {
        let newest = self.open();
        let Some(file) = newest.as_ref().or(self.first_found.as_ref()) else { return Vec::new() };
        perf_map::listed_at(crate::sys::files::FileRange::whole(file), addresses)
    }

    /// Anyone can write to the folder, so only the process's own user and root are believed.
    fn open(&self) -> Option<File> {
        let path = match &self.folder {
            Some(it) => format!("/proc/self/fd/{}/perf-{}.map", it.as_raw_fd(), self.own_pid),
            None => Self::path(self.own_pid),
        };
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
