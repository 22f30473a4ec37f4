//! Hears of a process as it takes a watched name. The kernel filters by that name, so nothing else wakes the daemon.

use crate::model::{Nanos, MILLISECOND, SECOND};
use crate::perf::tracepoints::TracepointSource;
use crate::perf::{read_in_order, Channel, Reach, RingEntry, Tally};
use crate::process::ProcessName;
use crate::sys::memory::page_bytes;
use crate::sys::perf::{field, flag, Attr};
use crate::sys::{clock, thread};
use std::os::fd::BorrowedFd;
use std::sync::Arc;

/// An exec sets the thread's name before the arguments, and so does Android.
const FIRST_RETRY: Nanos = MILLISECOND;
const PATIENCE: Nanos = 2 * SECOND;
const MAX_PENDING: usize = 16;

struct Renamed {
    pid: u32,
    at: Nanos,
    look_due: Nanos,
}

pub(super) struct Arrivals {
    tracepoints: Arc<TracepointSource>,
    filter: String,
    /// None where there is no tracepoint, or no name.
    channel: Option<Channel>,
    pending: Vec<Renamed>,
}

fn filter(names: &[ProcessName]) -> String {
    // A filter has no escapes. Such a name is found by the usual search.
    let is_plain =
        |cut: &&[u8]| cut.iter().all(|byte| byte.is_ascii_graphic() && !b"\"'\\!".contains(byte));
    let cuts = names.iter().flat_map(ProcessName::cuts).filter(is_plain);
    let mut tests: Vec<_> =
        cuts.map(|cut| format!("newcomm == \"{}\"", String::from_utf8_lossy(cut))).collect();
    tests.dedup();
    tests.join(" || ")
}

impl Arrivals {
    pub fn new(tracepoints: Arc<TracepointSource>) -> Self {
        Self { tracepoints, filter: String::new(), channel: None, pending: Vec::new() }
    }

    pub fn listen_for(&mut self, names: &[ProcessName]) {
        let filter = filter(names);
        if filter != self.filter {
            self.filter = filter;
            let new = self.open();
            std::mem::replace(&mut self.channel, new).into_iter().for_each(thread::close_later);
        }
    }

    fn open(&self) -> Option<Channel> {
        let filter = Some(self.filter.clone()).filter(|it| !it.is_empty())?;
        let flags = flag::EXCLUDE_CALLCHAIN_KERNEL | flag::EXCLUDE_CALLCHAIN_USER;
        let like = Attr { sample_type: field::COMMON, flags, ..Attr::default() };
        let feed = self.tracepoints.get().ok()?.rename?.feed(like, Some(filter));
        let mut channel =
            Channel::open_waking_at(1, vec![feed], Reach::PerCpu, page_bytes()).ok()?;
        channel.enable().ok().map(|()| channel)
    }

    pub fn revive(&mut self) {
        self.channel.iter_mut().for_each(|channel| drop(channel.revive()));
    }

    pub fn wakers(&self) -> impl Iterator<Item = BorrowedFd<'_>> {
        self.channel.iter().flat_map(Channel::wakers)
    }

    pub fn look_due(&self) -> Nanos {
        self.pending.iter().map(|it| it.look_due).min().unwrap_or(Nanos::MAX)
    }

    /// The processes that now have one of the names, each with that name's index.
    pub fn take(&mut self, names: &[ProcessName]) -> Vec<(usize, u32)> {
        let Some(channel) = &mut self.channel else {
            self.pending.clear();
            return Vec::new();
        };
        channel.refresh();
        let now = clock::monotonic();
        read_in_order(&mut [channel], now, &mut Tally::default(), |_, entry, _| match entry {
            RingEntry::Sample(raw) if self.pending.len() < MAX_PENDING => {
                self.pending.push(Renamed { pid: raw.tick.pid, at: now, look_due: now })
            }
            _ => {}
        });
        let mut found = Vec::new();
        self.pending.retain_mut(|Renamed { pid, at, look_due }| {
            if now < *look_due {
                return true;
            }
            *look_due = now + FIRST_RETRY.max((now - *at) / 2);
            let index = names.iter().position(|name| name.is_borne_by(*pid));
            found.extend(index.map(|index| (index, *pid)));
            index.is_none() && now < *at + PATIENCE
        });
        found
    }
}
