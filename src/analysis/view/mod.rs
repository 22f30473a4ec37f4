//! The ways to print what was read. Each keeps other programs' names from steering its output.

mod explain;
mod folded;
mod info;
mod report;

use std::io::{self, Write};

pub use explain::{write_explanations, Explained};
pub use folded::write_folded;
pub use info::Info;
pub use report::{Grouping, Report};

fn write_json(value: &serde_json::Value, out: &mut dyn Write) -> io::Result<()> {
    writeln!(out, "{value:#}")
}
