//! A kept sample's call stack, as `explain` reads it.

use crate::capture::format::TRUNCATED;
use crate::explain::Function;
use crate::model::Kept;
use crate::symbolize::{readable, Name, Symbolizer};
use std::collections::HashMap;
use std::sync::Arc;

pub struct Functions<'a> {
    symbolizer: &'a Symbolizer,
    known: HashMap<Name<'a>, Function>,
}

impl<'a> Functions<'a> {
    pub fn new(symbolizer: &'a Symbolizer) -> Self {
        Self { symbolizer, known: HashMap::new() }
    }

    /// From the root. A frame with no symbol is named after its file.
    pub fn of(&mut self, kept: &'a Kept) -> Arc<[Function]> {
        let read = |&Name { symbol, image }: &Name| {
            let file = image.rsplit(|&byte| byte == b'/').next().unwrap_or_default();
            Function {
                name: readable(if symbol.is_empty() { file } else { symbol }).into(),
                image: String::from_utf8_lossy(image).into(),
            }
        };
        let cut = kept.stack.cut.map(|_| Name { symbol: &[], image: TRUNCATED.as_bytes() });
        let names = self.symbolizer.stack(kept).chain(cut);
        let function = |name| self.known.entry(name).or_insert_with_key(read).clone();
        let mut functions: Vec<_> = names.map(function).collect();
        functions.reverse();
        functions.into()
    }
}
