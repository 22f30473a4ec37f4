//! What the stand-ins for a device's daemons share.

use std::fs::File;
use std::io::Read;
use std::path::Path;
use std::sync::mpsc::{channel, RecvTimeoutError, Sender};
use std::thread::JoinHandle;
use std::time::Duration;

const TICK: Duration = Duration::from_millis(10);

/// Takes a step on a thread of its own, again and again, until it is dropped.
pub struct Ticker {
    stop: Sender<()>,
    thread: Option<JoinHandle<()>>,
}

impl Ticker {
    pub fn start(mut step: impl FnMut() + Send + 'static) -> Self {
        let (stop, stopped) = channel();
        let thread = std::thread::spawn(move || {
            while stopped.recv_timeout(TICK) == Err(RecvTimeoutError::Timeout) {
                step();
            }
        });
        Self { stop, thread: Some(thread) }
    }
}

impl Drop for Ticker {
    fn drop(&mut self) {
        let _ = self.stop.send(());
        let ended = self.thread.take().unwrap().join();
        assert!(ended.is_ok() || std::thread::panicking(), "a stand-in panicked");
    }
}

/// A file to which the stand-in programs add lines.
pub struct Inbox {
    file: File,
    unread: String,
}

impl Inbox {
    pub fn open(path: &Path) -> Self {
        Self { file: File::open(path).unwrap(), unread: String::new() }
    }

    pub fn next_line(&mut self) -> Option<String> {
        self.file.read_to_string(&mut self.unread).unwrap();
        let (line, rest) = self.unread.split_once('\n')?;
        let line = line.to_owned();
        self.unread = rest.to_owned();
        Some(line)
    }
}
