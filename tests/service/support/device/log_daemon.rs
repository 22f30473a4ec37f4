//! A logd that runs by itself, and serves what the stand-in for `log` writes.

use super::ticker::{Inbox, Ticker};
use crate::support::logd::{LogReader, Logd};
use std::path::Path;

pub fn start(device: &Path) -> Ticker {
    let logd = Logd::listen(&device.join("logdr"));
    let mut inbox = Inbox::open(&device.join("log"));
    let mut entries: Vec<String> = Vec::new();
    let mut streams: Vec<LogReader> = Vec::new();
    Ticker::start(move || {
        // A reader that connected before an entry was written must get it.
        let new_entries: Vec<_> = std::iter::from_fn(|| inbox.next_line()).collect();
        while logd.has_caller() {
            let reader = logd.accept();
            if reader.request.starts_with("dumpAndClose") {
                entries.iter().chain(&new_entries).for_each(|entry| send(&reader, entry));
            } else {
                streams.push(reader);
            }
        }
        for entry in new_entries {
            streams.iter().for_each(|reader| send(reader, &entry));
            entries.push(entry);
        }
    })
}

fn send(reader: &LogReader, entry: &str) {
    let fields: Vec<_> = entry.splitn(4, ' ').collect();
    let [pid, uid, tag, message] = fields[..] else { panic!("{entry} is no entry") };
    reader.line(pid.parse().unwrap(), uid.parse().unwrap(), tag, message);
}
