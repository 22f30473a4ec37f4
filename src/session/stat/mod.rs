//! A session that counts events, and makes no capture.

mod calls;
mod counts;
mod meters;

pub use counts::{Page, Results, Row};

use super::lifecycle::{NextStep, Work};
use super::registry::{Endings, Session};
use super::{manifest, Request, Sessions};
use crate::model::proto::manifest::{Manifest, Settings};
use crate::model::{Nanos, Result, StopReason, MILLISECOND};
use crate::platform::advice::Advice;
use crate::pmu::{trial, Claim, Event, EventCatalog, Purpose};
use crate::sys::{clock, wait};
use calls::CallMeter;
use meters::Meters;
use std::os::fd::BorrowedFd;
use std::sync::Arc;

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
    manifest: Manifest,
    /// In the order in which they were asked for.
    events: Vec<Event>,
    interval: Option<Nanos>,
    meters: Meters,
    calls: Option<CallMeter>,
    claim: Claim,
    sessions: Arc<Sessions>,
    began: Nanos,
    upkeep: Nanos,
    upkeep_due: Nanos,
    interval_end: Nanos,
}

pub struct Counted {
    id: i64,
    manifest: Manifest,
    rows: Vec<Row>,
}

impl Work for Counting {
    fn step(&mut self, now: Nanos) -> NextStep {
        if let Some(calls) = &mut self.calls {
            calls.read(now);
            if calls.is_too_frequent(now) {
                return NextStep::Break(StopReason::OverheadLimit);
            }
        }
        if let Some(interval) = self.interval.filter(|_| now >= self.interval_end) {
            let elapsed = now - self.began;
            let rows = self.meters.rows(Some(elapsed));
            self.sessions.counts.add_interval(self.manifest.session_id(), rows);
            self.interval_end = self.began + (elapsed + 1).next_multiple_of(interval);
        }
        if now >= self.upkeep_due {
            self.meters.keep_up();
            self.calls.iter_mut().for_each(|calls| calls.keep_up(now));
            // Listing many threads is slow, and must leave the CPU to them.
            let done = clock::monotonic();
            self.upkeep_due = done + self.upkeep.max(4 * (done - now).min(SYSTEM_UPKEEP));
        }
        NextStep::Continue(self.interval_end.min(self.upkeep_due))
    }

    fn wait(&mut self, signs: &[BorrowedFd], timeout: Nanos) -> bool {
        let rings = self.calls.iter().flat_map(CallMeter::wakers);
        wait::which_readable(signs.iter().copied().chain(rings), timeout)[..signs.len()]
            .contains(&true)
    }

    fn cpu_time(&self) -> Nanos {
        clock::thread_cpu_time()
    }
}

impl Session for Counting {
    type Product = Counted;

    fn manifest(&self) -> &Manifest {
        &self.manifest
    }

    fn began(&self) -> Nanos {
        self.began
    }

    fn finish(mut self, _: &Request, reason: StopReason) -> Counted {
        let duration = clock::monotonic() - self.began;
        self.meters.close();
        let mut rows = self.interval.map_or(Vec::new(), |_| self.meters.rows(Some(duration)));
        let totals = self.meters.rows(None);
        let notes = self.notes(&totals[0]);
        rows.extend(totals);

        let Self { mut manifest, claim, meters, calls, .. } = self;
        calls.into_iter().for_each(|calls| calls.finish(&mut manifest));
        claim.finish(&mut manifest);
        manifest.notes.extend(notes);
        manifest.set_stop_reason(reason.name().into());
        manifest.set_duration_ns(duration);
        manifest.counts.mut_or_insert_default().set_gaps(meters.gaps.len() as u64);
        Counted { id: manifest.session_id(), manifest, rows }
    }

    fn publish(counted: &mut Counted, sessions: &Sessions, _: &mut Endings) {
        let Counted { manifest, rows, .. } = counted;
        sessions.counts.end(std::mem::take(manifest), std::mem::take(rows));
    }

    fn announce(counted: Counted) {
        log::info!("session {} ended", counted.id);
    }
}

impl Counting {
    /// Counting has begun when this returns.
    pub fn begin(
        request: &mut Request,
        breakdown: Breakdown,
        sessions: &Arc<Sessions>,
    ) -> Result<Self> {
        let mut events = request.plan.events.clone();
        if events.is_empty() {
            events = EventCatalog::of_device().parse(DEFAULT_EVENTS)?;
            events.retain(|event| !event.needs_counter || trial::opens(event));
        }
        let id = sessions.store.take_id()?;
        let mut plan = request.plan.clone();
        plan.events.clone_from(&events);
        let claim = sessions.counters.claim(&mut plan.events, Purpose::Counting, request.borrow)?;
        let count_calls = |calls| CallMeter::start(calls, &request.plan, sessions.sources.clone());
        let calls = plan.calls.take().map(count_calls).transpose()?;
        let meters = Meters::open(plan, &events, breakdown)?;
        let began = clock::monotonic();
        let settings = Settings {
            event: Some(Event::names(&events)),
            max_duration_ns: Some(request.duration),
            ..Default::default()
        };
        let manifest = Manifest {
            settings: Some(settings).into(),
            counters: Some(claim.account()).into(),
            ..manifest::of_request(id, request)
        };
        let names = events.iter().map(|event| event.name.to_string()).collect();
        sessions.counts.begin(manifest.clone(), names);
        log::info!("session {id} started for uid {}: counting", request.requester.uid);
        let follows_threads = !request.targets.is_empty() && breakdown.per_thread;
        let upkeep = if follows_threads { THREAD_UPKEEP } else { SYSTEM_UPKEEP };
        Ok(Self {
            manifest,
            events,
            interval: breakdown.interval,
            meters,
            calls,
            claim,
            sessions: sessions.clone(),
            began,
            upkeep,
            upkeep_due: began + upkeep,
            interval_end: breakdown.interval.map_or(Nanos::MAX, |interval| began + interval),
        })
    }

    fn notes(&self, totals: &Row) -> Vec<String> {
        let Self { meters, began, .. } = self;
        let mut notes = Vec::new();
        let uncounted = |wanted_counter: bool| {
            let events = self.events.iter().zip(&totals.counts);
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
                self.upkeep / MILLISECOND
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
