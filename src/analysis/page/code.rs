//! The source and instructions of the hottest functions. The page adds up their samples itself,
//! under its own filters.

use std::cmp::Reverse;
use std::collections::BTreeSet;
use std::path::PathBuf;

use rayon::prelude::*;
use serde_json::{json, Value};

use crate::analysis::catalog::{FrameId, FunctionId};
use crate::analysis::listing::Listing;
use crate::analysis::profile::{Profile, SampleSum};
use crate::analysis::shares::Shares;
use crate::analysis::symbols::Symbols;
use crate::model::{printable, IntMap, Result};

const LISTED_BY_SELF: usize = 30;
const LISTED_BY_TOTAL: usize = 15;
/// Of a longer function, only the surroundings of samples are kept.
const WHOLE_INSTRUCTIONS: usize = 1000;
const CONTEXT_INSTRUCTIONS: usize = 6;

pub struct CodeListings {
    listings: Vec<(FunctionId, Result<CodeExcerpt>)>,
    /// Each frame's place in its function's excerpt.
    instructions: IntMap<FrameId, usize>,
}

struct CodeExcerpt {
    listing: Listing,
    /// The indexes of the instructions that the page gets, in order.
    kept: Vec<usize>,
}

impl CodeListings {
    pub fn of_hottest(profile: &Profile, symbols: &Symbols, source_folders: &[PathBuf]) -> Self {
        let catalog = &profile.catalog;
        let frames: Vec<_> = catalog.frames().collect();
        // Only the sampled places matter here, and there are far fewer of them than of stacks.
        let list = |function| {
            let own = frames.chunks(1).filter(|it| catalog.function_of(it[0]) == function);
            let places = own.map(|frame| (frame, SampleSum::of(1, false)));
            (function, Listing::of_stacks(catalog, places, function, symbols, source_folders))
        };
        let listings: Vec<_> = hottest(profile).into_par_iter().map(list).collect();

        let mut binaries = IntMap::default();
        let mut instructions = IntMap::default();
        let mut excerpt = |listing: Listing| {
            let image = catalog[listing.function].image;
            let binary = binaries.entry(image).or_insert_with(|| symbols.binary(image, catalog));
            let place = |id: FrameId| {
                let frame = Some(catalog[id]).filter(|it| it.function == listing.function)?;
                let address =
                    binary.as_ref()?.linked(frame.address.filter(|_| !frame.is_inlined)?)?;
                let index = listing.instructions.partition_point(|it| it.addresses.end <= address);
                listing.instructions.get(index)?.addresses.contains(&address).then_some((id, index))
            };
            let places: Vec<_> = catalog.frames().filter_map(place).collect();
            let kept = surroundings(places.iter().map(|it| it.1), listing.instructions.len());
            let renumbered = |&(id, index)| (id, kept.partition_point(|&it| it < index));
            instructions.extend(places.iter().map(renumbered));
            CodeExcerpt { listing, kept }
        };
        let listings = listings.into_iter().map(|(it, listing)| (it, listing.map(&mut excerpt)));
        Self { listings: listings.collect(), instructions }
    }

    /// Counted from one, or zero if its function is not listed.
    pub fn instruction(&self, frame: FrameId) -> u32 {
        self.instructions.get(&frame).map_or(0, |&index| index as u32 + 1)
    }

    pub fn listings(&self, number_of: impl Fn(FunctionId) -> Option<u32>) -> Value {
        let listing = |(function, excerpt): &(_, Result<CodeExcerpt>)| {
            let mut listing = excerpt.as_ref().map_or_else(
                |why| json!({ "note": printable(&why.message), "lines": [], "instructions": [] }),
                CodeExcerpt::describe,
            );
            listing["function"] = json!(number_of(*function));
            listing
        };
        self.listings.iter().map(listing).collect()
    }
}

/// Inlined code counts as that of the function that holds it.
fn hottest(profile: &Profile) -> BTreeSet<FunctionId> {
    let shares = Shares::of(profile.distinct_stacks().map(|(frames, tally)| {
        let frames = frames.iter().map(|&frame| profile.catalog[frame]);
        (frames.filter(|it| !it.is_inlined).map(|it| it.function), tally)
    }));
    let mut shares: Vec<_> = shares.into_iter().collect();
    shares.sort_by_key(|(function, it)| (Reverse(it.heat()), *function));
    let mut hottest: BTreeSet<_> = shares.iter().take(LISTED_BY_SELF).map(|it| it.0).collect();
    shares.sort_by_key(|(_, it)| Reverse(it.total.weight));
    hottest.extend(shares.iter().take(LISTED_BY_TOTAL).map(|it| it.0));
    hottest
}

fn surroundings(sampled: impl Iterator<Item = usize>, count: usize) -> Vec<usize> {
    if count <= WHOLE_INSTRUCTIONS {
        return (0..count).collect();
    }
    let around = |index: usize| {
        index.saturating_sub(CONTEXT_INSTRUCTIONS)..count.min(index + CONTEXT_INSTRUCTIONS + 1)
    };
    sampled.flat_map(around).collect::<BTreeSet<_>>().into_iter().collect()
}

impl CodeExcerpt {
    fn describe(&self) -> Value {
        let Listing { files, instructions, .. } = &self.listing;
        let lines: Vec<_> =
            files.iter().flat_map(|file| file.lines.iter().map(|it| (&file.path, it))).collect();
        let indexes: IntMap<_, _> =
            (0..).zip(&lines).map(|(index, (path, it))| ((*path, it.number), index)).collect();
        let instruction = |(place, &index): (usize, &usize)| {
            let it = &instructions[index];
            let lines = it.lines.iter().map(|(path, number)| indexes.get(&(path, *number)));
            json!({
                "address": format!("{:x}", it.addresses.start),
                "text": printable(it.text.as_deref().unwrap_or_default()),
                "lines": lines.collect::<Vec<Option<&u32>>>(),
                "followsGap": place > 0 && self.kept[place - 1] + 1 < index,
            })
        };
        let lacks_text = files.iter().find(|file| file.lines.iter().any(|it| it.text.is_none()));
        let note = match lacks_text {
            Some(file) => {
                Some(format!("No source: {} was not found; give --source its tree", file.path))
            }
            None if files.is_empty() => Some(
                "No source: the binary has no line table; give --symbols an unstripped build"
                    .into(),
            ),
            None => None,
        };
        let lines = lines.iter().map(|(path, it)| {
            let text = printable(it.text.as_deref().unwrap_or_default());
            json!({ "file": printable(path), "number": it.number, "text": text })
        });
        json!({
            "note": note.map(printable),
            "lines": lines.collect::<Value>(),
            "instructions": self.kept.iter().enumerate().map(instruction).collect::<Value>(),
        })
    }
}

#[cfg(test)]
#[test]
fn a_long_function_keeps_what_surrounds_its_samples() {
    assert_eq!(surroundings([1].into_iter(), 20), Vec::from_iter(0..20));
    let kept = surroundings([1999, 2, 4].into_iter(), 2000);
    assert_eq!(kept, Vec::from_iter((0..=10).chain(1993..2000)));
}
