//! Gives a stored sample its stack of frames.

use super::images::RecordedImages;
use super::java::Folder;
use super::record::{RawMapping, StoredSample};
use super::unwinding::CopyUnwinder;
use super::SampleFields;
use crate::analysis::catalog::{Catalog, FrameId, StackId};
use crate::model::{AddressSpace, IntMap};

/// Markers in a call chain.
const CONTEXT_KERNEL: u64 = -128i64 as u64;
const CONTEXT_LOWEST: u64 = -4095i64 as u64;

pub struct FrameNamer<'a> {
    pub images: RecordedImages<'a>,
    unwinder: CopyUnwinder,
    folder: Option<Folder>,
    /// Until then there is nothing to fold.
    has_mapped_art: bool,
    /// Outlasts an exec, and hides the anonymous mapping that holds it.
    listed_code: IntMap<u32, AddressSpace>,
    /// For perf's recordings: each process's, once it has been looked for.
    perf_maps: IntMap<u32, Option<AddressSpace>>,
    /// perf stores return addresses; profilerd and simpleperf store call sites.
    is_perfs: bool,
    /// Reused for each sample.
    addresses: Vec<FrameAddress>,
    frames: Vec<FrameId>,
}

#[derive(Clone, Copy)]
struct FrameAddress {
    in_kernel: bool,
    address: u64,
}

impl<'a> FrameNamer<'a> {
    pub fn new(images: RecordedImages<'a>, folder: Option<Folder>, is_perfs: bool) -> Self {
        Self {
            listed_code: images.listed_code(),
            perf_maps: IntMap::default(),
            images,
            unwinder: CopyUnwinder::default(),
            folder,
            has_mapped_art: false,
            is_perfs,
            addresses: Vec::new(),
            frames: Vec::new(),
        }
    }

    pub fn map(&mut self, space: &mut AddressSpace, raw: &RawMapping) {
        self.images.map(space, raw);
        self.has_mapped_art |= space.libart().is_some();
        self.unwinder.highest_address = self.unwinder.highest_address.max(raw.start);
    }

    pub fn stack(
        &mut self,
        raw: &StoredSample,
        space: &AddressSpace,
        catalog: &mut Catalog,
    ) -> StackId {
        self.read_chain(raw);
        let is_cut = self.unwind(raw, space);
        let listed = self.listed_code.get(&raw.pid);
        self.frames.clear();
        for &FrameAddress { in_kernel, address } in &self.addresses {
            let mut space = listed.filter(|code| code.find(address).is_some()).unwrap_or(space);
            if self.is_perfs
                && !in_kernel
                && space.find(address).is_some_and(|it| it.file.is_generated())
            {
                let found = self.perf_maps.entry(raw.pid);
                space = found
                    .or_insert_with(|| self.images.find_perf_map(raw.pid))
                    .as_ref()
                    .unwrap_or(space);
            }
            self.frames.push(self.images.frame((!in_kernel).then_some(space), address, catalog));
        }
        if let Some(folder) = self.folder.as_mut().filter(|_| self.has_mapped_art) {
            folder.fold(&mut self.frames, catalog);
        }
        if self.frames.is_empty() {
            self.frames.push(FrameId::UNKNOWN);
        }
        self.frames.extend(is_cut.then_some(FrameId::TRUNCATED));
        catalog.stack(&self.frames)
    }

    fn read_chain(&mut self, raw: &StoredSample) {
        let mut in_kernel = raw.in_kernel;
        self.addresses.clear();
        self.addresses.extend(raw.address.map(|address| FrameAddress { in_kernel, address }));
        // A context begins with the address at which it was interrupted. Callers follow.
        let mut is_first = true;
        let mut is_caller = false;
        for address in SampleFields(raw.chain).words() {
            if address >= CONTEXT_LOWEST {
                in_kernel = address == CONTEXT_KERNEL;
                is_caller = false;
                continue;
            }
            if !(is_first && raw.address == Some(address)) {
                // A return address may be the first of the next function.
                let address = address.wrapping_sub(u64::from(is_caller && self.is_perfs));
                self.addresses.push(FrameAddress { in_kernel, address });
            }
            is_first = false;
            is_caller = true;
        }
    }

    /// Takes the user's frames from the sample's copy of its stack. Says whether they stop short.
    fn unwind(&mut self, raw: &StoredSample, space: &AddressSpace) -> bool {
        // In an exit its user memory is gone, and the kernel's frames are all it has.
        let Some(copy) = raw.copy.filter(|copy| !(raw.in_kernel && copy.stack.is_empty())) else {
            return false;
        };
        let stack = self.unwinder.walk(copy, space, &mut self.images);
        if !stack.user.is_empty() {
            self.addresses.retain(|frame| frame.in_kernel);
            let user = stack.user.iter();
            self.addresses.extend(user.map(|&address| FrameAddress { in_kernel: false, address }));
        }
        stack.cut.is_some()
    }

    pub fn notes(&self) -> Vec<String> {
        self.unwinder.notes().into_iter().chain(self.images.unverified_note()).collect()
    }
}
