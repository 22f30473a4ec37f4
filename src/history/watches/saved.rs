//! The watches that calls have made, as they are kept across restarts.

use super::entry::{process_with, CalledWatch, Whom};
use crate::model::proto::watches::{SavedWatch, SavedWatches};
use crate::model::ProcessId;
use crate::sys::procfs;
use protobuf::Message;

impl CalledWatch {
    pub fn to_bytes(watches: Vec<Self>) -> std::io::Result<Vec<u8>> {
        let save = |Self { whom, process, thread_names, caller_uid }| SavedWatch {
            process_name: if let Whom::Name(name) = whom { Some(name) } else { None },
            pid: process.map(|process| process.pid),
            started_boottime_ns: process.map(|process| process.started_boottime),
            thread_names,
            caller_uid: Some(caller_uid),
            ..Default::default()
        };
        let watches = watches.into_iter().map(save).collect();
        Ok(SavedWatches { boot_id: procfs::boot_id(), watches, ..Default::default() }
            .write_to_bytes()?)
    }

    /// Without those whose process is gone. A damaged file gives none.
    pub fn from_bytes(bytes: &[u8]) -> Vec<Self> {
        let saved = SavedWatches::parse_from_bytes(bytes).unwrap_or_default();
        let is_same_boot = saved.boot_id == procfs::boot_id();
        let load = |it: SavedWatch| {
            let process =
                it.pid.map(|pid| ProcessId { pid, started_boottime: it.started_boottime_ns() });
            let whom = match process {
                Some(ProcessId { pid, .. }) => {
                    (is_same_boot && process_with(pid) == process).then_some(Whom::Pid(pid))?
                }
                None => Whom::Name(it.process_name?),
            };
            Some(Self { whom, process, thread_names: it.thread_names, caller_uid: it.caller_uid? })
        };
        saved.watches.into_iter().filter_map(load).collect()
    }
}
