//! The unwind tables and JIT code that samples have needed so far. It asks for what is missing, and
//! never waits for it.

use super::art_reader::{ArtReader, PAGE_BITS};
use super::jit::{JitCode, JitFunction};
use super::jobs::{self, Done, Job, Jobs, Loaded};
use crate::image::Images;
use crate::model::{
    AddressSpace, Cut, ImageKey, IntMap, IntSet, MappedFile, Mapping, Nanos, Result, Tick, SECOND,
};
use crate::process::MapSources;
use crate::sys::clock::CpuAccount;
use crate::unwind::{Lookup, TableSource, Tables, TablesLoading};
use std::sync::mpsc::Receiver;
use std::sync::Arc;
use std::time::Duration;

/// These also bound both queues, since each has at most one job under way.
const MAX_IMAGES: usize = 4096;
const MAX_RUNTIMES: usize = 256;
const MAX_ASKED_PAGES: usize = 4096;
/// How long a process whose memory is closed goes untried. It may yet lend it.
const RETRY: Nanos = SECOND;
const IDLE: Nanos = 10 * SECOND;

#[derive(Default)]
struct Runtime {
    /// None while it is at work, on the other thread.
    reader: Option<Box<ArtReader>>,
    code: JitCode,
    /// `code` is complete for the samples until then.
    covers: Nanos,
    has_memory: bool,
    /// The pages in which a DEX file has been looked for.
    asked_pages: IntSet<u64>,
}

/// Why an address in generated code has no function.
pub enum Unknown {
    Loading,
    NoMemory,
    Unlisted,
}

pub struct Loader {
    /// None while it loads.
    images: IntMap<ImageKey, Option<Loaded>>,
    images_loading: usize,
    runtimes: IntMap<u32, Runtime>,
    jit_bytes: u64,
    room: u64,
    jobs: Jobs,
    results: Receiver<Done>,
    /// The sample whose stack is being walked. A file may be reached through its process.
    pub tick: Tick,
    pub memory_bytes: u64,
}

impl Loader {
    pub fn start(
        images: Arc<Images>,
        sources: Arc<MapSources>,
        room: u64,
        account: CpuAccount,
    ) -> Result<Self> {
        let (jobs, results) = jobs::start(images, sources, room, account)?;
        Ok(Self {
            images: IntMap::default(),
            images_loading: 0,
            runtimes: IntMap::default(),
            jit_bytes: 0,
            room,
            jobs,
            results,
            tick: Tick::default(),
            memory_bytes: 0,
        })
    }

    pub fn is_crowded(&self) -> bool {
        self.memory_bytes > self.room / 4 * 3 || self.images.len() > MAX_IMAGES / 4
    }

    pub fn is_loading_images(&self) -> bool {
        self.images_loading > 0
    }

    /// Takes in what has loaded, and says whether there was anything.
    pub fn receive(&mut self, patience: Nanos) -> bool {
        let first = self.results.recv_timeout(Duration::from_nanos(patience)).ok();
        let any = first.is_some();
        for done in first.into_iter().chain(self.results.try_iter()) {
            match done {
                Done::Image(key, loaded) => {
                    self.memory_bytes += loaded.tables.as_ref().map_or(0, Tables::memory_bytes);
                    self.images_loading -= 1;
                    self.images.insert(key, Some(*loaded));
                }
                Done::Runtime(reader, news) => {
                    let runtime = self.runtimes.entry(reader.pid).or_default();
                    runtime.covers = news.read_at + if news.has_memory { 0 } else { RETRY };
                    runtime.reader = Some(reader);
                    runtime.has_memory = news.has_memory;
                    runtime.code.update(news);
                    self.jit_bytes = self.runtimes.values().map(|it| it.code.memory_bytes).sum();
                }
            }
        }
        any
    }

    fn image(&mut self, mapping: &Mapping) -> std::result::Result<Option<&Loaded>, Cut> {
        let key = mapping.image_key().ok_or(Cut::NoUnwindInfo)?;
        if !self.images.contains_key(&key) {
            if self.images.len() >= MAX_IMAGES {
                return Err(Cut::MemoryLimit);
            }
            let job = Job::Image(key, self.tick.pid, mapping.clone());
            self.jobs.send((job, self.jit_bytes)).map_err(|_| Cut::UnreadableImage)?;
            self.images_loading += 1;
        }
        Ok(self.images.entry(key).or_default().as_ref())
    }

    /// The file of a library inside an archive, as a capture shows it.
    pub fn entry(
        &mut self,
        mapping: &Mapping,
    ) -> std::result::Result<Option<&Arc<MappedFile>>, TablesLoading> {
        match self.image(mapping) {
            Ok(loaded) => Ok(loaded.ok_or(TablesLoading)?.entry.as_ref()),
            Err(_) => Ok(None),
        }
    }

    /// What ART had at an address in its JIT cache, or at a dex pc in no known mapping.
    pub fn published(
        &mut self,
        space: &AddressSpace,
        address: u64,
        is_bytecode: bool,
    ) -> std::result::Result<(&JitFunction, Option<&Tables>), Unknown> {
        let libart = space.libart().ok_or(Unknown::Unlisted)?;
        let Tick { pid, time, .. } = self.tick;
        let is_current = |it: &Runtime| it.reader.as_ref().is_none_or(|it| it.is_for(libart));
        if !self.runtimes.get(&pid).is_some_and(is_current) {
            self.runtimes.retain(|_, it| it.reader.is_none() || it.covers + IDLE > time);
            if self.runtimes.len() >= MAX_RUNTIMES {
                return Err(Unknown::Unlisted);
            }
            let reader = Some(Box::new(ArtReader::new(pid, libart.clone())));
            self.runtimes.insert(pid, Runtime { reader, ..Runtime::default() });
        }
        let runtime = self.runtimes.get_mut(&pid).ok_or(Unknown::Unlisted)?;
        let is_new = is_bytecode
            && runtime.asked_pages.len() < MAX_ASKED_PAGES
            && !runtime.asked_pages.contains(&(address >> PAGE_BITS));
        if is_new || time > runtime.covers {
            let mut reader = runtime.reader.take().ok_or(Unknown::Loading)?;
            if is_new {
                reader.want_bytecode_in(address >> PAGE_BITS);
                runtime.asked_pages.insert(address >> PAGE_BITS);
            }
            let sent = self.jobs.send((Job::Runtime(reader), self.jit_bytes));
            return Err(sent.map_or(Unknown::Unlisted, |()| Unknown::Loading));
        }
        let cause = match runtime.reader {
            None if is_bytecode => Unknown::Loading,
            _ if runtime.has_memory => Unknown::Unlisted,
            _ => Unknown::NoMemory,
        };
        runtime.code.find(address, time).ok_or(cause)
    }
}

impl TableSource for Loader {
    fn tables(&mut self, mapping: &Mapping) -> Lookup<'_> {
        match self.image(mapping) {
            Ok(Some(Loaded { tables: Ok(tables), .. })) => Lookup::Ready(tables),
            Ok(Some(&Loaded { tables: Err(cause), .. })) | Err(cause) => Lookup::Missing(cause),
            Ok(None) => Lookup::Loading,
        }
    }

    fn generated(&mut self, space: &AddressSpace, address: u64) -> Lookup<'_> {
        match self.published(space, address, false) {
            Ok((_, Some(tables))) => Lookup::Ready(tables),
            Ok((_, None)) | Err(Unknown::Unlisted) => Lookup::Missing(Cut::NoUnwindInfo),
            Err(Unknown::NoMemory) => Lookup::Missing(Cut::NoTargetMemory),
            Err(Unknown::Loading) => Lookup::Loading,
        }
    }
}
