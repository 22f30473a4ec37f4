//! Names samples' frames in the daemon. A file is read again only for an address that is new, and
//! in no function that has been seen.

use super::{kernel_table, NameHolder, SampledImage, SymbolTable, KERNEL_IMAGE};
use crate::image::{Images, KernelSymbols, Symbol};
use crate::model::{Contents, IntSet, Kept, MappedFile, Mapping, Stack};
use std::collections::HashMap;
use std::sync::Arc;

/// Past this, all is forgotten and learnt again.
const MAX_BYTES: usize = 8 << 20;
const ENTRY_BYTES: usize = 64;

#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord, Hash)]
pub struct Name<'a> {
    /// As the file spells it. Empty if there is none.
    pub symbol: &'a [u8],
    /// The path of its image.
    pub image: &'a [u8],
}

impl Name<'_> {
    const UNKNOWN: Self = Self { symbol: &[], image: b"[unknown]" };
}

#[derive(PartialEq, Eq, Hash)]
enum TableKey {
    File(Arc<MappedFile>),
    /// The generated code of this pid.
    PerfMap(u32),
}

impl TableKey {
    fn of(pid: u32, mapping: &Mapping) -> Self {
        match mapping.file.is_generated() {
            true => Self::PerfMap(pid),
            false => Self::File(mapping.file.clone()),
        }
    }
}

#[derive(Default)]
struct Learnt {
    table: SymbolTable,
    /// The places that were looked up, so that one with no name is not looked up again.
    asked: IntSet<u64>,
}

impl Learnt {
    /// Returns the memory that this has taken.
    fn add(&mut self, asked: &IntSet<u64>, found: Option<SymbolTable>) -> usize {
        self.asked.extend(asked);
        let Some(found) = found else { return size_of::<u64>() * asked.len() };
        self.table.placement = found.placement.clone();
        let bytes: usize = found.symbols().iter().map(|it| ENTRY_BYTES + it.name.len()).sum();
        self.table.extend(found.into_symbols());
        bytes + size_of::<u64>() * asked.len()
    }
}

#[derive(Default)]
pub struct Symbolizer {
    files: HashMap<TableKey, Learnt>,
    kernel: Learnt,
    kernel_symbols: Option<Arc<KernelSymbols>>,
    bytes: usize,
}

impl Symbolizer {
    /// Takes a table that has already been looked up.
    pub fn add(&mut self, image: &SampledImage, table: Option<SymbolTable>) {
        let learnt = self.files.entry(TableKey::of(image.pid, &image.mapping)).or_default();
        self.bytes += ENTRY_BYTES + learnt.add(&image.offsets, table);
    }

    pub fn add_kernel(&mut self, addresses: &IntSet<u64>, table: SymbolTable) {
        self.bytes += self.kernel.add(addresses, Some(table));
    }

    /// Looks up what these samples need. May wait on the disk.
    pub fn learn(&mut self, samples: &[Kept], images: &Images) {
        if self.bytes > MAX_BYTES {
            *self = Self { kernel_symbols: self.kernel_symbols.take(), ..Self::default() };
        }
        for image in self.new_places(samples).into_values() {
            // This also finds the perf map of generated code.
            images.open(image.pid, &image.mapping);
            let holder = NameHolder::among(images, &image);
            self.add(&image, holder.and_then(|holder| holder.into_table(&image)));
        }
        let is_new =
            |at: &u64| self.kernel.table.at(*at).is_none() && !self.kernel.asked.contains(at);
        let addresses = samples.iter().flat_map(|kept| &kept.stack.kernel).copied();
        let addresses: IntSet<_> = addresses.filter(is_new).collect();
        if !addresses.is_empty() {
            let table = kernel_table(&addresses, |sorted| {
                let read = || KernelSymbols::text_address().map(|_| KernelSymbols::shared());
                let symbols = self.kernel_symbols.get_or_insert_with(|| read().unwrap_or_default());
                symbols.symbols_at(sorted)
            });
            self.add_kernel(&addresses, table);
        }
    }

    fn new_places(&self, samples: &[Kept]) -> HashMap<TableKey, SampledImage> {
        let mut wanted = HashMap::new();
        for Kept { tick, identity, stack } in samples {
            for &address in &stack.user {
                let Some(mapping) = identity.space.find(address) else { continue };
                let key = TableKey::of(tick.pid, mapping);
                // A perf map lists addresses, and all else is looked up by its place in the file.
                let place = match key {
                    TableKey::PerfMap(_) => address,
                    TableKey::File(_) => mapping.file_offset(address),
                };
                let is_known = self.files.get(&key).is_some_and(|learnt| {
                    learnt.table.find(mapping, address).is_some() || learnt.asked.contains(&place)
                });
                if !is_known && !matches!(mapping.file.contents, Contents::Function(_)) {
                    let image = || SampledImage::new(Vec::new(), tick.pid, mapping.clone());
                    wanted.entry(key).or_insert_with(image).offsets.insert(place);
                }
            }
        }
        wanted
    }

    /// From the leaf, for a sample that has been learnt.
    pub fn stack<'a>(&'a self, kept: &'a Kept) -> impl Iterator<Item = Name<'a>> + 'a {
        let Kept { tick, identity, stack } = kept;
        let kernel_name = |address: &u64| name_of(self.kernel.table.at(*address));
        let is_unnamed = |address| kernel_name(address) == Stack::UNNAMED_KERNEL.as_bytes();
        let shown = if stack.kernel.iter().all(is_unnamed) { 1 } else { stack.kernel.len() };
        let kernel = stack.kernel.iter().take(shown);
        let kernel =
            kernel.map(move |address| Name { symbol: kernel_name(address), image: KERNEL_IMAGE });
        let user = stack.user.iter().map(|&address| match identity.space.find(address) {
            Some(mapping) => self.user_frame(tick.pid, mapping, address),
            None => Name::UNKNOWN,
        });
        let is_empty = stack.kernel.is_empty() && stack.user.is_empty();
        kernel.chain(user).chain(is_empty.then_some(Name::UNKNOWN))
    }

    fn user_frame<'a>(&'a self, pid: u32, mapping: &'a Mapping, address: u64) -> Name<'a> {
        let symbol = match &mapping.file.contents {
            Contents::Function(name) => name,
            _ => {
                let learnt = self.files.get(&TableKey::of(pid, mapping));
                name_of(learnt.and_then(|learnt| learnt.table.find(mapping, address)))
            }
        };
        Name { symbol, image: &mapping.file.path }
    }
}

fn name_of(symbol: Option<&Symbol>) -> &[u8] {
    symbol.map_or(&[], |symbol| &symbol.name)
}
