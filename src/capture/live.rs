//! Names frames while a session runs. A file is read again only for an address that is new, and in
//! no function that has been seen.

use super::features::Found;
use super::format::KERNEL_IMAGE;
use super::inventory::{sorted, SampledImage};
use super::naming::text;
use crate::image::{methods_at, symbols_at, Images, KernelSymbols, Symbol};
use crate::model::{Contents, IntSet, Kept, MappedFile, Mapping, Stack};
use std::collections::{BTreeMap, HashMap};
use std::sync::Arc;

/// Past this, all is forgotten and learnt again.
const MAX_BYTES: usize = 8 << 20;
const ENTRY_BYTES: usize = 64;

#[derive(Clone, Debug, PartialEq, Eq, PartialOrd, Ord, Hash)]
pub struct Name {
    /// Empty if there is none.
    pub symbol: Arc<str>,
    pub image: Arc<str>,
}

/// A file, and for generated code, whose it is.
type Key = (Arc<MappedFile>, Option<u32>);

struct Known {
    image: Arc<str>,
    /// Each function's length and name, by its start.
    functions: BTreeMap<u64, (u64, Arc<str>)>,
    nameless: IntSet<u64>,
}

pub struct LiveNames {
    images: Arc<Images>,
    files: HashMap<Key, Known>,
    kernel: Known,
    kernel_symbols: Option<Arc<KernelSymbols>>,
    bytes: usize,
}

impl Known {
    fn of(path: &[u8]) -> Self {
        Self { image: text(path), functions: BTreeMap::new(), nameless: IntSet::default() }
    }

    fn symbol(&self, at: u64) -> Option<&Arc<str>> {
        let (start, (length, name)) = self.functions.range(..=at).next_back()?;
        (at - start < *length).then_some(name)
    }

    fn is_new(&self, at: u64) -> bool {
        self.symbol(at).is_none() && !self.nameless.contains(&at)
    }

    /// Returns the memory that this has taken.
    fn add(&mut self, asked: &IntSet<u64>, found: Vec<Symbol>) -> usize {
        let bytes = found.iter().map(|symbol| symbol.name.len()).sum::<usize>();
        self.functions.extend(found.iter().map(|it| (it.address, (it.length, text(&it.name)))));
        let nameless: Vec<_> = asked.iter().filter(|&&at| self.symbol(at).is_none()).collect();
        self.nameless.extend(nameless.iter().copied());
        bytes + ENTRY_BYTES * (found.len() + nameless.len())
    }

    fn name(&self, at: u64) -> Name {
        Name { symbol: self.symbol(at).cloned().unwrap_or_default(), image: self.image.clone() }
    }
}

impl LiveNames {
    pub fn new(images: Arc<Images>) -> Self {
        let kernel = Known::of(KERNEL_IMAGE);
        Self { images, files: HashMap::new(), kernel, kernel_symbols: None, bytes: 0 }
    }

    /// May wait on the disk.
    pub fn learn(&mut self, samples: &[Kept]) {
        if self.bytes > MAX_BYTES {
            let kernel_symbols = self.kernel_symbols.take();
            *self = Self { kernel_symbols, ..Self::new(self.images.clone()) };
        }
        let (mut wanted, mut in_kernel) = (HashMap::<Key, SampledImage>::new(), IntSet::default());
        for Kept { tick, identity, stack } in samples {
            in_kernel.extend(stack.kernel.iter().filter(|&&at| self.kernel.is_new(at)));
            for (mapping, &address) in
                stack.user.iter().filter_map(|at| Some((identity.space.find(*at)?, at)))
            {
                let (key, at) = place(tick.pid, mapping, address);
                let is_new = self.files.get(&key).is_none_or(|known| known.is_new(at));
                if is_new && !matches!(mapping.file.contents, Contents::Function(_)) {
                    let image = || SampledImage {
                        name: Vec::new(),
                        pid: tick.pid,
                        mapping: mapping.clone(),
                        offsets: IntSet::default(),
                        functions: Vec::new(),
                    };
                    wanted.entry(key).or_insert_with(image).offsets.insert(at);
                }
            }
        }
        for (key, image) in wanted {
            let path = &image.mapping.file.path;
            self.bytes += if self.files.contains_key(&key) { 0 } else { ENTRY_BYTES + path.len() };
            let known = self.files.entry(key).or_insert_with(|| Known::of(path));
            self.bytes += known.add(&image.offsets, symbols_by_offset(&image, &self.images));
        }
        if in_kernel.contains(&Stack::HIDDEN_KERNEL) {
            self.kernel.functions.insert(Stack::HIDDEN_KERNEL, (1, "[kernel]".into()));
        } else if !in_kernel.is_empty() {
            let symbols = self.kernel_symbols.get_or_insert_with(KernelSymbols::shared);
            let addresses = sorted(in_kernel.iter().copied());
            self.bytes += self.kernel.add(&in_kernel, symbols.symbols_at(&addresses));
        }
    }

    /// From the leaf, for a sample that has been learnt.
    pub fn stack<'a>(&'a self, kept: &'a Kept) -> impl Iterator<Item = Name> + 'a {
        let user = kept.stack.user.iter().map(|&address| {
            let mapping = kept.identity.space.find(address);
            let name = mapping.and_then(|mapping| match &mapping.file.contents {
                Contents::Function(name) => {
                    Some(Name { symbol: text(name), image: text(&mapping.file.path) })
                }
                _ => {
                    let (key, at) = place(kept.tick.pid, mapping, address);
                    Some(self.files.get(&key)?.name(at))
                }
            });
            name.unwrap_or_else(unknown)
        });
        let is_empty = kept.stack.kernel.is_empty() && kept.stack.user.is_empty();
        let kernel = kept.stack.kernel.iter().map(|&address| self.kernel.name(address));
        kernel.chain(user).chain(is_empty.then(unknown))
    }
}

/// The sampled functions, at the places that `place` gives.
fn symbols_by_offset(image: &SampledImage, images: &Images) -> Vec<Symbol> {
    // This also finds the perf map of generated code.
    images.open(image.pid, &image.mapping);
    match Found::among(images, image) {
        Some(Found::Bytecode(file)) => methods_at(&file, &image.sorted_offsets()),
        Some(Found::Listed(symbols)) => symbols,
        Some(Found::Elf(elf)) if !elf.was_overwritten() => {
            let places = image.offsets.iter();
            let offsets: BTreeMap<_, _> =
                places.filter_map(|&at| Some((elf.layout.address_of(at)?, at))).collect();
            let in_file = |symbol: Symbol| {
                let (address, offset) = offsets.range(symbol.address..).next()?;
                Some(Symbol { address: offset.checked_sub(address - symbol.address)?, ..symbol })
            };
            let symbols = symbols_at(&elf, &sorted(offsets.keys().copied()));
            symbols.into_iter().filter_map(in_file).collect()
        }
        _ => Vec::new(),
    }
}

/// A perf map lists addresses, and all else is looked up by its place in the file.
fn place(pid: u32, mapping: &Mapping, address: u64) -> (Key, u64) {
    match mapping.file.is_generated() {
        true => ((mapping.file.clone(), Some(pid)), address),
        false => ((mapping.file.clone(), None), mapping.file_offset(address)),
    }
}

fn unknown() -> Name {
    Name { symbol: Arc::default(), image: "[unknown]".into() }
}
