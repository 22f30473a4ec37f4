//! Streams the samples of a perf.data from profilerd, perf or simpleperf, with their frames named.

mod demangle;
mod event_names;
mod events;
mod file;
mod frames;
#[cfg(feature = "internals")]
pub mod fuzz;
mod images;
mod java;
mod kernel;
mod record;
mod replay;
mod summary;
mod symbols;
mod unwinding;

use std::collections::BTreeMap;
use std::path::{Path, PathBuf};

use protobuf::Message;

pub use self::demangle::demangle;
use self::events::Events;
use self::file::{feature, Features, PerfFile};
pub use self::file::{has_magic, is_folder_of_threads};
use self::frames::FrameNamer;
use self::images::RecordedImages;
pub use self::java::is_java;
use self::java::Folder;
pub use self::kernel::RecordedKernel;
use self::record::Record;
use self::replay::Replay;
use super::binaries::{Folders, Recorder, Unnamed};
use super::catalog::{Catalog, ImageId, NameId, StackId};
use crate::capture::format::VERSION;
use crate::explain::State;
use crate::model::proto::manifest::Manifest;
use crate::model::{printable, printable_path, Error, ErrorKind, Nanos, Result};

/// A thread under the names that it and its process had at one moment.
#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord, Hash)]
pub struct SampledThread {
    pub pid: u32,
    pub tid: u32,
    pub name: NameId,
    pub process_name: NameId,
}

#[derive(Clone, Copy, Debug)]
pub struct FileSample {
    /// On the recording's clock, which is the monotonic one in a capture. Zero if it has none.
    pub time: Nanos,
    pub cpu: Option<u32>,
    pub thread: SampledThread,
    /// An index into `Recording::events`.
    pub event: usize,
    /// How many events the sample stands for: nanoseconds, for `cpu-clock`.
    pub period: u64,
    pub stack: StackId,
    /// In a recording with simpleperf's `--trace-offcpu`: its thread was leaving a CPU.
    pub is_switch: bool,
}

/// What is known of a file once all of it has been read.
pub struct Summary {
    /// Each event's name and number of samples.
    pub events: Vec<(String, u64)>,
    pub lost_samples: u64,
    /// The part of those that the file puts down to each event.
    lost_by_event: Vec<u64>,
    /// What the file lacks, and the remedy.
    pub notes: Vec<String>,
    /// The images that have frames with no name, and why.
    pub unnamed: BTreeMap<ImageId, Unnamed>,
    pub kernel: RecordedKernel,
    pub has_used_kernel_files: bool,
    /// Only profilerd's captures have one.
    pub manifest: Option<Manifest>,
    recorded_empty_reason: Option<String>,
}

/// What the events that are counted have lost.
#[derive(Clone, Copy, Default)]
pub struct EventLoss {
    pub samples: u64,
    /// Some of them may be records of another kind, so they are no share of these events' samples.
    pub is_mixed: bool,
}

impl Summary {
    pub fn loss_of(&self, counted: &[bool]) -> EventLoss {
        let is_span = |event: usize| State::of_event(&self.events[event].0).is_off_cpu();
        let counts_spans = (0..counted.len()).any(|event| counted[event] && is_span(event));
        // All time off a CPU comes from the same records.
        let is_others = |&event: &usize| !(counted[event] || (counts_spans && is_span(event)));
        let lost = |event: usize| self.lost_by_event[event];
        let all = 0..self.events.len();
        let others = all.clone().filter(is_others).map(lost).fold(0, u64::saturating_add);
        let is_all_told = all.clone().map(lost).fold(0, u64::saturating_add) >= self.lost_samples;
        let has_others = counted.contains(&false);
        let samples = self.lost_samples.saturating_sub(others);
        EventLoss {
            samples,
            is_mixed: samples > 0 && (counts_spans || (has_others && !is_all_told)),
        }
    }

    /// Why an event has no samples, if it has none.
    pub fn empty_reason(&self, event: usize) -> Option<String> {
        let (name, _) = self.events.get(event).filter(|(_, samples)| *samples == 0)?;
        let recorded = self.recorded_empty_reason.clone();
        Some(recorded.unwrap_or_else(|| format!("the file holds no samples of {name}")))
    }
}

/// Why a file cannot be read: the rest of a sentence that begins with its path.
#[derive(Debug)]
enum Flaw {
    Io(std::io::Error),
    Foreign,
    Cut,
    Damaged(String),
    Unsupported(String),
}

impl Flaw {
    fn damaged(what: impl ToString) -> Self {
        Self::Damaged(what.to_string())
    }

    fn in_file(self, path: &Path) -> Error {
        let path = printable_path(path);
        let invalid = ErrorKind::InvalidArgument;
        match self {
            Self::Io(cause) => match cause.kind() {
                std::io::ErrorKind::NotFound => ErrorKind::NotFound,
                std::io::ErrorKind::PermissionDenied => ErrorKind::PermissionDenied,
                _ => ErrorKind::Storage,
            }
            .because(format!("cannot read {path}: {cause}")),
            Self::Foreign => invalid.because(format!(
                "{path} is not a perf.data file; give one from `profiler record`, perf or \
                 simpleperf"
            )),
            Self::Cut => invalid.because(format!(
                "{path} is cut short: its recording or its copy did not finish; fetch it again"
            )),
            Self::Damaged(what) => {
                invalid.because(format!("{path} is damaged ({}); fetch it again", printable(what)))
            }
            Self::Unsupported(why) => ErrorKind::Unsupported.because(format!("{path} {why}")),
        }
    }
}

impl From<std::io::Error> for Flaw {
    fn from(cause: std::io::Error) -> Self {
        match cause.kind() {
            std::io::ErrorKind::UnexpectedEof => Self::Cut,
            _ => Self::Io(cause),
        }
    }
}

type Parsed<T> = std::result::Result<T, Flaw>;

pub struct RecordedFile {
    path: PathBuf,
    file: PerfFile,
    events: Events,
    manifest: Option<Manifest>,
    /// Keeps the frames of ART's interpreter.
    pub shows_art_frames: bool,
    /// Fills `Frame::address`.
    pub keeps_addresses: bool,
}

impl RecordedFile {
    pub fn open(path: &Path) -> Result<Self> {
        let open = || -> Parsed<Self> {
            let file = PerfFile::open(path)?;
            let manifest = manifest(&file.features)?;
            if file.is_summary()
                && !manifest
                    .as_ref()
                    .is_some_and(|it| it.has_format_version() && it.start.is_some())
            {
                return Err(Flaw::Cut);
            }
            let events = Events::new(&file)?;
            Ok(Self {
                path: path.into(),
                file,
                events,
                manifest,
                shows_art_frames: false,
                keeps_addresses: false,
            })
        };
        open().map_err(|flaw| flaw.in_file(path))
    }

    pub fn manifest(&self) -> Option<&Manifest> {
        self.manifest.as_ref()
    }

    /// Never empty.
    pub fn events(&self) -> &[String] {
        self.events.names()
    }

    pub fn is_summary(&self) -> bool {
        self.file.is_summary()
    }

    pub fn is_wall_clock(&self) -> bool {
        self.events.wall_clock
    }

    /// The index of the event to read, which changes `events` where it adds up kinds of core.
    pub fn choose_event(&mut self, wanted: Option<&str>) -> Result<usize> {
        if self.events.is_perfs && !wanted.is_some_and(event_names::names_pmu) {
            self.events.add_up_kinds_of_core();
        }
        match wanted {
            Some(name) => self.find_event(name),
            None if self.is_summary() => Ok(self.heaviest_event_of_summary()),
            // A capture says why its first event is empty.
            None if self.events().len() == 1 || self.manifest.is_some() => Ok(0),
            None => self.first_sampled_event().map_err(|flaw| flaw.in_file(&self.path)),
        }
    }

    fn heaviest_event_of_summary(&self) -> usize {
        let heaviest = self.manifest.as_ref().and_then(|it| it.digest.stacks.first());
        heaviest.and_then(|stack| self.events.find(stack.event())).unwrap_or(0)
    }

    fn first_sampled_event(&self) -> Parsed<usize> {
        let mut events = self.events.clone();
        let mut first: Option<usize> = None;
        self.file.scan(|record| {
            let stored = events.stored_index(record);
            match record::decode(record, events.attribute(stored)) {
                Some(Record::Sample(sample)) => events.share_out(stored, &sample, |share| {
                    first = Some(share.event.min(first.unwrap_or(usize::MAX)));
                }),
                _ => events.learn_ids(record),
            }
            first == Some(0)
        })?;
        Ok(first.unwrap_or(0))
    }

    fn find_event(&self, name: &str) -> Result<usize> {
        self.events.find(name).ok_or_else(|| {
            ErrorKind::InvalidArgument.because(printable(format!(
                "{} has no event {name}; it has {}",
                self.path.display(),
                self.events().join(", ")
            )))
        })
    }

    pub fn recorder(&self) -> Recorder {
        let features = &self.file.features;
        Recorder {
            architecture: features.text(feature::ARCHITECTURE),
            host_name: features.text(feature::HOST_NAME),
            kernel_release: features.text(feature::KERNEL_RELEASE),
            ended_by: self.file.modified,
            folder: self.path.parent().unwrap_or(&self.path).into(),
            is_profilerd: self.manifest.is_some(),
            is_simpleperf: self.manifest.is_none() && features.are_simpleperfs(),
        }
    }

    /// Visits every sample. Each thread's come in time order, with the time of the file's first.
    /// `progress` is told of bytes as they are read.
    pub fn read(
        self,
        catalog: &mut Catalog,
        folders: &Folders,
        progress: &dyn Fn(u64),
        visit: impl FnMut(FileSample, Nanos),
    ) -> Result<Summary> {
        let recorder = self.recorder();
        let Self { path, file, events, manifest, shows_art_frames, keeps_addresses } = self;
        let folder = (!shows_art_frames).then(|| Folder::new(manifest.is_none()));
        let read = || {
            let images = RecordedImages::new(&file.features, recorder, folders, keeps_addresses)?;
            let namer = FrameNamer::new(images, folder, events.is_perfs);
            let mut replay = Replay::new(events, namer, catalog, visit);
            file.in_time_order(&mut replay, progress)?;
            if let Some(own) = manifest.as_ref().filter(|_| file.is_summary()) {
                replay.add_digest(&own.digest)?;
            }
            Ok(replay.finish(manifest))
        };
        read().map_err(|flaw: Flaw| flaw.in_file(&path))
    }
}

fn manifest(features: &Features) -> Parsed<Option<Manifest>> {
    let Some(bytes) = features.get(feature::MANIFEST) else {
        return Ok(None);
    };
    let manifest = Manifest::parse_from_bytes(bytes)
        .map_err(|cause| Flaw::damaged(format!("its manifest: {cause}")))?;
    if manifest.format_version() > VERSION {
        return Err(Flaw::Unsupported(format!(
            "has format version {}, and this profiler reads up to {VERSION}; use a newer profiler",
            manifest.format_version()
        )));
    }
    Ok(Some(manifest))
}

/// Little-endian fields, taken from the front.
#[derive(Clone, Copy)]
struct SampleFields<'a>(&'a [u8]);

impl<'a> SampleFields<'a> {
    fn bytes(&mut self, count: u64) -> Option<&'a [u8]> {
        let taken;
        (taken, self.0) = self.0.split_at_checked(usize::try_from(count).ok()?)?;
        Some(taken)
    }

    fn u32(&mut self) -> Option<u32> {
        Some(u32::from_le_bytes(self.bytes(4)?.try_into().ok()?))
    }

    fn u64(&mut self) -> Option<u64> {
        Some(u64::from_le_bytes(self.bytes(8)?.try_into().ok()?))
    }

    fn words(mut self) -> impl Iterator<Item = u64> + 'a {
        std::iter::from_fn(move || self.u64())
    }

    /// Up to a NUL, which is taken too.
    fn terminated(&mut self) -> Option<&'a [u8]> {
        let string = self.string();
        self.bytes(string.len() as u64 + 1).map(|_| string)
    }

    fn text(self) -> String {
        String::from_utf8_lossy(self.string()).into()
    }

    /// Up to a NUL, or all that is left.
    fn string(self) -> &'a [u8] {
        self.0.split(|&byte| byte == 0).next().unwrap_or_default()
    }
}
