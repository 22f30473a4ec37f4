//! Tells which causes have become more or less frequent than chance explains.

use std::collections::{BTreeMap, HashMap};

use crate::analysis::diff::FALSE_ALARM_RATE;
use crate::analysis::explained::Explained;
use crate::model::spelled;

spelled! {
    pub enum Trend {
        New = "new",
        More = "more",
        Less = "less",
        Gone = "gone",
        /// As far as can be told.
        Same = "same",
    }
}

pub struct CauseChange {
    pub cause: String,
    /// Before and after: the captures that have it, and their share of all.
    pub counts: [u64; 2],
    pub percents: [f64; 2],
    /// Of so large a difference, if nothing had changed.
    pub chance: f64,
    pub trend: Trend,
    /// "No stall" and the like are no regression.
    pub is_a_cause: bool,
}

impl CauseChange {
    pub fn points(&self) -> f64 {
        self.percents[1] - self.percents[0]
    }

    pub fn is_regression(&self) -> bool {
        self.is_a_cause && matches!(self.trend, Trend::New | Trend::More)
    }
}

/// Captures, by their device.
type ByDevice<'a> = HashMap<Option<&'a str>, f64>;

#[derive(Default)]
struct Occurrences<'a> {
    sides: [ByDevice<'a>; 2],
    is_a_cause: bool,
}

/// Real changes first, and of those the largest rise. `rename` applies to the first side.
pub fn compare_causes<'a>(
    sides: [&[Explained]; 2],
    rename: impl Fn(&str) -> Option<&'a str>,
) -> Vec<CauseChange> {
    let mut all = [ByDevice::new(), ByDevice::new()];
    let mut causes = BTreeMap::<String, Occurrences>::new();
    for (side, captures) in sides.into_iter().enumerate() {
        for capture in captures {
            let device = capture.origin.device.as_deref();
            let found = causes
                .entry(if side == 0 { capture.cause_with(&rename) } else { capture.cause() })
                .or_default();
            found.is_a_cause |= capture.explanation.root().is_some();
            *found.sides[side].entry(device).or_default() += 1.0;
            *all[side].entry(device).or_default() += 1.0;
        }
    }
    let most_chance = FALSE_ALARM_RATE / causes.len() as f64;
    let change = |(cause, Occurrences { sides, is_a_cause }): (String, Occurrences)| {
        let counts = sides.each_ref().map(|side| side.values().sum::<f64>());
        let totals = all.each_ref().map(|side| side.values().sum::<f64>());
        let percents = [0, 1].map(|side| 100.0 * counts[side] / totals[side]);
        let clumping = [0, 1].map(|side| clumping(&sides[side], &all[side]));
        let as_independent = |captures: [f64; 2]| {
            [0, 1].map(|side| (captures[side] / clumping[side]).round() as u64)
        };
        let chance = fishers_test(as_independent(counts), as_independent(totals));
        let trend = match counts.map(|count| count > 0.0) {
            _ if chance > most_chance => Trend::Same,
            [false, _] => Trend::New,
            [_, false] => Trend::Gone,
            _ if percents[1] > percents[0] => Trend::More,
            _ => Trend::Less,
        };
        CauseChange {
            cause,
            counts: counts.map(|count| count as u64),
            percents,
            chance,
            trend,
            is_a_cause,
        }
    };
    let mut changes: Vec<_> = causes.into_iter().map(change).collect();
    changes.sort_by(|a, b| {
        (a.trend == Trend::Same)
            .cmp(&(b.trend == Trend::Same))
            .then(b.points().total_cmp(&a.points()))
    });
    changes
}

/// How many captures count as one, since one bad device gives the same cause again and again. It is the
/// variance between devices over that of independent captures.
fn clumping(with_cause: &ByDevice, all: &ByDevice) -> f64 {
    let devices = all.len() as f64;
    let total: f64 = all.values().sum();
    let share = with_cause.values().sum::<f64>() / total;
    let residual =
        |(device, captures): (_, &f64)| with_cause.get(device).unwrap_or(&0.0) - share * captures;
    let between =
        all.iter().map(|it| residual(it).powi(2)).sum::<f64>() * devices / (devices - 1.0);
    let ratio = between / (total * share * (1.0 - share));
    if ratio.is_finite() {
        ratio.max(1.0)
    } else {
        1.0
    }
}

/// Two-sided: twice the smaller tail of the hypergeometric distribution.
fn fishers_test(counts: [u64; 2], totals: [u64; 2]) -> f64 {
    let hits = counts[0] + counts[1];
    let least = hits.saturating_sub(totals[1]);
    // Each outcome's probability follows from that of the one before.
    let mut logs = vec![0.0];
    for first in least..hits.min(totals[0]) {
        let up = (hits - first) as f64 * (totals[0] - first) as f64;
        let down = (first + 1) as f64 * (totals[1] + first + 1 - hits) as f64;
        logs.push(logs[logs.len() - 1] + (up / down).ln());
    }
    let peak = logs.iter().copied().fold(0.0, f64::max);
    let sum = |logs: &[f64]| logs.iter().map(|log| (log - peak).exp()).sum::<f64>();
    let seen = (counts[0] - least) as usize;
    (2.0 * sum(&logs[..=seen]).min(sum(&logs[seen..])) / sum(&logs)).min(1.0)
}

#[cfg(test)]
#[test]
fn fishers_test_gives_the_textbook_figures() {
    // The lady tasting tea: all eight cups right is 1 in 70 each way, and six of them 17 in 70.
    assert!((fishers_test([4, 0], [4, 4]) - 2.0 / 70.0).abs() < 1e-12);
    assert!((fishers_test([1, 3], [4, 4]) - 34.0 / 70.0).abs() < 1e-12);
    assert_eq!(fishers_test([0, 0], [0, 9]), 1.0);
}
