//! Reads files in parallel, and merges them into a profile.

use std::collections::BTreeMap;
use std::path::{Path, PathBuf};

use rayon::prelude::*;

use super::binaries::{self, Unnamed};
use super::catalog::{Catalog, ImageId};
use super::filter::Filter;
use super::profile::{is_span, Profile, SampleSum, Source, Sum, WALL_CLOCK};
use super::read::{RecordedFile, Summary};
use super::symbols::Symbols;

use crate::model::{printable_path, ErrorKind, IntMap, Nanos, Result};

/// For each worker. Files that wait to be merged take memory.
const FILES_AT_ONCE: usize = 8;

/// What to read of the files.
#[derive(Clone, Copy)]
pub struct LoadRequest<'a> {
    /// Or else the first file's first that has samples.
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
struct FileProfile {
    catalog: Catalog,
    source: Source,
    summary: Summary,
    /// Whether each event is in the sums.
    counted: Vec<bool>,
}

impl LoadRequest<'_> {
    /// A file that cannot be read, or lacks the event, is skipped, unless none is left.
    pub fn load(self, paths: &[PathBuf]) -> Result<Profile> {
        if self.keeps_samples && self.event == Some(WALL_CLOCK) {
            let why = "this shows time off a CPU beside any event; leave out --event wall-clock";
            return Err(ErrorKind::InvalidArgument.because(why));
        }
        // The periods of two events do not add up, so the files must agree on one.
        let default_of = |path: &PathBuf| {
            let mut recording = RecordedFile::open(path).ok()?;
            let event = recording.choose_event(None).ok()?;
            Some(recording.events()[event].clone())
        };
        let first_event = (self.event.is_none() && paths.len() > 1)
            .then(|| paths.iter().find_map(default_of))
            .flatten();
        let request = LoadRequest { event: self.event.or(first_event.as_deref()), ..self };

        let mut merged = Merged { is_of_many: paths.len() > 1, ..Merged::default() };
        if self.event == Some(WALL_CLOCK) {
            merged.profile.event = WALL_CLOCK.into();
        }
        let mut parts = Vec::new();
        for batch in paths.chunks(FILES_AT_ONCE * rayon::current_num_threads()).chain([&[][..]]) {
            let merge = || parts.into_iter().for_each(|(path, part)| merged.add(path, part));
            let read = || batch.par_iter().map(|it| (it.as_path(), request.read(it))).collect();
            ((), parts) = rayon::join(merge, read);
        }
        merged.finish(&request)
    }

    fn read(&self, path: &Path) -> Result<FileProfile> {
        let mut recording = RecordedFile::open(path)?;
        recording.shows_art_frames = self.shows_art_frames;
        recording.keeps_addresses = self.keeps_addresses || self.symbols.has_folders();
        let is_all_time = self.event == Some(WALL_CLOCK);
        let event = recording.choose_event(self.event.filter(|_| !is_all_time))?;
        let mut source = Source {
            path: path.into(),
            manifest: recording.manifest().cloned(),
            is_summary: recording.is_summary(),
            events: recording.events().to_vec(),
            event,
            is_wall_clock: recording.is_wall_clock(),
            start: 0,
            sums: Vec::new(),
            samples: Vec::new(),
            before_start: IntMap::default(),
        };
        let spans: Vec<_> = source.events.iter().map(|it| is_span(it)).collect();
        let counted = match is_all_time && !source.is_wall_clock {
            false => (0..spans.len()).map(|event| event == source.event).collect(),
            true if spans.contains(&true) => source.events_that_tell_time(),
            true => {
                let path = printable_path(path);
                let why = format!("{path} has no time off a CPU; record with --off-cpu");
                return Err(ErrorKind::InvalidArgument.because(why));
            }
        };
        let mut window = self.filter.times.window(path, source.manifest.as_ref())?;

        let mut catalog = Catalog::new();
        let mut samples = Vec::new();
        let mut sums = IntMap::<_, SampleSum>::default();
        let mut before_start = IntMap::default();
        let (extents, earliest) = (source.extents(), source.earliest());
        let folders = &self.symbols.folders;
        let mut summary =
            recording.read(&mut catalog, folders, self.progress, |mut sample, first_time| {
                let recorded = earliest.map_or(Nanos::MAX, |it| sample.time.saturating_sub(it));
                if spans[sample.event] && sample.period > recorded {
                    before_start.insert((sample.thread.tid, sample.time), sample.period - recorded);
                    sample.period = recorded;
                }
                window.start_by(first_time);
                let Some(sample) = window.clip(sample, extents[sample.event]) else { return };
                if counted[sample.event] {
                    let weight = if is_all_time { source.length(&sample) } else { sample.period };
                    sums.entry((sample.stack, sample.thread))
                        .or_default()
                        .add(SampleSum::of(weight, spans[sample.event]));
                }
                if self.keeps_samples {
                    samples.push(sample);
                }
            })?;
        samples.sort_by_key(|sample| sample.time);
        samples.shrink_to_fit();
        source.samples = samples;
        source.before_start = before_start;
        source.start = window.start();
        source.sums.extend(sums.into_iter().map(|((stack, thread), tally)| Sum {
            thread,
            stack,
            tally,
        }));
        if let Some(stacks) = self.symbols.name_kernel(&mut summary, &mut catalog) {
            source.translate(|name| name, &stacks);
        }
        source.sums.sort_unstable_by_key(|sum| (sum.stack, sum.thread));
        Ok(FileProfile { catalog, source, summary, counted })
    }
}

impl FileProfile {
    /// simpleperf gives time on and off a CPU the name of the timer that measures only the first.
    fn if_like(self, profile: &Profile) -> Result<Self> {
        let first = profile.sources.first().filter(|_| profile.event != WALL_CLOCK);
        match first.filter(|first| first.is_wall_clock != self.source.is_wall_clock) {
            Some(first) => Err(ErrorKind::InvalidArgument.because(format!(
                "{} cannot be added to {}: only one was recorded with --trace-offcpu",
                printable_path(&self.source.path),
                printable_path(&first.path)
            ))),
            None => Ok(self),
        }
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
    unnamed: BTreeMap<ImageId, Unnamed>,
}

impl Merged {
    fn add(&mut self, path: &Path, part: Result<FileProfile>) {
        let profile = &mut self.profile;
        let FileProfile { catalog, mut source, mut summary, counted } =
            match part.and_then(|it| it.if_like(profile)) {
                Ok(part) => part,
                Err(error) => return profile.skipped.push((path.into(), error)),
            };
        if profile.sources.is_empty() {
            profile.catalog = catalog;
            if profile.event.is_empty() {
                profile.event.clone_from(&source.events[source.event]);
            }
        } else {
            let ids = profile.catalog.absorb(catalog);
            source.translate(|name| ids.names[name.index()], &ids.stacks);
            let unnamed = std::mem::take(&mut summary.unnamed).into_iter();
            summary
                .unnamed
                .extend(unnamed.map(|(image, cause)| (ids.images[image.index()], cause)));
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
        let own = &source.events[source.event];
        let all = &profile.event;
        let modifiers = |event: &str| event.rsplit_once(':').map(|(_, it)| it.to_owned());
        if all != WALL_CLOCK && modifiers(own) != modifiers(all) {
            count(&mut self.notes, format!("{own} is added to {all}"));
        }
        let loss = summary.loss_of(&counted);
        profile.loss.samples = profile.loss.samples.saturating_add(loss.samples);
        profile.loss.is_mixed |= loss.is_mixed;
        for ((name, samples), is_counted) in summary.events.into_iter().zip(counted) {
            if is_counted {
                self.recorded_samples += samples;
            } else if samples > 0 && !profile.other_events.contains(&name) {
                profile.other_events.push(name);
            }
        }
        summary.notes.into_iter().for_each(|note| count(&mut self.notes, note));
        self.unnamed.extend(summary.unnamed);
        profile.has_used_kernel_files |= summary.has_used_kernel_files;

        profile.lost_samples = profile.lost_samples.saturating_add(summary.lost_samples);
        profile.sources.push(source);
    }

    fn finish(mut self, request: &LoadRequest) -> Result<Profile> {
        let mut profile = self.profile;
        if profile.sources.is_empty() {
            let files = profile.skipped.len();
            let first = profile.skipped.into_iter().next();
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
        if profile.hides_sleep() {
            profile
                .notes
                .push("time off a CPU counts too: this was recorded with --trace-offcpu".into());
        }
        for image in request.symbols.apply(&mut profile) {
            let cause = self.unnamed.get_mut(&image).filter(|_| !profile.catalog.is_kernel(image));
            cause.into_iter().for_each(|cause| *cause = Unnamed::Stripped);
        }
        request.filter.apply(&mut profile);
        let stacks = profile.distinct_stacks().map(|(frames, tally)| (frames, tally.weight));
        let notes = binaries::notes(&self.unnamed, stacks, &profile.catalog);
        profile.notes.extend(notes);

        profile.total = profile.stacks().map(|(.., tally)| tally).sum();
        profile.filtered_samples = self.recorded_samples - profile.total.samples;
        let sums = profile.sources.iter().flat_map(|source| &source.sums);
        let truncated = sums.filter(|sum| profile.catalog.is_truncated(sum.stack));
        profile.truncated_stacks = truncated.map(|sum| sum.tally.samples).sum();

        let empty_reasons: Vec<_> = self.empty_reasons.into_iter().map(attributed).collect();
        match (profile.total.samples, profile.filtered_samples) {
            (0, 0) => profile.empty_reason = Some(empty_reasons.join("; ")),
            (0, all) => {
                let hint = match request.filter.has_names() {
                    true => "a name must match whole, or have a * for the rest",
                    false => "`profiler info` gives the recording's length",
                };
                profile.empty_reason =
                    Some(format!("none of the {all} passes the filters; {hint}"));
            }
            _ => profile.notes.extend(empty_reasons),
        }
        Ok(profile)
    }
}
