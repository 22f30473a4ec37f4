//! Waits for the next process of a name. A child of zygote gets its name only after its first
//! milliseconds, so every process that has been forked and has run no other program is a candidate for a while.

use super::ProcessName;
use crate::model::{Gate, IntMap, IntSet, Nanos, Tick, SECOND};
use crate::perf::{Change, ChangeKind};
use crate::sys::procfs::{self, COMM_BYTES};

const CANDIDACY: Nanos = 5 * SECOND;
/// Of those of which nothing suggests that they are the one.
const MAX_UNLIKELY: usize = 256;
const MAX_CANDIDATES: usize = 4096;

#[derive(Clone, Copy, PartialEq, Eq, PartialOrd, Ord)]
enum Likeness {
    None,
    /// The kernel knows it by as much of the name as it keeps.
    Partial,
    Whole,
}

#[derive(Clone, Copy)]
struct Candidate {
    since: Nanos,
    /// Its own pid, or that of the likely candidate that it descends from.
    root: u32,
    likeness: Likeness,
    look_due: Nanos,
}

pub struct Launch {
    name: ProcessName,
    /// Those that had the name before, and whose children have it from them.
    forerunners: IntSet<u32>,
    candidates: IntMap<u32, Candidate>,
}

pub struct Launched {
    pub pid: u32,
    /// Of its first instruction, or where it ran before the wait began, of its renaming.
    pub since: Nanos,
    pub(super) family: IntSet<u32>,
    strangers: IntSet<u32>,
    found_at: Nanos,
}

impl Launched {
    /// For a sample that was let in while its process was only a candidate.
    pub fn owns(&self, tick: Tick) -> bool {
        match tick.time > self.found_at {
            true => !self.strangers.contains(&tick.pid),
            false => tick.time >= self.since && self.family.contains(&tick.pid),
        }
    }
}

impl Launch {
    pub fn new(name: ProcessName) -> Self {
        Self {
            forerunners: name.bearers().into_iter().collect(),
            name,
            candidates: IntMap::default(),
        }
    }

    pub fn has_candidate(&self, pid: u32) -> bool {
        self.candidates.contains_key(&pid)
    }

    fn likeness(&self, comm: &[u8]) -> Likeness {
        match self.name.cuts().contains(&comm) {
            true if self.name.as_bytes().len() <= COMM_BYTES => Likeness::Whole,
            true => Likeness::Partial,
            false => Likeness::None,
        }
    }

    pub fn hear(&mut self, change: &Change) {
        let Change { time, pid, tid, .. } = *change;
        let new = Candidate { since: time, root: pid, likeness: Likeness::None, look_due: time };
        let is_likely = |it: &Candidate| {
            self.candidates.get(&it.root).is_some_and(|root| root.likeness > Likeness::None)
        };
        let known = self.candidates.get(&pid).copied();
        let next = match &change.kind {
            ChangeKind::Fork { parent_pid, .. } if *parent_pid != pid => {
                match self.candidates.get(parent_pid).filter(|it| is_likely(it)) {
                    Some(parent) => Some(Candidate { root: parent.root, ..new }),
                    None if self.forerunners.contains(parent_pid) => None,
                    None => Some(new).filter(|_| self.candidates.len() < MAX_UNLIKELY),
                }
            }
            ChangeKind::Exec(_) if known.as_ref().is_some_and(is_likely) => return,
            ChangeKind::Exec(comm) => Some(Candidate { likeness: self.likeness(comm), ..new })
                .filter(|it| it.likeness > Likeness::None),
            ChangeKind::Rename(comm) if tid == pid && !self.forerunners.contains(&pid) => {
                match self.likeness(comm) {
                    Likeness::None => return,
                    likeness => Some(Candidate { likeness, ..known.unwrap_or(new) }),
                }
            }
            ChangeKind::Exit if tid == pid && !known.as_ref().is_some_and(is_likely) => None,
            _ => return,
        };
        self.candidates.remove(&pid);
        if self.candidates.len() < MAX_CANDIDATES {
            self.candidates.extend(next.map(|candidate| (pid, candidate)));
        }
    }

    /// All changes until `now` have been heard.
    pub fn find(&mut self, now: Nanos, gate: Option<&Gate>) -> Option<Launched> {
        self.candidates.retain(|_, it| now < it.since + CANDIDACY);
        let mut found: Option<Candidate> = None;
        for (&pid, candidate) in self.candidates.iter_mut().filter(|(&pid, it)| it.root == pid) {
            if candidate.likeness == Likeness::None && now < candidate.look_due {
                continue;
            }
            // A change of the arguments alone leaves no record. It is looked for ever less often.
            candidate.look_due = now + now.saturating_sub(candidate.since);
            let is_gone = || procfs::command_name(pid).unwrap_or_default().is_empty();
            let has_name = match candidate.likeness {
                Likeness::Whole => true,
                Likeness::Partial => self.name.is_borne_by(pid) || is_gone(),
                Likeness::None => self.name.is_borne_by(pid),
            };
            let is_allowed =
                || self.name.has_user_of(pid) && gate.is_none_or(|gate| gate(pid) == Some(true));
            if has_name && is_allowed() && found.is_none_or(|other| candidate.since < other.since) {
                found = Some(*candidate);
            }
        }
        let Candidate { root, since, .. } = found?;
        let (family, strangers) =
            self.candidates.keys().partition(|pid| self.candidates[*pid].root == root);
        Some(Launched { pid: root, since, family, strangers, found_at: now })
    }
}

#[cfg(test)]
#[test]
fn only_the_named_process_and_its_children_are_kept_and_only_from_its_exec() {
    // No such pids exist.
    let [shell, stranger, wanted, child, worker] = [0, 1, 2, 3, 4].map(|it| (1 << 30) + it);
    let mut launch = Launch::new(ProcessName::new("/bin/no-such-app", None));
    let fork = |parent_pid| ChangeKind::Fork { parent_pid, parent_tid: parent_pid };
    let exec = |name: &str| ChangeKind::Exec(name.as_bytes().into());
    let changes = [
        (stranger, fork(shell)),
        (stranger, exec("no-such-app2")),
        (worker, fork(shell)),
        (wanted, fork(shell)),
        (wanted, exec("no-such-app")),
        (child, fork(wanted)),
        (child, exec("cc")),
        (wanted, exec("java")),
    ];
    for (time, (pid, kind)) in (1..).zip(changes) {
        assert_eq!(launch.find(time, None).is_some(), time > 5, "{time}");
        launch.hear(&Change { time, pid, tid: pid, kind });
    }
    let launched = launch.find(10, None).unwrap();
    let ticks = [
        (wanted, 4),
        (wanted, 5),
        (child, 9),
        (stranger, 9),
        (worker, 9),
        (worker, 11),
        (wanted, 11),
    ];
    let owned = ticks.map(|(pid, time)| launched.owns(Tick { pid, time, ..Tick::default() }));
    assert_eq!(owned, [false, true, true, false, false, false, true]);
}
