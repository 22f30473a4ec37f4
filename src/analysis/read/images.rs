//! Turns an address in a process, or in the kernel, into a frame.

use std::collections::{BTreeSet, HashMap};
use std::ops::Range;
use std::sync::Arc;

use linux_perf_data::PerfFile;

use super::demangle::demangle;
use super::record::RawMapping;
use super::symbols::{self, CatalogedSymbols};
use super::{local, Parsed};
use crate::analysis::build_id::BuildId;
use crate::analysis::catalog::{
    self, Catalog, CatalogFunction, CodeAddress, Frame, FrameId, ImageId,
};
use crate::capture::format::TRUNCATED;
use crate::image::KernelSymbols;
use crate::image::Symbol;
use crate::model::{AddressSpace, IntMap, MappedFile, Mapping};
use crate::symbolize::Placement;

const KERNEL: &[u8] = b"[kernel.kallsyms]";
/// About 25 MB. A full cache starts again.
const MAX_CACHED_ADDRESSES: usize = 900_000;

#[derive(Default)]
struct RecordedImage {
    symbols: Option<CatalogedSymbols>,
    build_id: Option<BuildId>,
    /// Set once the file on disk has been tried.
    is_rebuilt: Option<bool>,
}

pub struct RecordedImages {
    by_path: HashMap<Box<[u8]>, RecordedImage>,
    kernel: AddressSpace,
    /// For the kernel's own code only: a module may since have moved.
    running_kernel: Option<(Range<u64>, KernelSymbols)>,
    /// By a space's epoch, and an address in it.
    frames: IntMap<(u64, u64), FrameId>,
    /// Files on disk that are not the build that was sampled.
    pub rebuilt: BTreeSet<ImageId>,
    keeps_addresses: bool,
}

impl RecordedImages {
    pub(super) fn new(file: &PerfFile, keeps_addresses: bool) -> Parsed<Self> {
        let mut by_path = HashMap::<Box<[u8]>, RecordedImage>::new();
        for (path, table) in symbols::embedded(file)? {
            by_path.entry(path.into()).or_default().symbols = Some(table.into());
        }
        for image in file.build_ids().unwrap_or_default().into_values() {
            by_path.entry(image.path.into()).or_default().build_id = BuildId::new(&image.build_id);
        }
        // Whatever no module claims is the kernel's, mapped or not.
        let mut kernel = AddressSpace::default();
        let file = Arc::new(MappedFile::named(KERNEL));
        kernel.insert(Mapping { start: 0, end: u64::MAX, offset: 0, file });
        Ok(Self {
            by_path,
            kernel,
            running_kernel: None,
            frames: IntMap::default(),
            rebuilt: BTreeSet::new(),
            keeps_addresses,
        })
    }

    /// A JIT may list its functions in `perf-PID.map`, which no record maps: each function
    /// becomes a mapping of that process.
    pub fn listed_code(&self) -> IntMap<u32, AddressSpace> {
        let listed = |path: &[u8], image: &RecordedImage| {
            let name = std::str::from_utf8(basename(path)).ok()?;
            let pid = name.strip_prefix("perf-")?.strip_suffix(".map")?.parse().ok()?;
            let mut space = AddressSpace::default();
            let file = Arc::new(MappedFile::named(path));
            for Range { start, end } in
                image.symbols.as_ref()?.table.symbols().iter().map(Symbol::range)
            {
                space.insert(Mapping { start, end, offset: start, file: file.clone() });
            }
            Some((pid, space))
        };
        self.by_path.iter().filter_map(|(path, image)| listed(path, image)).collect()
    }

    pub fn map_kernel(&mut self, raw: &RawMapping) {
        let mapping = mapping(raw);
        if !raw.path.starts_with(KERNEL) {
            self.kernel.insert(mapping);
            return;
        }
        let image = self.by_path.entry(KERNEL.into()).or_default();
        image.build_id = image.build_id.or(raw.build_id.and_then(BuildId::new));
        let is_tried = image.is_rebuilt.replace(false).is_some();
        if let (false, None, Some(build_id)) = (is_tried, &image.symbols, image.build_id) {
            let symbols = local::kernel(build_id.bytes(), mapping.start);
            self.running_kernel = symbols.map(|symbols| (mapping.start..mapping.end, symbols));
        }
    }

    pub fn map(&mut self, space: &mut AddressSpace, raw: &RawMapping) {
        if raw.is_jit || raw.build_id.is_some() {
            let image = self.by_path.entry(raw.path.into()).or_default();
            match &mut image.symbols {
                Some(symbols) if raw.is_jit => symbols.table.placement = Placement::Absolute,
                _ => image.build_id = image.build_id.or(raw.build_id.and_then(BuildId::new)),
            }
        }
        space.insert(mapping(raw));
    }

    /// With no `space`, the address is the kernel's.
    #[inline]
    pub fn frame(
        &mut self,
        space: Option<&AddressSpace>,
        address: u64,
        catalog: &mut Catalog,
    ) -> FrameId {
        let in_kernel = space.is_none();
        let space = space.unwrap_or(&self.kernel);
        let key = (space.epoch(), address);
        if let Some(&frame) = self.frames.get(&key) {
            return frame;
        }
        // Not cached: a mapping can appear here within the epoch.
        let Some(mapping) = space.find(address).cloned() else { return FrameId::UNKNOWN };
        let frame = self.name(&mapping, address, in_kernel, catalog);
        if self.frames.len() == MAX_CACHED_ADDRESSES {
            self.frames.clear();
        }
        self.frames.insert(key, frame);
        frame
    }

    fn name(
        &mut self,
        mapping: &Mapping,
        address: u64,
        in_kernel: bool,
        catalog: &mut Catalog,
    ) -> FrameId {
        let path = &*mapping.file.path;
        if path == TRUNCATED.as_bytes() {
            return FrameId::TRUNCATED;
        }
        let mut look_in = |path| self.symbols(path)?.find(mapping, address, catalog);
        // A module's symbols may be among the kernel's.
        let symbol = look_in(path).or_else(|| in_kernel.then(|| look_in(KERNEL))?);
        let symbol = symbol.or_else(|| {
            let (code, symbols) = self.running_kernel.as_ref()?;
            let symbol =
                code.contains(&address).then(|| symbols.symbols_at(&[address]).pop())??;
            Some(catalog.name(demangle(&symbol.name)))
        });
        let is_named = symbol.is_some();
        let offset = mapping.file_offset(address);
        let symbol = symbol.unwrap_or_else(|| {
            catalog.name([basename(path), format!("[+{offset:x}]").as_bytes()].concat())
        });
        let known = self.by_path.get(path);
        let path = catalog.name(image_path(path));
        let build_id = known.and_then(|it| it.build_id);
        let image = catalog.image(catalog::Image { path, build_id });
        if known.is_some_and(|it| it.is_rebuilt == Some(true)) {
            self.rebuilt.insert(image);
        }
        let function = catalog.function(CatalogFunction { symbol, image, is_named });
        // Where the kernel and its modules were loaded is not known.
        let address = (self.keeps_addresses && !in_kernel).then(|| {
            let symbols = known.and_then(|it| it.symbols.as_ref());
            let linked = symbols.and_then(|it| it.table.placement.translate(mapping, address));
            linked.map_or(CodeAddress::FileOffset(offset), CodeAddress::Linked)
        });
        catalog.frame(Frame { address, ..Frame::of(function) })
    }

    fn symbols(&mut self, path: &[u8]) -> Option<&mut CatalogedSymbols> {
        let image = self.by_path.get_mut(path)?;
        if let (None, None, Some(build_id)) = (&image.symbols, image.is_rebuilt, image.build_id) {
            let found = local::symbols(path, build_id);
            image.is_rebuilt = Some(matches!(found, Err(true)));
            image.symbols = found.ok().map(Into::into);
        }
        image.symbols.as_mut()
    }
}

pub fn rebuilt_note(
    images: impl IntoIterator<Item = ImageId>,
    catalog: &Catalog,
) -> Option<String> {
    let mut images = images.into_iter();
    let first = catalog.path(images.next()?);
    let others = match images.count() {
        0 => String::new(),
        more => format!(" and {more} more"),
    };
    Some(format!(
        "frames in {first}{others} are unnamed: the build id on disk differs from the recorded \
         one; give --symbols the build that was sampled"
    ))
}

/// simpleperf gives each piece of the JIT's code a path of its own.
fn image_path(path: &[u8]) -> &[u8] {
    let file = path.split(|&byte| byte == b':').next().unwrap_or(path);
    if file.ends_with(b"_jit_app_cache") {
        b"[JIT app cache]"
    } else if file.ends_with(b"_jit_zygote_cache") {
        b"[JIT zygote cache]"
    } else {
        path
    }
}

fn basename(path: &[u8]) -> &[u8] {
    path.rsplit(|&byte| byte == b'/').next().unwrap_or(path)
}

fn mapping(raw: &RawMapping) -> Mapping {
    let end = raw.start.saturating_add(raw.length);
    let file = MappedFile::named(raw.path);
    Mapping { start: raw.start, end, offset: raw.offset, file: Arc::new(file) }
}
