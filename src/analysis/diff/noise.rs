//! How large a difference chance explains.

use super::{DiffSubject, ShareChange, Side, Spread, FALSE_ALARM_RATE};
use crate::analysis::profile::SampleSum;

/// Timers and the scheduler move a measured time by about this share from one hour to the next.
pub(super) const DRIFT: f64 = 0.05;

/// A normal variable passes z deviations with a chance below exp(-z²/2), and any subject may.
pub(super) fn deviations_among(subjects: usize) -> f64 {
    (2.0 * (subjects as f64 / FALSE_ALARM_RATE).ln()).sqrt()
}

pub(super) fn compare_wholes(sides: &[Side; 2]) -> ShareChange<'static> {
    let parts = sides.each_ref().map(|side| side.whole);
    let deviations = deviations_among(1);
    let has_runs = sides.iter().all(|side| side.captures > 1.0);
    let squares: Squares =
        if has_runs { |tally| tally.drawn_squares } else { |tally| tally.squares };
    let estimate = compare_weights(sides, parts, squares);
    let noise = match has_runs {
        true => estimate.noise_of_runs(sides, deviations).max(DRIFT),
        false => deviations * estimate.variance().sqrt(),
    };
    estimate.change(("the whole", ""), parts, noise)
}

/// Which of a sum's squared periods are taken for those of random samples.
pub(super) type Squares = fn(&SampleSum) -> f64;

/// Each side's value, and three ideas of the variance of their difference.
pub(super) struct Estimate {
    pub values: [f64; 2],
    /// That of each side's samples, and that between its captures.
    sampling: [f64; 2],
    scatter: [f64; 2],
    /// That if nothing had changed, which holds for rare subjects.
    unchanged: f64,
}

impl Estimate {
    pub(super) fn variance(&self) -> f64 {
        let [before, after] = [0, 1].map(|at| self.sampling[at].max(self.scatter[at]));
        self.unchanged.max(before + after)
    }

    /// For when the scatter between captures is all that tells of some of the noise. A few captures give
    /// only a rough idea of it, so this takes Student's t with Welch's degrees of freedom.
    pub(super) fn noise_of_runs(&self, sides: &[Side; 2], deviations: f64) -> f64 {
        if sides.iter().any(|side| side.captures < 2.0) {
            return f64::INFINITY;
        }
        let scatter = (self.scatter[0] + self.scatter[1]).max(f64::MIN_POSITIVE);
        let doubt = |at: usize| (self.scatter[at] / scatter).powi(2) / (sides[at].captures - 1.0);
        let freedom = (1.0 / (doubt(0) + doubt(1))).min(1e6);
        // As above, with (1 + t²/ν)^(-ν/2) for the chance.
        let t = (freedom * (deviations.powi(2) / freedom).exp_m1()).sqrt();
        (t * scatter.sqrt()).max(deviations * self.variance().sqrt())
    }

    pub(super) fn change<'a>(
        &self,
        subject: DiffSubject<'a>,
        parts: [Spread; 2],
        noise: f64,
    ) -> ShareChange<'a> {
        let samples = parts.map(|it| it.tally.samples);
        ShareChange {
            subject,
            percents: self.values.map(|it| 100.0 * it),
            samples,
            noise: 100.0 * noise,
        }
    }
}

pub(super) fn compare_shares(sides: &[Side; 2], parts: [Spread; 2], squares: Squares) -> Estimate {
    let wholes = [0, 1].map(|at| sides[at].whole.weight().max(1.0));
    let shares = [0, 1].map(|at| parts[at].weight() / wholes[at]);
    let counts = [0, 1].map(|at| wholes[at].powi(2) / squares(&sides[at].whole.tally).max(1.0));
    let pooled = (shares[0] * counts[0] + shares[1] * counts[1]) / (counts[0] + counts[1]);
    let sampling = |at: usize| {
        let inside = squares(&parts[at].tally);
        let outside = squares(&sides[at].whole.tally) - inside;
        ((1.0 - shares[at]).powi(2) * inside + shares[at].powi(2) * outside) / wholes[at].powi(2)
    };
    let scatter = |at: usize| {
        let Spread { squares, products, .. } = parts[at];
        let residuals =
            squares - 2.0 * shares[at] * products + shares[at].powi(2) * sides[at].whole.squares;
        sides[at].scatter(residuals.max(0.0)) / wholes[at].powi(2)
    };
    let unchanged = pooled * (1.0 - pooled) * (1.0 / counts[0] + 1.0 / counts[1]);
    Estimate {
        values: shares,
        sampling: [0, 1].map(sampling),
        scatter: [0, 1].map(scatter),
        unchanged,
    }
}

/// The weight in one capture, as a share of all of one capture before.
pub(super) fn compare_weights(sides: &[Side; 2], parts: [Spread; 2], squares: Squares) -> Estimate {
    let scales =
        [0, 1].map(|at| sides[at].captures * sides[0].whole.weight().max(1.0) / sides[0].captures);
    let scatter = |at: usize| {
        let residuals = parts[at].squares - parts[at].weight().powi(2) / sides[at].captures;
        sides[at].scatter(residuals.max(0.0)) / scales[at].powi(2)
    };
    let pooled = (parts[0].weight() + parts[1].weight()) / (scales[0] + scales[1]);
    let period = |at: usize| squares(&sides[at].whole.tally) / sides[at].whole.weight().max(1.0);
    Estimate {
        values: [0, 1].map(|at| parts[at].weight() / scales[at]),
        sampling: [0, 1].map(|at| squares(&parts[at].tally) / scales[at].powi(2)),
        scatter: [0, 1].map(scatter),
        unchanged: pooled * (period(0) / scales[0] + period(1) / scales[1]),
    }
}
