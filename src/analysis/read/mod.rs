//! Streams the samples of a perf.data from profilerd, perf or simpleperf, with their frames named.

mod demangle;
mod events;
mod images;
mod java;
mod layout;
mod local;
mod record;
mod replay;
mod symbols;

use std::fs::File;
use std::io::BufReader;
use std::path::{Path, PathBuf};

use linux_perf_data::{Feature, PerfFile, PerfFileReader};
use protobuf::Message;

pub use self::demangle::demangle;
use self::events::Events;
pub use self::images::rebuilt_note;
use self::images::RecordedImages;
pub use self::java::is_java;
use self::java::Folder;
pub use self::local::places;
use self::replay::Replay;
use super::catalog::{Catalog, ImageId, NameId, StackId};
use crate::capture::format::{feature, VERSION};
use crate::explain::State;
use crate::model::proto::manifest::Manifest;
use crate::model::{printable, printable_path, Error, ErrorKind, Nanos, Result, MB};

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
    /// The images whose files on this machine are of another build.
    pub rebuilt: Vec<ImageId>,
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
    reader: PerfFileReader<BufReader<File>>,
    events: Events,
    manifest: Option<Manifest>,
    /// Keeps the frames of ART's interpreter.
    pub shows_art_frames: bool,
    /// Fills `Frame::address`.
    pub keeps_addresses: bool,
}

impl RecordedFile {
    pub fn open(path: &Path) -> Result<Self> {
        let open = || {
            // Opening a pipe would wait for its writer, and it could not be read twice.
            if !path.metadata()?.is_file() {
                return Err(Flaw::Unsupported("is not a regular file; name a perf.data".into()));
            }
            let mut file = BufReader::with_capacity(1 << 16, File::open(path)?);
            let entries = layout::check(&mut file)?;
            let reader = PerfFileReader::parse_file(file).map_err(Flaw::damaged)?;
            let manifest = manifest(&reader.perf_file)?;
            let events = Events::new(&reader.perf_file, entries);
            Ok(Self {
                path: path.into(),
                reader,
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

    pub fn is_wall_clock(&self) -> bool {
        self.events.wall_clock
    }

    pub fn find_event(&self, name: &str) -> Result<usize> {
        self.events.find(name).ok_or_else(|| {
            ErrorKind::InvalidArgument.because(printable(format!(
                "{} has no event {name}; it has {}",
                self.path.display(),
                self.events().join(", ")
            )))
        })
    }

    /// The processor and the kernel release, where the recorder wrote them.
    pub fn machine(&self) -> (Option<&str>, Option<&str>) {
        let file = &self.reader.perf_file;
        (file.arch().ok().flatten(), file.os_release().ok().flatten())
    }

    /// Visits every sample. Each thread's come in time order. `progress` is told of bytes as they are read.
    pub fn read(
        self,
        catalog: &mut Catalog,
        progress: &dyn Fn(u64),
        mut visit: impl FnMut(FileSample),
    ) -> Result<Summary> {
        let Self { path, reader, events, manifest, shows_art_frames, keeps_addresses } = self;
        let folder = (!shows_art_frames).then(|| Folder::new(manifest.is_none()));
        let PerfFileReader { mut perf_file, mut record_iter } = reader;
        let read = || {
            let images = RecordedImages::new(&perf_file, keeps_addresses)?;
            let mut replay = Replay::new(events, images, folder, catalog);
            let mut untold = 0;
            while let Some(record) =
                record_iter.next_record(&mut perf_file).map_err(Flaw::damaged)?
            {
                untold += replay.apply(record, &mut visit)?;
                if untold > MB {
                    progress(std::mem::take(&mut untold));
                }
            }
            progress(untold);
            Ok(replay.finish(manifest))
        };
        read().map_err(|flaw: Flaw| flaw.in_file(&path))
    }
}

fn manifest(file: &PerfFile) -> Parsed<Option<Manifest>> {
    let Some(bytes) = file.feature_section_data(Feature(feature::MANIFEST)) else {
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

    /// Up to a NUL, or all that is left.
    fn string(self) -> &'a [u8] {
        self.0.split(|&byte| byte == 0).next().unwrap_or_default()
    }
}
