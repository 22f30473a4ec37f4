//! `profiler html`: one page that holds its style, its script and every sample.
//!
//! `web/types.d.ts` describes the data. Names reach the page only inside it, packed in base64, so
//! none of them is ever parsed as markup.

mod capture;
mod code;
mod columns;
mod explanation;
mod pack;
mod timeline;

use std::collections::HashMap;
use std::io::{self, Write};
use std::path::PathBuf;

use rayon::prelude::*;
use serde_json::json;

use self::code::CodeListings;
use self::columns::Columns;
use super::profile::{Profile, Source};
use super::symbols::Symbols;
use crate::model::printable;

macro_rules! web_files {
    ($($name:literal),*) => { concat!($(include_str!(concat!("web/", $name))),*) };
}

/// Until they are packed, their descriptions take much memory.
const CAPTURES_AT_ONCE: usize = 128;

const TEMPLATE: &str = web_files!["page.html"];
const GUARD: &str = web_files!["guard.js"];
const STYLE: &str = web_files!["theme.css", "sections.css"];
/// These become one module, without their `import` lines. So an import takes one line, and no two
/// files may give a name at their top level.
#[rustfmt::skip]
const MODULES: &str = web_files![
    "dom.js", "canvas.js", "format.js", "names.js", "data/unpack.js", "data/stacks.js",
    "data/parties.js", "data/origins.js", "data/tally.js", "data/search.js", "state/store.js",
    "state/address.js", "state/moves.js", "summary/parts.js", "summary/explanation.js",
    "summary/overview.js", "summary/omissions.js", "summary/summary.js", "toolbar.js",
    "timeline/lanes.js", "timeline/charts.js", "timeline/reading.js", "timeline/rows.js",
    "timeline/range.js", "timeline/timeline.js", "flame/boxes.js", "flame/paint.js", "flame/flame.js",
    "flame/flame-controls.js", "tables/table.js", "tables/functions.js", "tables/parties.js",
    "data/hits.js", "tables/code.js", "main.js"
];

/// The profile needs its samples and their addresses. Explanations come from `unfiltered`, since
/// they compare a stall with all the rest.
pub fn write_page(
    profile: &Profile,
    unfiltered: &Profile,
    symbols: &Symbols,
    source_folders: &[PathBuf],
    out: &mut dyn Write,
) -> io::Result<()> {
    let code = CodeListings::of_hottest(profile, symbols, source_folders);
    let columns = Columns::of(profile, &code);
    let wholes: HashMap<_, _> = unfiltered.sources.iter().map(|it| (&it.path, it)).collect();
    // As text, which takes a tenth of the memory.
    let capture = |source: &Source| {
        let whole = wholes.get(&source.path).copied();
        capture::describe(source, profile.sources.len(), whole, &unfiltered.catalog).to_string()
    };
    let skipped = profile.skipped.iter().map(|(_, why)| format!("skipped: {why}"));
    let filtered = (profile.filtered_samples > 0)
        .then(|| format!("filters left {} samples out of this page", profile.filtered_samples));
    let unsplit =
        profile.hides_sleep().then(|| "simpleperf counts a wait for a CPU as asleep".into());
    let notes =
        filtered.into_iter().chain(skipped).chain(profile.notes.iter().cloned()).chain(unsplit);

    let mut header = columns.tables(&profile.catalog);
    header["version"] = json!(env!("CARGO_PKG_VERSION"));
    header["lostSamples"] = json!(profile.lost_samples);
    header["notes"] = notes.map(printable).collect();
    header["emptyReason"] = json!(profile.empty_reason.as_ref().map(printable));
    header["listings"] = code.listings(|function| columns.number_of(function));

    let script: String =
        MODULES.split_inclusive('\n').filter(|line| !line.starts_with("import ")).collect();
    let page = TEMPLATE.replacen("{{guard}}", GUARD, 1).replacen("{{style}}", STYLE, 1);
    let page = page.replacen("{{script}}", &script, 1);
    let (before_data, after_data) = page.split_once("{{data}}").unwrap_or((&page, ""));
    let describe = |sources: &[Source]| sources.par_iter().map(capture).collect::<Vec<_>>();
    let captures = profile.sources.chunks(CAPTURES_AT_ONCE).flat_map(describe);
    out.write_all(before_data.as_bytes())?;
    pack::write_packed(&header, captures, columns.in_order(), out)?;
    out.write_all(after_data.as_bytes())
}
