//! Writes a session's capture on a thread of its own, so that the disk never holds up the rings.
//! It keeps normal priority: at a lower one, full CPUs hold it back, and a crash loses the backlog.

use super::{Draft, PendingDraft, Stored};
use crate::capture::format::timeline_share;
use crate::capture::{Chunk, Counts, Encoder, Inventory, Journal, Layout, Names};
use crate::image::{Images, KernelSymbols};
use crate::model::proto::manifest::Manifest;
use crate::model::{Error, ErrorKind, Kept, Nanos, Result, Sample, KB, SECOND};
use crate::sys::clock::{self, CpuAccount};
use crate::timeline::TimelineExcerpt;
use std::sync::atomic::{AtomicU64, Ordering::Relaxed};
use std::sync::mpsc::{channel, Sender};
use std::sync::Arc;
use std::thread::JoinHandle;

const CHUNK_BYTES: u64 = 128 * KB;
/// Records, and what the session knows of them, reach the disk this often.
pub const SAVE: Nanos = SECOND;

struct Delivery {
    chunk: Chunk,
    sent_at: Nanos,
    /// With this, all so far is synced.
    progress: Option<Manifest>,
}

/// The sampling side: encodes samples and sends them off.
pub struct Writer {
    encoder: Encoder,
    chunks: Sender<Delivery>,
    disk: JoinHandle<Result<Disk>>,
    /// How far the thread has got in the file.
    handled: Arc<AtomicU64>,
    max_file_bytes: u64,
    max_queue_bytes: u64,
    /// Of the samples that have been sent.
    sent: Counts,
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
    journal: Journal,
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
    /// Samples that never reached the file.
    pub dropped: u64,
    max_file_bytes: u64,
}

pub struct WriterLimits {
    pub file_bytes: u64,
    pub queue_bytes: u64,
}

impl Writer {
    /// `opening` is the manifest that recovery would start from.
    pub fn start(
        draft: PendingDraft,
        layout: Layout,
        mut opening: Manifest,
        kernel_text: Option<u64>,
        images: Arc<Images>,
        limits: WriterLimits,
        account: CpuAccount,
    ) -> Result<Self> {
        let data_end = layout.data_start();
        let encoder = Encoder::new(layout.events.len(), kernel_text);
        let (chunks, received) = channel::<Delivery>();
        let handled = Arc::new(AtomicU64::new(data_end));
        let reached = handled.clone();
        let write = move || {
            let mut disk = Disk {
                draft: draft.wait()?,
                layout,
                journal: Journal::default(),
                images,
                kernel: Arc::default(),
                data_end,
                counts: Counts::default(),
                fault: None,
            };
            disk.draft.describe_device(&mut opening);
            disk.fault = disk.open(&opening).err();
            // A later chunk would rely on the names and mappings in one that failed.
            while let Some(delivery) = disk.fault.is_none().then(|| received.recv().ok()).flatten()
            {
                disk.fault = disk.write(&delivery).err();
                reached.store(disk.data_end, Relaxed);
                if delivery.progress.is_some() {
                    // Publishing syncs again, and reports a failure.
                    let _ = disk.draft.sync();
                }
                account.charge();
            }
            Ok(disk)
        };
        let disk = crate::sys::thread::spawn("write", write)?;
        Ok(Self {
            encoder,
            chunks,
            disk,
            handled,
            max_file_bytes: limits.file_bytes,
            max_queue_bytes: limits.queue_bytes,
            sent: Counts::default(),
            sent_bytes: data_end,
            samples: 0,
            dropped: 0,
            is_full: false,
        })
    }

    /// Whether a file of this size has room for them all.
    pub fn would_hold(
        samples: &[Kept],
        layout: &Layout,
        kernel_text: Option<u64>,
        file_bytes: u64,
    ) -> bool {
        let mut encoder = Encoder::new(layout.events.len(), kernel_text);
        let room = file_bytes.saturating_sub(layout.data_start() + timeline_share(file_bytes));
        samples.iter().all(|kept| encoder.push(&kept.sample(), room))
    }

    pub fn push(&mut self, sample: &Sample) {
        if self.is_full {
            return;
        }
        if self.sent_bytes - self.handled.load(Relaxed) > self.max_queue_bytes {
            self.dropped += 1;
            return;
        }
        let taken = self.sent_bytes + timeline_share(self.max_file_bytes);
        self.is_full = !self.encoder.push(sample, self.max_file_bytes.saturating_sub(taken));
        self.samples += u64::from(!self.is_full);
        if self.encoder.pending_bytes() >= CHUNK_BYTES {
            self.send(None);
        }
    }

    /// Has the files that were just sampled opened, while they are still there.
    pub fn send_news(&mut self) {
        if self.encoder.has_news() {
            self.send(None);
        }
    }

    /// Puts all so far on the disk. `progress` holds the fields of the manifest that have changed.
    pub fn save(&mut self, progress: Manifest) {
        self.send(Some(progress));
    }

    /// Of all that has been pushed.
    pub fn counts(&self) -> Counts {
        let mut counts = self.encoder.pending_counts().clone();
        counts.add(&self.sent);
        counts
    }

    fn send(&mut self, progress: Option<Manifest>) {
        let chunk = self.encoder.take_chunk();
        self.sent_bytes += chunk.bytes.len() as u64;
        self.sent.add(&chunk.counts);
        // If the thread has stopped, `finish` counts these samples as dropped.
        let _ = self.chunks.send(Delivery { chunk, sent_at: clock::monotonic(), progress });
    }

    pub fn has_failed(&self) -> bool {
        self.disk.is_finished()
    }

    pub fn finish(mut self) -> Result<Written> {
        let last = Delivery {
            chunk: self.encoder.take_chunk(),
            sent_at: clock::monotonic(),
            progress: None,
        };
        drop(self.chunks);
        let mut disk = self
            .disk
            .join()
            .map_err(|_| ErrorKind::Storage.because("the writing thread failed"))??;
        disk.fault = disk.fault.take().or_else(|| disk.write(&last).err());
        let dropped = self.dropped + self.samples - disk.counts.samples;
        let inventory = self.encoder.into_inventory();
        let max_file_bytes = self.max_file_bytes;
        Ok(Written { disk, inventory, dropped, max_file_bytes })
    }
}

impl Disk {
    fn open(&mut self, manifest: &Manifest) -> Result<()> {
        let entry = Journal::opening(&self.layout, manifest);
        self.draft.append(0, &[], &entry.map_err(|error| self.draft.fault(error))?, 0)
    }

    fn write(&mut self, Delivery { chunk, sent_at, progress }: &Delivery) -> Result<()> {
        if chunk.needs_kernel_symbols && self.kernel.is_empty() {
            self.kernel = KernelSymbols::shared();
        }
        let entry =
            self.journal.step(chunk, *sent_at, progress.as_ref(), &self.images, &self.kernel);
        let entry = entry.map_err(|error| self.draft.fault(error))?;
        self.draft.append(self.data_end, &chunk.bytes, &entry, chunk.trailer_bytes)?;
        self.data_end += chunk.bytes.len() as u64;
        self.counts.add(&chunk.counts);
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

    pub fn publish(
        self,
        names: &Names,
        mut manifest: Manifest,
        timeline: Option<TimelineExcerpt>,
    ) -> Result<Stored> {
        self.disk.draft.describe_device(&mut manifest);
        manifest.notes.extend(crate::image::file_notes(&self.disk.images));
        let Self { disk: Disk { mut draft, layout, data_end, .. }, max_file_bytes, .. } = self;
        if let Some(timeline) = timeline {
            let end =
                |manifest: &Manifest| data_end + names.section_bytes(&layout.events, manifest);
            let room = max_file_bytes.saturating_sub(end(&manifest));
            manifest.timeline = timeline.fitted(room.max(timeline_share(max_file_bytes))).into();
            if draft.reserve(max_file_bytes.min(end(&manifest))).is_err() {
                manifest.timeline.clear();
                manifest.notes.push("The store had no room for the timeline.".into());
            }
        }
        draft.finish(&layout, data_end, names, manifest)
    }
}
