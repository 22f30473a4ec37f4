//! Why an image's frames have no names, and what to do about it.

use std::collections::BTreeMap;

use crate::analysis::catalog::{Catalog, FrameId, ImageId};
use crate::analysis::spelling::first_few;
use crate::model::Stack;

/// An image that has some names gets a note only if this many of the leaves lack one in it.
const NOTED_SHARE: f64 = 0.01;

#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord)]
pub enum Unnamed {
    OtherBuild,
    NotFound,
    NoBuildId,
    Changed,
    Unread,
    Stripped,
    Generated,
    Kernel,
    HiddenKernel,
}

impl Unnamed {
    fn cause_and_remedy(self) -> &'static str {
        match self {
            Self::OtherBuild => {
                "the build id on disk differs from the recorded one; give --symbols the build that \
                 was sampled"
            }
            Self::NotFound => "no file here has the recorded build id; give --symbols the build that was sampled",
            Self::NoBuildId => {
                "the recording has no build id, and no such file is here; give --symbols a folder \
                 with the file at the recorded path below it"
            }
            Self::Changed => {
                "the recording has no build id, and the file at that path is newer or another \
                 machine's; give --symbols a folder with the sampled file at the recorded path below it"
            }
            Self::Unread => {
                "the recorder could not read the file; keep it in place and readable while recording"
            }
            Self::Stripped => "no symbol covers them; give --symbols an unstripped build or its debug file",
            Self::Generated => {
                "a JIT made that code, and no perf map lists it; have the JIT write /tmp/perf-PID.map"
            }
            Self::Kernel => "the recorder had no symbols for them; give --symbols that kernel's vmlinux and modules",
            Self::HiddenKernel => {
                "their addresses were hidden from the recording; record on a debuggable build, or \
                 on Linux as root"
            }
        }
    }

    fn note(self, images: &[ImageId], catalog: &Catalog) -> String {
        let paths = first_few(images.iter().map(|&image| catalog.path(image)));
        format!("frames in {paths} are unnamed: {}", self.cause_and_remedy())
    }
}

pub fn rebuilt_note(causes: &BTreeMap<ImageId, Unnamed>, catalog: &Catalog) -> Option<String> {
    let rebuilt = causes.iter().filter(|(_, &cause)| cause == Unnamed::OtherBuild);
    let images: Vec<_> = rebuilt.map(|(&image, _)| image).collect();
    (!images.is_empty()).then(|| Unnamed::OtherBuild.note(&images, catalog))
}

#[derive(Clone, Copy, Default)]
struct Naming {
    has_named: bool,
    has_unnamed: bool,
    unnamed_leaf_weight: f64,
}

/// One for each cause. Each stack comes with its weight.
pub fn notes<'a>(
    causes: &BTreeMap<ImageId, Unnamed>,
    stacks: impl Iterator<Item = (&'a [FrameId], u64)>,
    catalog: &Catalog,
) -> Vec<String> {
    if causes.is_empty() {
        return Vec::new();
    }
    let mut leaf_weights = vec![None; catalog.frames().count()];
    let mut total = 0.0;
    for (frames, weight) in stacks {
        frames.iter().for_each(|frame| _ = leaf_weights[frame.index()].get_or_insert(0.0));
        leaf_weights[frames[0].index()].iter_mut().for_each(|sum| *sum += weight as f64);
        total += weight as f64;
    }
    let mut images = BTreeMap::<ImageId, Naming>::new();
    for (frame, leaf_weight) in catalog.frames().zip(leaf_weights) {
        let Some(leaf_weight) = leaf_weight else { continue };
        let function = catalog[catalog.function_of(frame)];
        let naming = images.entry(function.image).or_default();
        if function.is_named && catalog[function.symbol] != *Stack::UNNAMED_KERNEL {
            naming.has_named = true;
        } else {
            naming.has_unnamed = true;
            naming.unnamed_leaf_weight += leaf_weight;
        }
    }
    let mut images = Vec::from_iter(images);
    images.retain(|(_, it)| {
        it.has_unnamed && (!it.has_named || it.unnamed_leaf_weight >= NOTED_SHARE * total)
    });
    images.sort_by(|a, b| b.1.unnamed_leaf_weight.total_cmp(&a.1.unnamed_leaf_weight));
    let mut by_cause = BTreeMap::<Unnamed, Vec<ImageId>>::new();
    for (image, _) in images {
        causes
            .get(&image)
            .into_iter()
            .for_each(|&cause| by_cause.entry(cause).or_default().push(image));
    }
    by_cause.into_iter().map(|(cause, images)| cause.note(&images, catalog)).collect()
}
