//! A session that gives its hottest functions interval by interval, and makes no capture.

mod frames;

pub use frames::{Feed, Feeds, Next};

use super::manifest::{self, Outcome};
use super::overhead::CpuBudget;
use super::{Request, Running, Sessions};
use crate::capture::{Counts, LiveNames};
use crate::image::KernelSymbols;
use crate::model::proto::manifest::Manifest;
use crate::model::{Error, Nanos, Result, StopReason, MILLISECOND, SECOND};
use crate::pmu::{Claim, Purpose};
use crate::sampler::Sampler;
use crate::sys::clock::{self, CpuAccount};
use frames::{Batch, Frame};
use std::os::fd::AsFd;
use std::sync::mpsc::{sync_channel, Receiver, SyncSender, TrySendError};
use std::sync::Arc;

/// A session whose frames nobody has asked for in this long has lost its client.
const LEASE: Nanos = 5 * SECOND;
/// Naming rests this many times as long as it has worked, and the next frame grows meanwhile.
const NAMING_REST: u64 = 4;
const RETRY: Nanos = 20 * MILLISECOND;

pub struct Live {
    pub manifest: Manifest,
    request: Request,
    interval: Nanos,
    sampler: Sampler,
    claim: Claim,
    account: CpuAccount,
    feed: Arc<Feed>,
    batches: SyncSender<Batch>,
    namer: std::thread::JoinHandle<()>,
}

impl Live {
    /// Sampling has begun when this returns.
    pub fn begin(mut request: Request, interval: Nanos, sessions: &Sessions) -> Result<Self> {
        let Sessions { store, sources, counters, feeds, .. } = sessions;
        let claim = counters.claim(&mut request.plan.events, Purpose::Sampling, request.borrow)?;
        let images = sources.images();
        let account = CpuAccount::default();
        let mut sampler =
            Sampler::start(&request.plan, sources.clone(), images.clone(), account.clone())?;
        claim.use_only(sampler.setup.events.iter().map(|(event, _)| event.clone()));
        let may_show_kernel = sampler.setup.with_kernel && !request.requester.hide_kernel;
        if may_show_kernel.then(KernelSymbols::text_address).flatten().is_none() {
            sampler.hide_kernel();
        }
        let manifest = manifest::at_start(store.take_id()?, &request, &sampler.setup);

        let feed = Feed::new(manifest.clone());
        let (batches, received) = sync_channel(0);
        let (names, own) = (LiveNames::new(images), (feed.clone(), account.clone()));
        let thread = std::thread::Builder::new().name("name".into());
        let namer = thread.spawn(move || name(&received, names, &own.0, &own.1));
        let namer = namer.map_err(|error| Error::exhausted("a thread", error))?;
        feeds.add(feed.clone());
        Ok(Self { manifest, request, interval, sampler, claim, account, feed, batches, namer })
    }

    /// Runs to the end, on the session's own thread. Returns the feed, and what to end it with.
    pub fn run(mut self, running: &Running) -> (Arc<Feed>, Manifest) {
        let (reason, mut batch) = self.sample(running);
        let Self { mut manifest, sampler, claim, batches, namer, request, feed, .. } = self;
        let setup = sampler.setup.clone();
        let tally = sampler.finish(&mut |sample| batch.push(sample));
        claim.finish(&mut manifest);
        let counts = Counts { samples: batch.samples_so_far(), ..Counts::default() };
        // Whoever has stopped it wants no more.
        if reason != StopReason::Requested && !batch.is_empty() {
            let _ = batches.send(batch.take(clock::monotonic(), tally.lost_samples));
        }
        drop(batches);
        let _ = namer.join();
        let target = request.target.as_ref();
        Outcome { reason, setup: &setup, tally: &tally, counts: &counts, target }
            .write_to(&mut manifest);
        (feed, manifest)
    }

    fn sample(&mut self, running: &Running) -> (StopReason, Batch) {
        let Self { request, sampler, account, .. } = self;
        let began = clock::monotonic();
        let (deadline, mut frame_due) = (began + request.duration, began + self.interval);
        let target = request.target.as_ref().map(|target| &target.handle);
        let mut budget = CpuBudget::new(request.max_cpu_percent, began);
        let mut batch = Batch::new(began, request.plan.memory_bytes / 32);
        loop {
            sampler.drain(&mut |sample| batch.push(sample));
            let (now, lost) = (clock::monotonic(), sampler.tally.lost_samples);
            frame_due = frame_due.max(self.feed.rested_at());
            if now >= frame_due {
                frame_due = now + self.interval;
                if let Err(TrySendError::Full(unsent)) =
                    self.batches.try_send(batch.take(now, lost))
                {
                    (batch, frame_due) = (unsent, now + RETRY);
                }
            }
            running.report(batch.samples_so_far(), lost, 0);
            account.charge();
            let lease_end = self.feed.asked_at() + LEASE;
            let signs = target.map(AsFd::as_fd).into_iter().chain([running.bell.as_fd()]);
            let reason = if !budget.allows(now, account.total()) {
                StopReason::OverheadLimit
            } else if now >= lease_end {
                StopReason::Interrupted
            } else if now >= deadline {
                StopReason::Duration
            } else if !sampler.wait(signs, deadline.min(frame_due).min(lease_end) - now) {
                continue;
            } else {
                running.stop_reason.get().copied().unwrap_or(StopReason::TargetExited)
            };
            return (reason, batch);
        }
    }
}

/// Reading symbols waits on the disk, so it has a thread of its own.
fn name(batches: &Receiver<Batch>, mut names: LiveNames, feed: &Feed, account: &CpuAccount) {
    crate::sys::cpu::run_in_background();
    for batch in batches {
        let before = clock::thread_cpu_time();
        let frame = Frame::of(&batch, &mut names);
        feed.push(frame, NAMING_REST * (clock::thread_cpu_time() - before));
        account.charge();
    }
}
