//! Entries for fuzzers: a perf.data through every view of it, and R8's mapping.

use super::export::{write_firefox, write_folded, write_perfetto, write_pprof, write_svg};
use super::view::{self, Gprof, Info, Key, Style, Tree};
use super::{Explained, Filter, LoadRequest, Profile, Symbols};
use clap::ValueEnum;
use std::io::sink;
use std::path::Path;

fn load(path: &Path) -> Option<Profile> {
    let request = LoadRequest {
        event: None,
        filter: &Filter::default(),
        symbols: &Symbols::default(),
        shows_art_frames: false,
        keeps_addresses: true,
        keeps_samples: true,
        progress: &|_| {},
    };
    request.load(&[path.into()]).ok()
}

/// Apart from the views, which take many times as long.
pub fn perf_data(path: &Path) -> bool {
    let Ok(info) = Info::load(path) else { return false };
    let info = [info];
    [false, true]
        .into_iter()
        .try_for_each(|json| Info::write_all(&info, false, json, &mut sink()))
        .unwrap();
    if let Some(Ok(explained)) = load(path).map(|it| Explained::of(&it.sources[0], &it.catalog)) {
        view::write_explanation(&explained, &mut sink()).unwrap();
    }
    true
}

pub use super::read::fuzz::perf_records;
pub use super::symbols::fuzz_kernel_file as kernel_file;

pub fn views(path: &Path) -> bool {
    let Some(profile) = load(path) else { return false };
    let trees = Tree::value_variants().iter().map(|it| it.table(&profile, &[], 50, 0.0));
    let trees = trees.map(|it| Box::new(it) as Box<dyn view::Rows>);
    let gprof = Gprof::value_variants().iter().map(|it| it.table(&profile, 50, 0.0));
    let rows = view::by_keys(&profile, Key::value_variants(), 50, 0.0);
    let styles = [Style::Text, Style::Json, Style::Csv].into_iter().cycle();
    for (table, style) in trees.chain(gprof.chain([rows]).map(|it| Box::new(it) as _)).zip(styles) {
        view::write_report(&profile, &*table, style, &mut sink()).unwrap();
    }
    for write in [write_folded, write_pprof, write_firefox, write_perfetto, write_svg] {
        // An export may refuse a profile that it cannot express.
        let _ = write(&profile, &mut sink());
    }
    super::write_page(&profile, &profile, &Symbols::default(), &[], &mut sink()).unwrap();
    true
}

pub fn mapping(path: &Path) -> bool {
    Symbols::open(&[], &[path.into()]).is_ok()
}
