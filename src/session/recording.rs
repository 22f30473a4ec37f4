//! A session that makes a capture.

use super::ending::{log_ending, log_start, Ending};
use super::intake::{Held, Intake};
use super::lifecycle::{self, Bounds, NextStep, StopSwitch, Work};
use super::manifest::{self, SessionOutcome};
use super::registry::{Endings, OnFinished, Progress, Session};
use super::sampling::Sampling;
use super::{Request, Sessions};
use crate::model::proto::manifest::{Cost, Manifest};
use crate::model::{ErrorKind, Nanos, Result, Sample, StopReason, MILLISECOND, SECOND};
use crate::perf::Tally;
use crate::process::{Launched, Target};
use crate::store::{Stored, Writer, WriterLimits, REQUEST_PRIORITY, SAVE};
use crate::sys::clock;
use crate::timeline::{Parts, Track};
use std::os::fd::BorrowedFd;
use std::sync::Arc;

/// How soon an awaited process is found. Its samples are taken meanwhile.
const LAUNCH_POLL: Nanos = 25 * MILLISECOND;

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
    intake: Intake,
    writer: Writer,
    began: Nanos,
    start_latency: Nanos,
    targets: Arc<[Target]>,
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
        log_start(&manifest, requester.open_to_shell);
        let is_awaited = request.plan.aim.awaited.is_some();
        let mut capture = GrowingCapture {
            manifest,
            sampling,
            intake: if is_awaited { Intake::Awaiting(Held::default()) } else { Intake::Open },
            writer,
            began,
            start_latency: began.saturating_sub(request.arrived),
            targets: request.targets.clone(),
            parts: None,
            track: None,
        };
        if !is_awaited {
            capture.start_timeline(request, sessions);
        }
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
        self.capture.drain();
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
        } else if sampling.sampler.calls.as_mut().is_some_and(|calls| calls.is_too_frequent(now)) {
            NextStep::Break(StopReason::OverheadLimit)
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

/// A recording whose process has not been seen yet. It writes nothing.
struct Awaiting<'a> {
    recording: &'a mut Recording,
    launched: Option<Launched>,
}

impl Work for Awaiting<'_> {
    fn step(&mut self, now: Nanos) -> NextStep {
        self.recording.capture.drain();
        let GrowingCapture { sampling, intake, .. } = &mut self.recording.capture;
        sampling.account.charge();
        self.launched = sampling.sampler.find_launch();
        if self.launched.is_some() {
            return NextStep::Break(StopReason::Requested);
        }
        intake.retain(|pid| sampling.sampler.has_candidate(pid));
        NextStep::Continue(now + LAUNCH_POLL)
    }

    fn wait(&mut self, signs: &[BorrowedFd], timeout: Nanos) -> bool {
        self.recording.wait(signs, timeout)
    }

    fn cpu_time(&self) -> Nanos {
        self.recording.cpu_time()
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

    fn await_target(
        &mut self,
        request: &mut Request,
        bounds: &Bounds,
        switch: &StopSwitch,
        sessions: &Sessions,
    ) -> Option<StopReason> {
        request.plan.aim.awaited.as_ref()?;
        let mut awaiting = Awaiting { recording: self, launched: None };
        let reason = lifecycle::run(&mut awaiting, bounds, switch);
        let Some(launched) = awaiting.launched else { return Some(reason) };
        let Launched { pid, since, .. } = launched;
        request.targets = Target::with_pid(pid).into_iter().collect();
        let capture = &mut self.capture;
        capture.targets = request.targets.clone();
        capture.began = since;
        manifest::set_start(&mut capture.manifest, since);
        let target = capture.manifest.target.mut_or_insert_default();
        target.pid = Some(pid);
        target.uid = request.targets.first().and_then(|it| it.uid);
        capture.intake.open_to(launched, &mut capture.writer);
        capture.start_timeline(request, sessions);
        self.progress.launch.get_or_init(|| (pid, since));
        request.targets.is_empty().then_some(StopReason::TargetExited)
    }

    fn finish(self, request: &Request, reason: StopReason) -> Recorded {
        let mut unwritten = self.capture.manifest.clone();
        let ending = match (&self.capture.intake, &request.plan.aim.awaited) {
            (Intake::Awaiting(_), Some(name)) => {
                let seconds = (clock::monotonic() - self.capture.began) as f64 / SECOND as f64;
                let limit =
                    if request.plan.gate.is_some() { " that the caller may profile" } else { "" };
                let error = ErrorKind::NoSuchTarget.because(format!(
                    "no process named {name}{limit} started in {seconds:.1} s; start it after the request, or raise --wait-timeout"
                ));
                unwritten.set_stop_reason(reason.name().into());
                // The draft goes with the writer.
                drop(self.capture.writer.finish());
                Ending { manifest: Arc::new(unwritten), capture: Err(error) }
            }
            _ => Ending::of(self.capture.publish(reason), &unwritten),
        };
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
    fn start_timeline(&mut self, request: &Request, sessions: &Sessions) {
        let audience =
            request.requester.audience(request.targets.first(), request.plan.gate.clone());
        self.track = sessions.timeline.track(audience);
        self.parts = self.track.clone().map(|track| Parts::new(track, self.began));
    }

    fn drain(&mut self) {
        self.sampling.sampler.drain(&mut |sample| self.intake.pass(sample, &mut self.writer));
    }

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
            targets: &self.targets,
        };
        outcome.write_to(&mut progress);
        self.writer.save(progress);
    }

    fn publish(self, mut reason: StopReason) -> Result<Stored> {
        let Self { mut manifest, sampling, mut intake, mut writer, began, track, parts, .. } = self;
        let Sampling { mut sampler, claim, account, .. } = sampling;
        drop(parts);
        manifest.set_duration_ns(clock::monotonic() - began);
        let setup = sampler.setup.clone();
        let ring_bytes = sampler.ring_memory_bytes();
        let sink = &mut |sample: &Sample| intake.pass(sample, &mut writer);
        let calls = sampler.stop_counting_calls(sink);
        let mut tally = sampler.finish(sink);
        calls.into_iter().for_each(|calls| calls.finish(&mut manifest));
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
        let targets = &self.targets;
        SessionOutcome { reason, setup: &setup, tally: &tally, counts: written.counts(), targets }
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
