//! gprof's two tables. Whole stacks are sampled, so a caller's share is measured, and not
//! estimated from counts of calls.

use std::cmp::Reverse;

use super::table::{Cell, Labels, Table, FUNCTION_COLUMNS};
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

impl Gprof {
    /// `max_rows` counts the call graph's entries.
    pub fn table(self, profile: &Profile, max_rows: usize, min_percent: f64) -> Table<'_> {
        let mut ranked: Ranked = Shares::of_functions(profile).into_iter().collect();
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
        let hidden = ranked.len().saturating_sub(max_rows);
        match self {
            Self::Flat => flat(profile, &ranked[..ranked.len() - hidden]),
            Self::Graph => graph(profile, &ranked, max_rows, min_percent),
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

fn flat<'a>(profile: &'a Profile, ranked: &[(FunctionId, Shares)]) -> Table<'a> {
    let labels = Labels::new(&profile.catalog);
    let mut cumulative = 0u64;
    let row = |&(function, Shares { own, total, .. }): &(FunctionId, Shares)| {
        cumulative = cumulative.saturating_add(own.weight);
        let weights = [cumulative, own.weight, total.weight].map(|it| weight(profile, it));
        let figures = [Cell::Percent(profile.percent(own))].into_iter().chain(weights);
        figures.chain([Cell::Count(own.samples)]).chain(labels.function(function, "", "")).collect()
    };
    let columns = [
        ("self_percent", " % TIME"),
        ("cumulative_weight", " CUMULATIVE"),
        ("self_weight", " SELF"),
        ("total_weight", " TOTAL"),
        ("self_samples", " SAMPLES"),
    ];
    let columns = [&columns[..], &FUNCTION_COLUMNS].concat();
    Table { columns, rows: ranked.iter().map(row).collect(), footer: None }
}

fn graph<'a>(
    profile: &'a Profile,
    ranked: &Ranked,
    max_entries: usize,
    min_percent: f64,
) -> Table<'a> {
    let catalog = &profile.catalog;
    // An arc's own time is its callee's, under this caller.
    let arcs = Shares::of(profile.distinct_stacks().map(|(frames, tally)| {
        (frames.windows(2).map(|pair| [pair[1], pair[0]].map(|it| catalog.function_of(it))), tally)
    }));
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
    for (entry, &(function, shares)) in (1..).zip(ranked).take(max_entries) {
        let mut add = |relation: &'static str, &(function, shares): &(FunctionId, Shares)| {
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
            row.extend(labels.function(
                function,
                if is_primary { "" } else { "    " },
                &format!(" [{index}]"),
            ));
            rows.push(row);
        };
        callers.get(&function).into_iter().flatten().rev().for_each(|arc| add("caller", arc));
        add("self", &(function, shares));
        callees.get(&function).into_iter().flatten().for_each(|arc| add("callee", arc));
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
    Table { columns: [&columns[..], &FUNCTION_COLUMNS].concat(), rows, footer: None }
}
