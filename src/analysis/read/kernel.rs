//! What a recording says of the kernel that it ran on.

use std::collections::BTreeMap;
use std::ops::Range;
use std::sync::Arc;

use super::record::RawMapping;
use crate::analysis::binaries::{BuildId, Recorder, RunningKernel};
use crate::analysis::catalog::FrameId;
use crate::model::{AddressSpace, MappedFile, Mapping};
use crate::symbolize::KERNEL_IMAGE;

const MAX_MODULES: usize = 4096;

pub struct RecordedModule {
    pub path: Box<[u8]>,
    pub start: u64,
    pub build_id: Option<BuildId>,
}

/// Where one symbol was, which gives the kernel's random offset.
pub struct Anchor {
    pub symbol: Box<[u8]>,
    pub address: u64,
}

pub struct RecordedKernel {
    pub(super) space: AddressSpace,
    pub release: Option<String>,
    pub build_id: Option<BuildId>,
    pub anchor: Option<Anchor>,
    pub modules: Vec<RecordedModule>,
    /// Its frames' addresses. Kept only where `--symbols` has files to name them from.
    pub addresses: BTreeMap<FrameId, u64>,
    /// The frame `[kernel]`, if any stack has it.
    pub placeholder: Option<FrameId>,
    /// Of the kernel's own code. A module may since have moved.
    code: Range<u64>,
    running: Option<Option<RunningKernel>>,
}

impl RecordedKernel {
    pub(super) fn new(recorder: &Recorder, build_id: Option<BuildId>) -> Self {
        // Whatever no module claims is the kernel's, mapped or not.
        let mut space = AddressSpace::default();
        let file = Arc::new(MappedFile::named(KERNEL_IMAGE));
        space.insert(Mapping { start: 0, end: u64::MAX, offset: 0, file });
        Self {
            space,
            release: recorder.kernel_release.clone(),
            build_id,
            anchor: None,
            modules: Vec::new(),
            addresses: BTreeMap::new(),
            placeholder: None,
            code: 0..0,
            running: None,
        }
    }

    pub(super) fn map(&mut self, raw: &RawMapping, build_id: Option<BuildId>) {
        let mapping = raw.mapping();
        if let Some(symbol) = raw.path.strip_prefix(KERNEL_IMAGE) {
            let is_told = !symbol.is_empty() && raw.offset != 0;
            self.anchor = is_told.then(|| Anchor { symbol: symbol.into(), address: raw.offset });
            self.code = mapping.start..mapping.end;
            self.build_id = build_id;
        } else if self.modules.len() < MAX_MODULES {
            self.modules.push(RecordedModule { path: raw.path.into(), start: raw.start, build_id });
            self.space.insert(mapping);
        }
    }

    /// From the running kernel, if it is the one that was recorded, at the same address.
    pub(super) fn running_name(&mut self, address: u64, recorder: &Recorder) -> Option<Vec<u8>> {
        (self.code.contains(&address) && !recorder.is_profilerd).then_some(())?;
        let find =
            || RunningKernel::if_it_is(self.build_id, self.release.as_deref(), self.code.start);
        self.running.get_or_insert_with(find).as_ref()?.name_at(address)
    }
}
