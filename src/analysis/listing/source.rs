//! The lines of a source file that a function's code came from.

use std::collections::{BTreeMap, BTreeSet};
use std::path::{Component, Path, PathBuf};

use super::Hits;
use crate::model::MB;

const MAX_FILE_BYTES: u64 = 32 * MB;
/// Lines shown on either side of one that has code.
const CONTEXT_LINES: u32 = 2;

pub struct SourceLine {
    pub number: u32,
    /// None if the file was not found.
    pub text: Option<String>,
    pub hits: Hits,
}

pub struct SourceFile {
    /// As the binary spells it.
    pub path: String,
    /// In order, with gaps.
    pub lines: Vec<SourceLine>,
}

impl SourceFile {
    /// Of a file that is not the function's own, only the surroundings of samples are shown.
    pub(super) fn read(
        path: &str,
        coded: &BTreeMap<u32, Hits>,
        is_own: bool,
        folders: &[PathBuf],
    ) -> Self {
        let bytes = find(Path::new(path), folders).and_then(|it| std::fs::read(it).ok());
        let text = bytes.as_deref().map(String::from_utf8_lossy);
        let texts: Vec<_> =
            text.iter().flat_map(|it| it.trim_start_matches('\u{feff}').lines()).collect();
        let mut shown = BTreeSet::new();
        for (&number, hits) in coded {
            if hits.total.samples > 0 {
                shown.insert(number);
            }
            if hits.total.samples > 0 || is_own {
                let last = number.saturating_add(CONTEXT_LINES).min(texts.len() as u32);
                shown.extend(number.saturating_sub(CONTEXT_LINES).max(1)..=last);
            }
        }
        let line = |number: u32| SourceLine {
            number,
            text: texts.get(number as usize - 1).map(|text| text.replace('\t', "    ")),
            hits: coded.get(&number).copied().unwrap_or_default(),
        };
        Self { path: path.into(), lines: shown.into_iter().map(line).collect() }
    }
}

/// The longest end of the path that is under a folder, or else the path itself.
fn find(path: &Path, folders: &[PathBuf]) -> Option<PathBuf> {
    let parts: Vec<_> = path.components().filter(|it| *it != Component::RootDir).collect();
    let ends = (0..parts.len()).map(|start| PathBuf::from_iter(&parts[start..]));
    let moved = ends.flat_map(|end| folders.iter().map(move |folder| folder.join(&end)));
    let is_readable =
        |path: &PathBuf| path.metadata().is_ok_and(|it| it.is_file() && it.len() <= MAX_FILE_BYTES);
    moved.chain([path.into()]).find(is_readable)
}
