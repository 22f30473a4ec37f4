//! Compares two profiles, and tells a change from sampling noise.

use std::collections::{BTreeSet, HashMap};

use super::catalog::{Catalog, FrameId, FunctionId};
use super::profile::{Profile, SampleSum};
use super::read::{is_java, SampledThread};
use super::shares::Shares;
use super::spelling::source_name;
use crate::model::IntMap;

/// At most this share of comparisons between samples of the same work find any change.
const FALSE_ALARM_RATE: f64 = 0.01;

/// What is compared. Ids and builds differ between runs, so only names count.
#[derive(Clone, Copy, PartialEq, Eq, clap::ValueEnum)]
pub enum Compared {
    Symbol,
    Image,
    Thread,
    Process,
}

#[derive(Clone, Copy)]
pub struct Method {
    pub compared: Compared,
    /// With callees.
    pub is_total: bool,
    /// Measures weight for each capture, against that of `before`, in place of shares.
    pub is_absolute: bool,
}

/// The name of what is compared, and for a function that of its image.
pub type DiffSubject<'a> = (&'a str, &'a str);

pub struct ShareChange<'a> {
    pub subject: DiffSubject<'a>,
    /// Before and after.
    pub percents: [f64; 2],
    pub samples: [u64; 2],
    /// The largest difference that chance explains, in points.
    pub noise: f64,
}

impl ShareChange<'_> {
    pub fn points(&self) -> f64 {
        self.percents[1] - self.percents[0]
    }

    pub fn exceeds_noise(&self) -> bool {
        self.points().abs() > self.noise
    }
}

/// Says what a function is compared as.
pub struct Matcher<'a> {
    /// The images whose frames have names on one side only. Each is compared as a whole.
    pub half_named: BTreeSet<&'a str>,
}

impl<'a> Matcher<'a> {
    pub fn new(profiles: [&'a Profile; 2]) -> Self {
        let [before, after] = profiles.map(|profile| {
            let catalog = &profile.catalog;
            let mut balances = HashMap::<&str, i64>::new();
            for (frames, tally) in profile.distinct_stacks() {
                let function = catalog[catalog.function_of(frames[0])];
                let sign = if function.is_named { 1 } else { -1 };
                *balances.entry(catalog.file_name(function.image)).or_default() +=
                    sign * tally.samples as i64;
            }
            balances
        });
        let is_named = |side: &HashMap<_, i64>, file| side.get(file).map(|&balance| balance > 0);
        let files = before
            .keys()
            .filter(|&file| is_named(&after, file).is_some_and(|it| it != (before[file] > 0)));
        Self { half_named: files.copied().collect() }
    }

    pub fn subject(&self, function: FunctionId, catalog: &'a Catalog) -> DiffSubject<'a> {
        let image = catalog[function].image;
        match catalog.file_name(image) {
            file if self.half_named.contains(file) => ("[whole image]", file),
            // An offset means nothing in another build.
            file if !catalog[function].is_named => ("[unnamed]", file),
            // A method moves between bytecode, the JIT and compiled files from one run to the next.
            _ if is_java(catalog.path(image)) => (catalog.symbol(function), "[java]"),
            file => (source_name(catalog.symbol(function)), file),
        }
    }
}

/// One subject's samples on one side.
#[derive(Clone, Copy, Default)]
struct Spread {
    tally: SampleSum,
    /// Over the captures: its weight squared, and its weight times the capture's.
    squares: f64,
    products: f64,
}

struct Side<'a> {
    subjects: HashMap<DiffSubject<'a>, Spread>,
    whole: Spread,
    captures: f64,
}

impl Method {
    /// Every subject, the largest change first.
    pub fn compare<'a>(self, profiles: [&'a Profile; 2]) -> Vec<ShareChange<'a>> {
        let matcher = Matcher::new(profiles);
        let sides = profiles.map(|profile| self.side(profile, &matcher));
        let mut subjects: Vec<_> =
            sides.iter().flat_map(|it| it.subjects.keys().copied()).collect();
        subjects.sort_unstable();
        subjects.dedup();
        // A normal variable passes z deviations with a chance below exp(-z²/2), and any subject may.
        let deviations = (2.0 * (subjects.len() as f64 / FALSE_ALARM_RATE).ln()).sqrt();
        let change = |subject| {
            let parts =
                [0, 1].map(|at| sides[at].subjects.get(&subject).copied().unwrap_or_default());
            let (values, variance) = match self.is_absolute {
                true => compare_weights(&sides, parts),
                false => compare_shares(&sides, parts),
            };
            let percents = values.map(|it| 100.0 * it);
            let samples = parts.map(|it| it.tally.samples);
            ShareChange { subject, percents, samples, noise: 100.0 * deviations * variance.sqrt() }
        };
        let mut changes: Vec<_> = subjects.into_iter().map(change).collect();
        changes.sort_by(|a, b| b.points().abs().total_cmp(&a.points().abs()));
        changes
    }

    fn side<'a>(self, profile: &'a Profile, matcher: &Matcher<'a>) -> Side<'a> {
        let catalog = &profile.catalog;
        let mut side = Side {
            subjects: HashMap::new(),
            whole: Spread::default(),
            captures: profile.sources.len() as f64,
        };
        let mut names = Vec::new();
        let mut numbers = HashMap::new();
        let mut of_frames = IntMap::default();
        let mut number = |thread: SampledThread, frame: FrameId| {
            let (task, frame) = match self.compared {
                Compared::Symbol | Compared::Image => (None, frame),
                Compared::Thread => (Some(thread.name), FrameId::UNKNOWN),
                Compared::Process => (Some(thread.process_name), FrameId::UNKNOWN),
            };
            *of_frames.entry((task, frame)).or_insert_with(|| {
                let subject = match (task, matcher.subject(catalog.function_of(frame), catalog)) {
                    (Some(name), _) => (&catalog[name], ""),
                    (None, (_, file)) if self.compared == Compared::Image => (file, ""),
                    (None, function) => function,
                };
                *numbers.entry(subject).or_insert_with(|| {
                    names.push(subject);
                    names.len() - 1
                })
            })
        };
        let mut spreads = IntMap::<usize, Spread>::default();
        for source in &profile.sources {
            let whole: SampleSum = source.sums.iter().map(|sum| sum.tally).sum();
            let stacks = source.sums.iter().map(|sum| {
                let frames =
                    catalog[sum.stack].iter().take(if self.is_total { usize::MAX } else { 1 });
                (
                    Vec::from_iter(frames.map(|&frame| number(sum.thread, frame))).into_iter(),
                    sum.tally,
                )
            });
            for (subject, shares) in Shares::of(stacks) {
                spreads.entry(subject).or_default().add(shares.total, whole);
            }
            side.whole.add(whole, whole);
        }
        side.subjects.extend(spreads.into_iter().map(|(number, spread)| (names[number], spread)));
        side
    }
}

impl Spread {
    fn add(&mut self, part: SampleSum, whole: SampleSum) {
        self.tally.add(part);
        self.squares += (part.weight as f64).powi(2);
        self.products += part.weight as f64 * whole.weight as f64;
    }

    fn weight(&self) -> f64 {
        self.tally.weight as f64
    }
}

impl Side<'_> {
    /// Turns a sum of squared residuals into the variance of their total. One capture shows none.
    fn scatter(&self, residuals: f64) -> f64 {
        if self.captures > 1.0 {
            residuals * self.captures / (self.captures - 1.0)
        } else {
            0.0
        }
    }
}

/// Each side's share, and the variance of their difference: the largest of that of the samples,
/// that between a set's captures, and that if nothing had changed, which holds for rare subjects.
fn compare_shares(sides: &[Side; 2], parts: [Spread; 2]) -> ([f64; 2], f64) {
    let wholes = [0, 1].map(|at| sides[at].whole.weight().max(1.0));
    let shares = [0, 1].map(|at| parts[at].weight() / wholes[at]);
    let counts = [0, 1].map(|at| wholes[at].powi(2) / sides[at].whole.tally.squares.max(1.0));
    let pooled = (shares[0] * counts[0] + shares[1] * counts[1]) / (counts[0] + counts[1]);
    let variance = |at: usize| {
        let part = parts[at];
        let whole = sides[at].whole;
        let share = shares[at];
        let outside = whole.tally.squares - part.tally.squares;
        let sampling = (1.0 - share).powi(2) * part.tally.squares + share.powi(2) * outside;
        let residuals = part.squares - 2.0 * share * part.products + share.powi(2) * whole.squares;
        sampling.max(sides[at].scatter(residuals)) / wholes[at].powi(2)
    };
    let unchanged = pooled * (1.0 - pooled) * (1.0 / counts[0] + 1.0 / counts[1]);
    (shares, unchanged.max(variance(0) + variance(1)))
}

/// The same for the weight in one capture, as a share of all of one capture before.
fn compare_weights(sides: &[Side; 2], parts: [Spread; 2]) -> ([f64; 2], f64) {
    let scales =
        [0, 1].map(|at| sides[at].captures * sides[0].whole.weight().max(1.0) / sides[0].captures);
    let values = [0, 1].map(|at| parts[at].weight() / scales[at]);
    let variance = |at: usize| {
        let residuals = parts[at].squares - parts[at].weight().powi(2) / sides[at].captures;
        parts[at].tally.squares.max(sides[at].scatter(residuals)) / scales[at].powi(2)
    };
    let pooled = (parts[0].weight() + parts[1].weight()) / (scales[0] + scales[1]);
    let period = |at: usize| sides[at].whole.tally.squares / sides[at].whole.weight().max(1.0);
    let unchanged = pooled * (period(0) / scales[0] + period(1) / scales[1]);
    (values, unchanged.max(variance(0) + variance(1)))
}
