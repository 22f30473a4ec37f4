//! A session that makes a capture.

use super::ending::{log_ending, log_start, Ending};
use super::lifecycle::{NextStep, Work};
use super::manifest::{self, SessionOutcome};
use super::registry::{Endings, OnFinished, Progress, Session};
use super::sampling::Sampling;
use super::{Request, Sessions};
use crate::model::proto::manifest::{Cost, Manifest};
use crate::model::{Nanos, Result, StopReason};
use crate::perf::Tally;
use crate::process::Target;
use crate::store::{Stored, Writer, WriterLimits, REQUEST_PRIORITY, SAVE};
use crate::sys::clock;
use crate::timeline::{Parts, Track};
use std::os::fd::BorrowedFd;
use std::sync::Arc;

pub struct Recording {
    capture: GrowingCapture,
    open_to_shell: bool,
    on_finished: OnFinished,
    progress: Arc<Progress>,
    save_due: Nanos,
}

struct GrowingCapture {
    manifest: Manifest,
    sampling: Sampling,
    writer: Writer,
    began: Nanos,
    start_latency: Nanos,
    target: Option<Arc<Target>>,
    track: Option<Arc<Track>>,
    /// The timeline, as the journal takes it.
    parts: Option<Parts>,
}

pub struct Recorded {
    ending: Ending,
    open_to_shell: bool,
    on_finished: OnFinished,
}

impl Recording {
    /// Does only what must be done before the caller gets its id. Sampling has begun.
    pub fn begin(
        request: &mut Request,
        on_finished: OnFinished,
        sessions: &Sessions,
    ) -> Result<Self> {
        let requester = request.requester;
        let sampling =
            Sampling::start(&mut request.plan, request.borrow, requester.hide_kernel, sessions)?;
        let began = clock::monotonic();
        let draft = sessions.store.create(requester.as_owner(), REQUEST_PRIORITY)?;
        let manifest = manifest::at_start(draft.id, request, &sampling.sampler.setup);
        let limits = WriterLimits {
            file_bytes: request.max_file_bytes,
            queue_bytes: request.plan.memory_bytes / 16,
        };
        let writer = Writer::start(
            draft,
            sampling.sampler.setup.layout(),
            manifest.clone(),
            sampling.kernel_text,
            sampling.images.clone(),
            limits,
            sampling.account.clone(),
        )?;
        let audience = requester.audience(request.target.as_deref(), request.plan.gate.clone());
        let track = sessions.timeline.track(audience);
        log_start(&manifest, requester.open_to_shell);
        let capture = GrowingCapture {
            manifest,
            sampling,
            writer,
            began,
            start_latency: began.saturating_sub(request.arrived),
            target: request.target.clone(),
            parts: track.clone().map(|track| Parts::new(track, began)),
            track,
        };
        Ok(Self {
            capture,
            open_to_shell: requester.open_to_shell,
            on_finished,
            progress: Arc::default(),
            save_due: began + SAVE,
        })
    }
}

impl Work for Recording {
    fn step(&mut self, now: Nanos) -> NextStep {
        let GrowingCapture { sampling, writer, .. } = &mut self.capture;
        sampling.sampler.drain(&mut |sample| writer.push(sample));
        if now >= self.save_due {
            self.save_due = now + SAVE;
            self.capture.save();
        }
        let GrowingCapture { sampling, writer, .. } = &mut self.capture;
        writer.send_news();
        let lost = sampling.sampler.tally.lost_samples + writer.dropped;
        self.progress.report(writer.samples, lost, writer.sent_bytes);
        sampling.account.charge();
        if writer.has_failed() {
            NextStep::Break(StopReason::StorageFull)
        } else if writer.is_full {
            NextStep::Break(StopReason::SizeLimit)
        } else {
            NextStep::Continue(self.save_due)
        }
    }

    fn wait(&mut self, signs: &[BorrowedFd], timeout: Nanos) -> bool {
        self.capture.sampling.sampler.wait(signs.iter().copied(), timeout)
    }

    fn cpu_time(&self) -> Nanos {
        self.capture.sampling.account.total()
    }
}

impl Session for Recording {
    type Product = Recorded;

    fn manifest(&self) -> &Manifest {
        &self.capture.manifest
    }

    fn began(&self) -> Nanos {
        self.capture.began
    }

    fn progress(&self) -> Arc<Progress> {
        self.progress.clone()
    }

    fn finish(self, _: &Request, reason: StopReason) -> Recorded {
        let unwritten = self.capture.manifest.clone();
        let ending = Ending::of(self.capture.publish(reason), &unwritten);
        Recorded { ending, open_to_shell: self.open_to_shell, on_finished: self.on_finished }
    }

    fn publish(recorded: &mut Recorded, _: &Sessions, endings: &mut Endings) {
        endings.add(recorded.ending.clone());
    }

    fn announce(recorded: Recorded) {
        log_ending(&recorded.ending, recorded.open_to_shell);
        (recorded.on_finished)(&recorded.ending);
    }
}

impl GrowingCapture {
    /// Has the journal brought up to date, for a recovery.
    fn save(&mut self) {
        let Sampling { sampler, claim, account, .. } = &self.sampling;
        let mut tally = sampler.tally_now();
        tally.lost_samples += self.writer.dropped;
        let cost = cost(account.total(), sampler.ring_memory_bytes(), &tally, self.start_latency);
        let mut progress = Manifest {
            start: self.manifest.start.clone(),
            target: self.manifest.target.clone(),
            settings: self.manifest.settings.clone(),
            counters: Some(claim.account()).into(),
            timeline: self.parts.as_mut().and_then(Parts::take).into(),
            cost: Some(cost).into(),
            ..Default::default()
        };
        let outcome = SessionOutcome {
            reason: StopReason::Interrupted,
            setup: &sampler.setup,
            tally: &tally,
            counts: &self.writer.counts(),
            target: self.target.as_deref(),
        };
        outcome.write_to(&mut progress);
        self.writer.save(progress);
    }

    fn publish(self, mut reason: StopReason) -> Result<Stored> {
        let Self { mut manifest, sampling, mut writer, began, track, parts, .. } = self;
        let Sampling { sampler, claim, account, .. } = sampling;
        drop(parts);
        manifest.set_duration_ns(clock::monotonic() - began);
        let setup = sampler.setup.clone();
        let ring_bytes = sampler.ring_memory_bytes();
        let mut tally = sampler.finish(&mut |sample| writer.push(sample));
        claim.finish(&mut manifest);
        let polling_cost = track.as_ref().map_or(0, |track| track.cost());
        let timeline = track.map(|track| track.since(began));
        if writer.is_full {
            reason = StopReason::SizeLimit;
        }
        let written = writer.finish()?;
        let names = written.look_up_names()?;

        tally.lost_samples += written.dropped;
        if let Some(fault) = written.fault() {
            reason = StopReason::StorageFull;
            manifest.notes.push(format!("Recording stopped: {fault}."));
        }
        let target = self.target.as_deref();
        SessionOutcome { reason, setup: &setup, tally: &tally, counts: written.counts(), target }
            .write_to(&mut manifest);
        account.charge();
        let cpu_time = account.total() + polling_cost;
        manifest.cost = Some(cost(cpu_time, ring_bytes, &tally, self.start_latency)).into();
        written.publish(&names, manifest, timeline)
    }
}

fn cost(cpu_time: Nanos, ring_bytes: u64, tally: &Tally, start_latency: Nanos) -> Cost {
    Cost {
        cpu_ns: Some(cpu_time),
        ring_bytes: Some(ring_bytes),
        unwind_table_bytes: Some(tally.table_bytes),
        start_latency_ns: Some(start_latency),
        ..Default::default()
    }
}
