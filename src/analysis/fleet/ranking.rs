//! Ranks root causes by the time that they have cost.

use std::cmp::Reverse;
use std::collections::{BTreeMap, HashSet};

use super::Slice;
use crate::analysis::explained::Explained;
use crate::model::Nanos;

pub struct RankedCause<'a> {
    /// The value of what the ranking is sliced by.
    pub slice: Option<String>,
    pub cause: String,
    /// In the order in which they were given.
    pub captures: Vec<&'a Explained>,
    pub devices: usize,
    pub total: Nanos,
    pub median: Nanos,
    pub percentile_95: Nanos,
    /// One of about the median's length, and whole if any is.
    pub example: &'a Explained,
}

/// Leaves out each summary whose capture is there too, or that has come before.
pub fn distinct(mut captures: Vec<Explained>) -> Vec<Explained> {
    let whole = captures.iter().filter(|it| !it.is_summary);
    let mut known: HashSet<_> = whole.map(|it| it.origin.capture.clone()).collect();
    captures.retain(|it| !it.is_summary || known.insert(it.origin.capture.clone()));
    captures
}

/// Slices stay together. Captures with no cause come last in each.
pub fn rank<'a>(captures: &'a [Explained], by: Option<&Slice>) -> Vec<RankedCause<'a>> {
    let mut groups = BTreeMap::<_, Vec<_>>::new();
    for capture in captures {
        let slice = by.and_then(|by| capture.origin.value(by));
        groups.entry((slice, capture.cause())).or_default().push(capture);
    }
    let mut ranked: Vec<_> =
        groups.into_iter().filter_map(|((slice, cause), all)| sum_up(slice, cause, all)).collect();
    ranked.sort_by_cached_key(|it| {
        (it.slice.clone(), it.example.explanation.root().is_none(), Reverse(it.total))
    });
    ranked
}

fn sum_up(
    slice: Option<String>,
    cause: String,
    captures: Vec<&Explained>,
) -> Option<RankedCause<'_>> {
    let length = |capture: &Explained| capture.explanation.stall.length();
    let mut lengths: Vec<_> = captures.iter().map(|it| length(it)).collect();
    lengths.sort_unstable();
    // By nearest rank, as SQL's percentile_disc.
    let percentile = |percent: usize| {
        lengths.get((percent * lengths.len()).div_ceil(100).checked_sub(1)?).copied()
    };
    let median = percentile(50)?;
    Some(RankedCause {
        slice,
        cause,
        devices: captures
            .iter()
            .filter_map(|it| it.origin.device.as_ref())
            .collect::<HashSet<_>>()
            .len(),
        total: lengths.iter().copied().fold(0, u64::saturating_add),
        median,
        percentile_95: percentile(95)?,
        example: captures.iter().min_by_key(|it| (it.is_summary, length(it).abs_diff(median)))?,
        captures,
    })
}
