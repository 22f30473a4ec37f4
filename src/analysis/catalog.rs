//! Names and frames, stored once, so that a sample is a few integers. Many files may share one.

use std::collections::HashMap;
use std::ops::Index;
use std::sync::Arc;

use crate::capture::format::TRUNCATED;
use crate::model::IntMap;

/// The name of a thread, process, image or symbol. It is unescaped: each view does its own.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash)]
pub struct NameId(u32);

impl NameId {
    pub const UNKNOWN: Self = Self(0);
}

#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash)]
pub struct FrameId(u32);

impl FrameId {
    /// An address in no known mapping.
    pub const UNKNOWN: Self = Self(0);
    /// The root of a stack that stops short of its real one.
    pub const TRUNCATED: Self = Self(1);
}

/// A function, or one unnamed address.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash)]
pub struct Frame {
    pub symbol: NameId,
    /// The full path.
    pub image: NameId,
}

pub struct Catalog {
    names: Vec<Arc<str>>,
    name_ids: HashMap<Arc<str>, NameId>,
    frames: Vec<Frame>,
    frame_ids: IntMap<Frame, FrameId>,
}

impl Default for Catalog {
    fn default() -> Self {
        let mut catalog = Self {
            names: Vec::new(),
            name_ids: HashMap::new(),
            frames: Vec::new(),
            frame_ids: IntMap::default(),
        };
        // In the order of the constants above.
        for reserved in ["[unknown]", TRUNCATED] {
            let name = catalog.name(reserved);
            catalog.frame(Frame { symbol: name, image: name });
        }
        catalog
    }
}

impl Catalog {
    pub fn name(&mut self, bytes: impl AsRef<[u8]>) -> NameId {
        let text = String::from_utf8_lossy(bytes.as_ref());
        if text.is_empty() {
            return NameId::UNKNOWN;
        }
        if let Some(&id) = self.name_ids.get(&*text) {
            return id;
        }
        let (id, text) = (NameId(self.names.len() as u32), Arc::<str>::from(text));
        self.names.push(text.clone());
        self.name_ids.insert(text, id);
        id
    }

    pub fn frame(&mut self, frame: Frame) -> FrameId {
        *self.frame_ids.entry(frame).or_insert_with(|| {
            self.frames.push(frame);
            FrameId(self.frames.len() as u32 - 1)
        })
    }
}

impl Index<NameId> for Catalog {
    type Output = str;

    fn index(&self, id: NameId) -> &str {
        &self.names[id.0 as usize]
    }
}

impl Index<FrameId> for Catalog {
    type Output = Frame;

    fn index(&self, id: FrameId) -> &Frame {
        &self.frames[id.0 as usize]
    }
}
