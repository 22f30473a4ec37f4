//! Writes results so that a failure, or a slip of the hand, spoils no older file.

use std::fs::File;
use std::io::{self, BufWriter, Read, Write};
use std::path::{Path, PathBuf};

use tempfile::NamedTempFile;

use crate::analysis::has_magic;
use crate::commands::{Failure, Outcome};
use crate::model::printable_path;

pub struct Output {
    path: PathBuf,
    /// None where the path is a pipe or a device, which is written to and never replaced.
    draft: Option<NamedTempFile>,
}

impl Output {
    /// Modes, before the umask.
    pub const PRIVATE: u32 = 0o600;
    const SHARED: u32 = 0o666;

    pub fn prepare(given: &Path, mode: u32) -> Outcome<Self> {
        let path = given.canonicalize().unwrap_or_else(|_| given.into());
        let draft = match path.metadata() {
            Ok(file) if file.is_dir() => Err(io::ErrorKind::IsADirectory.into()),
            Ok(file) if !file.is_file() => Ok(None),
            _ => draft_in(path.parent().unwrap_or(&path), mode).map(Some),
        };
        Ok(Self { draft: draft.map_err(|error| unwritable(given, error.kind().into()))?, path })
    }

    pub fn draft_path(&self) -> Option<PathBuf> {
        self.draft.as_ref().map(|draft| draft.path().into())
    }

    pub fn fill(self, write: impl FnOnce(&mut File) -> Outcome) -> Outcome {
        let fill = || match self.draft {
            Some(mut draft) => {
                write(draft.as_file_mut())?;
                Ok(draft.persist(&self.path).map(drop).map_err(io::Error::from)?)
            }
            None => write(&mut File::create(&self.path)?),
        };
        fill().map_err(|failure| match failure {
            Failure::Output(error) => unwritable(&self.path, error),
            other => other,
        })
    }
}

#[cfg_attr(windows, allow(unused_variables))]
fn draft_in(folder: &Path, mode: u32) -> io::Result<NamedTempFile> {
    let mut builder = tempfile::Builder::new();
    #[cfg(unix)]
    builder.permissions(std::os::unix::fs::PermissionsExt::from_mode(mode));
    builder.prefix(".profiler-").tempfile_in(folder)
}

pub fn unwritable(path: &Path, error: io::Error) -> Failure {
    Failure::Refused(format!("cannot write {}: {error}; give another -o", printable_path(path)))
}

/// Where a verb writes its results: a file, or else standard output.
pub struct Destination(Option<PathBuf>);

impl Destination {
    pub const STDOUT: Self = Self(None);

    /// `-o *.data` is a forgotten name, and no wish to replace the first capture.
    pub fn new(path: Option<&Path>) -> Outcome<Self> {
        let Some(path) = path.filter(|&path| path != Path::new("-")) else {
            return Ok(Self::STDOUT);
        };
        let mut head = [0; 8];
        let is_read =
            path.is_file() && File::open(path).and_then(|mut it| it.read_exact(&mut head)).is_ok();
        if is_read && (has_magic(&head) || head.starts_with(&elf::abi::ELFMAGIC)) {
            return Err(Failure::Refused(format!(
                "{} is a capture or a binary, and is not replaced; give the output another path",
                printable_path(path)
            )));
        }
        Ok(Self(Some(path.into())))
    }

    pub fn path(&self) -> Option<&Path> {
        self.0.as_deref()
    }

    /// For results that are read as they come. An older file lasts until the first of them.
    pub fn stream(&self) -> Outcome<Box<dyn Write>> {
        let Some(path) = &self.0 else { return Ok(Box::new(io::stdout())) };
        let file = File::options().write(true).create(true).truncate(false).open(path);
        let file = file.map_err(|error| unwritable(path, error))?;
        Ok(Box::new(Stream { file, holds_older: path.is_file() }))
    }

    pub fn write(&self, write: impl FnOnce(&mut dyn Write) -> io::Result<()>) -> Outcome {
        let buffered = |out: &mut dyn Write| {
            let mut out = BufWriter::new(out);
            write(&mut out).and_then(|()| out.flush())
        };
        let written = |result: io::Result<()>| match result {
            // The reader has seen enough.
            Err(cause) if cause.kind() == io::ErrorKind::BrokenPipe => Ok(()),
            result => Ok(result?),
        };
        match &self.0 {
            Some(path) => {
                Output::prepare(path, Output::SHARED)?.fill(|file| written(buffered(file)))
            }
            None => written(buffered(&mut io::stdout().lock())),
        }
    }
}

struct Stream {
    file: File,
    holds_older: bool,
}

impl Write for Stream {
    fn write(&mut self, bytes: &[u8]) -> io::Result<usize> {
        if std::mem::take(&mut self.holds_older) {
            self.file.set_len(0)?;
        }
        self.file.write(bytes)
    }

    fn flush(&mut self) -> io::Result<()> {
        self.file.flush()
    }
}
