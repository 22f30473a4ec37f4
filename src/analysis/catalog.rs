//! Names, frames and stacks, stored once, so that a sample is a few integers.

use std::borrow::Borrow;
use std::collections::HashMap;
use std::ops::Index;
use std::sync::Arc;

use super::binaries::BuildId;
use crate::capture::format::TRUNCATED;
use crate::model::IntMap;

macro_rules! ids {
    ($($(#[$doc:meta])* $id:ident indexes $table:ident of $item:ty;)*) => {$(
        $(#[$doc])*
        #[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord, Hash)]
        pub struct $id(u32);

        impl $id {
            /// Ids count from zero, without holes.
            pub fn index(self) -> usize {
                self.0 as usize
            }
        }

        impl Index<$id> for Catalog {
            type Output = $item;

            fn index(&self, id: $id) -> &$item {
                self.$table[id.index()].borrow()
            }
        }
    )*};
}

ids! {
    /// The name of a thread, process, file or symbol. It is unescaped: each view does its own.
    NameId indexes names of str;
    ImageId indexes images of Image;
    FunctionId indexes functions of CatalogFunction;
    FrameId indexes frames of Frame;
    /// Frames from the leaf to the root. Never empty.
    StackId indexes stacks of [FrameId];
}

impl NameId {
    pub const UNKNOWN: Self = Self(0);
}

impl FrameId {
    /// An address in no known mapping.
    pub const UNKNOWN: Self = Self(0);
    /// The root of a stack that stops short of its real one.
    pub const TRUNCATED: Self = Self(1);
}

/// One build, wherever it was installed. Without a build id, one path.
#[derive(Clone, Copy, Debug)]
pub struct Image {
    /// The first at which it was seen.
    pub path: NameId,
    pub build_id: Option<BuildId>,
}

#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash)]
pub struct CatalogFunction {
    pub symbol: NameId,
    pub image: ImageId,
    /// False where `symbol` only spells out an address.
    pub is_named: bool,
}

/// A place in an image.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash)]
pub enum CodeAddress {
    /// As the image's own headers and debug information count.
    Linked(u64),
    FileOffset(u64),
}

#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash)]
pub struct Line {
    pub file: NameId,
    pub number: u32,
}

#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash)]
pub struct Frame {
    pub function: FunctionId,
    /// Kept only on request, since it makes many more stacks. A caller's is within its call.
    pub address: Option<CodeAddress>,
    pub line: Option<Line>,
    /// Its code is part of the next frame's, whose address it shares.
    pub is_inlined: bool,
}

impl Frame {
    pub fn of(function: FunctionId) -> Self {
        Self { function, address: None, line: None, is_inlined: false }
    }
}

#[derive(Default)]
pub struct Catalog {
    names: Vec<Arc<str>>,
    name_ids: HashMap<Arc<str>, NameId>,
    images: Vec<Image>,
    image_ids: IntMap<Result<BuildId, NameId>, ImageId>,
    functions: Vec<CatalogFunction>,
    function_ids: IntMap<CatalogFunction, FunctionId>,
    frames: Vec<Frame>,
    frame_ids: IntMap<Frame, FrameId>,
    stacks: Vec<Arc<[FrameId]>>,
    stack_ids: IntMap<Arc<[FrameId]>, StackId>,
}

/// The ids that one catalog has for another's entries.
pub struct Translation {
    pub names: Vec<NameId>,
    pub images: Vec<ImageId>,
    pub stacks: Vec<StackId>,
}

fn push<T>(table: &mut Vec<T>, item: T) -> u32 {
    table.push(item);
    table.len() as u32 - 1
}

impl Catalog {
    pub fn new() -> Self {
        let mut catalog = Self::default();
        // In the order of the constants above.
        for reserved in ["[unknown]", TRUNCATED] {
            let symbol = catalog.name(reserved);
            let image = catalog.image(Image { path: symbol, build_id: None });
            let function = catalog.function(CatalogFunction { symbol, image, is_named: true });
            catalog.frame(Frame::of(function));
        }
        catalog
    }

    pub fn name(&mut self, bytes: impl AsRef<[u8]>) -> NameId {
        let text = String::from_utf8_lossy(bytes.as_ref());
        if text.is_empty() {
            return NameId::UNKNOWN;
        }
        self.name_ids.get(&*text).copied().unwrap_or_else(|| {
            let text = Arc::<str>::from(text);
            let id = NameId(push(&mut self.names, text.clone()));
            self.name_ids.insert(text, id);
            id
        })
    }

    pub fn image(&mut self, image: Image) -> ImageId {
        let known = self.image_ids.entry(image.build_id.ok_or(image.path));
        *known.or_insert_with(|| ImageId(push(&mut self.images, image)))
    }

    pub fn function(&mut self, function: CatalogFunction) -> FunctionId {
        let known = self.function_ids.entry(function);
        *known.or_insert_with(|| FunctionId(push(&mut self.functions, function)))
    }

    pub fn frame(&mut self, frame: Frame) -> FrameId {
        *self.frame_ids.entry(frame).or_insert_with(|| FrameId(push(&mut self.frames, frame)))
    }

    pub fn stack(&mut self, frames: &[FrameId]) -> StackId {
        self.stack_ids.get(frames).copied().unwrap_or_else(|| {
            let frames = Arc::<[FrameId]>::from(frames);
            let id = StackId(push(&mut self.stacks, frames.clone()));
            self.stack_ids.insert(frames, id);
            id
        })
    }

    pub fn images(&self) -> impl Iterator<Item = ImageId> {
        (0..self.images.len() as u32).map(ImageId)
    }

    pub fn frames(&self) -> impl Iterator<Item = FrameId> {
        (0..self.frames.len() as u32).map(FrameId)
    }

    pub fn stacks(&self) -> impl Iterator<Item = &[FrameId]> {
        self.stacks.iter().map(|stack| &**stack)
    }

    pub fn function_of(&self, frame: FrameId) -> FunctionId {
        self[frame].function
    }

    pub fn image_of(&self, frame: FrameId) -> ImageId {
        self[self[frame].function].image
    }

    pub fn symbol(&self, function: FunctionId) -> &str {
        &self[self[function].symbol]
    }

    pub fn path(&self, image: ImageId) -> &str {
        &self[self[image].path]
    }

    /// The last part of the image's path.
    pub fn file_name(&self, image: ImageId) -> &str {
        self.path(image).rsplit('/').next().unwrap_or_default()
    }

    pub fn is_kernel(&self, image: ImageId) -> bool {
        let path = self.path(image);
        let modules = [".ko", ".ko.xz", ".ko.zst", ".ko.gz"];
        path.starts_with("[kernel") || modules.iter().any(|suffix| path.ends_with(suffix))
    }

    pub fn is_truncated(&self, stack: StackId) -> bool {
        self[stack].last() == Some(&FrameId::TRUNCATED)
    }

    pub fn absorb(&mut self, other: Self) -> Translation {
        let names: Vec<_> = other.names.iter().map(|name| self.name(&**name)).collect();
        let images: Vec<_> = (other.images.iter())
            .map(|image| self.image(Image { path: names[image.path.index()], ..*image }))
            .collect();
        let function = |it: &CatalogFunction| {
            let symbol = names[it.symbol.index()];
            let image = images[it.image.index()];
            self.function(CatalogFunction { symbol, image, ..*it })
        };
        let functions: Vec<_> = other.functions.iter().map(function).collect();
        let frame = |it: &Frame| {
            let line = it.line.map(|line| Line { file: names[line.file.index()], ..line });
            [self.frame(Frame { function: functions[it.function.index()], line, ..*it })]
        };
        let frames: Vec<_> = other.frames.iter().map(frame).collect();
        let stacks = self.add_stacks(other.stacks, &frames, None);
        Translation { names, images, stacks }
    }

    /// Puts several frames in the place of each, by its index. Gives each old stack's new id.
    /// A run of the frame `folded` becomes one.
    pub fn replace_frames(
        &mut self,
        replacements: &[Vec<FrameId>],
        folded: Option<FrameId>,
    ) -> Vec<StackId> {
        self.stack_ids.clear();
        let old = std::mem::take(&mut self.stacks);
        self.add_stacks(old, replacements, folded)
    }

    fn add_stacks(
        &mut self,
        stacks: Vec<Arc<[FrameId]>>,
        replacements: &[impl AsRef<[FrameId]>],
        folded: Option<FrameId>,
    ) -> Vec<StackId> {
        let mut frames = Vec::new();
        let add = |stack: Arc<[FrameId]>| {
            frames.clear();
            frames.extend(stack.iter().flat_map(|frame| replacements[frame.index()].as_ref()));
            if let Some(folded) = folded {
                frames.dedup_by(|next, last| *next == folded && *last == folded);
            }
            self.stack(&frames)
        };
        stacks.into_iter().map(add).collect()
    }
}
