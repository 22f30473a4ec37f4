//! Reads the scheduler's events into the threads' logs.

use super::alert::Alerts;
use super::assemble::{Assembly, Trace};
use super::feeds::{Channels, ALERT_CALL_GRAPH, CALM_CALL_GRAPH, STATE_RECORD_BYTES};
use super::habits::SiteId;
use super::log::{Logs, Occasion, SAME_MOMENT};
use super::records::Records;
use super::unwinding::Unwinding;
use super::watcher::{Finding, Watcher, ALERT_AFTER};
use crate::model::{Gate, IntMap, Nanos, Result, Span, KB, MILLISECOND, SECOND};
use crate::perf::tracepoints::Tracepoints;
use crate::perf::{read_in_order, refusal, Changes, Losses, OpenFault, Reach, RingEntry, Tally};
use crate::process::{MapSources, Scope};
use crate::sys::clock::{self, CpuAccount};
use crate::sys::cpu::CpuChanges;
use crate::sys::{thread, wait};
use std::os::fd::BorrowedFd;
use std::sync::Arc;

const CHANGE_RING_BYTES: u64 = 256 * KB;
const UPKEEP: Nanos = SECOND;
const TABLE_POLL: Nanos = 4 * MILLISECOND;
const TABLE_PATIENCE: Nanos = SECOND;
/// What the kernel spends on a record during an alert, in the time of other threads.
const STATE_COST: Nanos = 500;
const STACK_COST: Nanos = 5000;

#[derive(Clone)]
pub struct TracerSetting {
    pub points: Tracepoints,
    pub sources: Arc<MapSources>,
    /// No call stack is taken from a process that it refuses.
    pub gate: Option<Gate>,
    /// Of history.
    pub length: Nanos,
    /// Shorter ones are not reported.
    pub min_stall: Nanos,
}

pub struct Tracer {
    setting: TracerSetting,
    calm: Option<Channels>,
    alerts: Alerts,
    scope: Scope,
    /// Apart, so that loading some other program's tables never holds up a watched thread's.
    own_unwinding: Unwinding,
    other_unwinding: Unwinding,
    records: Records,
    tally: Tally,
    losses: Losses,
    findings: Vec<Finding>,
    /// For each process, how many call stacks its watched threads have cost lately.
    noise: IntMap<u32, u64>,
    /// Whether the last round had records.
    is_active: bool,
    alert_loading_paid: Nanos,
    upkeep_due: Nanos,
    resumes: CpuChanges,
}

impl Tracer {
    /// It watches no thread yet.
    pub fn start(setting: TracerSetting, account: CpuAccount) -> Result<Self> {
        let refused = |fault| refusal::of_cpu_channel(fault, CHANGE_RING_BYTES);
        let mut changes = Changes::open(Reach::PerCpu, CHANGE_RING_BYTES).map_err(refused)?;
        changes.channel.enable().map_err(OpenFault::Event).map_err(refused)?;
        let sources = || setting.sources.clone();
        Ok(Self {
            calm: None,
            alerts: Alerts::new(),
            scope: Scope::growing(changes, sources(), setting.gate.clone()),
            own_unwinding: Unwinding::start(CALM_CALL_GRAPH, sources(), account)?,
            other_unwinding: Unwinding::start(ALERT_CALL_GRAPH, sources(), CpuAccount::default())?,
            records: Records {
                watchers: IntMap::default(),
                watched: Logs::keeping_states(),
                others: Logs::default(),
            },
            tally: Tally::default(),
            losses: Losses::default(),
            findings: Vec::new(),
            noise: IntMap::default(),
            is_active: false,
            alert_loading_paid: 0,
            upkeep_due: 0,
            resumes: CpuChanges::of_resumes(),
            setting,
        })
    }

    /// Watches these threads from now on, each with its pid. After an error nothing has changed.
    pub fn set_threads(&mut self, threads: &IntMap<u32, u32>) -> Result<()> {
        let watched = self.records.watchers.values().filter(|it| it.is_on()).count();
        if watched == threads.len() && threads.keys().all(|&tid| self.records.is_watched(tid)) {
            return Ok(());
        }
        // A filter cannot be changed, so new events take over from the old at one moment.
        let tids: Vec<_> = threads.keys().copied().collect();
        let new = (!tids.is_empty()).then(|| Channels::calm(&self.setting.points, &tids));
        let mut new = new.transpose()?;
        new.iter_mut().try_for_each(Channels::enable)?;
        let now = new.as_ref().map_or_else(clock::monotonic, |new| new.since);
        self.read_until(now, false);
        if let Some(old) = std::mem::replace(&mut self.calm, new) {
            old.disable();
            thread::close_later(old);
        }

        let Records { watchers, watched, .. } = &mut self.records;
        let ended = watchers.iter_mut().filter(|(tid, _)| !threads.contains_key(tid));
        ended.for_each(|(_, watcher)| watcher.watched.to = watcher.watched.to.min(now));
        for (&tid, &pid) in threads {
            if !watchers.get(&tid).is_some_and(Watcher::is_on) {
                watched.threads.remove(&tid);
                watchers.insert(tid, Watcher::new(pid, tid, now));
            }
        }
        self.scope.named_pids = threads.values().copied().collect();
        Ok(())
    }

    /// Drops the history of the processes that are not wanted.
    pub fn retain(&mut self, is_wanted: impl Fn(u32) -> bool) {
        let Records { watchers, watched, .. } = &mut self.records;
        watchers.retain(|_, watcher| watcher.is_on() || is_wanted(watcher.pid));
        watched.threads.retain(|tid, _| watchers.contains_key(tid));
    }

    /// Whether a thread of a watched process may have exited or been renamed since the last call.
    pub fn take_threads_changed(&mut self) -> bool {
        let watchers = self.records.watchers.values_mut();
        let exits = watchers.map(|watcher| std::mem::take(&mut watcher.has_exited));
        exits.fold(std::mem::take(&mut self.scope.threads_changed), |any, exited| any || exited)
    }

    pub fn set_idle(&mut self, tid: u32, site: SiteId) {
        if let Some(watcher) = self.records.watchers.get_mut(&tid) {
            watcher.habits.set_idle(site);
        }
    }

    /// The watched process that costs most.
    pub fn noisiest(&self) -> Option<u32> {
        self.noise.iter().max_by_key(|(_, &stacks)| stacks).map(|(&pid, _)| pid)
    }

    pub fn memory_bytes(&self) -> u64 {
        let rings = self.calm.iter().chain(&self.alerts.channels).map(Channels::memory_bytes);
        let logs = self.records.watched.memory_bytes() + self.records.others.memory_bytes();
        rings.sum::<u64>() + self.scope.changes.channel.memory_bytes() + logs as u64
    }

    /// Sleeps until there is work, the time is up, or one of `others` is readable. Says of each
    /// whether it is.
    pub fn wait(&self, others: &[BorrowedFd], timeout: Nanos) -> Vec<bool> {
        let now = clock::monotonic();
        let next_alert =
            self.records.alerts().map(|alert| alert.from).filter(|&from| from > now).min();
        let mut due = self.upkeep_due.min(next_alert.unwrap_or(Nanos::MAX));
        if self.own_unwinding.stacks.is_in_a_hurry() {
            due = due.min(now + TABLE_POLL);
        }
        let mut own: Vec<_> =
            self.scope.changes.channel.wakers().chain(self.resumes.signs()).collect();
        own.extend(self.calm.iter().flat_map(|calm| calm.stacks.wakers()));
        own.extend(
            self.alerts.channels.iter().flat_map(|it| it.states.wakers().chain(it.stacks.wakers())),
        );
        // A busy thread is polled, and an idle one rings when it wakes.
        match self.is_active || self.alerts.is_on() {
            true => due = due.min(now + ALERT_AFTER),
            false => own.extend(self.calm.iter().flat_map(|calm| calm.states.wakers())),
        }
        let fds = others.iter().chain(&own).copied();
        let mut readable = wait::which_readable(fds, timeout.min(due.saturating_sub(now)));
        readable.truncate(others.len());
        readable
    }

    /// Reads what has happened, and starts or ends an alert.
    pub fn step(&mut self) -> Vec<Finding> {
        let now = clock::monotonic();
        let began = self.alerts.channels.is_some().then(clock::thread_cpu_time);
        let was_on = self.alerts.is_on();
        self.read_until(now, false);
        if self.resumes.take() || now >= self.upkeep_due {
            self.keep_up(now);
        }
        let is_wanted = self.records.alerts().any(|alert| alert.contains(now));
        let began = began.or_else(|| is_wanted.then(clock::thread_cpu_time));
        self.alerts.set_wanted(is_wanted, now, &self.setting.points);

        let loading = self.other_unwinding.account.total();
        let loading = loading - std::mem::replace(&mut self.alert_loading_paid, loading);
        let began = began.filter(|_| was_on || self.alerts.is_on());
        self.alerts.spend(now, loading + began.map_or(0, |began| clock::thread_cpu_time() - began));
        std::mem::take(&mut self.findings)
    }

    /// All from `from` until now.
    pub fn trace_since(&mut self, from: Nanos) -> Trace {
        let now = clock::monotonic();
        self.read_until(now, true);
        let span = Span { from: from.max(self.records.watched.horizon), to: now };
        let alerts = self.alerts.spans(now).collect();
        let mut trace = Assembly::new(&self.records, &mut self.scope, span, alerts).run();
        trace.tally =
            Tally { lost_samples: self.losses.since(from), ..self.tally.gaps_since(from) };
        trace
    }

    fn keep_up(&mut self, now: Nanos) {
        self.upkeep_due = now + UPKEEP;
        self.scope.changes.revive();
        self.scope.sweep(now, &mut self.tally);
        if let Some(calm) = &mut self.calm {
            calm.stacks.revive();
            for gap in calm.states.revive() {
                // No thread runs on a CPU that is down, and it cannot have been back for longer.
                let from = gap.from.max(gap.to.saturating_sub(UPKEEP));
                self.records.add_gap(Span { from, to: gap.to }, true);
                self.records.add_gap(Span { from, to: gap.to }, false);
                self.tally.add_gap(gap);
                self.alerts.discard(now);
            }
        }
        let horizon = now.saturating_sub(self.setting.length);
        // Each takes a pass over all the call stacks.
        if horizon > self.records.watched.horizon + 2 * UPKEEP {
            self.records.watched.forget_before(horizon);
            self.records.others.forget_before(horizon);
            self.records.watchers.retain(|_, watcher| watcher.watched.to > horizon);
            self.retain(|_| true);
            self.losses.forget_before(horizon);
        }
        self.noise.values_mut().for_each(|stacks| *stacks /= 2);
        self.noise.retain(|pid, _| self.scope.named_pids.contains(pid));
        self.own_unwinding.renew_if_due(now);
        self.other_unwinding.renew_if_due(now);
    }

    fn read_until(&mut self, now: Nanos, waits_for_tables: bool) {
        self.read_rings(now);
        let Self { records, own_unwinding, other_unwinding, .. } = self;
        for unwinding in
            [&mut *own_unwinding, other_unwinding].into_iter().filter(|_| waits_for_tables)
        {
            unwinding.stacks.flush(now + TABLE_PATIENCE, &mut |sample| records.shoot(sample));
        }
        // A mark is read only once its call stack is there.
        let unwound_until = own_unwinding.stacks.waiting_since().unwrap_or(now);
        let settled = unwound_until.saturating_sub(SAME_MOMENT);
        for (tid, watcher) in records.watchers.iter_mut().filter(|(_, it)| it.is_on()) {
            if let Some(log) = records.watched.threads.get(tid) {
                watcher.read(log, settled, self.setting.min_stall, &mut self.findings);
            }
        }
    }

    fn read_rings(&mut self, now: Nanos) {
        let Self { setting, calm, alerts, scope, records, tally, noise, losses, .. } = self;
        let own_stacks = &mut self.own_unwinding.stacks;
        let other_stacks = &mut self.other_unwinding.stacks;
        let mut channels = Vec::new();
        let mut roles = Vec::new();
        for (set, is_calm) in [(calm, true), (&mut alerts.channels, false)] {
            let Some(Channels { states, stacks, occasions, since }) = set else { continue };
            states.refresh();
            stacks.refresh();
            let full_lanes = states.full_lanes(STATE_RECORD_BYTES);
            roles.push(ChannelRole { is_calm, since: *since, occasions: None, full_lanes });
            roles.push(ChannelRole {
                is_calm,
                since: *since,
                occasions: Some(*occasions),
                full_lanes: Vec::new(),
            });
            channels.extend([states, stacks]);
        }
        scope.begin_round(tally);
        own_stacks.catch_up(&mut |sample| records.shoot(sample));
        other_stacks.catch_up(&mut |sample| records.shoot(sample));

        let mut is_active = own_stacks.is_waiting();
        let mut alert_cost = 0;
        read_in_order(&mut channels, now, tally, |index, entry, tally| {
            let ChannelRole { is_calm, since, occasions, .. } = roles[index];
            is_active |= is_calm;
            match (entry, occasions) {
                (RingEntry::Sample(raw), _) if raw.tick.time < since => {}
                (RingEntry::Sample(raw), None) => {
                    alert_cost += if is_calm { 0 } else { STATE_COST };
                    records.mark(&raw, is_calm, &setting.points);
                }
                (RingEntry::Sample(mut raw), Some(occasions)) => {
                    let Some(&occasion) = occasions.get(usize::from(raw.tick.event)) else {
                        return;
                    };
                    if occasion.is_tick() {
                        records.mend_by_tick(raw.tick, is_calm, since);
                    }
                    if !is_calm {
                        alert_cost += STACK_COST;
                    } else if occasion != Occasion::Waking {
                        *noise.entry(raw.tick.pid).or_default() += 1;
                    } else {
                        let woken = setting.points.wakeup(raw.payload).map_or(0, |it| it.tid);
                        if records.is_worth_following(woken, raw.tick.time) == Some(false) {
                            return;
                        }
                    }
                    raw.tick.event = occasion as u8;
                    // Those kernel frames are the tracepoint's own.
                    raw.in_user_mode |=
                        matches!(occasion, Occasion::SchedulerTick | Occasion::Returning);
                    scope.advance_to(raw.tick.time, tally);
                    let is_own = scope.named_pids.contains(&raw.tick.pid);
                    let stacks = if is_own { &mut *own_stacks } else { &mut *other_stacks };
                    if let Some(subject) = scope.subject(raw.tick, tally) {
                        stacks.add(&raw, subject, &mut |sample| records.shoot(sample));
                    }
                }
                (RingEntry::Loss(gap, lost), _) => {
                    losses.add(gap.to, lost);
                    if occasions.is_none() {
                        records.add_gap(Span { from: gap.from.max(since), to: gap.to }, is_calm);
                    }
                }
                (RingEntry::Other(..), _) => {}
            }
        });
        scope.advance_to(now, tally);
        for (channel, role) in channels.iter().zip(&roles) {
            for gap in role.full_lanes.iter().map(|&lane| channel.lanes[lane].gap_until(now)) {
                records.add_gap(Span { from: gap.from, to: gap.to }, role.is_calm);
            }
        }
        self.is_active = is_active;
        self.alerts.spend(now, alert_cost);
    }

    pub fn close(self) {
        self.calm.iter().chain(&self.alerts.channels).for_each(Channels::disable);
        thread::close_later((self.calm, self.alerts.channels, self.scope.changes));
    }
}

/// What one channel is for.
struct ChannelRole {
    is_calm: bool,
    since: Nanos,
    /// None for a channel of states.
    occasions: Option<[Occasion; 3]>,
    full_lanes: Vec<usize>,
}
