//! Loads unwind tables, and reads ART's lists, on other threads, so that neither a slow disk nor a
//! target's memory ever holds up the rings.

use super::art_reader::{ArtNews, ArtReader};
use crate::image::Images;
use crate::model::{Cut, ImageKey, MappedFile, Mapping, Result};
use crate::process::MapSources;
use crate::sys::clock::CpuAccount;
use crate::unwind::Tables;
use std::sync::atomic::{AtomicU64, Ordering::Relaxed};
use std::sync::mpsc::{channel, Receiver, Sender};
use std::sync::Arc;

pub struct Loaded {
    pub tables: std::result::Result<Tables, Cut>,
    /// For a library inside an archive: the file, with the entry's name in its path.
    pub entry: Option<Arc<MappedFile>>,
}

pub enum Job {
    Image(ImageKey, u32, Mapping),
    Runtime(Box<ArtReader>),
}

pub enum Done {
    Image(ImageKey, Box<Loaded>),
    Runtime(Box<ArtReader>, ArtNews),
}

/// Each job goes with the bytes that JIT code holds, which count against the same room as tables.
pub type Jobs = Sender<(Job, u64)>;

#[derive(Clone)]
struct Worker {
    images: Arc<Images>,
    sources: Arc<MapSources>,
    room: u64,
    table_bytes: Arc<AtomicU64>,
    account: CpuAccount,
    answers: Sender<Done>,
}

pub fn start(
    images: Arc<Images>,
    sources: Arc<MapSources>,
    room: u64,
    account: CpuAccount,
) -> Result<(Jobs, Receiver<Done>)> {
    let (answers, results) = channel();
    let worker = Worker { images, sources, room, table_bytes: Arc::default(), account, answers };
    Ok((worker.spawn(false)?, results))
}

impl Worker {
    /// Large images go to a second thread, so that small ones do not wait behind them.
    fn spawn(self, takes_large: bool) -> Result<Jobs> {
        let (jobs, asked) = channel::<(Job, u64)>();
        let serve = move || {
            let mut second = None;
            for (job, jit_bytes) in asked {
                if !takes_large && self.is_large(&job) {
                    if let Ok(second) = second.get_or_insert_with(|| self.clone().spawn(true)) {
                        // It ends only when the session has.
                        let _ = second.send((job, jit_bytes));
                        continue;
                    }
                }
                let done = self.run(job, jit_bytes);
                self.account.charge();
                if self.answers.send(done).is_err() {
                    break;
                }
            }
        };
        crate::sys::thread::spawn("tables", serve).map(|_| jobs)
    }

    fn is_large(&self, job: &Job) -> bool {
        let Job::Image(_, pid, mapping) = job else { return false };
        self.images.open(*pid, mapping).is_some_and(|elf| Tables::are_large(&elf))
    }

    fn run(&self, job: Job, jit_bytes: u64) -> Done {
        let room = self.room.saturating_sub(self.table_bytes.load(Relaxed) + jit_bytes);
        match job {
            Job::Image(key, pid, mapping) => {
                Done::Image(key, Box::new(self.load(pid, &mapping, room)))
            }
            Job::Runtime(mut reader) => {
                // One process may not take the room of all the others.
                let news = reader.read(&self.images, &self.sources, room / 2);
                Done::Runtime(reader, news)
            }
        }
    }

    fn load(&self, pid: u32, mapping: &Mapping, room: u64) -> Loaded {
        let Some(elf) = self.images.open(pid, mapping) else {
            return Loaded { tables: Err(Cut::UnreadableImage), entry: None };
        };
        let tables = Tables::load(&elf, room);
        let tables = if elf.was_overwritten() { Err(Cut::UnreadableImage) } else { tables };
        self.table_bytes.fetch_add(tables.as_ref().map_or(0, Tables::memory_bytes), Relaxed);
        let entry = elf.entry_name.as_ref().map(|name| Arc::new(mapping.file.entry(name)));
        Loaded { tables, entry }
    }
}
