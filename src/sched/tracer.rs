//! Follows the watched threads: decides which events are open, and when they are next read.

use super::alert::Alerts;
use super::assemble::{Assembly, Trace};
use super::feeds::{CalmPlan, Channels, ALERT_CALL_GRAPH, CALM_CALL_GRAPH, SHALLOW_STACK_BYTES};
use super::grain::Grain;
use super::habits::SiteId;
use super::log::Logs;
use super::records::Records;
use super::skips::Skips;
use super::unwinding::Unwinding;
use super::watcher::{Finding, Watcher, ALERT_AFTER};
use crate::model::{CallGraph, Gate, IntMap, Nanos, Result, Span, KB, MB, MILLISECOND, SECOND};
use crate::perf::tracepoints::Tracepoints;
use crate::perf::{refusal, Changes, OpenFault, Reach, Tally, TallyLog};
use crate::process::{MapSources, Scope};
use crate::sys::clock::{self, CpuAccount};
use crate::sys::cpu::{self, CpuChanges};
use crate::sys::{thread, wait};
use std::collections::BTreeMap;
use std::os::fd::BorrowedFd;
use std::sync::Arc;

const UPKEEP: Nanos = SECOND;
const QUIET_UPKEEP: Nanos = 10 * SECOND;
const QUIET_AFTER: Nanos = 2 * SECOND;
const TABLE_POLL: Nanos = 4 * MILLISECOND;
/// From this many switches a second, the ring buffers of states are read more often.
const FLOOD_HZ: u64 = 4000;
const FLOOD_POLL: Nanos = 8 * MILLISECOND;

#[derive(Clone)]
pub struct TracerSetting {
    pub points: Tracepoints,
    pub sources: Arc<MapSources>,
    /// No call stack is taken from a process that it refuses.
    pub gate: Option<Gate>,
    /// Of history.
    pub length: Nanos,
}

pub struct Tracer {
    pub(super) setting: TracerSetting,
    /// Shorter ones are not reported.
    pub min_stall: Nanos,
    plan: CalmPlan,
    pub(super) calm: Option<Channels>,
    /// After new events have been refused.
    reopening_due: Nanos,
    pub(super) alerts: Alerts,
    pub(super) scope: Scope,
    /// Apart, so that loading some other program's tables never holds up a watched thread's.
    pub(super) own_unwinding: Unwinding,
    pub(super) other_unwinding: Unwinding,
    pub(super) records: Records,
    pub(super) tally: Tally,
    tally_log: TallyLog,
    pub(super) findings: Vec<Finding>,
    /// For each process, how many call stacks its watched threads have cost lately.
    pub(super) noise: IntMap<u32, u64>,
    /// Whether the last round had records, and when one last had.
    pub(super) is_active: bool,
    pub(super) active_at: Nanos,
    stepped_at: Nanos,
    is_flooded: bool,
    alert_loading_paid: Nanos,
    kept_up_at: Nanos,
    cpu_changes: CpuChanges,
    have_cpus_changed: bool,
}

fn change_ring_bytes() -> u64 {
    cpu::share_of(MB, 128 * KB..=256 * KB)
}

fn empty_plan() -> CalmPlan {
    CalmPlan { threads: BTreeMap::new(), stack_bytes: SHALLOW_STACK_BYTES }
}

impl Tracer {
    /// What its ring buffers take at first.
    pub fn ring_bytes() -> u64 {
        let cpus = cpu::online().map_or(1, |cpus| cpus.len() as u64);
        cpus * (change_ring_bytes() + empty_plan().ring_bytes())
    }

    /// It watches no thread yet.
    pub fn start(setting: TracerSetting, account: CpuAccount) -> Result<Self> {
        let refused = |fault| refusal::of_cpu_channel(fault, change_ring_bytes());
        let mut changes = Changes::open(Reach::PerCpu, change_ring_bytes()).map_err(refused)?;
        changes.channel.enable().map_err(OpenFault::Event).map_err(refused)?;
        let sources = || setting.sources.clone();
        let now = clock::monotonic();
        Ok(Self {
            min_stall: Nanos::MAX,
            plan: empty_plan(),
            calm: None,
            reopening_due: 0,
            alerts: Alerts::new(),
            scope: Scope::growing(changes, sources(), setting.gate.clone()),
            own_unwinding: Unwinding::start(CALM_CALL_GRAPH, sources(), account)?,
            other_unwinding: Unwinding::start(ALERT_CALL_GRAPH, sources(), CpuAccount::default())?,
            records: Records {
                watchers: IntMap::default(),
                watched: Logs::keeping_states(),
                others: Logs::default(),
                skips: Skips::default(),
            },
            tally: Tally::default(),
            tally_log: TallyLog::default(),
            findings: Vec::new(),
            noise: IntMap::default(),
            is_active: false,
            active_at: now,
            stepped_at: now,
            is_flooded: false,
            alert_loading_paid: 0,
            kept_up_at: now,
            cpu_changes: CpuChanges::open(),
            have_cpus_changed: false,
            setting,
        })
    }

    /// Watches these threads from now on, each with its pid, and looks out for others that take one of
    /// the `names`. After an error the threads are as they were.
    pub fn set_threads(&mut self, threads: &IntMap<u32, u32>, names: Vec<Box<[u8]>>) -> Result<()> {
        self.scope.wanted_names = names;
        let with_grain = |&tid| (tid, self.plan.threads.get(&tid).copied().unwrap_or(Grain::Full));
        let plan = CalmPlan { threads: threads.keys().map(with_grain).collect(), ..self.plan };
        if plan == self.plan {
            return Ok(());
        }
        let now = self.reopen(plan)?;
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

    /// A filter cannot be changed, so new events take over from the old at one moment, which this returns.
    fn reopen(&mut self, plan: CalmPlan) -> Result<Nanos> {
        let new = (!plan.threads.is_empty()).then(|| Channels::calm(&self.setting.points, &plan));
        let mut new = new.transpose()?;
        new.iter_mut().try_for_each(Channels::enable)?;
        let now = new.as_ref().map_or_else(clock::monotonic, |new| new.since);
        self.calm.iter().for_each(Channels::disable);
        self.read_until(now, false);
        std::mem::replace(&mut self.calm, new).into_iter().for_each(thread::close_later);
        plan.threads.iter().for_each(|(&tid, &grain)| self.records.set_grain(tid, grain, now));
        self.plan = plan;
        Ok(now)
    }

    /// Gives each thread the grain that it can afford, and all the copy that the deepest needs.
    fn fit_events(&mut self, now: Nanos) {
        let watchers = self.records.watchers.iter_mut().filter(|(_, it)| it.is_on());
        let mut switches = 0;
        let threads = watchers.map(|(&tid, watcher)| {
            switches += watcher.switches.all();
            (tid, watcher.affordable_grain(now))
        });
        let threads = threads.collect();
        let passed = now - std::mem::replace(&mut self.stepped_at, now);
        self.is_flooded = switches * SECOND > FLOOD_HZ * passed.max(FLOOD_POLL / 8);
        let stack_bytes = match self.own_unwinding.stacks.depths.outgrow(self.plan.stack_bytes) {
            true => CallGraph::MAX_STACK_BYTES,
            false => self.plan.stack_bytes,
        };
        let plan = CalmPlan { threads, stack_bytes };
        if plan != self.plan && now >= self.reopening_due {
            if let Err(error) = self.reopen(plan) {
                log::warn!("the watches' events stay as they were: {error}");
                self.reopening_due = now + QUIET_UPKEEP;
            }
        }
    }

    /// Drops the history of the processes that are not wanted.
    pub fn retain(&mut self, is_wanted: impl Fn(u32) -> bool) {
        let Records { watchers, watched, .. } = &mut self.records;
        watchers.retain(|_, watcher| watcher.is_on() || is_wanted(watcher.pid));
        watched.threads.retain(|tid, _| watchers.contains_key(tid));
    }

    /// Whether a thread of a watched process may have exited or taken a wanted name since the last call.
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

    /// Whether every watched thread has been idle for a while.
    pub fn is_quiet(&self, now: Nanos) -> bool {
        let mut watchers = self.records.watchers.values().filter(|it| it.is_on());
        let is_idle = |it: &Watcher| it.grain == Grain::Full && it.habits.away_since().is_none();
        now >= self.active_at + QUIET_AFTER && watchers.all(is_idle)
    }

    fn upkeep_due(&self, now: Nanos) -> Nanos {
        self.kept_up_at + if self.is_quiet(now) { QUIET_UPKEEP } else { UPKEEP }
    }

    /// Sleeps until there is work, the time is up, or one of `others` is readable. Says of each
    /// whether it is.
    pub fn wait(&mut self, others: &[BorrowedFd], timeout: Nanos) -> Vec<bool> {
        let now = clock::monotonic();
        let next_alert = self.records.alerts().map(|it| it.from).filter(|&from| from > now).min();
        let mut due = self.upkeep_due(now).min(next_alert.unwrap_or(Nanos::MAX));
        if self.own_unwinding.stacks.is_in_a_hurry() {
            due = due.min(now + TABLE_POLL);
        }
        let mut own: Vec<_> = self.cpu_changes.signs().collect();
        let cpu_signs = own.len();
        own.extend(self.scope.changes.channel.wakers());
        own.extend(self.calm.iter().flat_map(|calm| calm.stacks.wakers()));
        own.extend(
            self.alerts.channels.iter().flat_map(|it| it.states.wakers().chain(it.stacks.wakers())),
        );
        // A busy thread is polled, and an idle one rings when it wakes.
        match self.is_active || self.plan.is_coarse() || self.alerts.is_on() {
            true => due = due.min(now + if self.is_flooded { FLOOD_POLL } else { ALERT_AFTER }),
            false => own.extend(self.calm.iter().flat_map(|calm| calm.states.wakers())),
        }
        let fds = others.iter().chain(&own).copied();
        let mut readable = wait::which_readable(fds, timeout.min(due.saturating_sub(now)));
        self.have_cpus_changed |=
            readable[others.len()..][..cpu_signs].contains(&true) && self.cpu_changes.take();
        readable.truncate(others.len());
        readable
    }

    /// Reads what has happened, and starts or ends an alert.
    pub fn step(&mut self, may_alert: bool) -> Vec<Finding> {
        let now = clock::monotonic();
        let began = self.alerts.channels.is_some().then(clock::thread_cpu_time);
        let was_on = self.alerts.is_on();
        self.read_until(now, false);
        if std::mem::take(&mut self.have_cpus_changed) || now >= self.upkeep_due(now) {
            self.keep_up(now);
        }
        let is_wanted = may_alert && self.records.alerts().any(|alert| alert.contains(now));
        let began = began.or_else(|| is_wanted.then(clock::thread_cpu_time));
        self.alerts.set_wanted(is_wanted, now, &self.setting.points);
        if !may_alert {
            self.alerts.discard(now);
        }

        let loading = self.other_unwinding.account.total();
        let loading = loading - std::mem::replace(&mut self.alert_loading_paid, loading);
        let began = began.filter(|_| was_on || self.alerts.is_on());
        self.alerts.spend(now, loading + began.map_or(0, |began| clock::thread_cpu_time() - began));
        self.fit_events(now);
        std::mem::take(&mut self.findings)
    }

    /// All from `from` until now.
    pub fn trace_since(&mut self, from: Nanos) -> Trace {
        let now = clock::monotonic();
        self.read_until(now, true);
        self.log_tally(now);
        let Logs { horizon, crowded_out_until, .. } = self.records.watched;
        let span = Span { from: from.max(horizon), to: now };
        let alerts = self.alerts.spans(now).collect();
        let mut trace = Assembly::new(&self.records, &mut self.scope, span, alerts).run();
        trace.tally = self.tally_log.since(from);
        if crowded_out_until > from && crowded_out_until + self.setting.length > now {
            let note = format!(
                "The watched threads did so much that their history reaches back only {} ms.",
                span.length() / MILLISECOND
            );
            trace.notes.extend(trace.threads.values().map(|&pid| (pid, note.clone())));
        }
        trace
    }

    fn log_tally(&mut self, now: Nanos) {
        let mut tally = self.tally.clone();
        self.own_unwinding.stacks.count_in(&mut tally);
        self.tally_log.note(now, tally);
    }

    fn keep_up(&mut self, now: Nanos) {
        let last = std::mem::replace(&mut self.kept_up_at, now);
        self.scope.changes.revive();
        self.scope.sweep(now, &mut self.tally);
        if let Some(calm) = &mut self.calm {
            calm.stacks.revive();
            for gap in calm.states.revive() {
                // No thread runs on a CPU that is down, and it was down at the last look.
                let from = gap.from.max(last);
                self.records.add_gap(Span { from, to: gap.to }, true);
                self.records.add_gap(Span { from, to: gap.to }, false);
                self.tally.add_gap(gap);
                self.alerts.discard(now);
            }
        }
        self.log_tally(now);
        let horizon = now.saturating_sub(self.setting.length);
        // Each takes a pass over all the call stacks.
        if horizon > self.records.watched.horizon + 2 * UPKEEP {
            self.records.watched.forget_before(horizon);
            self.records.others.forget_before(horizon);
            self.records.watchers.retain(|_, watcher| watcher.watched.to > horizon);
            self.retain(|_| true);
            self.tally_log.forget_before(horizon);
        }
        self.noise.values_mut().for_each(|stacks| *stacks /= 2);
        self.noise.retain(|pid, _| self.scope.named_pids.contains(pid));
        self.own_unwinding.renew_if_due(now, &mut self.tally);
        self.other_unwinding.renew_if_due(now, &mut Tally::default());
    }

    pub fn close(self) {
        self.calm.iter().chain(&self.alerts.channels).for_each(Channels::disable);
        thread::close_later((self.calm, self.alerts.channels, self.scope.changes));
    }
}
