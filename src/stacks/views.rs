//! A process's mappings as a capture shows them: a library inside an APK has its own name, and each
//! function that ART made has its own mapping. A sample then says all that a capture needs of it,
//! however long it is kept. Other processes' samples do not pass through here.

use super::loader::{Loader, Unknown};
use crate::model::{AddressSpace, IntMap, Mapping, Stack};

const MAX_PROCESSES: usize = 256;
/// At least 16,000 mappings.
const MAX_CHUNKS: usize = 1024;

/// Each holds only what has been sampled, and is right only for its latest sample's frames.
#[derive(Default)]
pub struct Views(IntMap<u32, AddressSpace>);

pub struct View<'a> {
    pub space: &'a AddressSpace,
    /// Some frame's name is still loading.
    pub is_early: bool,
    /// Some frame has no name because its process's memory is closed.
    pub lacks_memory: bool,
}

impl Views {
    /// For the stack of `loader.tick`.
    #[inline]
    pub fn of<'a>(
        &'a mut self,
        space: &'a AddressSpace,
        stack: &Stack,
        loader: &mut Loader,
    ) -> View<'a> {
        match space.has_nested_code() {
            true => self.update(space, stack, loader),
            false => View { space, is_early: false, lacks_memory: false },
        }
    }

    fn update(&mut self, real: &AddressSpace, stack: &Stack, loader: &mut Loader) -> View<'_> {
        if self.0.len() > MAX_PROCESSES {
            self.0.clear();
        }
        let space = self.0.entry(loader.tick.pid).or_default();
        if space.chunks().len() > MAX_CHUNKS {
            *space = AddressSpace::default();
        }
        let mut is_early = false;
        let mut lacks_memory = false;
        for (depth, &address) in stack.user.iter().enumerate() {
            let mapping = real.find(address);
            // The walker keeps no caller that is in no mapping, but for a dex pc.
            let is_published =
                mapping.map_or(depth > 0 && address != 0, |it| it.file.is_generated());
            match mapping {
                _ if is_published => match loader.published(real, address, mapping.is_none()) {
                    Ok((found, _)) => show(space, address, Some(&found.mapping)),
                    Err(cause) => {
                        is_early |= matches!(cause, Unknown::Loading);
                        lacks_memory |= matches!(cause, Unknown::NoMemory);
                        show(space, address, mapping.map(|it| only(address, it)).as_ref());
                    }
                },
                Some(mapping) if mapping.file.is_archived_code() => {
                    let entry = loader.entry(mapping);
                    is_early |= entry.is_err();
                    let file = entry.ok().flatten().unwrap_or(&mapping.file).clone();
                    show(space, address, Some(&Mapping { file, ..*mapping }));
                }
                _ => show(space, address, mapping),
            }
        }
        View { space, is_early, lacks_memory }
    }
}

/// The whole JIT cache would hide the functions that are known in it.
fn only(address: u64, mapping: &Mapping) -> Mapping {
    let offset = mapping.file_offset(address);
    let file = mapping.file.clone();
    Mapping { start: address, end: address + 1, offset, file }
}

fn show(space: &mut AddressSpace, address: u64, wanted: Option<&Mapping>) {
    match (space.find(address), wanted) {
        (Some(shown), Some(wanted)) if shown.agrees_with(wanted) => {}
        (_, Some(wanted)) => _ = space.insert(wanted.clone()),
        (Some(&Mapping { start, end, .. }), None) => space.remove(start, end),
        (None, None) => {}
    }
}
