//! The build ids and symbols that a capture embeds for the addresses that it has sampled.

use super::features::STRING_UNIT;
use super::format::{KERNEL_IMAGE, TRUNCATED};
use super::records::Put;
use super::Inventory;
use crate::image::{Images, KernelSymbols, Symbol};
use crate::model::proto::symbols::{ElfPlacement, ImageSymbols, NamedRange};
use crate::model::Contents;
use crate::symbolize::{
    kernel_table, NameHolder, Placement, SampledImage, SymbolTable, Symbolizer,
};
use crate::sys::perf::record::MISC_USER;
use protobuf::Message;
use std::io;

/// simpleperf's kinds of image. DEX files pass as ELF, since Perfetto skips their own kind.
const KERNEL: u32 = 0;
const ELF_FILE: u32 = 2;
const PERF_MAP: u32 = 4;

pub(super) trait NameSource {
    /// In address order. The addresses are sorted too.
    fn kernel_symbols(&self, addresses: &[u64]) -> Vec<Symbol>;
    fn find(&self, image: &SampledImage) -> Option<NameHolder>;
}

/// The files of a session that is still running.
struct OpenFiles<'a> {
    images: &'a Images,
    kernel: &'a KernelSymbols,
}

impl NameSource for OpenFiles<'_> {
    fn kernel_symbols(&self, addresses: &[u64]) -> Vec<Symbol> {
        self.kernel.symbols_at(addresses)
    }

    fn find(&self, image: &SampledImage) -> Option<NameHolder> {
        NameHolder::among(self.images, image)
    }
}

/// One image's part of two feature sections. Either may be empty.
#[derive(Default)]
pub(super) struct ImageEntry {
    pub build_id: Vec<u8>,
    pub symbols: Vec<u8>,
}

#[derive(Default)]
pub struct Names {
    /// The most sampled come first.
    pub(super) entries: Vec<ImageEntry>,
    /// Whether some sampled addresses were never looked up.
    pub(super) incomplete: bool,
    /// Has the very tables that are embedded, so it names a frame as a reader will.
    pub symbolizer: Symbolizer,
}

impl Names {
    pub fn look_up(
        inventory: &Inventory,
        images: &Images,
        kernel: &KernelSymbols,
    ) -> io::Result<Self> {
        Self::look_up_in(inventory, &OpenFiles { images, kernel })
    }

    pub(super) fn look_up_in(inventory: &Inventory, source: &impl NameSource) -> io::Result<Self> {
        let mut names = Self { incomplete: inventory.overflowed, ..Self::default() };
        let marker = Symbol { address: 0, length: 8, name: TRUNCATED.into() };
        let marker = SymbolTable::new(Placement::FileOffset(0), [marker]);
        let symbols = embed(TRUNCATED.as_bytes(), &marker)?;
        names.entries.push(ImageEntry { symbols, ..ImageEntry::default() });

        let addresses = &inventory.kernel_addresses;
        if !addresses.is_empty() {
            let table = kernel_table(addresses, |sorted| source.kernel_symbols(sorted));
            let symbols = embed(KERNEL_IMAGE, &table)?;
            names.entries.push(ImageEntry { symbols, ..ImageEntry::default() });
            names.symbolizer.add_kernel(addresses, table);
        }
        let mut sampled: Vec<_> = inventory.images.iter().collect();
        sampled.sort_by_key(|image| std::cmp::Reverse(image.offsets.len()));
        for image in sampled {
            names.add(image, source)?;
        }
        Ok(names)
    }

    fn add(&mut self, image: &SampledImage, source: &impl NameSource) -> io::Result<()> {
        let mut entry = ImageEntry::default();
        let table = match image.mapping.file.contents {
            Contents::Function(_) => {
                Some(SymbolTable::new(Placement::FileOffset(0), image.functions.clone()))
            }
            _ => source.find(image).and_then(|holder| {
                entry.build_id = build_id_record(&image.name, holder.build_id());
                holder.into_table(image)
            }),
        };
        // An ELF file's entry also says where its code lies, which a reader needs in any case.
        let says_something = |table: &&SymbolTable| {
            !table.symbols().is_empty() || matches!(table.placement, Placement::Segments(_))
        };
        if let Some(table) = table.as_ref().filter(says_something) {
            entry.symbols = embed(&image.name, table)?;
        }
        self.entries.push(entry);
        self.symbolizer.add(image, table);
        Ok(())
    }
}

fn embed(path: &[u8], table: &SymbolTable) -> io::Result<Vec<u8>> {
    let range = |symbol: &Symbol| NamedRange {
        address: Some(symbol.address),
        length: Some(u32::try_from(symbol.length).unwrap_or(u32::MAX)),
        name: Some(symbol.name.clone()),
        ..Default::default()
    };
    let mut image = ImageSymbols::new();
    image.set_path(path.to_vec());
    image.symbols = table.symbols().iter().map(range).collect();
    let code = match &table.placement {
        Placement::Absolute => None,
        Placement::Segments(layout) => Some(layout.first().unwrap_or_default()),
        _ => Some(Default::default()),
    };
    image.set_kind(match code {
        Some(_) => ELF_FILE,
        None if path == KERNEL_IMAGE => KERNEL,
        None => PERF_MAP,
    });
    image.set_code_address(code.map_or(0, |code| code.address));
    let placement = |offset| ElfPlacement { code_offset: Some(offset), ..Default::default() };
    image.elf = code.map(|code| placement(code.offset)).into();
    let mut entry = Vec::new();
    entry.u32(image.compute_size() as u32);
    image.write_to_vec(&mut entry)?;
    Ok(entry)
}

fn build_id_record(path: &[u8], build_id: &[u8]) -> Vec<u8> {
    const MISC_HAS_LENGTH: u16 = 1 << 15;
    let mut record = Vec::new();
    if !build_id.is_empty() {
        record.record(0, MISC_USER | MISC_HAS_LENGTH, |out| {
            let mut id = build_id.to_vec();
            id.resize(20, 0);
            out.u32(u32::MAX);
            out.extend(id);
            out.u32(build_id.len() as u32);
            out.padded(path, STRING_UNIT);
        });
    }
    record
}

#[cfg(test)]
mod tests {
    use super::*;
    use crate::capture::Encoder;
    use crate::model::{AddressSpace, Keeper, MappedFile, Mapping, Sample, Stack, Tick, MB};

    const CODE: u64 = 0x7000_0000;
    const IN_KERNEL: u64 = 0xffff_ffff_8100_0000;

    /// Names each file's one function after its inode.
    struct OneOfEach;

    impl NameSource for OneOfEach {
        fn kernel_symbols(&self, _: &[u64]) -> Vec<Symbol> {
            vec![Symbol { address: IN_KERNEL, length: 8, name: "schedule".into() }]
        }

        fn find(&self, image: &SampledImage) -> Option<NameHolder> {
            let name = format!("render{}", image.mapping.file.inode).into();
            Some(NameHolder::Listed(vec![Symbol { address: CODE, length: 8, name }]))
        }
    }

    /// Samples one stack in each file, and returns the symbols of each, from the leaf.
    fn symbols(files: Vec<MappedFile>, stack: &Stack) -> Vec<Vec<String>> {
        let mut encoder = Encoder::new(1, Some(IN_KERNEL));
        let mut samples = Vec::new();
        for file in files {
            let mut space = AddressSpace::default();
            let file = file.into();
            space.insert(Mapping { start: CODE, end: CODE + 0x1000, offset: CODE, file });
            let tick = Tick { pid: 7, tid: 7, ..Tick::default() };
            let sample = Sample { tick, process_name: b"", thread_name: b"", space: &space, stack };
            assert!(encoder.push(&sample, MB));
            samples.push(Keeper::default().keep(&sample));
        }
        let names = Names::look_up_in(&encoder.into_inventory(), &OneOfEach).unwrap();
        let text = |name: crate::symbolize::Name| String::from_utf8_lossy(name.symbol).into();
        samples.iter().map(|kept| names.symbolizer.stack(kept).map(text).collect()).collect()
    }

    #[test]
    fn a_replacement_never_takes_the_names_of_the_library_before_it() {
        let files = [1, 2].map(|inode| MappedFile { inode, ..MappedFile::named(b"/lib.so") });
        let stack = Stack { user: vec![CODE + 4], ..Stack::default() };
        assert_eq!(symbols(files.into(), &stack), [["render1"], ["render2"]]);
    }

    #[test]
    fn kernel_frames_with_no_kallsyms_are_kept_and_count_as_one() {
        struct NoNames;
        impl NameSource for NoNames {
            fn kernel_symbols(&self, _: &[u64]) -> Vec<Symbol> {
                Vec::new()
            }

            fn find(&self, _: &SampledImage) -> Option<NameHolder> {
                None
            }
        }
        let stack = &Stack { kernel: vec![IN_KERNEL, IN_KERNEL + 900], ..Stack::default() };
        let space = &AddressSpace::default();
        let sample =
            Sample { tick: Tick::default(), process_name: b"", thread_name: b"", space, stack };
        let mut encoder = Encoder::new(1, Some(Stack::UNKNOWN_KERNEL_TEXT));
        assert!(encoder.push(&sample, MB));
        let chunk = encoder.take_chunk();
        assert!(chunk.bytes.windows(8).any(|word| word == (IN_KERNEL + 900).to_le_bytes()));
        let names = Names::look_up_in(&encoder.into_inventory(), &NoNames).unwrap();
        let kept = Keeper::default().keep(&sample);
        assert_eq!(
            Vec::from_iter(names.symbolizer.stack(&kept).map(|it| it.symbol)),
            [b"[kernel]"]
        );
    }

    #[test]
    fn generated_code_is_named_from_its_perf_map() {
        let user = vec![CODE + 4, CODE + 8];
        let stack = Stack { kernel: vec![IN_KERNEL + 4], user, cut: None };
        let files = vec![MappedFile::named(MappedFile::ANONYMOUS)];
        assert_eq!(symbols(files, &stack), [["schedule", "render0", ""]]);
    }
}
