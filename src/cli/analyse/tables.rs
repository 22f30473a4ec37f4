//! `profiler export --format parquet`.

use std::path::{Path, PathBuf};

use rayon::prelude::*;

use super::input::{reading_bar, warn, Input};
use crate::analysis::export::parquet::{CaptureRows, TableFolder};
use crate::analysis::{captures_in, is_summary, origin_of};
use crate::commands::{Failure, Outcome};
use crate::model::printable_path;

/// For each worker. Their rows wait in memory.
const FILES_AT_ONCE: usize = 8;

pub fn export(Input { files, reading }: &Input, output: Option<&Path>) -> Outcome {
    let refuse = |why: &str| Err(Failure::Refused(why.into()));
    let Some(output) = output.filter(|&it| it != Path::new("-")) else {
        return refuse("this format is a folder of two tables; give -o DIR");
    };
    if reading.event.is_some() || reading.filter.has_names() || reading.filter.times.is_given() {
        return refuse("the tables hold each capture whole; leave out --event and the filters, and choose in SQL");
    }
    let mut files = captures_in(files)?;
    // Where both are given, the whole capture is the one to keep.
    files.sort_by_cached_key(|file| is_summary(file));
    let symbols = reading.naming.symbols()?;
    let mut folder = TableFolder::open(output)?;
    let is_first_run = folder.is_empty();
    let bar = reading_bar(&files);
    let mut added = 0;
    let mut skipped = 0;
    for batch in files.chunks(FILES_AT_ONCE * rayon::current_num_threads()) {
        let is_new = |file: &&PathBuf| {
            is_first_run || !origin_of(file).is_some_and(|it| folder.has(&it.capture))
        };
        let read =
            |file| reading.naming.load_whole(file, &symbols, &bar).map(|it| CaptureRows::of(&it));
        for rows in batch.par_iter().filter(is_new).map(read).collect::<Vec<_>>() {
            match rows {
                Ok(rows) => added += usize::from(folder.add(rows)?),
                Err(why) => {
                    bar.suspend(|| warn(format!("skipped: {why}")));
                    skipped += 1;
                }
            }
        }
    }
    drop(bar);
    folder.finish()?;
    if skipped == files.len() {
        return Err(Failure::Reported(1));
    }
    let known = files.len() - added - skipped;
    warn(format!(
        "added {added} captures to {}; {known} were there already, and {skipped} were skipped",
        printable_path(output)
    ));
    Ok(())
}
