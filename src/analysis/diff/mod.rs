//! Compares two profiles, and tells a change from sampling noise.

mod gate;
mod noise;

use std::collections::{BTreeSet, HashMap};

pub use self::gate::Gate;
use self::noise::{compare_shares, compare_weights, compare_wholes, deviations_among, DRIFT};
use super::catalog::{Catalog, FrameId, FunctionId};
use super::profile::{Profile, SampleSum};
use super::read::{is_java, SampledThread};
use super::shares::Shares;
use super::spelling::source_name;
use crate::model::IntMap;

/// At most this share of comparisons between samples of the same work find any change.
pub const FALSE_ALARM_RATE: f64 = 0.01;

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

pub struct Comparison<'a> {
    /// Every subject, the largest change first.
    pub changes: Vec<ShareChange<'a>>,
    /// The weight in a capture, with that of before as 100%.
    pub whole: ShareChange<'a>,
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
    pub fn compare<'a>(self, profiles: [&'a Profile; 2]) -> Comparison<'a> {
        let matcher = Matcher::new(profiles);
        let sides = profiles.map(|profile| self.side(profile, &matcher));
        let mut subjects: Vec<_> =
            sides.iter().flat_map(|it| it.subjects.keys().copied()).collect();
        subjects.sort_unstable();
        subjects.dedup();
        let deviations = deviations_among(subjects.len());
        let estimate = if self.is_absolute { compare_weights } else { compare_shares };
        let change = |subject| {
            let parts =
                [0, 1].map(|at| sides[at].subjects.get(&subject).copied().unwrap_or_default());
            let as_drawn = estimate(&sides, parts, |tally| tally.squares);
            let has_spans = parts.iter().any(|it| it.tally.drawn_squares < it.tally.squares);
            let mut noise = deviations * as_drawn.variance().sqrt();
            if has_spans {
                let as_measured = estimate(&sides, parts, |tally| tally.drawn_squares);
                let drift = DRIFT * as_drawn.values[0].max(as_drawn.values[1]);
                noise = noise.min(as_measured.noise_of_runs(&sides, deviations).max(drift));
            }
            as_drawn.change(subject, parts, noise)
        };
        let mut changes: Vec<_> = subjects.into_iter().map(change).collect();
        changes.sort_by(|a, b| b.points().abs().total_cmp(&a.points().abs()));
        Comparison { changes, whole: compare_wholes(&sides) }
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
