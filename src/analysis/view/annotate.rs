//! `profiler annotate`: source and disassembly, with the samples at each line and instruction.

use std::io::{self, Write};

use serde_json::{json, Value};

use super::heading::{heading_json, write_heading};
use super::table::{line_cells, Cell, Column, Rows, Table};
use super::write_json;
use crate::analysis::catalog::FunctionId;
use crate::analysis::filter::Pattern;
use crate::analysis::listing::{Hits, Listing, SourceFile};
use crate::analysis::profile::{Profile, SampleSum};
use crate::model::{printable, printable_path, Error, ErrorKind, IntMap, Result};

const HITS: [Column; 4] = [
    ("self_percent", "   SELF"),
    ("total_percent", "  TOTAL"),
    ("self_samples", " SAMPLES"),
    ("total_samples", ""),
];
const SUGGESTIONS: usize = 3;

/// The functions that match, or that one was inlined into. The most sampled comes first.
pub fn functions_to_list(profile: &Profile, pattern: &Pattern) -> Result<Vec<FunctionId>> {
    let catalog = &profile.catalog;
    let mut matches = IntMap::default();
    let mut holders = IntMap::<FunctionId, u64>::default();
    for (frames, tally) in profile.distinct_stacks() {
        for physical in frames.split_inclusive(|&frame| !catalog[frame].is_inlined) {
            let mut functions = physical.iter().map(|&frame| catalog.function_of(frame));
            let holder = functions.clone().next_back();
            if functions.any(|it| {
                *matches.entry(it).or_insert_with(|| pattern.matches_function(it, catalog))
            }) {
                holder.into_iter().for_each(|it| *holders.entry(it).or_default() += tally.samples);
            }
        }
    }
    let mut found: Vec<_> = holders.keys().copied().collect();
    found.sort_by_key(|it| (std::cmp::Reverse(holders[it]), *it));
    if found.is_empty() {
        return Err(no_such_function(profile, pattern, &Vec::from_iter(matches.into_keys())));
    }
    Ok(found)
}

fn no_such_function(profile: &Profile, pattern: &Pattern, sampled: &[FunctionId]) -> Error {
    let catalog = &profile.catalog;
    let wanted = pattern.text.to_lowercase();
    let names = sampled.iter().map(|&function| catalog.symbol(function));
    let mut near: Vec<_> = names.filter(|name| name.to_lowercase().contains(&wanted)).collect();
    near.sort_by_key(|name| (name.len(), *name));
    near.truncate(SUGGESTIONS);
    let fix = match near[..] {
        [] if sampled.iter().all(|&it| catalog[it].is_named) => {
            "`profiler report` lists those that were".into()
        }
        [] => "some frames have no names; give --symbols their unstripped binaries".into(),
        _ => format!("try {}", near.join(" or ")),
    };
    let remarks = profile.notes.iter().chain(&profile.empty_reason);
    let remarks: String = remarks.flat_map(|remark| [" (", remark, ")"]).collect();
    ErrorKind::NotFound
        .because(format!("no function called {} was sampled; {fix}{remarks}", pattern.text))
}

/// Shares are of the function's total. Text leaves a line with no samples blank.
fn hit_cells(hits: Hits, listing: &Listing) -> Vec<Cell<'static>> {
    let share = |part: SampleSum| {
        Cell::Percent(100.0 * part.weight as f64 / listing.hits.total.weight.max(1) as f64)
    };
    let parts = [hits.own, hits.total];
    let cells = parts.map(share).into_iter().chain(parts.map(|it| Cell::Count(it.samples)));
    let blank = |(cell, part): (Cell<'static>, SampleSum)| {
        if part.samples == 0 {
            cell.shown_as(String::new())
        } else {
            cell
        }
    };
    cells.zip(parts.into_iter().cycle()).map(blank).collect()
}

fn source_table<'a>(file: &'a SourceFile, listing: &Listing) -> Table<'a> {
    let mut rows = Vec::new();
    for run in file.lines.chunk_by(|line, next| line.number + 1 == next.number) {
        rows.extend(run.iter().map(|line| {
            let text = line.text.as_deref().map_or(Cell::Empty, Cell::from);
            [hit_cells(line.hits, listing), vec![Cell::Count(line.number.into()), text]].concat()
        }));
        rows.push(Vec::new());
    }
    rows.pop();
    let is_missing = file.lines.iter().all(|line| line.text.is_none());
    let footer = is_missing.then(|| "The file was not found; give --source its folder".into());
    Table { columns: [&HITS[..], &[("line", " LINE"), ("text", "SOURCE")]].concat(), rows, footer }
}

fn instruction_table(listing: &Listing) -> Table<'_> {
    let mut last_line = None;
    let rows = listing.instructions.iter().map(|instruction| {
        let address = instruction.addresses.start;
        let line = instruction.lines.first();
        let mut row = hit_cells(instruction.hits, listing);
        row.push(Cell::Count(address).shown_as(format!("{address:x}")));
        let is_new = std::mem::replace(&mut last_line, line) != line;
        let [file, number] = line_cells(line.map(|(file, number)| (file.as_str(), *number)));
        row.extend([if is_new { file } else { file.shown_as(String::new()) }, number]);
        row.push(instruction.text.as_deref().map_or(Cell::Empty, Cell::from));
        row
    });
    let columns =
        [("address", " ADDRESS"), ("file", "LINE"), ("line", ""), ("text", "INSTRUCTION")];
    let has_no_code = listing.instructions.iter().all(|it| it.text.is_none());
    let footer = has_no_code.then(|| {
        "To show instructions, the binary must hold arm64 or x86_64 code, and a symbol for it"
            .into()
    });
    Table { columns: [&HITS[..], &columns].concat(), rows: rows.collect(), footer }
}

pub fn write_listings(
    profile: &Profile,
    listings: &[Listing],
    as_json: bool,
    out: &mut dyn Write,
) -> io::Result<()> {
    let catalog = &profile.catalog;
    let names =
        |it: &Listing| (catalog.symbol(it.function), catalog.path(catalog[it.function].image));
    if as_json {
        let describe = |it: &Listing| {
            let files = it
                .files
                .iter()
                .map(|file| json!({"file": file.path, "lines": source_table(file, it).json()}));
            json!({
                "symbol": names(it).0,
                "image": names(it).1,
                "binary": it.binary.to_string_lossy(),
                "self_samples": it.hits.own.samples,
                "total_samples": it.hits.total.samples,
                "sources": files.collect::<Value>(),
                "instructions": instruction_table(it).json(),
            })
        };
        let mut all = heading_json(profile);
        all["functions"] = listings.iter().map(describe).collect();
        return write_json(&all, out);
    }
    write_heading(profile, out)?;
    for listing in listings {
        let ((symbol, image), Hits { own, total }) = (names(listing), listing.hits);
        writeln!(out, "\n{} in {}", printable(symbol), printable(image))?;
        writeln!(
            out,
            "{} samples ({:.2}%), and {} ({:.2}%) with its callees; shares below are of those. \
             Read from {}",
            own.samples,
            profile.percent(own),
            total.samples,
            profile.percent(total),
            printable_path(&listing.binary)
        )?;
        if listing.files.is_empty() {
            writeln!(
                out,
                "It has no source lines; give --symbols an unstripped build made with -g"
            )?;
        }
        for file in &listing.files {
            writeln!(out, "\n{}", printable(&file.path))?;
            source_table(file, listing).write_text(out)?;
        }
        writeln!(out)?;
        instruction_table(listing).write_text(out)?;
    }
    Ok(())
}
