//! Widens the tracer to every thread while a watched one is stalled, within a budget.

use super::feeds::Channels;
use crate::model::{Allowance, Nanos, Span, MILLISECOND, SECOND};
use crate::perf::tracepoints::Tracepoints;
use crate::sys::{clock, thread};
use std::collections::VecDeque;

/// With what a minute earns, this keeps any minute under 2% of a core.
const BURST: Nanos = 400 * MILLISECOND;
const EARNED_PER_THOUSAND: u64 = 10;
/// An alert that would be cut off at once is not worth starting.
const MIN_ALLOWANCE: Nanos = 20 * MILLISECOND;
/// The events stay open, and disabled, for the next stall: closing them holds up any new opening.
const LINGER: Nanos = 10 * SECOND;
const MAX_PAST: usize = 1024;

/// CPU time that alerts may spend. A debt is paid off before the next.
fn allowance(now: Nanos) -> Allowance {
    Allowance::new(BURST, EARNED_PER_THOUSAND, now)
}

fn is_affordable(allowance: &Allowance, is_on: bool) -> bool {
    allowance.has_more_than(if is_on { 0 } else { MIN_ALLOWANCE })
}

pub struct Alerts {
    pub channels: Option<Channels>,
    is_on: bool,
    allowance: Allowance,
    past: VecDeque<Span>,
    /// After a refusal.
    next_try: Nanos,
}

impl Alerts {
    pub fn new() -> Self {
        Self {
            channels: None,
            is_on: false,
            allowance: allowance(clock::monotonic()),
            past: VecDeque::new(),
            next_try: 0,
        }
    }

    pub fn is_on(&self) -> bool {
        self.is_on
    }

    pub fn spend(&mut self, now: Nanos, cost: Nanos) {
        self.allowance.spend(now, cost);
    }

    /// All records up to `now` must have been read.
    pub fn set_wanted(&mut self, is_wanted: bool, now: Nanos, points: &Tracepoints) {
        let is_due = is_wanted && is_affordable(&self.allowance, self.is_on);
        if is_due && !self.is_on && now >= self.next_try {
            self.start(now, points);
        } else if self.is_on && !is_due {
            self.stop(now);
        } else if !self.is_on && self.past.back().is_some_and(|last| now > last.to + LINGER) {
            self.channels.take().into_iter().for_each(thread::close_later);
        }
    }

    fn start(&mut self, now: Nanos, points: &Tracepoints) {
        let channels = self.channels.take().map_or_else(|| Channels::alert(points), Ok);
        match channels.and_then(|mut channels| channels.enable().map(|()| channels)) {
            Ok(channels) => {
                self.channels = Some(channels);
                self.is_on = true;
            }
            Err(error) => {
                log::warn!("a stall cannot be followed into other threads: {error}");
                self.next_try = now + 60 * SECOND;
            }
        }
    }

    fn stop(&mut self, now: Nanos) {
        self.is_on = false;
        if self.past.len() == MAX_PAST {
            self.past.pop_front();
        }
        if let Some(channels) = &mut self.channels {
            channels.disable();
            let from = std::mem::replace(&mut channels.since, Nanos::MAX);
            self.past.push_back(Span { from, to: now });
        }
    }

    /// Events die with their CPU, so the next alert opens its own.
    pub fn discard(&mut self, now: Nanos) {
        if self.is_on {
            self.stop(now);
        }
        self.channels.take().into_iter().for_each(thread::close_later);
    }

    /// The times in which every thread was seen.
    pub fn spans(&self, now: Nanos) -> impl Iterator<Item = Span> + '_ {
        let current = self.channels.iter().filter(|_| self.is_on);
        self.past.iter().copied().chain(current.map(move |it| Span { from: it.since, to: now }))
    }
}

#[cfg(test)]
#[test]
fn endless_costly_stalls_get_under_two_percent_of_any_minute() {
    const ROUND: Nanos = 32 * MILLISECOND;
    let mut allowance = allowance(0);
    let mut is_on = false;
    let round = |number| {
        let cost = if is_on { ROUND / 2 } else { 0 };
        allowance.spend(number * ROUND, cost);
        is_on = is_affordable(&allowance, is_on);
        cost
    };
    let costs: Vec<_> = (0..6000).map(round).collect();
    let minutes = costs.windows((60 * SECOND / ROUND) as usize).map(|it| it.iter().sum::<Nanos>());
    assert!(minutes.clone().max() < Some(1200 * MILLISECOND));
    assert!(minutes.min() > Some(500 * MILLISECOND));
}
