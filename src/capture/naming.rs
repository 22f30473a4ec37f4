//! Names frames from the symbols that a capture is about to embed, for its verdict.

use super::explain::Function;
use super::format::{feature, TRUNCATED};
use super::Names;
use crate::model::proto::manifest::Manifest;
use crate::model::proto::symbols::ImageSymbols;
use crate::model::{Contents, Sample};
use protobuf::Message;
use std::collections::HashMap;
use std::sync::Arc;

const KERNEL: &[u8] = b"[kernel.kallsyms]";

pub struct Namer(HashMap<Vec<u8>, ImageSymbols>);

impl Namer {
    pub fn new(names: &Names) -> Self {
        let sections = names.sections(&[], &mut Manifest::new(), u64::MAX).unwrap_or_default();
        let section = sections.iter().find(|&&(bit, _)| bit == feature::SYMBOLS);
        let mut rest = section.map_or(&[][..], |(_, bytes)| bytes);
        let entries = std::iter::from_fn(|| {
            let (length, after) = rest.split_first_chunk()?;
            let (entry, after) = after.split_at_checked(u32::from_le_bytes(*length) as usize)?;
            rest = after;
            ImageSymbols::parse_from_bytes(entry).ok()
        });
        Self(entries.map(|image| (image.path().to_vec(), image)).collect())
    }

    /// From the root.
    pub fn stack(&self, sample: &Sample) -> Arc<[Function]> {
        let marker = |name: &str| Function { name: name.into(), image: name.into() };
        let user =
            sample.stack.user.iter().rev().map(|&address| match sample.space.find(address) {
                Some(mapping) => match &mapping.file.contents {
                    Contents::Function(name) => {
                        Function { name: text(name), image: text(&mapping.file.path) }
                    }
                    _ => self.function(&mapping.file.path, mapping.file_offset(address)),
                },
                None => marker("[unknown]"),
            });
        let kernel =
            sample.stack.kernel.iter().rev().map(|&address| self.function(KERNEL, address));
        sample.stack.cut.map(|_| marker(TRUNCATED)).into_iter().chain(user).chain(kernel).collect()
    }

    /// A frame with no symbol is named after its file.
    fn function(&self, path: &[u8], offset: u64) -> Function {
        let symbol = self.0.get(path).and_then(|image| {
            let address =
                offset.wrapping_sub(image.elf.code_offset()).wrapping_add(image.code_address());
            let before = &image.symbols
                [..image.symbols.partition_point(|symbol| symbol.address() <= address)];
            before
                .last()
                .filter(|symbol| address.wrapping_sub(symbol.address()) < symbol.length().into())
        });
        let file = path.rsplit(|&byte| byte == b'/').next().unwrap_or_default();

        Function { name: text(symbol.map_or(file, |symbol| symbol.name())), image: text(path) }
    }
}

fn text(bytes: &[u8]) -> Arc<str> {
    String::from_utf8_lossy(bytes).into()
}
