//! Flame graphs, as SVG files that zoom and search in a browser.

use std::collections::HashSet;
use std::io::{self, Write};

use inferno::flamegraph::{from_lines, Options};

use super::folded::fold;
use crate::analysis::diff::{Compared, Matcher, Method};
use crate::analysis::profile::Profile;
use crate::analysis::spelling::source_name;
use crate::analysis::view::counts;

pub fn write_svg(profile: &Profile, out: &mut dyn Write) -> io::Result<()> {
    let lines =
        fold(profile, spell).into_iter().map(|(line, (weight, _))| format!("{line} {weight}"));
    draw(profile, "Flame graph", lines.collect(), out)
}

/// The shape is that of `after`. Only functions whose own time changed beyond noise are coloured.
pub fn write_differential_svg(
    profiles: [&Profile; 2],
    is_absolute: bool,
    out: &mut dyn Write,
) -> io::Result<()> {
    let [before, after] = profiles;
    let changes = Method { compared: Compared::Symbol, is_total: false, is_absolute }
        .compare(profiles)
        .changes;
    let changed: HashSet<_> =
        changes.iter().filter(|it| it.exceeds_noise()).map(|it| it.subject).collect();
    let scale = match is_absolute {
        true => after.sources.len() as f64 / before.sources.len() as f64,
        false => after.total.weight as f64 / before.total.weight.max(1) as f64,
    };
    let earlier = fold(before, spell_across_builds);
    let matcher = Matcher::new(profiles);
    let lines = fold(after, spell_across_builds).into_iter().map(|(line, (weight, leaf))| {
        let was = match changed.contains(&matcher.subject(leaf, &after.catalog)) {
            true => earlier.get(&line).map_or(0, |(was, _)| (*was as f64 * scale) as u64),
            false => weight,
        };
        format!("{line} {was} {weight}")
    });
    draw(after, "After, against before: red grew, blue shrank", lines.collect(), out)
}

fn spell_across_builds(name: String) -> String {
    spell(source_name(&name).into())
}

/// Keeps the library from reading a name as a count or a comment, and XML from refusing it.
fn spell(name: String) -> String {
    let mut name = name.replace(['\u{fffe}', '\u{ffff}'], "\u{fffd}");
    let last_word = name.rsplit(' ').next().unwrap_or_default();
    if name.starts_with("# ") || last_word.chars().all(|c| c.is_ascii_digit() || c == '.') {
        name = name.replace(' ', "\u{a0}");
    }
    name
}

fn draw(profile: &Profile, title: &str, lines: Vec<String>, out: &mut dyn Write) -> io::Result<()> {
    // The library adds weights up without checking.
    if profile.total.weight > i64::MAX as u64 / 2 {
        return Err(io::Error::other("the samples' periods are too large to be real"));
    }
    let mut options = Options::default();
    options.title = title.into();
    options.subtitle = Some(counts(profile));
    options.deterministic = true;
    (options.count_name, options.factor) = match profile.counts_time() {
        true => ("µs".into(), 1e-3),
        false => ("events".into(), 1.0),
    };
    from_lines(&mut options, lines.iter().map(String::as_str), out)
}
