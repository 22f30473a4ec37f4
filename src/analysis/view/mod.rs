//! The ways to print what was read. Each keeps other programs' names from steering its output.

mod annotate;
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
pub use diff::DiffView;
pub use explain::write_explanations;
pub use gprof::Gprof;
pub use heading::{counts, omissions, write_report};
pub use info::Info;
pub use report::{by_keys, Key};
pub use table::Style;
pub use tree::Tree;

fn write_json(value: &serde_json::Value, out: &mut dyn Write) -> io::Result<()> {
    writeln!(out, "{value:#}")
}
