//! gprof's two tables. Whole stacks are sampled, so a caller's share is measured, and not
//! estimated from counts of calls.

use std::cmp::Reverse;

use super::table::{Cell, Column, Labels, Table, FUNCTION_COLUMNS};
use crate::analysis::catalog::FunctionId;
use crate::analysis::profile::Profile;
use crate::analysis::shares::Shares;
use crate::model::IntMap;

#[derive(Clone, Copy, Debug, PartialEq, Eq, clap::ValueEnum)]
pub enum Gprof {
    /// The flat profile
    Flat,
    /// The call graph: each function, under its callers and above its callees
    Graph,
}

type Ranked = Vec<(FunctionId, Shares)>;

/// Of the functions that were counted.
#[derive(Default)]
struct Calls {
    totals: IntMap<FunctionId, u64>,
    /// By caller and callee.
    arcs: IntMap<[FunctionId; 2], u64>,
}

impl Calls {
    fn of(profile: &Profile) -> Self {
        let mut all = Self::default();
        let add = |sum: &mut u64, count| *sum = sum.saturating_add(count);
        for calls in &profile.calls {
            let callee = profile.catalog.function_of(calls.callee);
            add(all.totals.entry(callee).or_default(), calls.count);
            if let Some(caller) = calls.caller.map(|frame| profile.catalog.function_of(frame)) {
                add(all.arcs.entry([caller, callee]).or_default(), calls.count);
            }
        }
        all
    }

    /// There is none where nothing was counted.
    fn column(&self) -> Option<Column> {
        (!self.totals.is_empty()).then_some(("calls", " CALLS"))
    }

    fn cell<'a>(&self, count: Option<&u64>) -> Option<Cell<'a>> {
        self.column().map(|_| count.map_or(Cell::Empty, |&count| Cell::Count(count)))
    }
}

impl Gprof {
    /// `max_rows` counts the call graph's entries.
    pub fn table(self, profile: &Profile, max_rows: usize, min_percent: f64) -> Table<'_> {
        let calls = Calls::of(profile);
        let mut shares = Shares::of_functions(profile);
        for &function in calls.totals.keys().chain(calls.arcs.keys().flatten()) {
            shares.entry(function).or_default();
        }
        let mut ranked: Ranked = shares.into_iter().collect();
        ranked.sort_by_key(|&(function, shares)| {
            let heat = match self {
                Self::Flat => shares.heat(),
                // A caller comes before a callee that has all of its time.
                Self::Graph => (shares.total.weight, shares.height as u64),
            };
            (Reverse(heat), profile.catalog.symbol(function), function)
        });
        let size = |it: &Shares| if self == Self::Flat { it.own } else { it.total };
        ranked.retain(|(_, it)| profile.percent(size(it)) >= min_percent);
        // A count that was asked for is shown, however little time its function took.
        let is_shown = |place: usize, function: &FunctionId| {
            place < max_rows || calls.totals.contains_key(function)
        };
        let shown: Ranked = (0..)
            .zip(&ranked)
            .filter(|(place, it)| is_shown(*place, &it.0))
            .map(|(_, it)| *it)
            .collect();
        let hidden = ranked.len() - shown.len();
        match self {
            Self::Flat => flat(profile, &shown, &calls),
            Self::Graph => graph(profile, &ranked, &shown, min_percent, &calls),
        }
        .hiding(hidden)
    }
}

fn weight<'a>(profile: &Profile, weight: u64) -> Cell<'a> {
    if profile.counts_time() {
        Cell::Time(weight)
    } else {
        Cell::Count(weight)
    }
}

fn flat<'a>(profile: &'a Profile, ranked: &[(FunctionId, Shares)], calls: &Calls) -> Table<'a> {
    let labels = Labels::new(&profile.catalog);
    let mut cumulative = 0u64;
    let row = |&(function, Shares { own, total, .. }): &(FunctionId, Shares)| {
        cumulative = cumulative.saturating_add(own.weight);
        let weights = [cumulative, own.weight, total.weight].map(|it| weight(profile, it));
        let figures = [Cell::Percent(profile.percent(own))].into_iter().chain(weights);
        let counts =
            [Cell::Count(own.samples)].into_iter().chain(calls.cell(calls.totals.get(&function)));
        figures.chain(counts).chain(labels.function(function, "", "")).collect()
    };
    let columns = [
        ("self_percent", " % TIME"),
        ("cumulative_weight", " CUMULATIVE"),
        ("self_weight", " SELF"),
        ("total_weight", " TOTAL"),
        ("self_samples", " SAMPLES"),
    ];
    let columns = [&columns[..], calls.column().as_slice(), &FUNCTION_COLUMNS].concat();
    Table { columns, rows: ranked.iter().map(row).collect(), footer: None }
}

fn graph<'a>(
    profile: &'a Profile,
    ranked: &Ranked,
    shown: &Ranked,
    min_percent: f64,
    calls: &Calls,
) -> Table<'a> {
    let catalog = &profile.catalog;
    // An arc's own time is its callee's, under this caller.
    let mut arcs = Shares::of(profile.distinct_stacks().map(|(frames, tally)| {
        (frames.windows(2).map(|pair| [pair[1], pair[0]].map(|it| catalog.function_of(it))), tally)
    }));
    calls.arcs.keys().for_each(|&ends| _ = arcs.entry(ends).or_default());
    let (mut callers, mut callees) = <(IntMap<_, Ranked>, IntMap<_, Ranked>)>::default();
    let mut arcs: Vec<_> =
        arcs.into_iter().filter(|(_, it)| profile.percent(it.total) >= min_percent).collect();
    arcs.sort_by_key(|&(ends, shares)| (Reverse(shares.total.weight), ends));
    for ([caller, callee], shares) in arcs {
        callers.entry(callee).or_default().push((caller, shares));
        callees.entry(caller).or_default().push((callee, shares));
    }

    let indexes: IntMap<_, u64> = ranked.iter().map(|(function, _)| *function).zip(1..).collect();
    let labels = Labels::new(catalog);
    let mut rows = Vec::new();
    for &(subject, shares) in shown {
        let entry = indexes[&subject];
        let mut add = |relation: &'static str, &(function, shares): &(FunctionId, Shares)| {
            let count = match relation {
                "caller" => calls.arcs.get(&[function, subject]),
                "callee" => calls.arcs.get(&[subject, function]),
                _ => calls.totals.get(&subject),
            };
            let Shares { own, total, .. } = shares;
            let is_primary = relation == "self";
            let index = indexes.get(&function).copied().unwrap_or(0);
            let entry = Cell::Count(entry);
            let share = Cell::Percent(profile.percent(total));
            let mut row = match is_primary {
                true => vec![entry.shown_as(format!("[{index}]")), share],
                false => vec![entry.shown_as(String::new()), share.shown_as(String::new())],
            };
            row.extend([own.weight, total.weight - own.weight].map(|it| weight(profile, it)));
            row.extend([Cell::Count(total.samples), relation.into()]);
            row.extend(calls.cell(count));
            row.extend(labels.function(
                function,
                if is_primary { "" } else { "    " },
                &format!(" [{index}]"),
            ));
            rows.push(row);
        };
        callers.get(&subject).into_iter().flatten().rev().for_each(|arc| add("caller", arc));
        add("self", &(subject, shares));
        callees.get(&subject).into_iter().flatten().for_each(|arc| add("callee", arc));
        rows.push(Vec::new());
    }
    rows.pop();
    let columns = [
        ("entry", "INDEX"),
        ("total_percent", " % TIME"),
        ("self_weight", " SELF"),
        ("children_weight", " CHILDREN"),
        ("total_samples", " SAMPLES"),
        ("relation", ""),
    ];
    Table {
        columns: [&columns[..], calls.column().as_slice(), &FUNCTION_COLUMNS].concat(),
        rows,
        footer: None,
    }
}
