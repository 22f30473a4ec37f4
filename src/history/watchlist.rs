//! What is to be watched, and the watches that cover it now. A name stands for a new process after
//! each restart, and for several where an app runs under several Android users.

use super::watch::{Watch, WatchSetting, WatchState, WatchStatus};
use crate::config::HistoryConfig;
use crate::model::{lock, Error, ErrorKind, Nanos, Result, MILLISECOND, SECOND};
use crate::process::Namesake;
use crate::session::{Requester, MAX_WATCHED_USERS};
use crate::sys::clock;
use crate::sys::wait::{self, Bell};
use std::os::fd::AsFd;
use std::sync::{Arc, Mutex};

/// Looking for a process by name takes at most one part in this many of a core.
const SEARCH_SHARE: u64 = 1000;
const MIN_SEARCH_PAUSE: Nanos = 250 * MILLISECOND;
/// After a refusal, and between looks for the same app under another Android user.
const SLOW_SEARCH_PAUSE: Nanos = 5 * SECOND;
/// One search during a busy boot can cost many times the usual.
const MAX_SEARCH_PAUSE: Nanos = 10 * SECOND;
/// Watches that stay only for the history of a process that has exited.
const MAX_EXITED: usize = HistoryConfig::MAX_WATCHES;

#[derive(Clone, Debug, PartialEq, Eq)]
pub enum Whom {
    Pid(u32),
    /// Whichever processes have the name, again after each restart.
    Name(String),
    /// The app in front, which takes no place on the list.
    Front(u32),
}

/// A line of `status`.
pub struct WatchRow {
    pub whom: Whom,
    pub owner: Requester,
    pub status: WatchStatus,
    /// None while no process is being sampled.
    pub watch: Option<Arc<Watch>>,
}

struct WatchEntry {
    id: u64,
    whom: Whom,
    setting: WatchSetting,
    /// Oldest first.
    watches: Vec<Arc<Watch>>,
    /// What the last search came to, for when nothing is being sampled.
    idle_state: WatchState,
    /// None while a search is under way.
    next_search: Option<Nanos>,
    is_app: bool,
}

/// A search, which runs with no lock held.
struct Search {
    id: u64,
    whom: Whom,
    setting: WatchSetting,
    covered: Vec<u32>,
}

#[derive(Default)]
struct SearchResult {
    watches: Vec<Arc<Watch>>,
    refusal: Option<Error>,
    is_app: bool,
    cost: Nanos,
}

#[derive(Default)]
struct Entries {
    list: Vec<WatchEntry>,
    last_id: u64,
    has_finder: bool,
}

pub struct Watchlist {
    entries: Mutex<Entries>,
    /// Tells the finder that a name needs a process.
    bell: Arc<Bell>,
}

impl WatchEntry {
    fn pids(&self) -> Vec<u32> {
        self.watches.iter().filter_map(|watch| watch.status().pid).collect()
    }

    /// A pid whose process has exited takes no place.
    fn is_active(&self) -> bool {
        matches!(self.whom, Whom::Name(_)) || self.next_search.is_none() || !self.pids().is_empty()
    }

    fn search_due(&self) -> Option<Nanos> {
        let may_find_more = self.is_app || self.pids().is_empty();
        self.next_search.filter(|_| matches!(self.whom, Whom::Name(_)) && may_find_more)
    }

    fn begin_search(&mut self) -> Search {
        self.next_search = None;
        let setting = self.setting.clone();
        Search { id: self.id, whom: self.whom.clone(), setting, covered: self.pids() }
    }

    fn end_search(&mut self, found: SearchResult) {
        self.watches.extend(found.watches);
        self.is_app = found.is_app;
        let is_covered = !self.pids().is_empty();
        let is_slow = found.refusal.is_some() || (self.is_app && is_covered);
        let least = if is_slow { SLOW_SEARCH_PAUSE } else { MIN_SEARCH_PAUSE };
        self.next_search =
            Some(clock::monotonic() + (found.cost * SEARCH_SHARE).clamp(least, MAX_SEARCH_PAUSE));
        self.idle_state = match found.refusal {
            Some(error) => WatchState::Refused(error),
            None if is_covered => WatchState::Exited,
            None => WatchState::Waiting,
        };
    }

    fn rows(&self) -> Vec<WatchRow> {
        let row = |status, watch| WatchRow {
            whom: self.whom.clone(),
            owner: self.setting.owner,
            status,
            watch,
        };
        let mut rows: Vec<_> =
            self.watches.iter().map(|it| row(it.status(), Some(it.clone()))).collect();
        rows.retain(|row| row.status.pid.is_some());
        if rows.is_empty() {
            let states = self.watches.iter().map(|watch| watch.status().state);
            let refusal = states.rev().find(|state| matches!(state, WatchState::Refused(_)));
            let state = refusal.unwrap_or(self.idle_state.clone());
            rows.push(row(WatchStatus { state, ..WatchStatus::default() }, None));
        }
        rows
    }
}

impl Entries {
    /// Forgets what has no history left, and the oldest of too many processes that have exited.
    fn tidy(&mut self) -> &mut Vec<WatchEntry> {
        let all = self.list.iter().flat_map(|entry| &entry.watches);
        let exited = all.filter(|watch| !watch.is_over() && watch.status().pid.is_none());
        exited.rev().skip(MAX_EXITED).for_each(|watch| watch.stop());
        self.list.iter_mut().for_each(|entry| entry.watches.retain(|watch| !watch.is_over()));
        self.list.retain(|entry| entry.is_active() || !entry.watches.is_empty());
        &mut self.list
    }
}

impl Search {
    fn run(&self) -> SearchResult {
        let began = clock::thread_cpu_time();
        let mut found = SearchResult::default();
        let pids = match &self.whom {
            Whom::Pid(pid) | Whom::Front(pid) => vec![*pid],
            Whom::Name(name) => {
                let namesakes = Namesake::all_called(name);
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

impl Watchlist {
    pub fn new() -> Result<Arc<Self>> {
        let bell = Bell::new()?;
        Ok(Arc::new(Self { entries: Mutex::default(), bell: Arc::new(bell) }))
    }

    /// A process that is there but cannot be sampled is an error. Watching what is watched changes
    /// nothing.
    pub fn add_now(self: &Arc<Self>, whom: Whom, setting: WatchSetting) -> Result<()> {
        let Some(search) = self.enter(whom, setting)? else { return Ok(()) };
        let found = search.run();
        if let Some(refusal) = found.refusal.clone().filter(|_| found.watches.is_empty()) {
            lock(&self.entries).list.retain(|entry| entry.id != search.id);
            return Err(refusal);
        }
        self.end_search(search.id, found);
        Ok(())
    }

    /// The app that was in front until now keeps its history for as long as that lasts.
    pub fn set_front(self: &Arc<Self>, pid: u32, setting: WatchSetting) -> Result<()> {
        let was_in_front =
            |entry: &WatchEntry| matches!(entry.whom, Whom::Front(old) if old != pid);
        let old = self.take_out(was_in_front);
        old.iter().flat_map(|entry| &entry.watches).for_each(|watch| watch.retire());
        self.add_now(Whom::Front(pid), setting)
    }

    fn take_out(&self, is_it: impl Fn(&WatchEntry) -> bool) -> Vec<WatchEntry> {
        let mut entries = lock(&self.entries);
        let (taken, kept) = std::mem::take(entries.tidy()).into_iter().partition(is_it);
        entries.list = kept;
        taken
    }

    /// Leaves the search to the finder, and any refusal to `status`.
    pub fn add_soon(self: &Arc<Self>, name: String, setting: WatchSetting) -> Result<()> {
        if let Some(search) = self.enter(Whom::Name(name), setting)? {
            let mut entries = lock(&self.entries);
            let entered = entries.list.iter_mut().filter(|entry| entry.id == search.id);
            entered.for_each(|entry| entry.next_search = Some(0));
            self.bell.ring();
        }
        Ok(())
    }

    /// Takes a place on the list. None if it has one already.
    fn enter(self: &Arc<Self>, whom: Whom, setting: WatchSetting) -> Result<Option<Search>> {
        let mut entries = lock(&self.entries);
        let active: Vec<_> = entries.tidy().iter().filter(|entry| entry.is_active()).collect();
        if active.iter().any(|it| it.whom == whom && setting.owner.may_see(it.setting.owner)) {
            return Ok(None);
        }
        let named = active.iter().filter(|it| !matches!(it.whom, Whom::Front(_))).count();
        if named >= HistoryConfig::MAX_WATCHES && !matches!(whom, Whom::Front(_)) {
            return Err(ErrorKind::Busy
                .because(format!("{named} processes are watched already; unwatch one")));
        }
        if matches!(whom, Whom::Name(_)) && !entries.has_finder {
            let list = self.clone();
            crate::sys::thread::spawn("find", move || list.find())?;
            entries.has_finder = true;
        }
        entries.last_id += 1;
        let mut entry = WatchEntry {
            id: entries.last_id,
            whom,
            setting: WatchSetting { on_exit: Some(self.bell.clone()), ..setting },
            watches: Vec::new(),
            idle_state: WatchState::Waiting,
            next_search: None,
            is_app: false,
        };
        let search = entry.begin_search();
        entries.list.push(entry);
        Ok(Some(search))
    }

    fn end_search(&self, id: u64, found: SearchResult) {
        match lock(&self.entries).list.iter_mut().find(|entry| entry.id == id) {
            Some(entry) => entry.end_search(found),
            // It was unwatched meanwhile.
            None => found.watches.iter().for_each(|watch| watch.stop()),
        }
        self.bell.ring();
    }

    /// The finder's thread.
    fn find(&self) {
        loop {
            self.bell.silence();
            let now = clock::monotonic();
            let mut entries = lock(&self.entries);
            let waiting = entries.tidy().iter_mut().filter_map(|it| Some((it.search_due()?, it)));
            match waiting.min_by_key(|&(due, _)| due) {
                Some((due, entry)) if due <= now => {
                    let search = entry.begin_search();
                    drop(entries);
                    self.end_search(search.id, search.run());
                }
                next => {
                    let pause = next.map_or(Nanos::MAX, |(due, _)| due - now);
                    drop(entries);
                    wait::readable([self.bell.as_fd()], pause);
                }
            }
        }
    }

    /// A pid also finds a watch by name.
    pub fn remove(&self, whom: &Whom, caller: Requester) -> Result<()> {
        let is_it = |entry: &WatchEntry| {
            let has_pid = matches!(whom, Whom::Pid(pid) if entry.pids().contains(pid));
            caller.may_see(entry.setting.owner) && (entry.whom == *whom || has_pid)
        };
        let removed = self.take_out(is_it);
        removed.iter().flat_map(|entry| &entry.watches).for_each(|watch| watch.stop());
        removed.first().map(drop).ok_or(
            ErrorKind::NotFound
                .because("that process is not watched; `status` shows those that are"),
        )
    }

    /// All that have history.
    pub fn watches(&self) -> Vec<Arc<Watch>> {
        lock(&self.entries).tidy().iter().flat_map(|entry| entry.watches.clone()).collect()
    }

    pub fn rows(&self) -> Vec<WatchRow> {
        lock(&self.entries).tidy().iter().flat_map(WatchEntry::rows).collect()
    }
}
