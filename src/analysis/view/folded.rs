//! Folded stacks, the input of flame graph tools: `thread;root;…;leaf WEIGHT`.

use std::collections::BTreeMap;
use std::io::{self, Write};

use crate::analysis::catalog::NameId;
use crate::analysis::profile::{Profile, Tally};
use crate::model::{printable, IntMap};

/// One line for each thread name and stack, sorted.
pub fn write_folded(profile: &Profile, out: &mut dyn Write) -> io::Result<()> {
    let mut escaped = IntMap::<NameId, String>::default();
    let mut lines = BTreeMap::<String, Tally>::new();
    for (thread, frames, tally) in profile.stacks() {
        let symbols = frames.iter().rev().map(|&frame| profile.catalog[frame].symbol);
        let mut line = String::new();
        for name in std::iter::once(thread.name).chain(symbols) {
            // The format has no escape for its separator.
            let escape = || printable(&profile.catalog[name]).replace(';', ":");
            line.push_str(escaped.entry(name).or_insert_with(escape));
            line.push(';');
        }
        line.pop();
        lines.entry(line).or_default().add(tally);
    }
    lines.iter().try_for_each(|(line, tally)| writeln!(out, "{line} {}", tally.weight))
}
