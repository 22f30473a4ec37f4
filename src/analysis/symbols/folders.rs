//! The binaries under some folders, by build id.

use std::collections::HashMap;
use std::ffi::{OsStr, OsString};
use std::fs::File;
use std::path::PathBuf;

use rayon::prelude::*;
use walkdir::WalkDir;

use crate::analysis::build_id::BuildId;
use crate::image::Elf;
use crate::model::{printable_path, ErrorKind, Result};

#[derive(Default)]
pub struct Folders {
    were_given: bool,
    by_build_id: HashMap<BuildId, Vec<PathBuf>>,
    by_name: HashMap<OsString, PathBuf>,
}

impl Folders {
    pub fn search(folders: &[PathBuf]) -> Result<Self> {
        let mut files = Vec::new();
        for folder in folders {
            folder.metadata().map_err(|cause| {
                ErrorKind::NotFound.because(format!(
                    "cannot read {}: {cause}; give --symbols a folder of unstripped binaries",
                    printable_path(folder)
                ))
            })?;
            let entries = WalkDir::new(folder).follow_links(true).sort_by_file_name();
            let entries = entries.into_iter().flatten().filter(|it| it.file_type().is_file());
            files.extend(entries.map(walkdir::DirEntry::into_path));
        }
        let identify = |path: PathBuf| {
            let elf = Elf::from_file(File::open(&path).ok()?)?;
            Some((BuildId::new(&elf.build_id), path))
        };
        let mut found = Self { were_given: !folders.is_empty(), ..Self::default() };
        for (build_id, path) in files.into_par_iter().filter_map(identify).collect::<Vec<_>>() {
            found
                .by_name
                .entry(path.file_name().unwrap_or_default().into())
                .or_insert(path.clone());
            if let Some(build_id) = build_id {
                found.by_build_id.entry(build_id).or_default().push(path);
            }
        }
        Ok(found)
    }

    pub fn were_given(&self) -> bool {
        self.were_given
    }

    pub fn with(&self, build_id: BuildId) -> &[PathBuf] {
        self.by_build_id.get(&build_id).map_or(&[], Vec::as_slice)
    }

    pub fn named(&self, file_name: &str) -> Option<&PathBuf> {
        self.by_name.get(OsStr::new(file_name))
    }
}
