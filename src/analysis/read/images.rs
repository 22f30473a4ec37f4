//! Turns an address in a process, or in the kernel, into a frame.

use std::collections::{BTreeMap, BTreeSet, HashMap};
use std::ops::Range;
use std::sync::Arc;

use super::demangle::demangle;
use super::file::Features;
use super::kernel::RecordedKernel;
use super::record::RawMapping;
use super::symbols::{self, CatalogedSymbols};
use super::Parsed;
use crate::analysis::binaries::{BuildId, Folders, LocalBuild, Recorder, Unnamed, Wanted};
use crate::analysis::catalog::{
    self, Catalog, CatalogFunction, CodeAddress, Frame, FrameId, ImageId, NameId,
};
use crate::analysis::spelling::first_few;
use crate::capture::format::TRUNCATED;
use crate::image::{Elf, Symbol};
use crate::model::{AddressSpace, Contents, IntMap, MappedFile, Mapping, Stack};
use crate::symbolize::{Placement, SymbolTable, KERNEL_IMAGE};

/// About 25 MB. A full cache starts again.
const MAX_CACHED_ADDRESSES: usize = 900_000;

#[derive(Default)]
struct RecordedImage {
    symbols: Option<CatalogedSymbols>,
    build_id: Option<BuildId>,
    /// That of the file which stands in for it, where the recording has none.
    guessed_build_id: Option<BuildId>,
    /// Why it has no symbols, once this machine's files have been tried.
    absence: Option<Unnamed>,
}

pub struct RecordedImages<'a> {
    by_path: HashMap<Box<[u8]>, RecordedImage>,
    pub recorder: Recorder,
    folders: &'a Folders,
    pub kernel: RecordedKernel,
    /// By a space's epoch, and an address in it.
    frames: IntMap<(u64, u64), FrameId>,
    pub unnamed: BTreeMap<ImageId, Unnamed>,
    /// The paths of the files that were used with no build id to go by.
    unverified: BTreeSet<Box<[u8]>>,
    keeps_addresses: bool,
}

impl<'a> RecordedImages<'a> {
    pub(super) fn new(
        features: &Features,
        recorder: Recorder,
        folders: &'a Folders,
        keeps_addresses: bool,
    ) -> Parsed<Self> {
        let mut by_path = HashMap::<Box<[u8]>, RecordedImage>::new();
        for (path, table) in symbols::embedded(features)? {
            by_path.entry(path.into()).or_default().symbols = Some(table.into());
        }
        for (path, build_id) in features.build_ids() {
            by_path.entry(path.into()).or_default().build_id = build_id;
        }
        let kernel =
            RecordedKernel::new(&recorder, by_path.get(KERNEL_IMAGE).and_then(|it| it.build_id));
        Ok(Self {
            by_path,
            recorder,
            folders,
            kernel,
            frames: IntMap::default(),
            unnamed: BTreeMap::new(),
            unverified: BTreeSet::new(),
            keeps_addresses,
        })
    }

    /// A JIT may list its functions in `perf-PID.map`, which no record maps: each function
    /// becomes a mapping of that process.
    pub fn listed_code(&self) -> IntMap<u32, AddressSpace> {
        let listed = |path: &[u8], image: &RecordedImage| {
            let name = std::str::from_utf8(basename(path)).ok()?;
            let pid = name.strip_prefix("perf-")?.strip_suffix(".map")?.parse().ok()?;
            Some((
                pid,
                as_mappings(
                    path,
                    image.symbols.as_ref()?.table.symbols().iter().map(Symbol::range),
                ),
            ))
        };
        self.by_path.iter().filter_map(|(path, image)| listed(path, image)).collect()
    }

    /// The same from this machine, since perf embeds none. It covers all addresses, so it is only for
    /// those in generated code.
    pub fn find_perf_map(&mut self, pid: u32) -> Option<AddressSpace> {
        let (path, symbols) = self.recorder.perf_map(pid, self.folders)?;
        let path = path.as_os_str().as_encoded_bytes();
        let image = self.by_path.entry(path.into()).or_default();
        image.symbols = Some(SymbolTable::new(Placement::Absolute, symbols).into());
        image.absence = Some(Unnamed::Generated);
        Some(as_mappings(path, std::iter::once(0..u64::MAX)))
    }

    pub fn map_kernel(&mut self, raw: &RawMapping) {
        let path = if raw.path.starts_with(KERNEL_IMAGE) { KERNEL_IMAGE } else { raw.path };
        let image = self.by_path.entry(path.into()).or_default();
        image.build_id = image.build_id.or(raw.build_id.and_then(BuildId::new));
        self.kernel.map(raw, image.build_id);
    }

    pub fn map(&mut self, space: &mut AddressSpace, raw: &RawMapping) {
        if raw.is_jit || raw.build_id.is_some() {
            let image = self.by_path.entry(raw.path.into()).or_default();
            match &mut image.symbols {
                Some(symbols) if raw.is_jit => symbols.table.placement = Placement::Absolute,
                _ => image.build_id = image.build_id.or(raw.build_id.and_then(BuildId::new)),
            }
        }
        let has_names = self.by_path.get(raw.path).is_some_and(|it| it.symbols.is_some());
        if self.recorder.is_profilerd {
            // Its mappings have been through all that follows.
            space.insert(raw.mapping());
        } else if !raw.is_data
            || (has_names && self.recorder.is_simpleperf)
            || MappedFile::may_hold_dex(raw.path)
        {
            insert_foreign(space, raw, has_names);
        }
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
        let space = space.unwrap_or(&self.kernel.space);
        let key = (space.epoch(), address);
        if let Some(&frame) = self.frames.get(&key) {
            return frame;
        }
        // Not cached: a mapping can appear here within the epoch.
        let Some(mapping) = space.find(address).cloned() else { return FrameId::UNKNOWN };
        let frame = match in_kernel {
            true => self.kernel_frame(&mapping, address, catalog),
            false => self.user_frame(&mapping, address, catalog),
        };
        if self.frames.len() == MAX_CACHED_ADDRESSES {
            self.frames.clear();
        }
        self.frames.insert(key, frame);
        frame
    }

    fn kernel_frame(&mut self, mapping: &Mapping, address: u64, catalog: &mut Catalog) -> FrameId {
        let mut look_in =
            |path| self.by_path.get_mut(path)?.symbols.as_mut()?.find(mapping, address, catalog);
        // A module's symbols may be among the kernel's.
        let symbol = look_in(&*mapping.file.path).or_else(|| look_in(KERNEL_IMAGE));
        let symbol = symbol.or_else(|| {
            Some(catalog.name(demangle(&self.kernel.running_name(address, &self.recorder)?)))
        });
        let function = self.function(mapping, address, symbol, catalog);
        let is_placeholder = catalog[function.symbol] == *Stack::UNNAMED_KERNEL;
        if is_placeholder || !function.is_named {
            let is_hidden = address == Stack::HIDDEN_KERNEL;
            self.unnamed.insert(
                function.image,
                if is_hidden { Unnamed::HiddenKernel } else { Unnamed::Kernel },
            );
        }
        let frame = Frame::of(catalog.function(function));
        if is_placeholder {
            self.kernel.placeholder = Some(catalog.frame(frame));
        }
        if !self.folders.has_kernel_files() || address == Stack::HIDDEN_KERNEL {
            return catalog.frame(frame);
        }
        // The address only keeps the frames apart, until the kernel's own files have been placed.
        let frame =
            catalog.frame(Frame { address: Some(CodeAddress::FileOffset(address)), ..frame });
        self.kernel.addresses.insert(frame, address);
        frame
    }

    fn user_frame(&mut self, mapping: &Mapping, address: u64, catalog: &mut Catalog) -> FrameId {
        let path = &*mapping.file.path;
        if path == TRUNCATED.as_bytes() {
            return FrameId::TRUNCATED;
        }
        let symbol = self.symbols(mapping).and_then(|it| it.find(mapping, address, catalog));
        let function = self.function(mapping, address, symbol, catalog);
        let known = self.by_path.get(path);
        if !function.is_named && path != b"[unknown]" {
            self.unnamed.insert(
                function.image,
                known.and_then(|it| it.absence).unwrap_or(Unnamed::Stripped),
            );
        }
        let address = self.keeps_addresses.then(|| {
            let symbols = known.and_then(|it| it.symbols.as_ref());
            let linked = symbols.and_then(|it| it.table.placement.translate(mapping, address));
            linked
                .map_or(CodeAddress::FileOffset(mapping.file_offset(address)), CodeAddress::Linked)
        });
        let function = catalog.function(function);
        catalog.frame(Frame { address, ..Frame::of(function) })
    }

    fn function(
        &self,
        mapping: &Mapping,
        address: u64,
        symbol: Option<NameId>,
        catalog: &mut Catalog,
    ) -> CatalogFunction {
        let path = &*mapping.file.path;
        let is_named = symbol.is_some();
        let offset = mapping.file_offset(address);
        let symbol = symbol.unwrap_or_else(|| {
            catalog.name([basename(path), format!("[+{offset:x}]").as_bytes()].concat())
        });
        let build_id = self.by_path.get(path).and_then(|it| it.build_id.or(it.guessed_build_id));
        let path = catalog.name(image_path(path));
        CatalogFunction {
            symbol,
            image: catalog.image(catalog::Image { path, build_id }),
            is_named,
        }
    }

    fn symbols(&mut self, mapping: &Mapping) -> Option<&mut CatalogedSymbols> {
        let path = &mapping.file.path;
        let known = self.by_path.get(path);
        if known.is_none_or(|it| it.symbols.is_none() && it.absence.is_none()) {
            // With a build id, `--symbols` names it later, and adds its lines.
            let folders = if known.is_some_and(|it| it.build_id.is_some()) {
                &Folders::default()
            } else {
                self.folders
            };
            let table = self.find(mapping, folders).and_then(|build| build.symbols());
            let image = self.by_path.entry(path.clone()).or_default();
            image.absence = table.as_ref().err().copied();
            image.symbols = table.ok().map(Into::into);
        }
        self.by_path.get_mut(path)?.symbols.as_mut()
    }

    /// The file with a mapping's code and unwind tables.
    pub fn code(&mut self, mapping: &Mapping) -> Option<Elf> {
        let code = self.find(mapping, self.folders).ok()?.code;
        // Where simpleperf has not unwound, it has embedded the names of the leaves alone.
        if self.recorder.is_simpleperf {
            self.by_path.get_mut(&mapping.file.path)?.symbols = None;
        }
        Some(code)
    }

    fn find(&mut self, mapping: &Mapping, folders: &Folders) -> Result<LocalBuild, Unnamed> {
        let image = self.by_path.entry(mapping.file.path.clone()).or_default();
        let build = Wanted { mapping, build_id: image.build_id }.find(&self.recorder, folders)?;
        if image.build_id.is_none() {
            image.guessed_build_id = BuildId::new(&build.code.build_id);
            self.unverified.insert(mapping.file.path.clone());
        }
        Ok(build)
    }

    pub fn unverified_note(&self) -> Option<String> {
        let paths = self.unverified.iter().map(|path| String::from_utf8_lossy(path));
        (!self.unverified.is_empty()).then(|| {
            format!(
                "the recording has no build id for {}, so the file at that path was used, and was \
                 not verified; record with --buildid-all to be sure",
                first_few(paths)
            )
        })
    }
}

/// Treats another recorder's mapping as the daemon treats those that it sees.
fn insert_foreign(space: &mut AddressSpace, raw: &RawMapping, has_names: bool) {
    let mut mapping = raw.mapping();
    let contents = if raw.is_data { Contents::Bytecode } else { Contents::Code };
    let file = MappedFile { contents, ..MappedFile::clone(&mapping.file) };
    let file = if has_names { file } else { file.or_anonymous(raw.is_shared) };
    if file.is_anonymous() && !has_names {
        mapping.offset = mapping.start;
    }
    mapping.file = Arc::new(file);
    if space.is_moved_program(&mapping) {
        return;
    }
    // The mappings of a process that was already running come in the order of their addresses.
    let hole = space.find(mapping.start.wrapping_sub(1));
    let moved = hole
        .and_then(|hole| hole.before_its_move(space.find(hole.start.wrapping_sub(1))?, &mapping));
    moved.into_iter().chain([mapping]).for_each(|mapping| _ = space.insert(mapping));
}

fn as_mappings(path: &[u8], ranges: impl Iterator<Item = Range<u64>>) -> AddressSpace {
    let mut space = AddressSpace::default();
    let file = Arc::new(MappedFile::named(path));
    for Range { start, end } in ranges {
        space.insert(Mapping { start, end, offset: start, file: file.clone() });
    }
    space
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
