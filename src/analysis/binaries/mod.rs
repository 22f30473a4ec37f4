//! Finds the files on this machine that a recording's images were, and says why where it cannot.

mod build_id;
mod folders;
#[cfg_attr(analysis_only, path = "not_linux.rs")]
mod linux;
mod recorder;
mod unnamed;

use std::path::{Path, PathBuf};

use elf::abi::SHT_SYMTAB;

pub use build_id::BuildId;
pub use folders::{Folders, KernelFile};
pub use linux::RunningKernel;
pub use recorder::Recorder;
pub use unnamed::{notes, rebuilt_note, Unnamed};

use crate::image::Elf;
use crate::model::Mapping;
use crate::symbolize::{Placement, SymbolTable};
use crate::sys::files::path_of;

const VDSO: &[u8] = b"[vdso]";

/// Where a build may be: at its recorded path, in perf's cache, or among the distribution's symbols.
pub fn places(path: &[u8], build_id: BuildId) -> Vec<PathBuf> {
    let id = build_id.to_string();
    let by_id = format!(".build-id/{}/{}", &id[..2], &id[2..]);
    let cache = std::env::var_os("HOME").map(|home| Path::new(&home).join(".debug").join(&by_id));
    let mut places = vec![path_of(path).into(), format!("/usr/lib/debug/{by_id}.debug").into()];
    places
        .extend(cache.iter().flat_map(|folder| ["elf", "debug", "vdso"].map(|it| folder.join(it))));
    places.retain(|it: &PathBuf| it.is_absolute());
    places
}

pub struct Wanted<'a> {
    pub mapping: &'a Mapping,
    pub build_id: Option<BuildId>,
}

pub struct LocalBuild {
    /// Has the instructions, so it says where they lay in the file that ran.
    pub code: Elf,
    /// Another file of the same build, where that has more symbols.
    names: Option<Elf>,
}

impl LocalBuild {
    pub fn symbols(&self) -> Result<SymbolTable, Unnamed> {
        let table = SymbolTable::of_elf(self.names.as_ref().unwrap_or(&self.code));
        let mut table = table.ok_or(Unnamed::Stripped)?;
        table.placement = Placement::Segments(self.code.layout.clone());
        Ok(table)
    }
}

impl Wanted<'_> {
    pub fn find(&self, recorder: &Recorder, folders: &Folders) -> Result<LocalBuild, Unnamed> {
        match self.build_id {
            _ if self.mapping.file.is_generated() => Err(Unnamed::Generated),
            Some(build_id) => self.by_build_id(build_id, folders),
            // The daemon records every build id that it can read.
            None if recorder.is_profilerd => Err(Unnamed::Unread),
            None => self.by_path(recorder, folders).map(|code| LocalBuild { code, names: None }),
        }
    }

    fn by_build_id(&self, build_id: BuildId, folders: &Folders) -> Result<LocalBuild, Unnamed> {
        let path = &*self.mapping.file.path;
        let paths = [folders.with(build_id), &places(path, build_id)].concat();
        let mut files: Vec<_> = paths.iter().filter_map(|path| Elf::open(path)).collect();
        let is_own = |elf: &Elf| BuildId::new(&elf.build_id) == Some(build_id);
        let has_other = !files.iter().all(is_own);
        if path == VDSO {
            // The walker looks for a signal trampoline only in an image that is in memory.
            let cached = files
                .iter()
                .filter_map(|elf| Elf::from_memory(std::fs::read(elf.path.as_ref()?).ok()?));
            files = cached.chain(linux::own_vdso()).collect();
        }
        files.retain(is_own);
        let has_symbols = |elf: &Elf| elf.symbol_table(SHT_SYMTAB).is_some();
        let code = files.iter().position(|elf| elf.section(".text").is_some());
        let code = files.remove(code.ok_or(if has_other {
            Unnamed::OtherBuild
        } else {
            Unnamed::NotFound
        })?);
        let names = files.into_iter().find(has_symbols).filter(|_| !has_symbols(&code));
        Ok(LocalBuild { code, names })
    }

    /// The file at the recorded path, under a folder of symbols or on this machine, unless something
    /// shows that it is another.
    fn by_path(&self, recorder: &Recorder, folders: &Folders) -> Result<Elf, Unnamed> {
        let Mapping { start, end, offset, file } = self.mapping;
        if *file.path == *VDSO {
            let is_own = *end > 1 << 32 && recorder.is_this_machine() && recorder.has_this_kernel();
            return linux::own_vdso().filter(|_| is_own).ok_or(Unnamed::NoBuildId);
        }
        let fits = |elf: &Elf| {
            recorder.could_run(elf)
                && elf.layout.overlaps(*offset..offset.saturating_add(end - start))
        };
        let path =
            Some(path_of(&file.path)).filter(|it| it.has_root()).ok_or(Unnamed::NoBuildId)?;
        if let Some(given) = folders.at_path(path).filter_map(|it| Elf::open(&it)).find(fits) {
            return Ok(given);
        }
        let elf = Elf::open(path).ok_or(Unnamed::NoBuildId)?;
        (fits(&elf) && recorder.may_have_mapped(path, file.inode))
            .then_some(elf)
            .ok_or(Unnamed::Changed)
    }
}
