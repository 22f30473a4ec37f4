//! Finds the captures in folders.

use std::collections::HashSet;
use std::io::Read;
use std::path::{Path, PathBuf};

use walkdir::WalkDir;

use super::fleet::Origin;
use super::read::{has_magic, is_folder_of_threads, RecordedFile};
use crate::capture::format::SUMMARY_MAGIC;
use crate::model::{printable_path, ErrorKind, Result};
use crate::sys::files::open_regular;

/// Each folder gives way to the captures in it, at any depth, in the order of their names.
pub fn captures_in(paths: &[PathBuf]) -> Result<Vec<PathBuf>> {
    let mut files = Vec::new();
    for path in paths {
        if !path.is_dir() || is_folder_of_threads(path) {
            files.push(path.clone());
            continue;
        }
        let before = files.len();
        let mut seen = HashSet::new();
        let is_hidden =
            |it: &walkdir::DirEntry| it.file_name().as_encoded_bytes().starts_with(b".");
        let entries = WalkDir::new(path).follow_links(true).sort_by_file_name().into_iter();
        for entry in entries.filter_entry(|it| it.depth() == 0 || !is_hidden(it)) {
            match entry {
                Ok(it) if it.file_type().is_file() && is_capture(it.path()) => {
                    // A link such as `latest.data` must not count a capture twice.
                    let is_new = it.path().canonicalize().map_or(true, |real| seen.insert(real));
                    files.extend(is_new.then(|| it.into_path()));
                }
                // Reading it will fail too, and name it.
                Err(cause) if cause.loop_ancestor().is_none() => {
                    files.extend(
                        cause.path().filter(|it| it.is_dir() || is_capture(it)).map(PathBuf::from),
                    );
                }
                _ => {}
            }
        }
        if files.len() == before {
            return Err(ErrorKind::NotFound.because(format!(
                "{} holds no captures; name a folder of perf.data files",
                printable_path(path)
            )));
        }
    }
    Ok(files)
}

/// One that has a capture's name is kept whatever it holds, so that a damaged one is named.
fn is_capture(path: &Path) -> bool {
    path.extension().is_some_and(|suffix| suffix == "data" || suffix == "summary")
        || head_of(path).is_some_and(|head| has_magic(&head))
}

pub fn is_summary(path: &Path) -> bool {
    head_of(path) == Some(*SUMMARY_MAGIC)
}

fn head_of(path: &Path) -> Option<[u8; 8]> {
    let mut head = [0; 8];
    open_regular(path)?.read_exact(&mut head).ok().map(|()| head)
}

/// From its manifest alone. None for another recorder's file, and for one that cannot be read.
pub fn origin_of(path: &Path) -> Option<Origin> {
    RecordedFile::open(path).ok()?.manifest().map(Origin::of)
}
