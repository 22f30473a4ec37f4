//! Caller and callee trees, as rows in the order that they are read.

use std::cmp::Reverse;
use std::io;

use super::table::{hidden_rows, Cell, Column, Labels, Rows, VisitRow, FUNCTION_COLUMNS};
use crate::analysis::catalog::FunctionId;
use crate::analysis::filter::Pattern;
use crate::analysis::profile::{Profile, SampleSum};
use crate::model::IntMap;

/// Deeper rows give their depth as a number, so that a line stays on the screen.
const MAX_INDENTED_DEPTH: usize = 40;

#[derive(Clone, Copy, Debug, PartialEq, Eq, clap::ValueEnum)]
pub enum Tree {
    /// Top down: under each function, those that it calls
    #[value(alias = "top-down")]
    Callees,
    /// Bottom up: under each function that ran, those that called it
    #[value(alias = "bottom-up")]
    Callers,
}

/// A stack, in the tree's direction, and its samples.
struct Path {
    functions: Vec<FunctionId>,
    /// The index of the function that was running, if it is among them.
    leaf: Option<usize>,
    tally: SampleSum,
}

struct TreeBranch<'a> {
    function: FunctionId,
    depth: usize,
    parent: Option<usize>,
    paths: Vec<&'a Path>,
    total: SampleSum,
}

/// A tree has many times the rows that its profile has stacks, so each is made as it is written.
pub struct TreeTable<'a> {
    profile: &'a Profile,
    paths: Vec<Path>,
    labels: Labels<'a>,
    columns: Vec<Column>,
    max_rows: usize,
    min_percent: f64,
}

impl Tree {
    /// With `roots`, each stack starts at the first function that matches one.
    pub fn table<'a>(
        self,
        profile: &'a Profile,
        roots: &[Pattern],
        max_rows: usize,
        min_percent: f64,
    ) -> TreeTable<'a> {
        let columns = [
            ("id", ""),
            ("parent", ""),
            ("depth", ""),
            ("total_percent", "  TOTAL"),
            ("self_percent", "   SELF"),
            ("total_samples", " SAMPLES"),
            ("self_samples", ""),
        ];
        TreeTable {
            profile,
            paths: self.paths(profile, roots),
            labels: Labels::new(&profile.catalog),
            columns: [&columns[..], &FUNCTION_COLUMNS].concat(),
            max_rows,
            min_percent,
        }
    }

    fn paths(self, profile: &Profile, roots: &[Pattern]) -> Vec<Path> {
        let catalog = &profile.catalog;
        let mut is_root = IntMap::default();
        let path = |(frames, tally): (&[_], SampleSum)| {
            let mut functions: Vec<_> = frames.iter().map(|&it| catalog.function_of(it)).collect();
            if self == Self::Callees {
                functions.reverse();
            }
            let start = functions.iter().position(|&function| {
                let matches = || roots.iter().any(|it| it.matches_function(function, catalog));
                roots.is_empty() || *is_root.entry(function).or_insert_with(matches)
            })?;
            functions.drain(..start);
            let leaf = match self {
                Self::Callees => Some(functions.len() - 1),
                Self::Callers => (start == 0).then_some(0),
            };
            Some(Path { functions, leaf, tally })
        };
        profile.distinct_stacks().filter_map(path).collect()
    }
}

impl Rows for TreeTable<'_> {
    fn columns(&self) -> &[Column] {
        &self.columns
    }

    fn each(&self, visit: VisitRow) -> io::Result<Option<String>> {
        let Self { profile, ref paths, ref labels, max_rows, min_percent, .. } = *self;
        let mut shown = 0;
        let mut hidden = 0;
        let mut is_pruned = false;
        // Only the branches that are shown are ever built.
        let mut waiting = branches(profile, paths.iter(), 0, None);
        while let Some(TreeBranch { function, depth, parent, paths, total }) = waiting.pop() {
            if profile.percent(total) < min_percent {
                is_pruned = true;
                continue;
            }
            let id = shown;
            let own: SampleSum =
                paths.iter().filter(|it| it.leaf == Some(depth)).map(|it| it.tally).sum();
            waiting.extend(branches(profile, paths.into_iter(), depth + 1, Some(id)));
            if id == max_rows {
                hidden += 1;
                continue;
            }
            let mut indent = "  ".repeat(depth.min(MAX_INDENTED_DEPTH));
            if depth > MAX_INDENTED_DEPTH {
                indent += &format!("[{depth}] ");
            }
            let place = [Some(id), parent, Some(depth)]
                .map(|it| it.map_or(Cell::Empty, |it| Cell::Count(it as u64)));
            let shares = [total, own].map(|it| Cell::Percent(profile.percent(it)));
            let counts = [total, own].map(|it| Cell::Count(it.samples));
            let figures = place.into_iter().chain(shares).chain(counts);
            visit(&Vec::from_iter(figures.chain(labels.function(function, &indent, ""))))?;
            shown += 1;
        }
        let pruned =
            format!("Branches under {min_percent}% are not shown; --min-percent 0 shows all");
        Ok(hidden_rows(hidden).or(is_pruned.then_some(pruned)))
    }
}

/// The paths, grouped by their function at `depth`. The heaviest comes last.
fn branches<'a>(
    profile: &Profile,
    paths: impl Iterator<Item = &'a Path>,
    depth: usize,
    parent: Option<usize>,
) -> Vec<TreeBranch<'a>> {
    let mut groups = IntMap::<FunctionId, TreeBranch>::default();
    for path in paths {
        let Some(&function) = path.functions.get(depth) else { continue };
        let empty = || TreeBranch {
            function,
            depth,
            parent,
            paths: Vec::new(),
            total: SampleSum::default(),
        };
        let branch = groups.entry(function).or_insert_with(empty);
        branch.paths.push(path);
        branch.total.add(path.tally);
    }
    let mut branches: Vec<_> = groups.into_values().collect();
    branches.sort_by_key(|it| {
        (it.total.weight, Reverse((profile.catalog.symbol(it.function), it.function)))
    });
    branches
}
