//! The binaries under some folders, by build id.

use std::collections::HashMap;
use std::ffi::{OsStr, OsString};
use std::path::{Component, Path, PathBuf};

use elf::abi::SHT_SYMTAB;
use rayon::prelude::*;
use walkdir::WalkDir;

use super::BuildId;
use crate::image::Elf;
use crate::model::{printable_path, ErrorKind, Result};

/// A vmlinux or a module, with its symbols.
pub struct KernelFile {
    pub path: PathBuf,
    pub build_id: Option<BuildId>,
    pub is_module: bool,
}

impl KernelFile {
    fn of(elf: &Elf, path: &Path) -> Option<Self> {
        let is_in_upper_half = elf.code_sections().any(|it| it.place.address >> 63 == 1);
        let is_module = elf.is_relocatable() && path.to_string_lossy().contains(".ko");
        let file = Self { path: path.into(), build_id: BuildId::new(&elf.build_id), is_module };
        ((is_in_upper_half || is_module) && elf.symbol_table(SHT_SYMTAB).is_some()).then_some(file)
    }
}

#[derive(Default)]
pub struct Folders {
    roots: Vec<PathBuf>,
    pub kernel_files: Vec<KernelFile>,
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
            let elf = Elf::open(&path)?;
            Some((BuildId::new(&elf.build_id), KernelFile::of(&elf, &path), path))
        };
        let mut found = Self { roots: folders.into(), ..Self::default() };
        for (build_id, kernel_file, path) in
            files.into_par_iter().filter_map(identify).collect::<Vec<_>>()
        {
            found.kernel_files.extend(kernel_file);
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
        !self.roots.is_empty()
    }

    pub fn has_kernel_files(&self) -> bool {
        !self.kernel_files.is_empty()
    }

    /// Each folder as if it were the recording machine's root, as with perf's `--symfs`.
    pub fn at_path(&self, path: &Path) -> impl Iterator<Item = PathBuf> + '_ {
        let below: PathBuf =
            path.components().filter(|it| matches!(it, Component::Normal(_))).collect();
        self.roots.iter().map(move |root| root.join(&below))
    }

    pub fn with(&self, build_id: BuildId) -> &[PathBuf] {
        self.by_build_id.get(&build_id).map_or(&[], Vec::as_slice)
    }

    pub fn named(&self, file_name: &str) -> Option<&PathBuf> {
        self.by_name.get(OsStr::new(file_name))
    }
}
