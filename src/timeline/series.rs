//! A bounded run of polls.

use super::gauges::Slot;
use crate::model::Nanos;
use std::collections::VecDeque;

const MAX_POLLS: usize = 1024;

#[derive(Clone)]
pub struct Poll {
    pub time: Nanos,
    /// By slot, each with whether it is a rate.
    values: Vec<(f32, bool)>,
}

impl Poll {
    pub fn at(time: Nanos) -> Self {
        Self { time, values: Vec::new() }
    }

    pub fn set(&mut self, slot: Slot, value: f32) {
        self.values.resize(self.values.len().max(slot.index + 1), (f32::NAN, false));
        self.values[slot.index] = (value, slot.group.is_rate());
    }

    pub fn get(&self, index: usize) -> f32 {
        self.values.get(index).map_or(f32::NAN, |&(value, _)| value)
    }

    /// Becomes the one poll that could have been made in place of this and the next.
    fn absorb(&mut self, before: Nanos, next: &Self) {
        let share = next.time.saturating_sub(self.time) as f32
            / next.time.saturating_sub(before).max(1) as f32;
        self.values.resize(self.values.len().max(next.values.len()), (f32::NAN, false));
        for (own, &(value, is_rate)) in self.values.iter_mut().zip(&next.values) {
            if is_rate && !own.0.is_nan() && !value.is_nan() {
                own.0 += (value - own.0) * share;
            } else if !value.is_nan() {
                *own = (value, is_rate);
            }
        }
        self.time = next.time;
    }
}

#[derive(Clone)]
pub struct Series {
    pub polls: VecDeque<Poll>,
    /// Zero for no polls of its own.
    interval: Nanos,
    /// Polls that come closer than this, for another track's sake, are merged.
    gap: Nanos,
    /// Older ones are dropped.
    length: Nanos,
}

impl Series {
    pub fn new(interval: Nanos) -> Self {
        Self { polls: VecDeque::new(), interval, gap: 0, length: Nanos::MAX }
    }

    pub fn of_last(length: Nanos, interval: Nanos) -> Self {
        Self { length, gap: 2 * length / MAX_POLLS as u64, ..Self::new(interval) }
    }

    pub fn begin_with(&mut self, past: &Self) {
        self.polls.clone_from(&past.polls);
    }

    /// How often it wants a poll.
    pub fn interval(&self) -> Option<Nanos> {
        (self.interval > 0).then_some(self.interval.max(self.gap))
    }

    pub fn is_empty(&self) -> bool {
        self.polls.is_empty()
    }

    pub fn push(&mut self, poll: &Poll) {
        if self.interval == 0 {
            return;
        }
        let before = self.polls.len().checked_sub(2).map(|index| self.polls[index].time);
        match before.zip(self.polls.back_mut()) {
            Some((before, last)) if last.time - before < self.gap => last.absorb(before, poll),
            _ => self.polls.push_back(poll.clone()),
        }
        self.drop_before(poll.time.saturating_sub(self.length));
        if self.polls.len() > MAX_POLLS {
            self.thin();
            self.gap = (poll.time - self.polls[0].time) / self.polls.len() as u64;
        }
    }

    /// Keeps the last poll before that time, from which the next one's rates count.
    fn drop_before(&mut self, time: Nanos) {
        while self.polls.get(1).is_some_and(|second| second.time <= time) {
            self.polls.pop_front();
        }
    }

    /// Halves the polls after the first.
    pub fn thin(&mut self) {
        let mut old = std::mem::take(&mut self.polls).into_iter();
        self.polls.extend(old.next());
        while let Some((mut poll, before)) = old.next().zip(self.polls.back()) {
            old.next().into_iter().for_each(|next| poll.absorb(before.time, &next));
            self.polls.push_back(poll);
        }
    }

    pub fn since(&self, from: Nanos) -> Self {
        let mut series = self.clone();
        series.drop_before(from);
        // Its rates count from a poll that is not here.
        let first = series.polls.front_mut().into_iter().flat_map(|poll| &mut poll.values);
        first.filter(|(_, is_rate)| *is_rate).for_each(|(value, _)| *value = f32::NAN);
        series
    }
}

#[cfg(test)]
mod tests {
    use super::super::gauges::GaugeGroup;
    use super::*;
    use crate::model::{MILLISECOND, SECOND};

    /// Returns the sum of the rate over time.
    fn fill(series: &mut Series, polls: u64) -> f64 {
        let mut random = fastrand::Rng::with_seed(1);
        let mut time = SECOND;
        let mut sum = 0.0;
        series.push(&Poll::at(time));
        for count in 1..=polls {
            let pause = random.u64(20..200) * MILLISECOND;
            let rate = random.f32() * 100.0;
            time += pause;
            sum += pause as f64 * f64::from(rate);
            let mut poll = Poll::at(time);
            poll.set(Slot { index: 0, group: GaugeGroup::Disk }, rate);
            poll.set(Slot { index: 1, group: GaugeGroup::Memory }, count as f32);
            series.push(&poll);
            assert!(series.polls.len() <= MAX_POLLS);
        }
        sum
    }

    #[test]
    fn a_long_run_is_thinned_evenly_and_keeps_its_totals() {
        let mut series = Series::new(100 * MILLISECOND);
        let sum = fill(&mut series, 50_000);
        let polls = Vec::from(series.polls.clone());
        let spans: Vec<_> = polls.windows(2).map(|it| (it[1].time - it[0].time, &it[1])).collect();
        let kept: f64 = spans.iter().map(|(span, it)| *span as f64 * f64::from(it.get(0))).sum();
        assert!((kept / sum - 1.0).abs() < 1e-4, "{kept} {sum}");
        assert_eq!((polls[0].time, polls.last().unwrap().get(1)), (SECOND, 50_000.0));
        let interval = series.interval().unwrap();
        assert!(interval > 4 * SECOND && polls.len() > MAX_POLLS / 2);
        assert!(spans.iter().all(|(span, _)| *span < 2 * interval));
    }

    #[test]
    fn history_keeps_only_its_last_seconds() {
        let mut series = Series::of_last(300 * SECOND, SECOND);
        fill(&mut series, 50_000);
        let span = series.polls.back().unwrap().time - series.polls[0].time;
        assert!((300 * SECOND..302 * SECOND).contains(&span), "{span}");
        assert_eq!(series.interval(), Some(SECOND));
    }
}
