//! Folds away the frames of ART's interpreter where a Java method stands for them.

use crate::analysis::catalog::{Catalog, FrameId};
use crate::model::{IntMap, MappedFile};

/// How the names of the interpreters' functions start, and those of the bridges into them.
const INTERPRETER: [&str; 14] = [
    "nterp_",
    "Nterp",
    "ExecuteNterp",
    "mterp_",
    "Mterp",
    "ExecuteMterp",
    "ExecuteSwitchImpl",
    "art::interpreter::",
    "artQuickToInterpreterBridge",
    "art_quick_to_interpreter_bridge",
    "artInterpreterToCompiledCodeBridge",
    "art_quick_invoke_stub",
    "art_quick_invoke_static_stub",
    "art::ArtMethod::Invoke(",
];

#[derive(Clone, Copy, PartialEq, Eq)]
enum FrameRole {
    Java,
    Interpreter,
    Other,
}

/// Whether the image at this path holds Java methods, compiled or not.
pub fn is_java(image: &str) -> bool {
    // simpleperf's names for the JIT's code, and for a DEX file that ART has unpacked.
    let is_simpleperfs = ["[JIT ", "!/classes"];
    MappedFile::may_hold_dex(image.as_bytes())
        || [MappedFile::JIT, MappedFile::DEX].contains(&image.as_bytes())
        || [".oat", ".odex"].iter().any(|suffix| image.ends_with(suffix))
        || is_simpleperfs.iter().any(|part| image.contains(part))
}

fn role(frame: FrameId, catalog: &Catalog) -> FrameRole {
    let symbol = catalog.symbol(catalog.function_of(frame));
    let image = catalog.path(catalog.image_of(frame));
    // A template's name comes after its return type.
    let name = ["void ", "bool "].iter().find_map(|it| symbol.strip_prefix(it)).unwrap_or(symbol);
    let is_libart = MappedFile::named(image.as_bytes()).is_libart();
    if is_libart && INTERPRETER.iter().any(|start| name.starts_with(start)) {
        FrameRole::Interpreter
    } else if is_java(image) {
        FrameRole::Java
    } else {
        FrameRole::Other
    }
}

pub struct Folder {
    /// Another recorder's own time by function stays as that recorder reports it.
    keeps_leaf: bool,
    roles: IntMap<FrameId, FrameRole>,
}

impl Folder {
    pub fn new(keeps_leaf: bool) -> Self {
        Self { keeps_leaf, roles: IntMap::default() }
    }

    /// Removes each run of interpreter frames that has a Java frame at either end.
    pub fn fold(&mut self, frames: &mut Vec<FrameId>, catalog: &Catalog) {
        let mut kept = 0;
        let mut run = 0;
        let mut follows_java = false;
        for index in 0..frames.len() {
            let frame = frames[index];
            match *self.roles.entry(frame).or_insert_with(|| role(frame, catalog)) {
                FrameRole::Interpreter if follows_java => continue,
                FrameRole::Interpreter => run += usize::from(index > 0 || !self.keeps_leaf),
                FrameRole::Java => (kept, run, follows_java) = (kept - run, 0, true),
                FrameRole::Other => (run, follows_java) = (0, false),
            }
            frames[kept] = frame;
            kept += 1;
        }
        frames.truncate(kept);
    }
}

#[cfg(test)]
#[test]
fn interpreter_frames_go_only_beside_java_and_the_runtimes_own_work_stays() {
    use crate::analysis::catalog::{CatalogFunction, Frame, Image};
    let fold = |keeps_leaf, stack: &str| {
        let mut catalog = Catalog::new();
        let mut frames: Vec<_> = (stack.split(' '))
            .map(|name| {
                let image = if name.contains('.') { "/app/base.apk" } else { "/lib/libart.so" };
                let symbol = catalog.name(name);
                let path = catalog.name(image);
                let image = catalog.image(Image { path, build_id: None });
                let function = catalog.function(CatalogFunction { symbol, image, is_named: true });
                catalog.frame(Frame::of(function))
            })
            .collect();
        Folder::new(keeps_leaf).fold(&mut frames, &catalog);
        frames
            .iter()
            .map(|&it| catalog.symbol(catalog.function_of(it)))
            .collect::<Vec<_>>()
            .join(" ")
    };
    let stack = "nterp_op_add NterpGet A.b nterp_helper C.d art_quick_invoke_stub Start";
    assert_eq!(fold(false, stack), "A.b C.d Start");
    assert_eq!(fold(true, stack), "nterp_op_add A.b C.d Start");
    assert_eq!(fold(false, "Allocate nterp_helper A.b"), "Allocate A.b");
    assert_eq!(fold(false, "nterp_helper Start"), "nterp_helper Start");
}
