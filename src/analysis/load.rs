//! Reads files in parallel, and merges them into a profile.

use std::collections::BTreeSet;
use std::path::{Path, PathBuf};

use rayon::prelude::*;

use super::catalog::{Catalog, ImageId};
use super::filter::Filter;
use super::profile::{Profile, Source, Sum, Tally};
use super::read::{rebuilt_note, Recording, Summary};
use super::symbols::Symbols;
use crate::capture::explain::State;
use crate::model::{printable_path, ErrorKind, IntMap, Result};

/// For each worker. Files that wait to be merged take memory.
const FILES_AT_ONCE: usize = 8;

/// What to read of the files.
#[derive(Clone, Copy)]
pub struct Request<'a> {
    /// Or else the first file's first.
    pub event: Option<&'a str>,
    pub filter: &'a Filter,
    pub symbols: &'a Symbols,
    pub shows_art_frames: bool,
    pub keeps_addresses: bool,
    /// Fills `Source::samples`.
    pub keeps_samples: bool,
    /// Told of the bytes that have been read since the last call.
    pub progress: &'a (dyn Fn(u64) + Sync),
}

/// One file, with a catalog of its own.
struct Part {
    catalog: Catalog,
    source: Source,
    summary: Summary,
}

impl Request<'_> {
    /// A file that cannot be read, or lacks the event, is skipped, unless none is left.
    pub fn load(self, paths: &[PathBuf]) -> Result<Profile> {
        // The periods of two events do not add up, so the files must agree on one.
        let first_event = (self.event.is_none() && paths.len() > 1)
            .then(|| {
                paths.iter().find_map(|it| Recording::open(it).ok()?.events().first().cloned())
            })
            .flatten();
        let request = Request { event: self.event.or(first_event.as_deref()), ..self };

        let mut merged = Merged { is_of_many: paths.len() > 1, ..Merged::default() };
        let mut parts = Vec::new();
        for batch in paths.chunks(FILES_AT_ONCE * rayon::current_num_threads()).chain([&[][..]]) {
            let merge = || parts.into_iter().for_each(|(path, part)| merged.add(path, part));
            let read = || batch.par_iter().map(|it| (it.as_path(), request.read(it))).collect();
            ((), parts) = rayon::join(merge, read);
        }
        merged.finish(&request)
    }

    fn read(&self, path: &Path) -> Result<Part> {
        let mut recording = Recording::open(path)?;
        recording.shows_art_frames = self.shows_art_frames;
        recording.keeps_addresses = self.keeps_addresses || self.symbols.has_folders();
        let event = self.event.map_or(Ok(0), |name| recording.find_event(name))?;
        let (events, is_wall_clock) = (recording.events().to_vec(), recording.is_wall_clock());
        let is_span: Vec<_> =
            events.iter().map(|it| State::of_event(it) != State::Running).collect();
        let mut window = self.filter.times.window(path, recording.manifest())?;

        let (mut catalog, mut samples) = (Catalog::new(), Vec::new());
        let mut sums = IntMap::<_, Tally>::default();
        let mut summary = recording.read(&mut catalog, self.progress, |sample| {
            let Some(sample) = window.clip(sample, is_span[sample.event]) else { return };
            if sample.event == event {
                sums.entry((sample.stack, sample.thread))
                    .or_default()
                    .add(Tally::of(sample.period));
            }
            if self.keeps_samples {
                samples.push(sample);
            }
        })?;
        samples.sort_by_key(|sample| sample.time);
        let mut sums: Vec<_> =
            sums.into_iter().map(|((stack, thread), tally)| Sum { thread, stack, tally }).collect();
        sums.sort_unstable_by_key(|sum| (sum.stack, sum.thread));
        let (path, manifest, start) = (path.into(), summary.manifest.take(), window.start());
        let source = Source { path, manifest, events, event, is_wall_clock, start, sums, samples };
        Ok(Part { catalog, source, summary })
    }
}

#[derive(Default)]
struct Merged {
    profile: Profile,
    is_of_many: bool,
    recorded_samples: u64,
    /// Each distinct note, the first file that had it, and how many more did.
    notes: Vec<(String, PathBuf, usize)>,
    empty_reasons: Vec<(String, PathBuf, usize)>,
    rebuilt: BTreeSet<ImageId>,
}

impl Merged {
    fn add(&mut self, path: &Path, part: Result<Part>) {
        let profile = &mut self.profile;
        let Part { catalog, mut source, mut summary } = match part {
            Ok(part) => part,
            Err(error) => return profile.skipped.push((path.into(), error)),
        };
        if profile.sources.is_empty() {
            profile.catalog = catalog;
            profile.event.clone_from(&source.events[source.event]);
        } else {
            let ids = profile.catalog.absorb(catalog);
            source.translate(|name| ids.names[name.index()], &ids.stacks);
            summary.rebuilt.iter_mut().for_each(|image| *image = ids.images[image.index()]);
        }
        let count = |list: &mut Vec<(String, PathBuf, usize)>, text: String| match list
            .iter_mut()
            .find(|(known, ..)| *known == text)
        {
            Some((.., more)) => *more += 1,
            None => list.push((text, path.into(), 0)),
        };
        if let Some(reason) = summary.empty_reason(source.event) {
            count(&mut self.empty_reasons, reason);
        }
        summary.notes.into_iter().for_each(|note| count(&mut self.notes, note));
        self.rebuilt.extend(summary.rebuilt);
        self.recorded_samples += summary.events[source.event].1;
        profile.lost_samples = profile.lost_samples.saturating_add(summary.lost_samples);
        profile.sources.push(source);
    }

    fn finish(mut self, request: &Request) -> Result<Profile> {
        let mut profile = self.profile;
        if profile.sources.is_empty() {
            let (files, first) = (profile.skipped.len(), profile.skipped.into_iter().next());
            let mut error = first.map_or(ErrorKind::NotFound.because("name a file"), |it| it.1);
            if files > 1 {
                error.message = format!("none of the {files} files can be read: {error}");
            }
            return Err(error);
        }
        let attributed = |(text, path, more): (String, PathBuf, usize)| match more {
            _ if !self.is_of_many => text,
            0 => format!("{}: {text}", printable_path(&path)),
            _ => format!("{} and {more} more: {text}", printable_path(&path)),
        };
        profile.notes.extend(self.notes.into_iter().map(attributed));
        for image in request.symbols.apply(&mut profile) {
            self.rebuilt.remove(&image);
        }
        profile.notes.extend(rebuilt_note(self.rebuilt, &profile.catalog));
        request.filter.apply(&mut profile);

        profile.total = profile.stacks().map(|(.., tally)| tally).sum();
        profile.filtered_samples = self.recorded_samples - profile.total.samples;
        let sums = profile.sources.iter().flat_map(|source| &source.sums);
        let truncated = sums.filter(|sum| profile.catalog.is_truncated(sum.stack));
        profile.truncated_stacks = truncated.map(|sum| sum.tally.samples).sum();

        let empty_reasons: Vec<_> = self.empty_reasons.into_iter().map(attributed).collect();
        match (profile.total.samples, profile.filtered_samples) {
            (0, 0) => profile.empty_reason = Some(empty_reasons.join("; ")),
            (0, all) => {
                profile.empty_reason = Some(format!(
                    "none of the {all} passes the filters; a name must match whole, or have a * \
                     for the rest"
                ));
            }
            _ => profile.notes.extend(empty_reasons),
        }
        Ok(profile)
    }
}
