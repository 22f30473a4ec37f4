//! The ways to print what was read. Each keeps other programs' names from steering its output.

mod annotate;
mod causes;
mod diff;
mod explain;
mod gprof;
mod heading;
mod info;
mod report;
mod table;
mod tree;

use std::io::{self, Write};

pub use annotate::{functions_to_list, write_listings};
pub use causes::{write_ranking, CauseDiffView};
pub use diff::DiffView;
pub use explain::write_explanation;
pub use gprof::Gprof;
pub use heading::{counts, omissions, write_report};
pub use info::Info;
pub use report::{by_keys, Key};
pub use table::{Rows, Style};
pub use tree::Tree;

fn write_json(value: &serde_json::Value, out: &mut dyn Write) -> io::Result<()> {
    writeln!(out, "{value:#}")
}

type AddItem<'a> = &'a mut dyn FnMut(serde_json::Value) -> io::Result<()>;

/// As `write_json` would write the object with a list under `key`, but with one item in memory at a time.
fn write_json_around(
    mut object: serde_json::Value,
    key: &str,
    out: &mut dyn Write,
    list: impl FnOnce(AddItem) -> io::Result<()>,
) -> io::Result<()> {
    object[key] = serde_json::json!([]);
    let text = format!("{object:#}");
    // No string holds a line break, so this is the object's own key.
    let opening = format!("\n  \"{key}\": [");
    let (before, after) = text.split_once(&opening).unwrap_or_default();
    write!(out, "{before}{opening}")?;
    let mut is_empty = true;
    list(&mut |item| {
        let comma = if std::mem::take(&mut is_empty) { "" } else { "," };
        write!(out, "{comma}\n    {}", format!("{item:#}").replace('\n', "\n    "))
    })?;
    writeln!(out, "{}{after}", if is_empty { "" } else { "\n  " })
}

#[cfg(test)]
#[test]
fn a_list_that_is_written_item_by_item_reads_as_one_that_is_written_whole() {
    use serde_json::json;
    for items in [vec![], vec![json!({"a": "x\ny", "b": [1, 2]}), json!(null)]] {
        let object = json!({"notes": ["\n  \"rows\": ["], "rows": items, "z": {"rows": []}});
        let [mut whole, mut streamed] = [Vec::new(), Vec::new()];
        write_json(&object, &mut whole).unwrap();
        write_json_around(object, "rows", &mut streamed, |add| items.into_iter().try_for_each(add))
            .unwrap();
        assert_eq!(String::from_utf8(streamed), String::from_utf8(whole));
    }
}
