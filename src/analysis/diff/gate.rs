//! Whether a comparison passes a threshold, and whether it could have failed.

use super::{Comparison, ShareChange};
use crate::analysis::fleet::CauseChange;

#[derive(Default)]
pub struct Gate {
    pub failure: Option<String>,
    pub warning: Option<String>,
    /// On each side, for the noise to fall below the threshold.
    pub runs_needed: Option<u64>,
}

impl Gate {
    /// `runs` is the number of captures on the smaller side.
    pub fn of_profiles(
        comparison: &Comparison,
        is_absolute: bool,
        runs: usize,
        threshold: f64,
    ) -> Self {
        let all = comparison.changes.iter().chain(is_absolute.then_some(&comparison.whole));
        if let Some(worst) = all.clone().find(|it| it.exceeds_noise() && it.points() > threshold) {
            let name = worst.subject.0;
            let mut failure = format!(
                "{name} grew by {:.2} points, over the threshold of {threshold}",
                worst.points()
            );
            if let Some(old) = former_self(worst, &comparison.changes) {
                failure += &format!("; if it is only {old} renamed, give --rename '{old}={name}'");
            }
            return Self { failure: Some(failure), ..Self::default() };
        }
        let unclear = all.filter(|it| it.noise > threshold && it.points() + it.noise > threshold);
        let Some(suspect) = unclear.max_by(|a, b| a.points().total_cmp(&b.points())) else {
            return Self::default();
        };
        // Noise falls with the root of the number of runs.
        let wanted = if threshold > 0.0 { threshold } else { suspect.points().abs().max(0.1) };
        let runs_needed = (runs as f64 * (suspect.noise / wanted).powi(2)).ceil() as u64;
        let warning = format!(
            "the gate cannot see a change as small as {threshold} points: {} changed by {:+.2}, with a \
             noise of ±{:.2}; that takes about {runs_needed} runs a side, or longer ones",
            suspect.subject.0,
            suspect.points(),
            suspect.noise
        );
        Self { failure: None, warning: Some(warning), runs_needed: Some(runs_needed) }
    }

    pub fn or_causes(self, changes: &[CauseChange], threshold: f64) -> Self {
        let Some(worst) = changes.iter().find(|it| it.is_regression() && it.points() > threshold)
        else {
            return self;
        };
        let [before, after] = worst.counts;
        let failure = format!(
            "the cause \"{}\" rose from {before} stalls to {after}, or by {:.1} points, over the threshold of {threshold}",
            worst.cause,
            worst.points()
        );
        Self { failure: Some(failure), ..Self::default() }
    }
}

/// A function that has gone, and was as large as one that is new.
fn former_self<'a>(new: &ShareChange, changes: &[ShareChange<'a>]) -> Option<&'a str> {
    let is_it = |old: &&ShareChange| {
        old.samples[1] == 0 && (old.percents[0] - new.percents[1]).abs() <= new.noise
    };
    changes
        .iter()
        .find(is_it)
        .filter(|_| new.samples[0] == 0 && !new.subject.1.is_empty())
        .map(|old| old.subject.0)
}
