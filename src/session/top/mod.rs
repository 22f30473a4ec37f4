//! A session that gives its hottest functions interval by interval, and makes no capture.

mod frames;

pub use frames::{LiveFeed, LiveFeeds, Next};

use super::lifecycle::{NextStep, Work};
use super::manifest::{self, SessionOutcome};
use super::registry::{Endings, Progress, Session};
use super::sampling::Sampling;
use super::{Request, Sessions};
use crate::capture::Counts;
use crate::image::Images;
use crate::model::proto::manifest::Manifest;
use crate::model::{Nanos, Result, StopReason, MILLISECOND, SECOND};
use crate::symbolize::Symbolizer;
use crate::sys::clock::{self, CpuAccount};
use crate::sys::thread;
use frames::{Batch, IntervalFrame};
use std::os::fd::BorrowedFd;
use std::sync::mpsc::{sync_channel, Receiver, SyncSender, TrySendError};
use std::sync::Arc;

/// A session whose frames nobody has asked for in this long has lost its client.
const LEASE: Nanos = 5 * SECOND;
/// Naming rests this many times as long as it has worked, and the next frame grows meanwhile.
const NAMING_REST: u64 = 4;
const RETRY: Nanos = 20 * MILLISECOND;

pub struct Live {
    manifest: Manifest,
    sampling: Sampling,
    began: Nanos,
    interval: Nanos,
    batch: Batch,
    frame_due: Nanos,
    progress: Arc<Progress>,
    feed: Arc<LiveFeed>,
    batches: SyncSender<Batch>,
    namer: std::thread::JoinHandle<()>,
}

pub struct Shown {
    feed: Arc<LiveFeed>,
    manifest: Manifest,
}

impl Live {
    /// Sampling has begun when this returns.
    pub fn begin(request: &mut Request, interval: Nanos, sessions: &Sessions) -> Result<Self> {
        let hide_kernel = request.requester.hide_kernel;
        let sampling = Sampling::start(&mut request.plan, request.borrow, hide_kernel, sessions)?;
        let began = clock::monotonic();
        let id = sessions.store.take_id()?;
        let manifest = manifest::at_start(id, request, &sampling.sampler.setup);

        let feed = LiveFeed::new(manifest.clone());
        let (batches, received) = sync_channel(0);
        let namer = Namer {
            images: sampling.images.clone(),
            feed: feed.clone(),
            account: sampling.account.clone(),
        };
        let namer = thread::spawn("name", move || namer.run(&received))?;
        sessions.feeds.add(feed.clone());
        log::info!("session {id} started for uid {}: live", request.requester.uid);
        Ok(Self {
            manifest,
            sampling,
            began,
            interval,
            batch: Batch::new(began, request.plan.memory_bytes / 32),
            frame_due: began + interval,
            progress: Arc::default(),
            feed,
            batches,
            namer,
        })
    }
}

impl Work for Live {
    fn step(&mut self, now: Nanos) -> NextStep {
        self.sampling.sampler.drain(&mut |sample| self.batch.push(sample));
        let lost = self.sampling.sampler.tally.lost_samples;
        self.frame_due = self.frame_due.max(self.feed.rested_at());
        if now >= self.frame_due {
            self.frame_due = now + self.interval;
            let sent = self.batches.try_send(self.batch.take(now, lost));
            if let Err(TrySendError::Full(unsent)) = sent {
                self.batch = unsent;
                self.frame_due = now + RETRY;
            }
        }
        self.progress.report(self.batch.samples_so_far(), lost, 0);
        self.sampling.account.charge();
        let lease_end = self.feed.asked_at() + LEASE;
        match now < lease_end {
            true => NextStep::Continue(self.frame_due.min(lease_end)),
            false => NextStep::Break(StopReason::Interrupted),
        }
    }

    fn wait(&mut self, signs: &[BorrowedFd], timeout: Nanos) -> bool {
        self.sampling.sampler.wait(signs.iter().copied(), timeout)
    }

    fn cpu_time(&self) -> Nanos {
        self.sampling.account.total()
    }
}

impl Session for Live {
    type Product = Shown;

    fn manifest(&self) -> &Manifest {
        &self.manifest
    }

    fn began(&self) -> Nanos {
        self.began
    }

    fn progress(&self) -> Arc<Progress> {
        self.progress.clone()
    }

    fn finish(self, request: &Request, reason: StopReason) -> Shown {
        let Self { mut manifest, sampling, mut batch, batches, namer, feed, .. } = self;
        let setup = sampling.sampler.setup.clone();
        let tally = sampling.sampler.finish(&mut |sample| batch.push(sample));
        sampling.claim.finish(&mut manifest);
        let counts = Counts { samples: batch.samples_so_far(), ..Counts::default() };
        // Whoever has stopped it wants no more.
        if reason != StopReason::Requested && !batch.is_empty() {
            let _ = batches.send(batch.take(clock::monotonic(), tally.lost_samples));
        }
        drop(batches);
        let _ = namer.join();
        let targets = &request.targets;
        SessionOutcome { reason, setup: &setup, tally: &tally, counts: &counts, targets }
            .write_to(&mut manifest);
        Shown { feed, manifest }
    }

    fn publish(shown: &mut Shown, _: &Sessions, _: &mut Endings) {
        shown.feed.end(shown.manifest.clone());
    }

    fn announce(shown: Shown) {
        log::info!("session {} ended", shown.manifest.session_id());
    }
}

/// Reading symbols waits on the disk, so it has a thread of its own.
struct Namer {
    images: Arc<Images>,
    feed: Arc<LiveFeed>,
    account: CpuAccount,
}

impl Namer {
    fn run(&self, batches: &Receiver<Batch>) {
        crate::sys::cpu::run_in_background();
        let mut symbolizer = Symbolizer::default();
        for batch in batches {
            let before = clock::thread_cpu_time();
            let frame = IntervalFrame::of(&batch, &mut symbolizer, &self.images);
            self.feed.push(frame, NAMING_REST * (clock::thread_cpu_time() - before));
            self.account.charge();
        }
    }
}
