//! Reads a capture's summary as if it were a capture with only the stall's heaviest stacks.

use super::{FileSample, SampledThread};
use crate::analysis::catalog::{Catalog, CatalogFunction, Frame, FrameId, Image};
use crate::capture::format::TRUNCATED;
use crate::model::proto::manifest::{Digest, DigestStack};
use crate::model::{ASLEEP, RUNNABLE};

pub const EVENTS: [&str; 3] = ["cpu-clock", ASLEEP, RUNNABLE];
/// A thread that is sampled at 10 kHz for ten seconds.
const MAX_SAMPLES: u64 = 100_000;

/// None if it is damaged.
pub fn samples(digest: &Digest, catalog: &mut Catalog) -> Option<Vec<FileSample>> {
    let mut samples = Vec::new();
    for stack in &digest.stacks {
        let link = match stack.link {
            Some(index) => digest.chains.first()?.links.get(index as usize)?,
            None => digest.own.as_ref()?,
        };
        let name = catalog.name(link.thread());
        let process_name = catalog.name(link.process());
        let count = Some(stack.samples())
            .filter(|it| (1..=MAX_SAMPLES - samples.len() as u64).contains(it))?;
        let sample = FileSample {
            time: digest.to_monotonic_ns(),
            cpu: None,
            is_switch: false,
            thread: SampledThread { pid: link.pid(), tid: link.tid(), name, process_name },
            event: EVENTS.iter().position(|&event| event == stack.event())?,
            period: stack.length_ns() / count,
            stack: frames(stack, digest, catalog).map(|frames| catalog.stack(&frames))?,
        };
        samples.push(FileSample { period: sample.period + stack.length_ns() % count, ..sample });
        samples.extend(std::iter::repeat_n(sample, count as usize - 1));
    }
    Some(samples)
}

fn frames(stack: &DigestStack, digest: &Digest, catalog: &mut Catalog) -> Option<Vec<FrameId>> {
    let frame = |&index: &u32| {
        let function = digest.functions.get(index as usize)?;
        if function.name() == TRUNCATED {
            return Some(FrameId::TRUNCATED);
        }
        let path = catalog.name(digest.images.get(function.image() as usize)?);
        let image = catalog.image(Image { path, build_id: None });
        let is_named = function.name() != catalog.file_name(image);
        let symbol = catalog.name(function.name());
        let function = catalog.function(CatalogFunction { symbol, image, is_named });
        Some(catalog.frame(Frame::of(function)))
    };
    stack
        .frames
        .iter()
        .rev()
        .map(frame)
        .collect::<Option<Vec<_>>>()
        .filter(|frames| !frames.is_empty())
}
