//! Callers' markers: who may see them, and which make way.

use crate::model::{Gate, Nanos};
use crate::sys::procfs;
use std::collections::{BTreeMap, VecDeque};

const MAX_MARKS: usize = 1024;

#[derive(Clone, Debug, Default)]
pub struct Mark {
    pub name: String,
    pub began: Nanos,
    pub lasted: Nanos,
    pub pid: Option<u32>,
    pub tid: Option<u32>,
    pub uid: u32,
    /// From root, the system or shell, whose markers are about the whole device.
    pub is_platforms: bool,
}

/// Whose capture it is, and of what.
pub struct Audience {
    pub uid: u32,
    pub restricted: bool,
    /// The owner of the process that is profiled; None for the whole system.
    pub subject_uid: Option<u32>,
    /// Says which processes may be profiled, where not all may.
    pub gate: Option<Gate>,
}

impl Audience {
    /// Another uid's marker goes only where its samples could, and to a restricted caller only
    /// in a session on that very uid.
    pub fn may_see(&self, mark: &Mark) -> bool {
        let consents = |gate: &Gate| {
            // In history, the pid may have passed to another process.
            let pid = mark.pid.filter(|&pid| procfs::uid(pid).is_ok_and(|uid| uid == mark.uid));
            pid.and_then(|pid| gate(pid)) == Some(true)
        };
        match mark.is_platforms {
            _ if mark.uid == self.uid => true,
            true => !self.restricted,
            false => {
                self.subject_uid.map_or(!self.restricted, |uid| uid == mark.uid)
                    && self.gate.as_ref().is_none_or(consents)
            }
        }
    }
}

#[derive(Default)]
pub struct Marks {
    /// In order of arrival. Each has the number of its uid's that were dropped just before it.
    by_uid: BTreeMap<u32, VecDeque<(Mark, u64)>>,
    /// Those that ended longer ago are forgotten.
    length: Option<Nanos>,
}

impl Marks {
    pub fn of_last(length: Nanos) -> Self {
        Self { length: Some(length), ..Self::default() }
    }

    /// When there is no room, the oldest of the uid that has most makes way.
    pub fn push(&mut self, mark: Mark, now: Nanos) {
        self.by_uid.entry(mark.uid).or_default().push_back((mark, 0));
        let oldest = self.length.map_or(0, |length| now.saturating_sub(length));
        self.by_uid.retain(|_, marks| {
            while marks.front().is_some_and(|(mark, _)| mark.began + mark.lasted < oldest) {
                marks.pop_front();
            }
            !marks.is_empty()
        });
        if self.by_uid.values().map(VecDeque::len).sum::<usize>() > MAX_MARKS {
            if let Some(marks) = self.by_uid.values_mut().max_by_key(|marks| marks.len()) {
                let dropped = marks.pop_front().map_or(0, |(_, before)| before + 1);
                marks.front_mut().into_iter().for_each(|(_, before)| *before += dropped);
            }
        }
    }

    pub fn only_for(&self, audience: &Audience) -> Self {
        let mut by_uid = self.by_uid.clone();
        let mut verdicts = BTreeMap::new();
        for marks in by_uid.values_mut() {
            marks.retain(|(mark, _)| {
                *verdicts.entry((mark.uid, mark.pid)).or_insert_with(|| audience.may_see(mark))
            });
        }
        Self { by_uid, length: None }
    }

    /// Those that end at `from` or later, by time, and how many were dropped.
    pub fn since(&self, from: Nanos) -> (Vec<Mark>, u64) {
        let kept = self.by_uid.values().flatten().filter(|(it, _)| it.began + it.lasted >= from);
        let mut marks: Vec<_> = kept.clone().map(|(mark, _)| mark.clone()).collect();
        marks.sort_by_key(|mark| mark.began);
        (marks, kept.map(|(_, dropped)| dropped).sum())
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_flood_drops_only_its_own_and_is_counted_only_for_those_who_may_see_it() {
        let mut marks = Marks::of_last(1_000_000);
        let mark = |uid, began| Mark { uid, began, ..Mark::default() };
        marks.push(mark(1, 5), 5);
        (10..5010).for_each(|time| marks.push(mark(2, time), time));
        let (kept, dropped) = marks.since(0);
        assert_eq!((kept.len(), kept[0].uid, kept.len() as u64 + dropped), (MAX_MARKS, 1, 5001));

        let first = Audience { uid: 1, restricted: true, subject_uid: Some(1), gate: None };
        let (kept, dropped) = marks.only_for(&first).since(0);
        assert_eq!((kept.len(), dropped), (1, 0));

        marks.push(mark(2, 2_000_000), 2_000_000);
        let (kept, dropped) = marks.since(0);
        assert_eq!((kept.len(), dropped), (1, 0));
    }
}
