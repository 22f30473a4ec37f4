//! Which processes a session is to cover, beside the children that they start.

use super::ProcessName;
use crate::model::{IntMap, IntSet, ProcessId};
use crate::sys::procfs;

#[derive(Clone, Default)]
pub struct Aim {
    /// Empty for the whole system, and while one is awaited.
    pub processes: Vec<ProcessId>,
    /// Also the children that they already have, and theirs.
    pub takes_children: bool,
    /// The first is a launcher, whose own program does not count.
    pub from_exec: bool,
    /// Its `:service` processes join as they start.
    pub package: Option<ProcessName>,
    /// The next process to get this name is the target.
    pub awaited: Option<ProcessName>,
}

impl Aim {
    pub fn at(process: ProcessId) -> Self {
        Self { processes: vec![process], ..Self::default() }
    }

    pub fn first(&self) -> Option<ProcessId> {
        self.processes.first().copied()
    }

    /// Those that it covers now. For their children it reads every process's parent.
    pub fn running(&self) -> Vec<ProcessId> {
        let mut all = self.processes.clone();
        if !self.takes_children || all.is_empty() {
            return all;
        }
        let mut children = IntMap::<u32, Vec<ProcessId>>::default();
        // A shell that runs the profiler has it as a child.
        let others =
            procfs::pids().unwrap_or_default().into_iter().filter(|&pid| pid != std::process::id());
        for stat in others.filter_map(|pid| procfs::stat(pid).ok()) {
            children.entry(stat.parent_pid).or_default().push(stat.id);
        }
        let mut seen: IntSet<_> = all.iter().map(|it| it.pid).collect();
        let mut next = 0;
        while let Some(parent) = all.get(next) {
            let own = children.remove(&parent.pid).into_iter().flatten();
            all.extend(own.filter(|child| seen.insert(child.pid)));
            next += 1;
        }
        all
    }
}
