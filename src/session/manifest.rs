//! What a capture says about itself: how it was taken, what it lacks, and why.

use super::Request;
use crate::capture::{format, Counts};
use crate::explain::{main_trigger, reported_span, State};
use crate::model::proto::manifest as proto;
use crate::model::{Cut, GapCause, Kept, Nanos, StopReason, KB, MILLISECOND, SECOND};
use crate::perf::{Gap, Tally};
use crate::platform::advice::Advice;
use crate::pmu::Event;
use crate::process::Target;
use crate::sampler::Setup;
use crate::sys::clock;
use crate::sys::clock::changes::{ClockLog, ClockReading};

pub const REQUEST_TRIGGER: &str = "request";

/// All that is known when sampling begins, but the device.
pub fn at_start(id: i64, request: &Request, setup: &Setup) -> proto::Manifest {
    let Request { plan, .. } = request;
    let settings = proto::Settings {
        event: Some(setup.event_names()),
        frequency_hz: Some(plan.frequency_hz).filter(|_| plan.period.is_none()),
        period: plan.period,
        call_graph: Some(plan.call_graph.name().into()),
        stack_bytes: Some(plan.call_graph.stack_bytes()),
        scope: Some(if setup.per_thread { "per_thread" } else { "per_cpu" }.into()),
        ring_bytes: Some(setup.ring_bytes),
        max_duration_ns: Some(request.duration),
        max_file_bytes: Some(request.max_file_bytes),
        max_memory_bytes: Some(plan.memory_bytes),
        max_cpu_percent: Some(request.max_cpu_percent as u32),
        ..Default::default()
    };
    proto::Manifest { settings: Some(settings).into(), ..of_request(id, request) }
}

pub fn of_target(target: &Target) -> proto::Target {
    proto::Target {
        pid: Some(target.id.pid),
        name: Some(String::from_utf8_lossy(&target.name).into()),
        uid: target.uid,
        ..Default::default()
    }
}

pub fn of_request(id: i64, request: &Request) -> proto::Manifest {
    let mut targets = request.targets.iter().map(of_target);
    let awaited = request.plan.aim.awaited.as_ref().map(|name| proto::Target {
        name: Some(String::from_utf8_lossy(name.as_bytes()).into()),
        ..Default::default()
    });
    proto::Manifest {
        trigger: Some(REQUEST_TRIGGER.into()),
        tag: Some(request.tag.clone()),
        labels: request.labels.stored(),
        notes: request.notes.clone(),
        target: targets.next().or(awaited).into(),
        other_targets: targets.collect(),
        ..bare(id, request.requester.uid)
    }
}

pub fn bare(id: i64, caller_uid: u32) -> proto::Manifest {
    proto::Manifest {
        format_version: Some(format::VERSION),
        session_id: Some(id),
        caller_uid: Some(caller_uid),
        start: Some(clocks(ClockReading::now())).into(),
        ..Default::default()
    }
}

/// For a capture of history, which starts before it was asked for.
pub fn of_history(
    manifest: &mut proto::Manifest,
    samples: &[Kept],
    setup: &Setup,
    system_wide_hz: u64,
    max_file_bytes: u64,
) {
    let settings = manifest.settings.mut_or_insert_default();
    settings.event = setup.events.first().map(|(event, _)| event.name.to_string());
    settings.frequency_hz = Some(system_wide_hz).filter(|&rate| rate > 0);
    settings.max_file_bytes = Some(max_file_bytes);
    let to = clock::monotonic();
    let first = samples.first().map_or(to, |first| first.tick.time.min(to));
    let from = first.min(start_of_seen_stall(manifest, samples, setup).unwrap_or(to));
    set_start(manifest, from);
    manifest.duration_ns = Some(to - from);
}

/// A sleep is sampled when it ends, so a stall may begin before the first sample.
fn start_of_seen_stall(
    manifest: &proto::Manifest,
    samples: &[Kept],
    setup: &Setup,
) -> Option<Nanos> {
    let stall = main_trigger(&manifest.triggers).map(reported_span).filter(|it| it.length() > 0)?;
    let is_span = |kept: &&Kept| {
        let event = setup.events.get(usize::from(kept.tick.event));
        event.is_some_and(|(event, _)| State::of_event(&event.name).is_off_cpu())
    };
    let starts =
        samples.iter().filter(is_span).map(|it| it.tick.time.saturating_sub(it.tick.period));
    Some(starts.min()?.max(stall.from))
}

pub fn set_start(manifest: &mut proto::Manifest, monotonic: Nanos) {
    manifest.start = Some(clocks(ClockLog::current().at(monotonic))).into();
}

fn clocks(reading: ClockReading) -> proto::Clocks {
    proto::Clocks {
        monotonic_ns: Some(reading.monotonic),
        boottime_ns: Some(reading.boottime),
        realtime_ns: Some(reading.realtime),
        ..Default::default()
    }
}

/// How a session went.
pub struct SessionOutcome<'a> {
    pub reason: StopReason,
    pub setup: &'a Setup,
    pub tally: &'a Tally,
    pub counts: &'a Counts,
    pub targets: &'a [Target],
}

impl SessionOutcome<'_> {
    pub fn write_to(&self, manifest: &mut proto::Manifest) {
        let Self { tally, counts, .. } = self;
        let gap = |gap: &Gap| proto::Gap {
            cause: Some(gap.cause.to_string()),
            cpu: Some(gap.cpu),
            from_monotonic_ns: Some(gap.from),
            to_monotonic_ns: Some(gap.to),
            ..Default::default()
        };
        manifest.set_stop_reason(self.reason.name().into());
        if let Some((target, name)) = manifest.target.as_mut().zip(tally.command_name.as_ref()) {
            target.set_name(String::from_utf8_lossy(name).into());
        }
        manifest.counts = Some(proto::Counts {
            lost_samples: Some(tally.lost_samples + tally.forgotten_samples),
            lost_records: Some(tally.lost_records),
            skipped_records: Some(tally.skipped_records),
            withheld_samples: Some(tally.withheld_samples),
            throttles: Some(tally.throttles),
            gaps: Some(tally.gap_count),
            joined_stacks: Some(tally.joined_stacks),
            lost_by_event: self.lost_by_event(),
            ..counts.to_proto()
        })
        .into();
        manifest.clock_changes =
            ClockLog::current().moves_after(manifest.start.monotonic_ns()).map(clocks).collect();
        manifest.gaps = tally.gaps.iter().map(gap).collect();
        // Only a session has a rate that someone chose.
        let is_session = manifest.settings.has_max_duration_ns();
        manifest.notes.extend(self.notes(is_session));
        manifest.empty_reason =
            (counts.samples == 0).then(|| self.empty_reason(manifest.settings.frequency_hz()));
    }

    /// Empty unless the kernel has told whose some loss was.
    fn lost_by_event(&self) -> Vec<proto::EventLoss> {
        let losses = self.setup.events.iter().zip(&self.tally.lost_by_event);
        let losses = losses.filter(|(_, &samples)| samples > 0);
        let loss = |((event, _), &samples): (&(Event, _), &u64)| proto::EventLoss {
            event: Some(event.name.to_string()),
            samples: Some(samples),
            ..Default::default()
        };
        losses.map(loss).collect()
    }

    fn notes(&self, is_session: bool) -> Vec<String> {
        let Self { setup, tally, counts, .. } = self;
        let cut = |cause| counts.cuts.get(&cause).copied().unwrap_or(0);
        let offline =
            tally.gaps.iter().filter(|gap| gap.cause == GapCause::CpuOffline).count() as u64;
        let advice = Advice::here();
        let blind = format!(
            "stacks stop at code whose mapping was missed. {}.",
            advice.or_more_rights(
                "Restart the target while the daemon follows, or have it call lendMappings"
            )
        );
        let without_memory = format!(
            "stacks stop at JIT code, or hold Java frames without names, since their process's \
             memory is closed to the daemon. {}.",
            advice.or_more_rights("Have it call lendMemory")
        );
        let lost = match is_session {
            true => "samples were lost. Lower the rate or copy less stack.",
            false => "records came faster than the daemon got to read them, so some of the time, or its call stacks, may be missing.",
        };
        let remedy = if is_session { " Lower the rate." } else { "" };
        let throttled = format!("times, the kernel paused sampling to limit its cost.{remedy}");
        let counted = [
            (tally.lost_samples, lost),
            (
                tally.forgotten_samples,
                "samples were left out, of processes that came and went too fast to be remembered.",
            ),
            (
                tally.lost_records,
                "fork and mmap records were lost, so some children or names may be missing.",
            ),
            (offline, "times, a CPU came online or woke and went unsampled for a moment."),
            (tally.throttles, &throttled),
            (
                tally.withheld_samples,
                "samples were left out, of processes that the caller may not profile.",
            ),
            (
                setup.closed_children,
                "of the target's children were left out: they are another user's.",
            ),
            (tally.blind_samples, &blind),
            (tally.samples_without_memory, &without_memory),
            (
                cut(Cut::UnreadableImage),
                "stacks stop in files that are deleted, not ELF, or closed to the daemon.",
            ),
            (
                cut(Cut::MemoryLimit),
                "stacks stop in files whose unwind tables did not fit. Raise the memory limit.",
            ),
        ];
        let mut notes: Vec<_> = counted
            .iter()
            .filter(|(count, _)| *count > 0)
            .map(|(count, note)| format!("{count} {note}"))
            .collect();
        for ((event, _), share) in setup.events.iter().zip(&tally.shares_run) {
            if let Some(share) = share.filter(|&share| share < 0.999 && event.needs_counter) {
                notes.push(format!(
                    "{} had a counter for {:.1}% of the time, and was sampled only then.",
                    event.name,
                    100.0 * share
                ));
            }
        }
        if self.reason == StopReason::Shed {
            notes.push(
                "The daemon as a whole was past its budget, and ended this session. `status` says which part; raise it in the config."
                    .into(),
            );
        }
        if setup.per_thread {
            notes.push(format!(
                "Events were per thread, which misreports threads that live only a few periods. {}.",
                advice.allow_cpu_wide()
            ));
        }
        if !setup.with_kernel {
            notes.push(format!("Time in the kernel was not sampled. {}.", advice.allow_kernel()));
        }
        if setup.rings_shrunk {
            notes.push(format!(
                "The memory limit or the locked-memory limit ({}) held each ring to {} KB.",
                advice.locked_memory_limit(),
                setup.ring_bytes / KB
            ));
        }
        notes
    }

    fn empty_reason(&self, frequency_hz: u64) -> String {
        let ran = self.targets.iter().filter_map(Target::cpu_time_since).max();
        let too_little = 2 * SECOND / frequency_hz.max(1) + 10 * MILLISECOND;
        match (self.reason, ran) {
            _ if self.tally.withheld_samples > 0 => {
                "access was refused: the caller may not profile any process that ran".into()
            }
            _ if self.tally.shares_run.contains(&Some(0.0)) => format!(
                "{} never got a hardware counter, since others hold them all; use cpu-clock",
                self.setup.event_names()
            ),
            (StopReason::StorageFull, _) => "the store had no room for any sample".into(),
            _ if self.tally.lost_samples > 0 => {
                "every sample was lost; lower the rate or copy less stack".into()
            }
            (StopReason::TargetExited, _) => "the target exited before its first sample".into(),
            (_, Some(ran)) if ran > too_little && !self.setup.with_kernel => {
                "the target ran only in the kernel, which this user may not sample".into()
            }
            (_, Some(ran)) if ran > too_little => format!(
                "the target ran for {} ms, but never at the moment of a sample; raise the rate",
                ran / MILLISECOND
            ),
            _ if !self.targets.is_empty() => {
                "the target did not run: it was asleep or stopped throughout".into()
            }
            _ => "nothing ran: every CPU was idle".into(),
        }
    }
}
