//! Folded stacks, the input of flame graph tools: `thread;root;…;leaf WEIGHT`.

use std::collections::BTreeMap;
use std::io::{self, Write};

use crate::analysis::catalog::{FunctionId, NameId};
use crate::analysis::profile::Profile;
use crate::model::{printable, IntMap};

/// One line for each thread name and stack, sorted.
pub fn write_folded(profile: &Profile, out: &mut dyn Write) -> io::Result<()> {
    let lines = fold(profile, |name| name);
    lines.iter().try_for_each(|(line, (weight, _))| writeln!(out, "{line} {weight}"))
}

/// Each line's weight and leaf. `spell` may change a name once it is escaped.
pub fn fold(profile: &Profile, spell: fn(String) -> String) -> BTreeMap<String, (u64, FunctionId)> {
    let catalog = &profile.catalog;
    let mut escaped = IntMap::<NameId, String>::default();
    let mut lines = BTreeMap::<String, (u64, FunctionId)>::new();
    for (thread, frames, tally) in profile.stacks() {
        let symbols = frames.iter().rev().map(|&frame| catalog[catalog.function_of(frame)].symbol);
        let mut line = String::new();
        for name in std::iter::once(thread.name).chain(symbols) {
            // The format has no escape for its separator.
            let escape = || spell(printable(&catalog[name]).replace(';', ":"));
            line.push_str(escaped.entry(name).or_insert_with(escape));
            line.push(';');
        }
        line.pop();
        let (weight, _) = lines.entry(line).or_insert((0, catalog.function_of(frames[0])));
        *weight = weight.saturating_add(tally.weight);
    }
    lines
}
