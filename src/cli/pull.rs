//! `profiler pull`: fetches the captures that a folder lacks.

use super::adb::{self, Adb};
use super::local::LocalDaemon;
use super::output::{unwritable, Output};
use super::Transport;
use crate::commands::{ControlVerb, Failure, Outcome};
use crate::model::{checksum, printable_path};
use indicatif::{ProgressBar, ProgressStyle};
use serde_json::Value;
use std::fs::{self, File};
use std::io::{self, BufWriter, Write};
use std::path::{Path, PathBuf};
use std::time::{Duration, SystemTime};

#[derive(clap::Args)]
pub struct Pull {
    /// The folder to keep them in
    #[arg(short, long, value_name = "DIR", default_value = ".")]
    output: PathBuf,
}

pub enum CaptureSource {
    Adb(Adb),
    Daemon(LocalDaemon),
}

pub struct ListedCapture {
    pub id: i64,
    bytes: u64,
    started: Duration,
    /// The same wherever it is listed from, and unlike that of any other capture with its id.
    file_name: String,
}

impl ListedCapture {
    fn from_json(capture: &Value) -> Option<Self> {
        const IDENTITY: [&str; 6] =
            ["id", "start_unix_ms", "duration_ms", "size_bytes", "samples", "pid"];
        let identity = IDENTITY.map(|key| capture[key].to_string()).join(" ");
        let word = |key| {
            let plain = |c: char| if c.is_ascii_alphanumeric() || c == '.' { c } else { '_' };
            let text = capture[key].as_str().filter(|text| !text.is_empty());
            text.map(|text| text.chars().take(64).map(plain).chain(['-']).collect::<String>())
        };
        let id = capture["id"].as_i64()?;
        let about = ["trigger", "process_name"].map(word);
        let about: String = about.into_iter().flatten().collect();
        Some(Self {
            id,
            bytes: capture["size_bytes"].as_u64()?,
            started: Duration::from_millis(capture["start_unix_ms"].as_u64()?),
            file_name: format!("{id}-{about}{:016x}.perf.data", checksum(identity.as_bytes())),
        })
    }
}

impl CaptureSource {
    pub fn reach(transport: &Transport) -> Outcome<Self> {
        match transport.adb() {
            Some(adb) => Ok(Self::Adb(adb)),
            None => Ok(Self::Daemon(LocalDaemon::reach(transport)?)),
        }
    }

    /// Oldest first, since those are the next to be evicted.
    pub fn list(&self) -> Outcome<Vec<ListedCapture>> {
        let mut text = Vec::new();
        match self {
            Self::Adb(adb) => adb.copy(&["list", "--json"], &mut text)?,
            Self::Daemon(daemon) => {
                daemon.run(ControlVerb::List { json: true }, &mut text, &mut io::sink())?
            }
        }
        let list = adb::parse(&text).map_err(|error| Failure::Refused(error.to_string()))?;
        let listed =
            list.as_array().and_then(|it| it.iter().rev().map(ListedCapture::from_json).collect());
        listed
            .ok_or(Failure::Refused("the device's list is malformed; update its profilerd".into()))
    }

    /// Fails unless all of it came.
    pub fn fetch(
        &self,
        ListedCapture { id, bytes, .. }: &ListedCapture,
        file: &mut File,
    ) -> Outcome {
        let style = ProgressStyle::with_template("{bar:30} {msg}: {bytes} of {total_bytes}");
        let bar = ProgressBar::new(*bytes).with_style(style.map_err(io::Error::other)?);
        let bar = bar.with_message(format!("capture {id}"));
        let mut out = BufWriter::new(bar.wrap_write(file));
        let copied = match self {
            Self::Adb(adb) => {
                let words = ["cat", &id.to_string()];
                adb.run(&words, &mut |piece| out.write_all(piece), &mut io::stderr())
            }
            Self::Daemon(daemon) => {
                daemon.run(ControlVerb::Cat { id: *id }, &mut out, &mut io::sink())
            }
        };
        let flushed = out.flush();
        let came = bar.position();
        bar.finish_and_clear();
        copied.and(flushed.map_err(Failure::from))?;
        (came == *bytes).then_some(()).ok_or_else(|| {
            Failure::Refused(format!(
                "{came} bytes came of capture {id}, which has {bytes}; try again"
            ))
        })
    }
}

impl Pull {
    pub fn run(self, transport: &Transport) -> Outcome {
        let source = CaptureSource::reach(transport)?;
        let captures = source.list()?;
        let unwritable = |error| unwritable(&self.output, error);
        fs::create_dir_all(&self.output).map_err(unwritable)?;
        let mut fetched = 0;
        let mut here = 0;
        let mut failed = 0;
        for capture in &captures {
            let path = self.output.join(&capture.file_name);
            match fetch_to(&source, capture, &path) {
                Ok(false) => here += 1,
                Ok(true) => {
                    fetched += 1;
                    // A reader that has left must not cut the fetching short.
                    let _ = writeln!(io::stdout(), "{}", printable_path(&path));
                }
                Err(Failure::Output(error)) => return Err(unwritable(error)),
                // Asking again tells a lost device from a fault of this one capture.
                Err(_) if source.list()?.iter().all(|listed| listed.id != capture.id) => {
                    eprintln!("Capture {} was deleted meanwhile.", capture.id);
                }
                Err(failure) => {
                    failed += 1;
                    crate::commands::exit_code(Err(failure), &mut io::stderr());
                }
            }
        }
        eprintln!("Fetched {fetched} of {} captures; {here} were here already.", captures.len());
        (failed == 0).then_some(()).ok_or(Failure::Reported(1))
    }
}

/// Says whether it had to. A draft that a killed run has left is taken over.
fn fetch_to(source: &CaptureSource, capture: &ListedCapture, path: &Path) -> Outcome<bool> {
    let is_here = || path.metadata().is_ok_and(|file| file.len() == capture.bytes);
    if is_here() {
        return Ok(false);
    }
    let draft = path.with_file_name(format!(".{}.partial", capture.file_name));
    let mut options = File::options();
    #[cfg(unix)]
    std::os::unix::fs::OpenOptionsExt::mode(&mut options, Output::PRIVATE);
    let mut file = options.write(true).create(true).truncate(false).open(&draft)?;
    // Another run may be fetching the same capture.
    #[allow(clippy::incompatible_msrv, reason = "only the device's code keeps to the oldest Rust")]
    file.lock()?;
    let mut fill = || {
        file.set_len(0)?;
        source.fetch(capture, &mut file)?;
        file.set_modified(SystemTime::UNIX_EPOCH + capture.started)?;
        file.sync_all()?;
        Ok(fs::rename(&draft, path).map(|()| true)?)
    };
    let filled = if is_here() { Ok(false) } else { fill() };
    if !matches!(filled, Ok(true)) {
        let _ = fs::remove_file(&draft);
    }
    filled
}
