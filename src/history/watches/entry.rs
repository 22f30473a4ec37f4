//! One thing that is to be watched, and the searches for the processes that it stands for. A name
//! stands for a new one after each restart, and for several where an app runs under several Android users.

use super::watch::{Watch, WatchSetting, WatchState, WatchStatus};
use crate::model::{Error, ErrorKind, Nanos, ProcessId, MILLISECOND, SECOND};
use crate::process::{Namesake, ProcessName};
use crate::session::Requester;
use crate::sys::{clock, procfs};
use std::sync::Arc;

/// One name may stand for a process of each of this many Android users.
const MAX_WATCHED_USERS: usize = 3;
/// Looking for a process by name takes at most one part in this many of a core.
const SEARCH_SHARE: u64 = 1000;
const MIN_SEARCH_PAUSE: Nanos = 250 * MILLISECOND;
/// A process that has been missing for long is looked for this much less often than that.
const PATIENCE_SHARE: u64 = 16;
const SLOW_SEARCH_PAUSE: Nanos = 5 * SECOND;
/// Also between looks for the same app under another Android user.
const MAX_SEARCH_PAUSE: Nanos = 10 * SECOND;
/// For a watch that was shed, or cost too much.
const REST: Nanos = 30 * SECOND;

#[derive(Clone, Debug, PartialEq, Eq)]
pub enum Whom {
    Pid(u32),
    /// Whichever processes have the name, again after each restart.
    Name(String),
    /// The app in front, which takes no place on the list.
    Front(u32),
}

/// A watch that a call has made.
#[derive(Clone)]
pub struct CalledWatch {
    pub whom: Whom,
    /// For a pid.
    pub process: Option<ProcessId>,
    pub thread_names: Vec<String>,
    pub caller_uid: u32,
}

/// Who wants a watch.
#[derive(Clone, Default)]
pub struct Origin {
    pub call: Option<CalledWatch>,
    pub is_configured: bool,
}

/// A line of `status`.
pub struct WatchRow {
    pub whom: Whom,
    pub owner: Requester,
    pub status: WatchStatus,
    /// None while no process is being sampled.
    pub watch: Option<Arc<Watch>>,
}

pub(super) struct WatchEntry {
    pub id: u64,
    pub whom: Whom,
    pub origin: Origin,
    /// For a pid, which may come to name another.
    process: Option<ProcessId>,
    pub setting: WatchSetting,
    /// Oldest first.
    pub watches: Vec<Arc<Watch>>,
    /// What the last search came to, for when nothing is being sampled.
    idle_state: WatchState,
    /// None while a search is under way.
    pub next_search: Option<Nanos>,
    is_app: bool,
    /// When it was entered, or a search last found it covered.
    covered_at: Nanos,
    /// A process that has just taken the name, so that there is no need to look at all.
    arrival: Option<u32>,
    last_arrival: Nanos,
}

/// A search, which runs with no lock held.
pub(super) struct Search {
    pub id: u64,
    pub whom: Whom,
    process: Option<ProcessId>,
    pub setting: WatchSetting,
    covered: Vec<u32>,
    arrival: Option<u32>,
}

#[derive(Default)]
pub(super) struct SearchResult {
    pub watches: Vec<Arc<Watch>>,
    pub refusal: Option<Error>,
    is_app: bool,
    cost: Nanos,
}

impl WatchEntry {
    /// Its first search is yet to begin.
    pub fn new(id: u64, whom: Whom, origin: Origin, setting: WatchSetting) -> Self {
        let process = match whom {
            Whom::Pid(pid) | Whom::Front(pid) => process_with(pid),
            Whom::Name(_) => None,
        };
        Self {
            id,
            whom,
            origin,
            process,
            setting,
            watches: Vec::new(),
            idle_state: WatchState::Waiting,
            next_search: None,
            is_app: false,
            covered_at: clock::monotonic(),
            arrival: None,
            last_arrival: 0,
        }
    }

    pub fn pids(&self) -> Vec<u32> {
        self.watches.iter().filter_map(|watch| watch.status().pid).collect()
    }

    /// A pid whose process has exited takes no place.
    pub fn is_active(&self) -> bool {
        let has_exited = self.watches.iter().any(|it| it.status().state == WatchState::Exited);
        let is_gone = matches!(&self.idle_state, WatchState::Refused(it) if it.kind == ErrorKind::NoSuchTarget);
        matches!(self.whom, Whom::Name(_)) || !(has_exited || is_gone)
    }

    pub fn name(&self) -> Option<ProcessName> {
        let Whom::Name(name) = &self.whom else { return None };
        Some(ProcessName::new(name, None))
    }

    /// A name that many short programs have must not start a watch for each.
    pub fn hear_of(&mut self, pid: u32, now: Nanos) {
        let Some(due) = self.search_due().filter(|_| !self.pids().contains(&pid)) else { return };
        let soonest = now.max(self.last_arrival + MIN_SEARCH_PAUSE);
        self.next_search = Some(due.min(soonest));
        if soonest == now {
            self.arrival = Some(pid).filter(|_| self.pids().is_empty());
            self.last_arrival = now;
        }
    }

    pub fn search_due(&self) -> Option<Nanos> {
        let may_find_more = self.is_active() && (self.is_app || self.pids().is_empty());
        let statuses = self.watches.iter().map(|watch| watch.status());
        let refusals = statuses.filter(|status| matches!(status.state, WatchState::Refused(_)));
        let rested = refusals.map(|status| status.since + REST).max().unwrap_or(0);
        self.next_search.filter(|_| may_find_more).map(|due| due.max(rested))
    }

    /// Keeps what they came to.
    pub fn forget_finished(&mut self) {
        let (finished, rest): (Vec<_>, _) =
            std::mem::take(&mut self.watches).into_iter().partition(|it| it.is_over());
        self.watches = rest;
        for WatchStatus { state, since, .. } in finished.iter().map(|watch| watch.status()) {
            if matches!(state, WatchState::Refused(_)) {
                self.next_search = self.next_search.map(|due| due.max(since + REST));
                self.idle_state = state;
            } else if !matches!(self.whom, Whom::Name(_)) {
                self.idle_state = WatchState::Refused(exited());
            }
        }
    }

    pub fn begin_search(&mut self) -> Search {
        self.next_search = None;
        let exits = self.watches.iter().map(|watch| watch.status().since);
        self.covered_at = exits.fold(self.covered_at, Nanos::max);
        let Self { id, process, .. } = *self;
        let setting = self.setting.clone();
        Search {
            id,
            whom: self.whom.clone(),
            process,
            setting,
            covered: self.pids(),
            arrival: self.arrival.take(),
        }
    }

    pub fn end_search(&mut self, found: SearchResult) {
        self.watches.extend(found.watches);
        self.is_app = found.is_app;
        let is_covered = !self.pids().is_empty();
        let now = clock::monotonic();
        let patient = (now.saturating_sub(self.covered_at) / PATIENCE_SHARE).min(SLOW_SEARCH_PAUSE);
        let least = match (&found.refusal, is_covered) {
            (Some(_), _) => SLOW_SEARCH_PAUSE,
            (None, true) if self.is_app => MAX_SEARCH_PAUSE,
            (None, true) => MIN_SEARCH_PAUSE,
            (None, false) => patient.max(MIN_SEARCH_PAUSE),
        };
        let due = now + (found.cost * SEARCH_SHARE).clamp(least, MAX_SEARCH_PAUSE);
        // Slow searches share their wakeups.
        let step = if least >= SLOW_SEARCH_PAUSE { SLOW_SEARCH_PAUSE } else { 1 };
        self.next_search = Some(due.next_multiple_of(step));
        self.idle_state = match found.refusal {
            Some(error) => WatchState::Refused(error),
            None if is_covered => WatchState::Exited,
            None => WatchState::Waiting,
        };
    }

    pub fn rows(&self) -> Vec<WatchRow> {
        let row = |status, watch| WatchRow {
            whom: self.whom.clone(),
            owner: self.setting.owner,
            status,
            watch,
        };
        let mut rows: Vec<_> =
            self.watches.iter().map(|it| row(it.status(), Some(it.clone()))).collect();
        rows.retain(|row| row.status.pid.is_some());
        if rows.is_empty() && self.is_active() {
            let states = self.watches.iter().map(|watch| watch.status().state);
            let refusal = states.rev().find(|state| matches!(state, WatchState::Refused(_)));
            let state = refusal.unwrap_or(self.idle_state.clone());
            rows.push(row(WatchStatus { state, ..WatchStatus::default() }, None));
        }
        rows
    }
}

fn exited() -> Error {
    ErrorKind::NoSuchTarget.because("its process has exited; check the pid with ps")
}

impl Search {
    pub fn run(&self) -> SearchResult {
        let began = clock::thread_cpu_time();
        let mut found = SearchResult::default();
        let pids = match &self.whom {
            Whom::Pid(pid) | Whom::Front(pid) if process_with(*pid) == self.process => vec![*pid],
            Whom::Pid(_) | Whom::Front(_) => {
                return SearchResult { refusal: Some(exited()), ..found }
            }
            Whom::Name(name) => {
                let name = ProcessName::new(name, None);
                let arrival =
                    self.arrival.filter(|&pid| name.is_borne_by(pid)).and_then(Namesake::with_pid);
                let namesakes =
                    arrival.map_or_else(|| Namesake::all_called(&name), |it| Ok(vec![it]));
                found.refusal = namesakes.as_ref().err().cloned();
                found.is_app = namesakes.iter().flatten().any(|it| it.is_app());
                namesakes.iter().flatten().map(|it| it.pid).collect()
            }
        };
        found.cost = clock::thread_cpu_time() - began;
        let room = MAX_WATCHED_USERS.saturating_sub(self.covered.len());
        for pid in pids.into_iter().filter(|pid| !self.covered.contains(pid)).take(room) {
            let has_just_exited = |error: &Error| {
                error.kind == ErrorKind::NoSuchTarget && matches!(self.whom, Whom::Name(_))
            };
            match Watch::start(pid, self.setting.clone()) {
                Ok(watch) => found.watches.push(watch),
                Err(error) if has_just_exited(&error) => {}
                Err(error) => found.refusal = Some(error),
            }
        }
        found
    }
}

pub fn process_with(pid: u32) -> Option<ProcessId> {
    procfs::stat(pid).ok().map(|stat| stat.id)
}
