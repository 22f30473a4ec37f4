//! Chooses the processes that a name stands for.

use super::{Namesake, ProcessName, Target};
use crate::model::{Error, ErrorKind, Gate, IntSet, Result};
use crate::sys::procfs;

/// Each takes a descriptor. Their children take none.
pub const MAX_TARGETS: usize = 64;

pub struct Choice {
    /// The oldest with the very name comes first. There is at least one.
    pub targets: Vec<Target>,
    pub android_user: u32,
    /// Why this user's were taken, if others have some too.
    pub note: Option<String>,
}

impl Choice {
    /// Of one Android user: the one that is asked for, or is nearest the front. Those that the gate
    /// refuses are left out, unless it refuses all.
    pub fn of_name(name: &ProcessName, gate: Option<&Gate>) -> Result<Self> {
        let is_member = |&pid: &u32| {
            pid != std::process::id()
                && (name.is_borne_by(pid) || name.is_package_of(pid))
                && name.has_user_of(pid)
        };
        let pids = procfs::pids().unwrap_or_default().into_iter().filter(is_member);
        let mut members: Vec<_> = pids.filter_map(Namesake::with_pid).collect();
        let is_allowed = |it: &Namesake| gate.is_none_or(|gate| gate(it.pid) == Some(true));
        if members.iter().any(is_allowed) {
            members.retain(is_allowed);
        }
        let missing = || {
            ErrorKind::NoSuchTarget
                .because(format!("no process is named {name}; check the name with ps"))
        };
        let nearest = members.iter().min_by_key(|it| (procfs::oom_adjustment(it.pid), it.uid));
        let android_user = nearest.ok_or_else(missing)?.android_user();
        let users: IntSet<_> = members.iter().map(|it| it.android_user()).collect();
        let note = (users.len() > 1).then(|| {
            format!(
                "The app runs under {} Android users. This is user {android_user}, whose process was nearest \
                 the front; --user chooses another.",
                users.len()
            )
        });
        members.retain(|it| it.android_user() == android_user);
        let mut targets = Vec::new();
        for pid in few_enough(members.iter().map(|it| it.pid).collect(), name)? {
            match Target::with_pid(pid) {
                Err(error) if error.kind == ErrorKind::NoSuchTarget => {}
                target => targets.push(target?),
            }
        }
        targets.sort_by_cached_key(|it| {
            (!name.is_borne_by(it.id.pid), it.id.started_boottime, it.id.pid)
        });
        targets.first().ok_or_else(missing)?;
        Ok(Self { targets, android_user, note })
    }
}

/// A server's many workers come with their parent.
fn few_enough(mut pids: Vec<u32>, name: &ProcessName) -> Result<Vec<u32>> {
    let all: IntSet<_> = pids.iter().copied().collect();
    if all.len() > MAX_TARGETS {
        pids.retain(|&pid| procfs::stat(pid).is_ok_and(|it| !all.contains(&it.parent_pid)));
    }
    match pids.len() {
        ..=MAX_TARGETS => Ok(pids),
        count => Err(Error::invalid(format!(
            "{count} unrelated processes are named {name}, and the most is {MAX_TARGETS}; give their parent's pid, or use -a"
        ))),
    }
}
