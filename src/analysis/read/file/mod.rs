//! The container: a perf.data as a file, as perf's pipe format or as a `--threads` folder.

mod attribute;
mod features;
mod header;
mod order;
mod piped;
mod standard_input;
mod stream;

use std::fs::File;
use std::ops::Range;
use std::path::{Path, PathBuf};
use std::sync::Arc;
use std::time::SystemTime;

pub use attribute::{field, Attribute};
pub use features::{feature, EventName, Features};
pub use order::RecordSink;
pub use stream::{kind, RawRecord};

use super::{Flaw, Parsed};
use crate::capture::format::{MAGIC, SUMMARY_MAGIC};
use crate::model::MB;
use crate::sys::files::FileRange;
use header::Header;
use stream::RecordStream;

/// perf writes one for each CPU.
const MAX_PARTS: usize = 4096;
/// How much of a file may wait for earlier records. Old versions of perf mark no rounds.
const MAX_HELD_BYTES: u64 = 256 * MB;
/// simpleperf merges its rings as it records.
const MAX_HELD_BYTES_OF_SIMPLEPERF: u64 = 8 * MB;

pub struct StoredEvent {
    pub attribute: Attribute,
    pub ids: Vec<u64>,
    /// From the table that perf 3 wrote, or from the pipe format's own record of it.
    pub name: Option<String>,
}

/// A run of records.
struct DataPart {
    file: Arc<File>,
    bytes: Range<u64>,
    kind: PartKind,
}

#[derive(Clone, Copy, PartialEq)]
enum PartKind {
    /// The header gives its size.
    Section,
    Piped,
    /// What one of perf's threads read from its own ring buffers.
    OfThread,
    Summary,
}

pub struct PerfFile {
    /// Never empty.
    pub events: Vec<StoredEvent>,
    pub features: Features,
    pub modified: Option<SystemTime>,
    parts: Vec<DataPart>,
}

/// Whether these first bytes are those of a perf.data or a summary. Until 3.4 perf wrote the last.
pub fn has_magic(head: &[u8]) -> bool {
    [MAGIC, SUMMARY_MAGIC, b"PERFFILE"].iter().any(|&magic| head.starts_with(magic))
}

/// Whether this is the folder that `perf record --threads` writes in place of a file.
pub fn is_folder_of_threads(path: &Path) -> bool {
    path.join("data").is_file() && path.join("data.0").is_file()
}

impl PerfFile {
    pub fn open(path: &Path) -> Parsed<Self> {
        let path = if is_folder_of_threads(path) { &path.join("data") } else { path };
        let file = match standard_input::is_named_by(path) {
            true => standard_input::saved()?,
            false => Arc::new(open_regular(path)?),
        };
        let metadata = file.metadata()?;
        let Header { events, features, data, kind } = header::read(&file, metadata.len())?;
        if events.is_empty() {
            return Err(Flaw::damaged("it describes no event"));
        }
        let mut parts = vec![DataPart { file, bytes: data, kind }];
        if features.get(feature::FOLDER_FORMAT).is_some() {
            for path in files_of_threads(path)? {
                let file = open_regular(&path)?;
                let bytes = 0..file.metadata()?.len();
                parts.push(DataPart { file: Arc::new(file), bytes, kind: PartKind::OfThread });
            }
        }
        Ok(Self { events, features, modified: metadata.modified().ok(), parts })
    }

    pub fn is_summary(&self) -> bool {
        self.parts[0].kind == PartKind::Summary
    }

    /// As they are stored, until `visit` says that it has seen enough.
    pub fn scan(&self, mut visit: impl FnMut(RawRecord) -> bool) -> Parsed<()> {
        for mut stream in self.streams() {
            while let Some(record) = stream.next()? {
                if visit(record) {
                    return Ok(());
                }
            }
        }
        Ok(())
    }

    /// `progress` is told of stored bytes as they are read.
    pub fn in_time_order(&self, sink: &mut impl RecordSink, progress: &dyn Fn(u64)) -> Parsed<()> {
        let max_held_bytes = match self.features.get(feature::MANIFEST) {
            // A capture is written in order.
            Some(_) => 0,
            None if self.features.are_simpleperfs() => MAX_HELD_BYTES_OF_SIMPLEPERF,
            None => MAX_HELD_BYTES,
        };
        order::merge(self.streams().collect(), max_held_bytes, sink, progress)
    }

    fn streams(&self) -> impl Iterator<Item = RecordStream<'_>> {
        self.parts.iter().map(|DataPart { file, bytes, kind }| {
            RecordStream::new(FileRange { file, at: bytes.start, end: bytes.end }, *kind)
        })
    }
}

fn open_regular(path: &Path) -> Parsed<File> {
    // Opening a pipe would wait for its writer, and it could not be read twice.
    if !path.metadata()?.is_file() {
        let why =
            "is not a regular file; name a perf.data, or give - and send it to standard input";
        return Err(Flaw::Unsupported(why.into()));
    }
    Ok(File::open(path)?)
}

/// They are beside the file that has the header.
fn files_of_threads(header: &Path) -> Parsed<Vec<PathBuf>> {
    let numbered = (0..=MAX_PARTS).map(|number| header.with_file_name(format!("data.{number}")));
    let paths: Vec<_> = numbered.filter(|path| path.exists()).collect();
    let is_whole =
        paths.last().is_some_and(|last| last.ends_with(format!("data.{}", paths.len() - 1)));
    if !is_whole || paths.len() > MAX_PARTS {
        let why = "was recorded with --threads, and lacks some of data.0, data.1 and so on; copy \
                   and name the whole folder";
        return Err(Flaw::Unsupported(why.into()));
    }
    Ok(paths)
}
