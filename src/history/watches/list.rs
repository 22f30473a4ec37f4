//! The list of what is to be watched, and the thread that looks for its processes.

use super::arrivals::Arrivals;
use super::entry::{CalledWatch, Origin, Search, SearchResult, WatchEntry, WatchRow, Whom};
use super::watch::{Watch, WatchSetting};
use crate::config::HistoryConfig;
use crate::model::{lock, ErrorKind, Nanos, Result};
use crate::perf::tracepoints::TracepointSource;
use crate::session::Requester;
use crate::sys::clock;
use crate::sys::cpu::CpuChanges;
use crate::sys::wait::{self, Bell};
use std::os::fd::AsFd;
use std::sync::{Arc, Mutex};

/// On a user build, for all but the system together. They take none of its places.
const MAX_GUEST_WATCHES: usize = 4;
/// Watches that stay only for the history of a process that has exited.
const MAX_EXITED: usize = HistoryConfig::MAX_WATCHES;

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
    tracepoints: Arc<TracepointSource>,
}

impl Entries {
    /// Forgets what has no history left, and the oldest of too many processes that have exited.
    fn tidy(&mut self) -> &mut Vec<WatchEntry> {
        let all = self.list.iter().flat_map(|entry| &entry.watches);
        let exited = all.filter(|watch| !watch.is_over() && watch.status().pid.is_none());
        exited.rev().skip(MAX_EXITED).for_each(|watch| watch.stop());
        self.list.iter_mut().for_each(WatchEntry::forget_finished);
        self.list.retain(|entry| entry.is_active() || !entry.watches.is_empty());
        &mut self.list
    }
}

impl Watchlist {
    pub fn new(tracepoints: Arc<TracepointSource>) -> Result<Arc<Self>> {
        let bell = Bell::new()?;
        Ok(Arc::new(Self { entries: Mutex::default(), bell: Arc::new(bell), tracepoints }))
    }

    /// A process that is there but cannot be sampled is an error. Watching what is watched changes
    /// nothing.
    pub fn add_now(
        self: &Arc<Self>,
        whom: Whom,
        origin: Origin,
        setting: WatchSetting,
    ) -> Result<()> {
        let Some(search) = self.enter(whom, origin, setting)? else { return Ok(()) };
        let found = search.run();
        if let Some(refusal) = found.refusal.clone().filter(|_| found.watches.is_empty()) {
            lock(&self.entries).list.retain(|entry| entry.id != search.id);
            return Err(refusal);
        }
        self.end_search(search.id, found);
        Ok(())
    }

    /// The app that was in front until now keeps its history for as long as that lasts.
    pub fn leave_front(&self, successor: Option<u32>) {
        let was_in_front =
            |entry: &WatchEntry| matches!(entry.whom, Whom::Front(old) if Some(old) != successor);
        let old = self.take_out(was_in_front);
        old.iter().flat_map(|entry| &entry.watches).for_each(|watch| watch.retire());
    }

    /// Ends the watches that only the config wanted, but for those with these names.
    pub fn keep_configured(&self, names: &[String]) {
        for entry in &mut lock(&self.entries).list {
            entry.origin.is_configured &=
                names.iter().any(|it| entry.whom == Whom::Name(it.clone()));
        }
        let is_unwanted = |WatchEntry { whom, origin, .. }: &WatchEntry| {
            matches!(whom, Whom::Name(_)) && !origin.is_configured && origin.call.is_none()
        };
        let unwanted = self.take_out(is_unwanted);
        unwanted.iter().flat_map(|entry| &entry.watches).for_each(|watch| watch.stop());
    }

    pub fn called(&self) -> Vec<CalledWatch> {
        let mut entries = lock(&self.entries);
        let active = entries.tidy().iter().filter(|entry| entry.is_active());
        active.filter_map(|entry| entry.origin.call.clone()).collect()
    }

    fn take_out(&self, is_it: impl Fn(&WatchEntry) -> bool) -> Vec<WatchEntry> {
        let mut entries = lock(&self.entries);
        let (taken, kept) = std::mem::take(entries.tidy()).into_iter().partition(is_it);
        entries.list = kept;
        self.bell.ring();
        taken
    }

    /// Leaves the search to the finder, and any refusal to `status`.
    pub fn add_soon(
        self: &Arc<Self>,
        whom: Whom,
        origin: Origin,
        setting: WatchSetting,
    ) -> Result<()> {
        if let Some(search) = self.enter(whom, origin, setting)? {
            let mut entries = lock(&self.entries);
            let entered = entries.list.iter_mut().filter(|entry| entry.id == search.id);
            entered.for_each(|entry| entry.next_search = Some(0));
            self.bell.ring();
        }
        Ok(())
    }

    /// Takes a place on the list. None if it has one already.
    fn enter(
        self: &Arc<Self>,
        whom: Whom,
        origin: Origin,
        setting: WatchSetting,
    ) -> Result<Option<Search>> {
        let owner = setting.owner;
        let mut entries = lock(&self.entries);
        let mut peers: Vec<_> =
            entries.tidy().iter_mut().filter(|entry| entry.is_active()).collect();
        peers.retain(|entry| entry.setting.owner.restricted == owner.restricted);
        if let Some(same) =
            peers.iter_mut().find(|it| it.whom == whom && owner.may_see(it.setting.owner))
        {
            same.origin.is_configured |= origin.is_configured;
            same.origin.call = same.origin.call.take().or(origin.call);
            return Ok(None);
        }
        let named = peers.iter().filter(|it| !matches!(it.whom, Whom::Front(_))).count();
        let most = if owner.restricted { MAX_GUEST_WATCHES } else { HistoryConfig::MAX_WATCHES };
        if named >= most && !matches!(whom, Whom::Front(_)) {
            return Err(ErrorKind::Busy
                .because(format!("{named} processes are watched already; unwatch one")));
        }
        if !entries.has_finder {
            let list = self.clone();
            crate::sys::thread::spawn("find", move || list.find())?;
            entries.has_finder = true;
        }
        entries.last_id += 1;
        let setting = WatchSetting { on_exit: Some(self.bell.clone()), ..setting };
        let mut entry = WatchEntry::new(entries.last_id, whom, origin, setting);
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
        let mut arrivals = Arrivals::new(self.tracepoints.clone());
        let resumes = CpuChanges::of_resumes();
        loop {
            self.bell.silence();
            let (ids, names): (Vec<_>, Vec<_>) =
                lock(&self.entries).list.iter().filter_map(|it| Some((it.id, it.name()?))).unzip();
            arrivals.listen_for(&names);
            if resumes.take() {
                arrivals.revive();
            }
            let arrived = arrivals.take(&names);
            let now = clock::monotonic();
            let mut entries = lock(&self.entries);
            for (index, pid) in arrived {
                let whom =
                    entries.list.iter().find(|it| it.id == ids[index]).map(|it| it.whom.clone());
                let named = entries.list.iter_mut().filter(|it| Some(&it.whom) == whom.as_ref());
                named.for_each(|entry| entry.hear_of(pid, now));
            }
            let waiting = entries.tidy().iter_mut().filter_map(|it| Some((it.search_due()?, it)));
            match waiting.min_by_key(|&(due, _)| due) {
                Some((due, entry)) if due <= now => {
                    let search = entry.begin_search();
                    drop(entries);
                    self.end_search(search.id, search.run());
                    arrivals.revive();
                }
                next => {
                    let due = next.map_or(Nanos::MAX, |(due, _)| due).min(arrivals.look_due());
                    drop(entries);
                    let signs = arrivals.wakers().chain(resumes.signs()).chain([self.bell.as_fd()]);
                    wait::readable(signs, due.saturating_sub(now));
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
