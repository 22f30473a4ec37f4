//! gprof's `gmon.out`, for one image: a histogram of its addresses, and arcs between its functions.

use std::collections::{BTreeMap, BTreeSet};
use std::io::{self, Write};

use elf::file::Class;

use crate::analysis::catalog::{CodeAddress, FrameId, ImageId};
use crate::analysis::profile::Profile;
use crate::analysis::symbols::Symbols;
use crate::model::{ErrorKind, Result, CALLS, SECOND};

const VERSION: u32 = 1;
const HISTOGRAM_TAG: u8 = 0;
const ARC_TAG: u8 = 1;
/// The finest that gprof reads.
const BIN_BYTES: u64 = 2;
/// Only the pages that have samples get a record.
const PAGE_BYTES: u64 = 4096;

pub struct Gmon {
    /// The image that had most of the samples, and its share of them.
    pub path: String,
    pub percent: f64,
    word_bytes: usize,
    ticks_in_unit: u32,
    unit: &'static str,
    /// By address.
    bins: BTreeMap<u64, u64>,
    /// The calls that were counted, or else the samples under each, by the caller's address and one in the callee.
    arcs: BTreeMap<(u64, u64), u64>,
}

impl Gmon {
    /// The profile must have kept its addresses.
    pub fn of(profile: &Profile, symbols: &Symbols) -> Result<Self> {
        let catalog = &profile.catalog;
        let mut weights = BTreeMap::<ImageId, u64>::new();
        for (frames, tally) in
            profile.distinct_stacks().filter(|(it, _)| catalog[it[0]].address.is_some())
        {
            let weight = weights.entry(catalog.image_of(frames[0])).or_default();
            *weight = weight.saturating_add(tally.weight);
        }
        let counted: BTreeSet<_> =
            profile.calls.iter().map(|it| catalog.image_of(it.callee)).collect();
        if !counted.is_empty() {
            weights = counted
                .iter()
                .map(|image| (*image, weights.get(image).copied().unwrap_or(0)))
                .collect();
        }
        let refuse = |why: &str| {
            ErrorKind::InvalidArgument.because(format!("cannot make a gmon.out: {why}"))
        };
        let hottest = weights.into_iter().max_by_key(|&(_, weight)| weight);
        let (image, weight) = hottest
            .ok_or_else(|| refuse("no sample is in a program or a library; check --image"))?;
        let binary = symbols.binary(image, catalog);
        let linked = |&frame: &FrameId| {
            let is_wanted = catalog.image_of(frame) == image && !catalog[frame].is_inlined;
            match catalog[frame].address.filter(|_| is_wanted)? {
                CodeAddress::Linked(address) => Some(address),
                offset => binary.as_ref()?.linked(offset),
            }
        };

        let mut bins = BTreeMap::<u64, f64>::new();
        let mut arcs = BTreeMap::<_, f64>::new();
        let period = (profile.total.weight as f64 / profile.total.samples as f64).max(1.0);
        let ticks_in_second = (SECOND as f64 / period).round().max(1.0);
        let tick = if profile.counts_time() { SECOND as f64 / ticks_in_second } else { period };
        for (frames, tally) in profile.distinct_stacks() {
            // gprof shares a function's time among its callers by their counts, so only stacks that
            // add to the histogram may count.
            if catalog.image_of(frames[0]) != image || profile.event == CALLS {
                continue;
            }
            let addresses: Vec<_> = frames.iter().filter_map(linked).collect();
            let ticks = tally.weight as f64 / tick;
            addresses
                .first()
                .into_iter()
                .for_each(|leaf| *bins.entry(leaf & !(BIN_BYTES - 1)).or_default() += ticks);
            addresses
                .windows(2)
                .for_each(|pair| *arcs.entry((pair[1], pair[0])).or_default() += ticks);
        }
        if !counted.is_empty() {
            arcs.clear();
        }
        for calls in &profile.calls {
            let ends = calls.caller.as_ref().and_then(linked).zip(linked(&calls.callee));
            ends.into_iter().for_each(|ends| *arcs.entry(ends).or_default() += calls.count as f64);
        }
        if bins.is_empty() && counted.is_empty() {
            return Err(refuse(&format!(
                "{} was not found; give --symbols its folder",
                catalog.path(image)
            )));
        }
        let is_narrow = binary
            .as_ref()
            .and_then(|it| it.code.as_ref())
            .is_some_and(|it| it.class() == Class::ELF32);
        let (ticks_in_unit, unit) = if profile.counts_time() {
            (ticks_in_second as u32, "seconds")
        } else {
            (1, "samples")
        };
        Ok(Self {
            path: catalog.path(image).into(),
            percent: 100.0 * weight as f64 / profile.total.weight.max(1) as f64,
            word_bytes: if is_narrow { 4 } else { 8 },
            ticks_in_unit,
            unit,
            bins: rounded(bins),
            arcs: rounded(arcs),
        })
    }

    pub fn write(&self, out: &mut dyn Write) -> io::Result<()> {
        let word = |address: u64| address.to_le_bytes()[..self.word_bytes].to_vec();
        out.write_all(&[&b"gmon"[..], &VERSION.to_le_bytes(), &[0; 12]].concat())?;
        // gprof prints no flat profile without a histogram, even an empty one.
        let filler = self
            .arcs
            .keys()
            .next()
            .filter(|_| self.bins.is_empty())
            .map(|(_, callee)| (callee, &0));
        let bins: Vec<_> = self.bins.iter().chain(filler).collect();
        for page in bins.chunk_by(|a, b| a.0 / PAGE_BYTES == b.0 / PAGE_BYTES) {
            let start = page[0].0 / PAGE_BYTES * PAGE_BYTES;
            let mut counts = [0; (PAGE_BYTES / BIN_BYTES) as usize];
            page.iter().for_each(|&(address, &ticks)| {
                counts[((address - start) / BIN_BYTES) as usize] = ticks
            });
            // A bin has 16 bits. Records for the same addresses add up.
            let mut is_first = true;
            while std::mem::take(&mut is_first) || counts.iter().any(|&ticks| ticks > 0) {
                let mut record =
                    [vec![HISTOGRAM_TAG], word(start), word(start.saturating_add(PAGE_BYTES))]
                        .concat();
                record.extend(
                    [counts.len() as u32, self.ticks_in_unit]
                        .into_iter()
                        .flat_map(u32::to_le_bytes),
                );
                record.extend(format!("{:\0<15}s", self.unit).bytes());
                for ticks in &mut counts {
                    let part = u16::try_from(*ticks).unwrap_or(u16::MAX);
                    *ticks -= u64::from(part);
                    record.extend(part.to_le_bytes());
                }
                out.write_all(&record)?;
            }
        }
        self.arcs.iter().try_for_each(|(&(caller, callee), &ticks)| {
            let count = u32::try_from(ticks).unwrap_or(u32::MAX).to_le_bytes();
            out.write_all(&[vec![ARC_TAG], word(caller), word(callee), count.into()].concat())
        })
    }
}

/// What rounding leaves goes to the next address, which is mostly in the same function.
fn rounded<K: Ord>(ticks: BTreeMap<K, f64>) -> BTreeMap<K, u64> {
    let mut owed = 0.0;
    let round = |(key, ticks): (K, f64)| {
        let whole = (owed + ticks).round();
        owed += ticks - whole;
        (whole >= 1.0).then_some((key, (whole as u64).min(u32::MAX.into())))
    };
    ticks.into_iter().filter_map(round).collect()
}
