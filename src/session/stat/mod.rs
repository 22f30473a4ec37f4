//! A session that counts events, and makes no capture.

mod counts;
mod meters;

pub use counts::{Counts, Page, Row};

use super::overhead::CpuBudget;
use super::{manifest, Request, Running, Sessions};
use crate::model::proto::manifest::{Manifest, Settings};
use crate::model::{Nanos, Result, StopReason, MILLISECOND};
use crate::platform::advice::Advice;
use crate::pmu::{trial, Catalog, Claim, Event, Purpose};
use crate::sys::{clock, wait};
use meters::Meters;
use std::os::fd::AsFd;

/// Less those that the device lacks.
const DEFAULT_EVENTS: &str = "task-clock,context-switches,cpu-migrations,page-faults,cpu-cycles,\
                              instructions,branch-instructions,branch-misses";
/// How soon a process's new thread is found; and a CPU's return, or any process's new thread.
const THREAD_UPKEEP: Nanos = 10 * MILLISECOND;
const SYSTEM_UPKEEP: Nanos = 200 * MILLISECOND;
const MAX_LISTED_GAPS: usize = 16;

#[derive(Clone, Copy)]
pub struct Breakdown {
    pub per_thread: bool,
    pub per_core: bool,
    pub interval: Option<Nanos>,
}

pub struct Counting {
    pub manifest: Manifest,
    request: Request,
    breakdown: Breakdown,
    meters: Meters,
    claim: Claim,
    began: Nanos,
}

impl Counting {
    /// Counting has begun when this returns.
    pub fn begin(mut request: Request, breakdown: Breakdown, sessions: &Sessions) -> Result<Self> {
        let events = &mut request.plan.events;
        if events.is_empty() {
            *events = Catalog::of_device().parse(DEFAULT_EVENTS)?;
            events.retain(|event| !event.needs_counter || trial::opens(event));
        }
        let id = sessions.store.take_id()?;
        let mut plan = request.plan.clone();
        let claim = sessions.counters.claim(&mut plan.events, Purpose::Counting, request.borrow)?;
        let meters = Meters::open(plan, &request.plan.events, breakdown)?;
        let (began, events) = (clock::monotonic(), &request.plan.events);
        let settings = Settings {
            event: Some(Event::names(events)),
            max_duration_ns: Some(request.duration),
            ..Default::default()
        };
        let (settings, counters) = (Some(settings).into(), Some(claim.account()).into());
        let manifest = Manifest { settings, counters, ..manifest::of_request(id, &request) };
        sessions
            .counts
            .begin(manifest.clone(), events.iter().map(|event| event.name.to_string()).collect());
        Ok(Self { manifest, request, breakdown, meters, claim, began })
    }

    /// Runs to the end, on the session's own thread.
    pub fn run(mut self, running: &Running, counts: &Counts) -> (Manifest, Vec<Row>) {
        let reason = self.count(running, counts);
        let duration = clock::monotonic() - self.began;
        self.meters.close();
        let mut rows =
            self.breakdown.interval.map_or(Vec::new(), |_| self.meters.rows(Some(duration)));
        let totals = self.meters.rows(None);
        let notes = self.notes(&totals[0]);
        rows.extend(totals);

        let Self { mut manifest, claim, meters, .. } = self;
        claim.finish(&mut manifest);
        manifest.notes.extend(notes);
        manifest.set_stop_reason(reason.name().into());
        manifest.set_duration_ns(duration);
        manifest.counts.mut_or_insert_default().set_gaps(meters.gaps.len() as u64);
        (manifest, rows)
    }

    fn upkeep(&self) -> Nanos {
        if self.request.target.is_some() && self.breakdown.per_thread {
            THREAD_UPKEEP
        } else {
            SYSTEM_UPKEEP
        }
    }

    fn count(&mut self, running: &Running, counts: &Counts) -> StopReason {
        let deadline = self.began + self.request.duration;
        let target = self.request.target.as_ref().map(|target| &target.handle);
        let mut budget = CpuBudget::new(self.request.max_cpu_percent, self.began);
        let interval = self.breakdown.interval.unwrap_or(self.request.duration);
        let (mut interval_end, mut upkeep_due) =
            (self.began + interval, self.began + self.upkeep());
        loop {
            let signs = target.map(AsFd::as_fd).into_iter().chain([running.bell.as_fd()]);
            wait::readable(
                signs,
                deadline.min(interval_end).min(upkeep_due).saturating_sub(clock::monotonic()),
            );
            let now = clock::monotonic();
            if let Some(&reason) = running.stop_reason.get() {
                return reason;
            } else if target.is_some_and(|target| target.has_exited()) {
                return StopReason::TargetExited;
            } else if now >= deadline {
                return StopReason::Duration;
            } else if !budget.allows(now, clock::thread_cpu_time()) {
                return StopReason::OverheadLimit;
            }
            if now >= interval_end {
                counts.add_interval(
                    self.manifest.session_id(),
                    self.meters.rows(Some(now - self.began)),
                );
                interval_end = self.began + (now - self.began + 1).next_multiple_of(interval);
            }
            if now >= upkeep_due {
                self.meters.keep_up();
                // Listing many threads is slow, and must leave the CPU to them.
                let done = clock::monotonic();
                upkeep_due = done + self.upkeep().max(4 * (done - now).min(SYSTEM_UPKEEP));
            }
        }
    }

    fn notes(&self, totals: &Row) -> Vec<String> {
        let Self { meters, began, .. } = self;
        let mut notes = Vec::new();
        let uncounted = |wanted_counter: bool| {
            let events = self.request.plan.events.iter().zip(&totals.counts);
            let events = events.filter(|(_, (count, estimate))| {
                estimate.is_none() && (count.enabled > 0) == wanted_counter
            });
            Some(Event::names(events.map(|(event, _)| event))).filter(|names| !names.is_empty())
        };
        notes.extend(uncounted(true).map(|names| {
            format!(
                "{names} never got a counter. Count for longer, count fewer events, or borrow \
                 counters."
            )
        }));
        notes.extend(uncounted(false).map(|names| {
            format!("{names} had nothing to count: the target did not run where they work.")
        }));
        if !meters.counts_kernel() {
            let remedy = Advice::here().allow_kernel();
            notes.push(format!("Nothing in the kernel was counted. {remedy}."));
        }
        if meters.late_threads > 0 {
            notes.push(format!(
                "{} new threads were counted from when they were found, about {} ms after they \
                 began; briefer ones were missed. Totals are exact without --per-thread.",
                meters.late_threads,
                self.upkeep() / MILLISECOND
            ));
        }
        if meters.missed_threads > 0 {
            notes.push(format!(
                "{} new threads could not be counted. Count fewer events, or the whole system.",
                meters.missed_threads
            ));
        }
        notes.extend(meters.gaps.iter().take(MAX_LISTED_GAPS).map(|gap| {
            let [from, to] =
                [gap.from, gap.to].map(|time| time.saturating_sub(*began) / MILLISECOND);
            format!(
                "CPU {} was offline, asleep or just back, and not counted, from {from} to {to} ms.",
                gap.cpu
            )
        }));
        notes
    }
}
