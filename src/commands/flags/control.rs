//! The verbs that steer a daemon, and their flags.

use super::session::{positive, RecordOptions};
use std::path::PathBuf;

#[derive(clap::Subcommand)]
pub enum ControlVerb {
    /// Start a session and print its id. With no target, profile the whole system
    Start(Box<RecordOptions>),
    /// End a session early, and keep what it has
    Stop {
        /// May be left out while only one session runs
        id: Option<i64>,
    },
    /// Show running sessions, recent endings, the store, and what this device allows
    Status {
        /// Print JSON
        #[arg(long)]
        json: bool,
    },
    /// List finished captures, newest first
    List {
        /// Print JSON
        #[arg(long)]
        json: bool,
    },
    /// Write a capture, a perf.data file, to standard output
    Cat {
        /// As `list` shows it
        id: i64,
    },
    /// Write a capture's summary, a few kilobytes that `explain` reads like it, to standard output
    Summary {
        /// As `list` shows it
        id: i64,
    },
    /// Give later captures a new random device id
    ResetDeviceId,
    /// Delete a capture
    Delete {
        /// As `list` shows it
        id: i64,
    },
    #[command(flatten)]
    History(HistoryVerb),
    /// Name a moment or a span on the timeline of the captures that cover it
    Mark(MarkOptions),
    /// Override the config's trigger rules, watches and budget, at once and across restarts
    Configure(ConfigureOptions),
}

impl ControlVerb {
    /// The file that `trigger -o` names, which is for the host to write.
    #[cfg(feature = "host")]
    pub fn take_output(&mut self) -> Option<PathBuf> {
        match self {
            Self::History(HistoryVerb::Trigger { output, .. }) => output.take(),
            _ => None,
        }
    }
}

#[derive(clap::Args)]
#[group(required = true, multiple = false)]
pub struct WatchedProcess {
    /// This process
    #[arg(short, long, allow_negative_numbers = true)]
    pub(in crate::commands) pid: Option<i32>,
    /// The process with this name, now or whenever it starts
    #[arg(long, value_name = "PROCESS")]
    pub(in crate::commands) name: Option<String>,
}

#[derive(clap::Subcommand)]
pub enum HistoryVerb {
    /// Keep the last seconds of a process's main thread, on and off CPU, for triggers to capture
    Watch {
        #[command(flatten)]
        process: WatchedProcess,
        /// Also watch the threads with this name; may be repeated
        #[arg(long, value_name = "NAME")]
        thread: Vec<String>,
    },
    /// Stop watching a process
    Unwatch(WatchedProcess),
    /// Report an anomaly, and print the id of the capture that will hold it
    #[command(allow_negative_numbers = true)]
    Trigger {
        /// jank, anr, watchdog, or a word of your own
        #[arg(long)]
        kind: String,
        /// The process that stalled [default: the whole system]
        #[arg(short, long)]
        pid: Option<i32>,
        /// The thread that stalled
        #[arg(short, long)]
        tid: Option<i32>,
        /// How long the stall was
        #[arg(long, value_name = "MS")]
        lasted_ms: Option<i64>,
        /// How long ago it ended
        #[arg(long, value_name = "MS")]
        ended_ms_ago: Option<i64>,
        /// When it ended, on the device's monotonic clock
        #[arg(long, value_name = "NS", conflicts_with = "ended_ms_ago")]
        ended_ns: Option<i64>,
        /// A label to slice a fleet's captures by; may be repeated
        #[arg(long, value_name = "KEY=VALUE")]
        label: Vec<String>,
        /// Free text to keep with the capture
        #[arg(long, value_name = "TEXT")]
        tag: Option<String>,
        /// Wait for the capture, and write it here. Only on a host
        #[arg(short, long, value_name = "FILE")]
        output: Option<PathBuf>,
    },
}

#[derive(clap::Args)]
pub struct MarkOptions {
    /// What happened. 128 bytes of it are kept
    #[arg(value_parser = name)]
    pub(in crate::commands) name: String,
    /// The process that it is about
    #[arg(short, long, value_parser = positive)]
    pub(in crate::commands) pid: Option<i32>,
    /// The thread that it is about
    #[arg(short, long, requires = "pid", value_parser = positive)]
    pub(in crate::commands) tid: Option<i32>,
    /// How long it lasted [default: it is a moment]
    #[arg(long, value_name = "MS")]
    pub(in crate::commands) lasted_ms: Option<u32>,
    /// How long ago it ended
    #[arg(long, value_name = "MS")]
    pub(in crate::commands) ended_ms_ago: Option<u32>,
}

fn name(text: &str) -> Result<String, &'static str> {
    (!text.trim().is_empty()).then(|| text.into()).ok_or("give a name that is not blank")
}

#[derive(clap::Args)]
#[group(required = true, multiple = false)]
pub struct ConfigureOptions {
    /// A file in the config's format. Only on a host
    #[arg(value_name = "FILE")]
    pub(in crate::commands) file: Option<PathBuf>,
    /// The same, given here
    #[arg(long, value_name = "TEXT")]
    pub(in crate::commands) text: Option<String>,
    /// Put the config file alone in force
    #[arg(long)]
    pub(in crate::commands) reset: bool,
}

impl ConfigureOptions {
    /// Reads the file here, since a daemon may not. Returns the text.
    #[cfg(feature = "host")]
    pub fn read_file(&mut self) -> crate::commands::Outcome<&str> {
        use crate::config::Config;
        if let Some(path) = self.file.take() {
            self.text = Some(Config::read_text(&path, Config::MAX_OVERRIDE_BYTES as u64)?);
        }
        Ok(self.text.as_deref().unwrap_or_default())
    }
}
