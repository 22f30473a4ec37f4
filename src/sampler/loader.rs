//! Loads unwind tables on a thread of its own, so that a slow disk never holds up the rings.

use crate::image::Images;
use crate::model::{Cut, Error, FileIdentity, IntMap, Mapping, Nanos, Result};
use crate::sys::clock::CpuAccount;
use crate::unwind::{Lookup, TableSource, Tables};
use std::sync::mpsc::{channel, Receiver, Sender};
use std::sync::Arc;
use std::time::Duration;

/// Also bounds both queues, since each image is asked for once.
const MAX_IMAGES: usize = 4096;

type Loaded = std::result::Result<Tables, Cut>;

pub struct Loader {
    /// None while it loads.
    tables: IntMap<FileIdentity, Option<Loaded>>,
    requests: Sender<(FileIdentity, u32, Mapping)>,
    results: Receiver<(FileIdentity, Loaded)>,
    /// The process whose stack is being walked, through which a file may be reached.
    pub pid: u32,
    pub memory_bytes: u64,
}

impl Loader {
    pub fn start(images: Arc<Images>, mut room: u64, account: CpuAccount) -> Result<Self> {
        let (requests, asked) = channel::<(FileIdentity, u32, Mapping)>();
        let (answers, results) = channel();
        let serve = move || {
            for (identity, pid, mapping) in asked {
                let elf = images.open(pid, &mapping).ok_or(Cut::UnreadableImage);
                let tables = elf.and_then(|elf| Tables::load(&elf, room));
                room = room.saturating_sub(tables.as_ref().map_or(0, Tables::memory_bytes));
                account.charge();
                if answers.send((identity, tables)).is_err() {
                    break;
                }
            }
        };
        let thread = std::thread::Builder::new().name("tables".into()).spawn(serve);
        thread.map_err(|error| Error::exhausted("a thread", error))?;
        Ok(Self { tables: IntMap::default(), requests, results, pid: 0, memory_bytes: 0 })
    }

    /// Takes in the tables that have loaded, and says whether there were any.
    pub fn receive(&mut self, patience: Nanos) -> bool {
        let first = self.results.recv_timeout(Duration::from_nanos(patience)).ok();
        let any = first.is_some();
        for (identity, tables) in first.into_iter().chain(self.results.try_iter()) {
            self.memory_bytes += tables.as_ref().map_or(0, Tables::memory_bytes);
            self.tables.insert(identity, Some(tables));
        }
        any
    }
}

impl TableSource for Loader {
    fn tables(&mut self, mapping: &Mapping) -> Lookup<'_> {
        let Some(identity) = mapping.file.identity() else {
            return Lookup::Missing(Cut::NoUnwindInfo);
        };
        if self.tables.len() >= MAX_IMAGES && !self.tables.contains_key(&identity) {
            return Lookup::Missing(Cut::MemoryLimit);
        }
        let ask = || {
            self.requests
                .send((identity, self.pid, mapping.clone()))
                .err()
                .map(|_| Err(Cut::UnreadableImage))
        };
        match self.tables.entry(identity).or_insert_with(ask) {
            Some(Ok(tables)) => Lookup::Ready(tables),
            Some(Err(cause)) => Lookup::Missing(*cause),
            None => Lookup::Loading,
        }
    }
}
