//! One session, from its first sample to its published capture.

use super::manifest::{self, Outcome};
use super::overhead::CpuBudget;
use super::{Request, Running, Sessions};
use crate::image::{Images, KernelSymbols};
use crate::model::proto::manifest::{Cost, Manifest};
use crate::model::{Nanos, Result, StopReason};
use crate::perf::Tally;
use crate::pmu::{Claim, Purpose};
use crate::sampler::Sampler;
use crate::store::{Draft, Stored, Writer, WriterLimits, REQUEST_PRIORITY, SAVE};
use crate::sys::clock::{self, CpuAccount};
use crate::timeline::{Parts, Track};
use std::os::fd::AsFd;
use std::sync::Arc;

pub struct Recording {
    pub manifest: Manifest,
    request: Request,
    sampler: Sampler,
    claim: Claim,
    draft: Draft,
    images: Arc<Images>,
    account: CpuAccount,
    began: Nanos,
    track: Option<Arc<Track>>,
}

impl Recording {
    /// Does only what must be done before the caller gets its id. Sampling has begun.
    pub fn begin(mut request: Request, sessions: &Sessions) -> Result<Self> {
        let Sessions { store, sources, counters, .. } = sessions;
        let claim = counters.claim(&mut request.plan.events, Purpose::Sampling, request.borrow)?;
        let images = sources.images();
        let account = CpuAccount::default();
        let sampler =
            Sampler::start(&request.plan, sources.clone(), images.clone(), account.clone())?;
        let began = clock::monotonic();
        claim.use_only(sampler.setup.events.iter().map(|(event, _)| event.clone()));
        let draft = store.create(request.requester.open_to_shell, REQUEST_PRIORITY)?;
        let manifest = manifest::at_start(draft.id, &request, &sampler.setup);
        let audience =
            request.requester.audience(request.target.as_ref(), request.plan.gate.clone());
        let track = sessions.timeline.track(audience);
        Ok(Self { manifest, request, sampler, claim, draft, images, account, began, track })
    }

    /// Runs to the end, on the session's own thread.
    pub fn run(self, running: &Running) -> Result<Stored> {
        let Self {
            mut manifest,
            request,
            mut sampler,
            claim,
            draft,
            images,
            account,
            began,
            track,
        } = self;
        let setup = sampler.setup.clone();
        let may_show_kernel = setup.with_kernel && !request.requester.hide_kernel;
        let kernel_text = may_show_kernel.then(KernelSymbols::text_address).flatten();
        if kernel_text.is_none() {
            sampler.hide_kernel();
        }

        let limits = WriterLimits {
            file_bytes: request.max_file_bytes,
            queue_bytes: request.plan.memory_bytes / 16,
        };
        let (layout, opening) = (setup.layout(), manifest.clone());
        let mut writer =
            Writer::start(draft, layout, opening, kernel_text, images, limits, account.clone())?;

        let cost = |ring_bytes, tally: &Tally| Cost {
            cpu_ns: Some(account.total()),
            ring_bytes: Some(ring_bytes),
            unwind_table_bytes: Some(tally.table_bytes),
            start_latency_ns: Some(began.saturating_sub(request.arrived)),
            ..Default::default()
        };
        let mut parts = track.clone().map(|track| Parts::new(track, began));
        let save = |sampler: &Sampler, writer: &mut Writer| {
            let mut tally = sampler.tally_now();
            tally.lost_samples += writer.dropped;
            let mut progress = Manifest {
                start: manifest.start.clone(),
                target: manifest.target.clone(),
                settings: manifest.settings.clone(),
                counters: Some(claim.account()).into(),
                timeline: parts.as_mut().and_then(Parts::take).into(),
                cost: Some(cost(sampler.ring_memory_bytes(), &tally)).into(),
                ..Default::default()
            };
            let (counts, target) = (&writer.counts(), request.target.as_ref());
            Outcome {
                reason: StopReason::Interrupted,
                setup: &setup,
                tally: &tally,
                counts,
                target,
            }
            .write_to(&mut progress);
            writer.save(progress);
        };
        let reason = sample(&request, began, running, &mut sampler, &mut writer, &account, save);
        drop(parts);
        manifest.set_duration_ns(clock::monotonic() - began);
        let ring_bytes = sampler.ring_memory_bytes();
        let mut tally = sampler.finish(&mut |sample| writer.push(sample));
        claim.finish(&mut manifest);
        let polling_cost = track.as_ref().map_or(0, |track| track.cost());
        let timeline = track.map(|track| track.since(began));
        let reason = if writer.is_full { StopReason::SizeLimit } else { reason };
        let written = writer.finish()?;
        let names = written.look_up_names()?;

        tally.lost_samples += written.dropped;
        let reason = written.fault().map_or(reason, |_| StopReason::StorageFull);
        manifest.notes.extend(written.fault().map(|fault| format!("Recording stopped: {fault}.")));
        let (counts, target) = (written.counts(), request.target.as_ref());
        Outcome { reason, setup: &setup, tally: &tally, counts, target }.write_to(&mut manifest);
        manifest.device = Some(crate::platform::device::describe()).into();
        account.charge();
        let cpu_ns = Some(account.total() + polling_cost);
        manifest.cost = Some(Cost { cpu_ns, ..cost(ring_bytes, &tally) }).into();
        written.publish(&names, manifest, timeline)
    }
}

fn sample(
    request: &Request,
    began: Nanos,
    running: &Running,
    sampler: &mut Sampler,
    writer: &mut Writer,
    account: &CpuAccount,
    mut save: impl FnMut(&Sampler, &mut Writer),
) -> StopReason {
    let (deadline, mut save_due) = (began + request.duration, began + SAVE);
    let target = request.target.as_ref().map(|target| &target.handle);
    let mut budget = CpuBudget::new(request.max_cpu_percent, began);
    loop {
        sampler.drain(&mut |sample| writer.push(sample));
        let now = clock::monotonic();
        if now >= save_due {
            save_due = now + SAVE;
            save(sampler, writer);
        }
        writer.send_news();
        running.report(
            writer.samples,
            sampler.tally.lost_samples + writer.dropped,
            writer.sent_bytes,
        );
        account.charge();
        if writer.has_failed() {
            return StopReason::StorageFull;
        } else if writer.is_full {
            return StopReason::SizeLimit;
        } else if !budget.allows(now, account.total()) {
            return StopReason::OverheadLimit;
        }
        let signs = target.map(AsFd::as_fd).into_iter().chain([running.bell.as_fd()]);
        sampler.wait(signs, deadline.min(save_due).saturating_sub(now));
        if let Some(&reason) = running.stop_reason.get() {
            return reason;
        } else if target.is_some_and(|target| target.has_exited()) {
            return StopReason::TargetExited;
        } else if clock::monotonic() >= deadline {
            return StopReason::Duration;
        }
    }
}
