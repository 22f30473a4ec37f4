//! Names frames from the symbols that a capture is about to embed, for its verdict.

use super::format::{KERNEL_IMAGE, TRUNCATED};
use super::Names;
use crate::explain::Function;
use crate::image::PerfMap;
use crate::model::proto::symbols::ImageSymbols;
use crate::model::{Contents, Sample};
use std::collections::HashMap;
use std::sync::Arc;

pub struct Namer(HashMap<Vec<u8>, ImageSymbols>);

impl Namer {
    pub fn new(names: &Names) -> Self {
        let mut images: HashMap<_, _> =
            names.symbols().map(|it| (it.path().to_vec(), it)).collect();
        // A sample gives only a path, which cannot tell a library from its replacement.
        let replaced: Vec<_> = images.keys().filter_map(|it| replaced_path(it)).collect();
        replaced.iter().for_each(|path| drop(images.remove(path)));
        Self(images)
    }

    /// From the root.
    pub fn stack(&self, sample: &Sample) -> Arc<[Function]> {
        let stack = sample.stack;
        let cut = stack.cut.map(|_| marker(TRUNCATED));
        let user = stack.user.iter().rev().map(|&address| self.user_frame(sample, address));
        let in_kernel = |&address: &u64| function(self.symbol(KERNEL_IMAGE, address), KERNEL_IMAGE);
        cut.into_iter().chain(user).chain(stack.kernel.iter().rev().map(in_kernel)).collect()
    }

    fn user_frame(&self, sample: &Sample, address: u64) -> Function {
        let Some(mapping) = sample.space.find(address) else { return marker("[unknown]") };
        let symbol = match &mapping.file.contents {
            Contents::Function(name) => Some(&**name),
            _ if mapping.file.is_generated() => {
                self.symbol(PerfMap::path(sample.tick.pid).as_bytes(), address)
            }
            _ => self.symbol(&mapping.file.path, mapping.file_offset(address)),
        };
        function(symbol, &mapping.file.path)
    }

    /// The kernel and a perf map count no offset, so theirs is the address itself.
    fn symbol(&self, image: &[u8], offset: u64) -> Option<&[u8]> {
        let image = self.0.get(image)?;
        let address =
            offset.wrapping_sub(image.elf.code_offset()).wrapping_add(image.code_address());
        let after = image.symbols.partition_point(|symbol| symbol.address() <= address);
        let symbol = image.symbols.get(after.checked_sub(1)?)?;
        (address.wrapping_sub(symbol.address()) < symbol.length().into()).then(|| symbol.name())
    }
}

/// The second file to be sampled at a path is called `PATH #N`.
fn replaced_path(name: &[u8]) -> Option<Vec<u8>> {
    let digits = name.iter().rev().take_while(|byte| byte.is_ascii_digit()).count();
    name[..name.len() - digits].strip_suffix(b" #").map(<[u8]>::to_vec)
}

/// A frame with no symbol is named after its file.
fn function(symbol: Option<&[u8]>, path: &[u8]) -> Function {
    let file = path.rsplit(|&byte| byte == b'/').next().unwrap_or_default();
    Function { name: text(symbol.unwrap_or(file)), image: text(path) }
}

fn marker(name: &str) -> Function {
    Function { name: name.into(), image: name.into() }
}

pub(super) fn text(bytes: &[u8]) -> Arc<str> {
    String::from_utf8_lossy(bytes).into()
}

#[cfg(test)]
mod tests {
    use super::*;
    use crate::capture::features::{Found, NameSource};
    use crate::capture::inventory::SampledImage;
    use crate::capture::Encoder;
    use crate::image::Symbol;
    use crate::model::{AddressSpace, Cut, MappedFile, Mapping, Stack, Tick, MB};

    const CODE: u64 = 0x7000_0000;
    const KERNEL: u64 = 0xffff_ffff_8100_0000;

    struct OneOfEach;

    impl NameSource for OneOfEach {
        fn kernel_symbols(&self, _: &[u64]) -> Vec<Symbol> {
            vec![Symbol { address: KERNEL, length: 8, name: "schedule".into() }]
        }

        fn find(&self, _: &SampledImage) -> Option<Found> {
            Some(Found::Listed(vec![Symbol { address: CODE, length: 8, name: "render".into() }]))
        }
    }

    #[test]
    fn a_replacement_never_takes_the_names_of_the_library_before_it() {
        let mut encoder = Encoder::new(1, None);
        let (tick, stack) = (Tick::default(), &Stack { user: vec![CODE + 4], ..Stack::default() });
        let spaces = [1, 2].map(|inode| {
            let (mut space, file) = (AddressSpace::default(), MappedFile::named(b"/lib.so"));
            let file = MappedFile { inode, ..file }.into();
            space.insert(Mapping { start: CODE, end: CODE + 0x1000, offset: CODE, file });
            space
        });
        let samples = spaces.each_ref().map(|space| Sample {
            tick,
            process_name: b"",
            thread_name: b"",
            space,
            stack,
        });
        assert!(samples.iter().all(|sample| encoder.push(sample, MB)));
        let names = Names::look_up_in(&encoder.into_inventory(), &OneOfEach).unwrap();
        assert_eq!(names.symbols().filter(|image| image.path().starts_with(b"/lib")).count(), 2);
        assert_eq!(&*Namer::new(&names).stack(&samples[1])[0].name, "lib.so");
    }

    #[test]
    fn generated_code_is_named_from_its_perf_map() {
        let (mut space, file) = (AddressSpace::default(), MappedFile::named(MappedFile::ANONYMOUS));
        space.insert(Mapping { start: CODE, end: CODE + 0x1000, offset: CODE, file: file.into() });
        let (kernel, user) = (vec![KERNEL + 4], vec![CODE + 4, CODE + 8]);
        let stack = &Stack { kernel, user, cut: Some(Cut::NoUnwindInfo) };
        let tick = Tick { pid: 7, tid: 7, ..Tick::default() };
        let sample = Sample { tick, process_name: b"js", thread_name: b"js", space: &space, stack };
        let mut encoder = Encoder::new(1, Some(KERNEL));
        assert!(encoder.push(&sample, MB));
        let names = Names::look_up_in(&encoder.into_inventory(), &OneOfEach).unwrap();
        let frames = Namer::new(&names).stack(&sample);
        let frames: Vec<_> = frames.iter().map(|function| &*function.name).collect();
        assert_eq!(frames, [TRUNCATED, "anon", "render", "schedule"]);
    }
}
