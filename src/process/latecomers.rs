//! Finds the `:service` processes that a package starts while it is being sampled. They are zygote's
//! children, and not its own.

use super::ProcessName;
use crate::model::{Nanos, SECOND};
use std::collections::VecDeque;

/// A process's arguments change a moment after its thread's name.
const PATIENCE: Nanos = SECOND;
const MAX_RENAMED: usize = 16;

pub struct Latecomers {
    package: ProcessName,
    /// Each with the time of its renaming.
    renamed: VecDeque<(u32, Nanos)>,
}

impl Latecomers {
    pub fn of(package: ProcessName) -> Self {
        Self { package, renamed: VecDeque::new() }
    }

    /// Whether a process that has just renamed itself is one already.
    pub fn meet(&mut self, pid: u32, time: Nanos) -> bool {
        let is_one = self.includes(pid);
        self.renamed.truncate(MAX_RENAMED - 1);
        if !is_one {
            self.renamed.push_front((pid, time));
        }
        is_one
    }

    fn includes(&self, pid: u32) -> bool {
        self.package.is_package_of(pid) && self.package.has_user_of(pid)
    }

    /// Those that have become one since.
    pub fn take(&mut self, now: Nanos) -> Vec<u32> {
        let found: Vec<_> =
            self.renamed.iter().map(|&(pid, _)| pid).filter(|&pid| self.includes(pid)).collect();
        self.renamed.retain(|(pid, time)| now < time + PATIENCE && !found.contains(pid));
        found
    }
}
