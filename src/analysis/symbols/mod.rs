//! What files on the host add to a profile: names, inlined frames and source lines.

mod binary;
mod kernel;
mod r8;

use std::collections::BTreeMap;
use std::path::PathBuf;

use rayon::prelude::*;

pub use self::binary::{Binary, InlineScope};
#[cfg(feature = "internals")]
pub use self::kernel::fuzz as fuzz_kernel_file;
use self::kernel::KernelFiles;
use self::r8::Mappings;
use super::binaries::{places, Folders};
use super::catalog::{
    Catalog, CatalogFunction, CodeAddress, Frame, FrameId, ImageId, Line, StackId,
};
use super::profile::Profile;
use super::read::{is_java, Summary};
use crate::model::{printable_path, Result};

struct LookedUp {
    /// Each with its linked address, and what is there.
    frames: Vec<(FrameId, u64, Vec<InlineScope>)>,
    refusal: Option<String>,
}

#[derive(Default)]
pub struct Symbols {
    pub(super) folders: Folders,
    kernel_files: KernelFiles,
    mappings: Mappings,
    /// Leaves out the frames of inlined functions.
    pub hides_inlined: bool,
}

impl Symbols {
    /// Folders of unstripped binaries, and R8's mapping files.
    pub fn open(folders: &[PathBuf], mappings: &[PathBuf]) -> Result<Self> {
        let mappings = Mappings::read(mappings)?;
        let folders = Folders::search(folders)?;
        Ok(Self {
            kernel_files: KernelFiles::of(&folders),
            folders,
            mappings,
            hides_inlined: false,
        })
    }

    pub fn has_folders(&self) -> bool {
        self.folders.were_given()
    }

    /// The build that was sampled, from the folders or from where this machine keeps it.
    pub fn binary(&self, image: ImageId, catalog: &Catalog) -> Option<Binary> {
        let build_id = catalog[image].build_id?;
        let mut paths = self.folders.with(build_id).to_vec();
        paths.extend(places(catalog.path(image).as_bytes(), build_id));
        Binary::open(&paths, build_id, &self.folders)
    }

    /// For one recording, since each boot puts the kernel elsewhere. Gives each old stack's new id,
    /// if any has changed.
    pub(super) fn name_kernel(
        &self,
        summary: &mut Summary,
        catalog: &mut Catalog,
    ) -> Option<Vec<StackId>> {
        self.kernel_files.name_frames(&self.folders, summary, catalog)
    }

    /// A file in the folders that has the image's name, and is another build.
    pub fn namesake(&self, image: ImageId, catalog: &Catalog) -> Option<&PathBuf> {
        let is_found = catalog[image].build_id.is_some_and(|it| !self.folders.with(it).is_empty());
        self.folders.named(catalog.file_name(image)).filter(|_| !is_found)
    }

    /// Gives the images that were found.
    pub fn apply(&self, profile: &mut Profile) -> Vec<ImageId> {
        if !self.has_folders() && self.mappings.is_empty() {
            return Vec::new();
        }
        let catalog = &mut profile.catalog;
        let mut frames: Vec<_> = catalog.frames().map(|frame| vec![frame]).collect();
        let found = self.look_up(catalog);
        profile.notes.extend(found.values().filter_map(|it| it.refusal.clone()));
        for (frame, address, scopes) in found.values().flat_map(|it| &it.frames) {
            frames[frame.index()] = self.expand(*frame, *address, scopes, catalog);
        }
        let restored = frames.iter_mut().flatten().map(|it| self.restore_java_name(it, catalog));
        let has_restored = restored.fold(false, |any, this| any | this);
        let stacks = catalog.replace_frames(&frames, None);
        profile.sources.iter_mut().for_each(|source| source.translate(|name| name, &stacks));

        let unused = catalog.images().filter_map(|image| self.namesake(image, catalog));
        let unused: Vec<_> = unused.collect();
        if let Some(first) = unused.first() {
            profile.notes.push(format!(
                "{}{} not used: the build id is not the recorded one; give --symbols the build \
                 that was sampled",
                printable_path(first),
                if unused.len() > 1 {
                    format!(" and {} more were", unused.len() - 1)
                } else {
                    " was".into()
                }
            ));
        } else if self.has_folders() && found.is_empty() && !profile.has_used_kernel_files {
            profile.notes.push("the folder of symbols holds no build that was sampled".into());
        }
        if let Some((&image, _)) = found.iter().find(|(_, it)| it.frames.is_empty()) {
            profile.notes.push(format!(
                "only the debug information of {} was found; put its stripped binary beside that",
                catalog.path(image)
            ));
        }
        if !self.mappings.is_empty() && !has_restored {
            let note = "--mapping changed no name; check that it is of the build that was sampled";
            profile.notes.push(note.into());
        }
        found.into_keys().collect()
    }

    /// For each image in the folders.
    fn look_up(&self, catalog: &Catalog) -> BTreeMap<ImageId, LookedUp> {
        let mut wanted = BTreeMap::<ImageId, Vec<(FrameId, CodeAddress)>>::new();
        for frame in catalog.frames() {
            let image = catalog.image_of(frame);
            let is_there =
                catalog[image].build_id.is_some_and(|it| !self.folders.with(it).is_empty());
            // Only a placed kernel has addresses of its own.
            let is_usable = |it: &CodeAddress| {
                !catalog.is_kernel(image) || matches!(it, CodeAddress::Linked(_))
            };
            if let Some(address) = catalog[frame].address.filter(|it| is_there && is_usable(it)) {
                wanted.entry(image).or_default().push((frame, address));
            }
        }
        let look_up = |(image, frames): (ImageId, Vec<(FrameId, CodeAddress)>)| {
            let binary = self.binary(image, catalog)?;
            let scopes = frames.into_iter().filter_map(|(frame, address)| {
                binary.linked(address).map(|address| (frame, address, binary.scopes(address)))
            });
            Some((image, LookedUp { frames: scopes.collect(), refusal: binary.refusal.clone() }))
        };
        wanted.into_par_iter().filter_map(look_up).collect()
    }

    fn expand(
        &self,
        frame: FrameId,
        address: u64,
        scopes: &[InlineScope],
        catalog: &mut Catalog,
    ) -> Vec<FrameId> {
        let recorded = catalog[catalog.function_of(frame)];
        let mut frames = Vec::new();
        for (depth, scope) in scopes.iter().enumerate() {
            let is_inlined = depth + 1 < scopes.len();
            let function = match &scope.name {
                _ if is_inlined && self.hides_inlined => continue,
                // A recorded name stays, so that reports with and without symbols agree.
                Some(name) if is_inlined || !recorded.is_named => {
                    CatalogFunction { symbol: catalog.name(name), is_named: true, ..recorded }
                }
                None if is_inlined => continue,
                _ => recorded,
            };
            let function = catalog.function(function);
            let line = scope
                .line
                .as_ref()
                .map(|(file, number)| Line { file: catalog.name(file), number: *number });
            let address = Some(CodeAddress::Linked(address));
            frames.push(catalog.frame(Frame { function, address, line, is_inlined }));
        }
        frames
    }

    fn restore_java_name(&self, frame: &mut FrameId, catalog: &mut Catalog) -> bool {
        let function = catalog[catalog.function_of(*frame)];
        let original = (!self.mappings.is_empty() && is_java(catalog.path(function.image)))
            .then(|| self.mappings.original(&catalog[function.symbol]));
        let Some(name) = original.flatten() else { return false };
        let symbol = catalog.name(name);
        let function = catalog.function(CatalogFunction { symbol, ..function });
        *frame = catalog.frame(Frame { function, ..catalog[*frame] });
        true
    }
}
