//! Writes a session's capture on a background thread, so that the disk never holds up the rings.

use crate::capture::{Chunk, Counts, Encoder, Inventory, Layout, Names};
use crate::image::{Images, KernelSymbols};
use crate::model::proto::manifest::Manifest;
use crate::model::{Error, ErrorKind, Nanos, Result, Sample, KB, SECOND};
use crate::store::{Draft, Stored};
use crate::sys::clock::{self, CpuAccount};
use std::os::unix::fs::FileExt;
use std::sync::atomic::{AtomicU64, Ordering::Relaxed};
use std::sync::mpsc::{channel, Sender};
use std::sync::Arc;
use std::thread::JoinHandle;

const CHUNK_BYTES: u64 = 128 * KB;
/// Records reach the disk this often.
const SYNC: Nanos = SECOND;

/// The sampling side: encodes samples and sends them off.
pub struct Writer {
    encoder: Encoder,
    chunks: Sender<Chunk>,
    disk: JoinHandle<Disk>,
    /// How far the thread has got in the file.
    handled: Arc<AtomicU64>,
    max_file_bytes: u64,
    max_queue_bytes: u64,
    sent_at: Nanos,
    /// The file's length once all that was sent is written.
    pub sent_bytes: u64,
    pub samples: u64,
    /// Samples for which the queue had no room.
    pub dropped: u64,
    pub is_full: bool,
}

/// The thread's side.
struct Disk {
    draft: Draft,
    layout: Layout,
    images: Arc<Images>,
    kernel: Arc<KernelSymbols>,
    data_end: u64,
    counts: Counts,
    fault: Option<Error>,
}

/// A capture whose records are all on disk.
pub struct Written {
    disk: Disk,
    inventory: Inventory,
    max_file_bytes: u64,
    /// Samples that never reached the file.
    pub dropped: u64,
}

pub struct WriterLimits {
    pub file_bytes: u64,
    pub queue_bytes: u64,
}

impl Writer {
    pub fn start(
        draft: Draft,
        layout: Layout,
        kernel_text: Option<u64>,
        images: Arc<Images>,
        limits: WriterLimits,
        account: CpuAccount,
    ) -> Result<Self> {
        let data_end = layout.data_start();
        let (kernel, counts) = Default::default();
        let mut disk = Disk { draft, layout, images, kernel, data_end, counts, fault: None };
        let (chunks, received) = channel::<Chunk>();
        let handled = Arc::new(AtomicU64::new(data_end));
        let progress = handled.clone();
        let write = move || {
            crate::sys::cpu::run_in_background();
            let mut synced_at = clock::monotonic();
            for chunk in received {
                // A later chunk would rely on the names and mappings in the one that failed.
                disk.fault = disk.write(&chunk).err();
                if disk.fault.is_some() {
                    break;
                }
                progress.store(disk.data_end, Relaxed);
                if clock::monotonic() >= synced_at + SYNC {
                    // Publishing syncs again, and reports a failure.
                    let _ = disk.draft.file().sync_data();
                    synced_at = clock::monotonic();
                }
                account.charge();
            }
            disk
        };
        let disk = std::thread::Builder::new().name("write".into()).spawn(write);
        Ok(Self {
            encoder: Encoder::new(kernel_text),
            chunks,
            disk: disk.map_err(|error| Error::exhausted("a thread", error))?,
            handled,
            max_file_bytes: limits.file_bytes,
            max_queue_bytes: limits.queue_bytes,
            sent_at: clock::monotonic(),
            sent_bytes: data_end,
            samples: 0,
            dropped: 0,
            is_full: false,
        })
    }

    pub fn push(&mut self, sample: &Sample) {
        if self.is_full {
            return;
        }
        if self.sent_bytes - self.handled.load(Relaxed) > self.max_queue_bytes {
            self.dropped += 1;
            return;
        }
        self.is_full =
            !self.encoder.push(sample, self.max_file_bytes.saturating_sub(self.sent_bytes));
        self.samples += u64::from(!self.is_full);
        if self.encoder.pending_bytes() >= CHUNK_BYTES {
            self.send();
        }
    }

    pub fn send_if_due(&mut self, now: Nanos) {
        if self.encoder.pending_bytes() > 0
            && (now >= self.sent_at + SYNC / 2 || self.encoder.has_news())
        {
            self.send();
        }
    }

    fn send(&mut self) {
        let chunk = self.encoder.take_chunk();
        self.sent_bytes += chunk.bytes.len() as u64;
        self.sent_at = clock::monotonic();
        // If the thread has stopped, `finish` counts these samples as dropped.
        let _ = self.chunks.send(chunk);
    }

    pub fn has_failed(&self) -> bool {
        self.disk.is_finished()
    }

    pub fn finish(mut self) -> Result<Written> {
        // The last chunk is written here, at normal priority.
        let last = self.encoder.take_chunk();
        drop(self.chunks);
        let mut disk = self
            .disk
            .join()
            .map_err(|_| ErrorKind::Storage.because("the writing thread failed"))?;
        disk.fault = disk.fault.take().or_else(|| disk.write(&last).err());
        let dropped = self.dropped + self.samples - disk.counts.samples;
        Ok(Written {
            disk,
            inventory: self.encoder.into_inventory(),
            max_file_bytes: self.max_file_bytes,
            dropped,
        })
    }
}

impl Disk {
    fn write(&mut self, chunk: &Chunk) -> Result<()> {
        // Now, while the files are still there, and so that the end of the session is quick.
        for (pid, mapping) in &chunk.new_images {
            self.images.open(*pid, mapping);
        }
        let end = self.data_end + chunk.bytes.len() as u64;
        self.draft.reserve(end + chunk.trailer_bytes)?;
        self.draft
            .file()
            .write_all_at(&chunk.bytes, self.data_end)
            .map_err(|error| self.draft.fault(error))?;
        self.data_end = end;
        self.counts.add(&chunk.counts);
        if chunk.needs_kernel_symbols && self.kernel.is_empty() {
            self.kernel = KernelSymbols::shared();
        }
        Ok(())
    }
}

impl Written {
    pub fn counts(&self) -> &Counts {
        &self.disk.counts
    }

    /// Why the store took no more.
    pub fn fault(&self) -> Option<&Error> {
        self.disk.fault.as_ref()
    }

    pub fn look_up_names(&self) -> Result<Names> {
        Names::look_up(&self.inventory, &self.disk.images, &self.disk.kernel)
            .map_err(|error| self.disk.draft.fault(error))
    }

    pub fn publish(self, names: &Names, mut manifest: Manifest) -> Result<Stored> {
        let Disk { mut draft, layout, data_end, .. } = self.disk;
        // If the store has no more room, fewer names are kept.
        let _ = draft.reserve(
            self.max_file_bytes.min(data_end + names.section_bytes(&layout.events, &manifest)),
        );
        let max_bytes = draft.reserved_bytes().min(self.max_file_bytes);
        layout
            .finish(draft.file(), data_end, names, &mut manifest, max_bytes)
            .map_err(|error| draft.fault(error))?;
        draft.publish(manifest)
    }
}
