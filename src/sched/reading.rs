//! Reads the scheduler's events into the threads' logs.

use super::feeds::{Channels, STATE_RECORD_BYTES};
use super::log::{Occasion, SAME_MOMENT};
use super::tracer::Tracer;
use crate::model::{Nanos, Span, SECOND};
use crate::perf::{read_in_order, RingEntry};

const TABLE_PATIENCE: Nanos = SECOND;
/// What the kernel spends on a record during an alert, in the time of other threads.
const STATE_COST: Nanos = 500;
const STACK_COST: Nanos = 5000;

/// What one channel is for.
struct ChannelRole<'a> {
    is_calm: bool,
    since: Nanos,
    /// None for a channel of states.
    occasions: Option<&'a [Occasion]>,
    full_lanes: Vec<usize>,
}

impl Tracer {
    pub(super) fn read_until(&mut self, now: Nanos, waits_for_tables: bool) {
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
                watcher.read(log, settled, self.min_stall, &mut self.findings);
            }
        }
    }

    fn read_rings(&mut self, now: Nanos) {
        let Self { setting, calm, alerts, scope, records, tally, noise, .. } = self;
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
                occasions: Some(&occasions[..]),
                full_lanes: Vec::new(),
            });
            channels.extend([states, stacks]);
        }
        scope.begin_round(tally);
        if let Some(alert) = roles.iter().find(|role| !role.is_calm) {
            records.mark_births(&scope.changes, Span { from: alert.since, to: now });
        }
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
                    records.mark(&raw, is_calm, since, &setting.points);
                }
                (RingEntry::Sample(mut raw), Some(occasions)) => {
                    let Some(&occasion) = occasions.get(usize::from(raw.tick.event)) else {
                        return;
                    };
                    if is_calm
                        && occasion == Occasion::Timer
                        && !records.is_only_sampled(raw.tick.tid)
                    {
                        return;
                    }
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
                    tally.lost_samples += lost;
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
        if is_active {
            self.active_at = now;
        }
        self.is_active = is_active;
        self.alerts.spend(now, alert_cost);
    }
}
