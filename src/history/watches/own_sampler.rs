//! A watch that has a sampler of its own, on its own thread: one with no tracepoints, or a trigger's
//! seconds after.

use super::recent::RecentSamples;
use super::watch::{Ask, Excerpt, Watch, WatchSetting, WatchState, WatchStatus};
use crate::model::{Allowance, Error, ErrorKind, Nanos, Result, StopReason, MILLISECOND, SECOND};
use crate::platform::advice::Advice;
use crate::process::Target;
use crate::sampler::{Plan, Sampler};
use crate::sched::{STACK_PRICE, TOLL_BURST, TOLL_PER_THOUSAND};
use crate::session::lifecycle::{self, Bounds, NextStep, Work};
use crate::session::Place;
use crate::sys::clock::{self, CpuAccount};
use crate::sys::wait::{self, Mailbox};
use std::os::fd::{AsFd, BorrowedFd};
use std::sync::Arc;

/// How often the history of a process that has exited is checked for its age.
const AGEING: Nanos = 5 * SECOND;
const UPKEEP: Nanos = SECOND;
/// After this long CPU-wide, per-thread events get another try.
const COARSE_TIME: Nanos = 10 * SECOND;

pub(super) struct OwnSampler {
    setting: WatchSetting,
    sampler: Sampler,
    account: CpuAccount,
    recent: RecentSamples,
    asks: Mailbox<Ask>,
    is_asked: bool,
    upkeep_due: Nanos,
    /// What following their switches may cost the watched threads.
    toll: Allowance,
    /// While they switch too often for per-thread events.
    coarse_until: Option<Nanos>,
    last_coarse: Nanos,
}

fn start_sampler(plan: &Plan, setting: &WatchSetting, account: &CpuAccount) -> Result<Sampler> {
    let sources = &setting.sources;
    let mut sampler =
        Sampler::start(plan, sources.clone(), sources.passing_images(), account.clone())?;
    if setting.owner.hide_kernel {
        sampler.hide_kernel();
    }
    Ok(sampler)
}

impl OwnSampler {
    /// Sampling has begun when this returns. The setting's plan has its target.
    pub fn start(mut setting: WatchSetting, place: &Place, asks: Mailbox<Ask>) -> Result<Self> {
        setting.plan.memory_bytes = setting.plan.memory_bytes.min(place.room_bytes);
        let account = CpuAccount::default();
        Ok(Self {
            sampler: start_sampler(&setting.plan, &setting, &account)?,
            account,
            recent: RecentSamples::new(setting.length),
            asks,
            is_asked: true,
            upkeep_due: 0,
            toll: Allowance::new(TOLL_BURST, TOLL_PER_THOUSAND, clock::monotonic()),
            coarse_until: None,
            last_coarse: 0,
            setting,
        })
    }

    pub fn status(&self) -> WatchStatus {
        let is_per_thread = self.sampler.setup.per_thread;
        WatchStatus {
            pid: self.setting.plan.aim.first().map(|target| target.pid),
            state: if is_per_thread { WatchState::PerThread } else { WatchState::CpuWide },
            threads: self.sampler.watched_threads(),
            memory_bytes: self.sampler.ring_memory_bytes() + self.recent.memory_bytes() as u64,
            ..WatchStatus::default()
        }
    }

    /// Samples until the process exits, it costs too much, or the watch is stopped. Then stays for as
    /// long as it has history.
    pub fn run(mut self, watch: &Watch, target: Option<Arc<Target>>, place: Arc<Place>) {
        let max_cpu_percent = self.setting.max_cpu_percent;
        let bounds = Bounds {
            began: clock::monotonic(),
            duration: Nanos::MAX,
            max_cpu_percent,
            targets: target.as_deref().map(std::slice::from_ref).unwrap_or_default(),
            place: Some(&place),
        };
        let mut work = Watching { own: &mut self, watch, refusal: None };
        let reason = lifecycle::run(&mut work, &bounds, &watch.switch);
        let state = work.refusal.map(WatchState::Refused).unwrap_or_else(|| match reason {
            StopReason::OverheadLimit => WatchState::too_costly(max_cpu_percent),
            StopReason::Shed => WatchState::Refused(place.eviction()),
            _ => WatchState::Exited,
        });
        let Self { sampler, mut recent, asks, setting, .. } = self;
        let tally = sampler.finish(&mut |sample| recent.push(sample));
        recent.tallies.note(clock::monotonic(), tally);
        watch.set_idle(state);
        setting.on_exit.iter().for_each(|bell| bell.ring());
        drop((target, place, setting));
        while !watch.is_over() && !recent.is_empty() {
            wait::readable([watch.stop_sign(), asks.as_fd()], AGEING);
            recent.age(clock::monotonic());
            asks.take().into_iter().for_each(|ask| answer(ask, &recent, Vec::new()));
        }
    }

    fn restart(&mut self, is_coarse: bool, now: Nanos) -> Result<()> {
        let mut plan = self.setting.plan.clone();
        plan.watched.iter_mut().for_each(|watched| watched.must_go_cpu_wide = is_coarse);
        let new = start_sampler(&plan, &self.setting, &self.account)?;
        let old = std::mem::replace(&mut self.sampler, new);
        let tally = old.finish(&mut |sample| self.recent.push(sample));
        self.recent.tallies.note(now, tally);
        self.recent.tallies.start_afresh();
        self.coarse_until = is_coarse.then_some(now + COARSE_TIME);
        Ok(())
    }

    /// An error if its threads cannot be followed without slowing them.
    fn fit_sampler(&mut self, now: Nanos) -> Result<()> {
        self.toll.spend(now, STACK_PRICE * std::mem::take(&mut self.sampler.switches));
        if self.coarse_until.is_some() {
            self.last_coarse = now;
        }
        if self.coarse_until.is_none() && !self.toll.has_more_than(0) {
            let refusal = "its threads switch too often to be followed without slowing them, and \
                           CPU-wide events are refused; watch fewer threads";
            return self.restart(true, now).map_err(|_| ErrorKind::Busy.because(refusal));
        }
        let is_due = self.coarse_until.map_or(self.sampler.is_crowded(), |until| now >= until);
        if is_due && now >= self.upkeep_due {
            // The old one goes on, if not.
            let _ = self.restart(false, now);
        }
        Ok(())
    }

    fn notes(&self, from: Nanos) -> Vec<String> {
        let advice = Advice::here();
        let coarse = "A watched thread switched too often to be followed in full without slowing \
                      it: for some of the time its waits have no call stacks.";
        let no_kernel = format!("Time in the kernel was not sampled. {}.", advice.allow_kernel());
        let notes = [
            (self.last_coarse > from, coarse.into()),
            (!self.sampler.setup.with_kernel, no_kernel),
        ];
        notes.into_iter().filter_map(|(is_so, note)| is_so.then_some(note)).collect()
    }
}

struct Watching<'a> {
    own: &'a mut OwnSampler,
    watch: &'a Watch,
    refusal: Option<Error>,
}

impl Work for Watching<'_> {
    fn step(&mut self, _: Nanos) -> NextStep {
        let own = &mut *self.own;
        let OwnSampler { sampler, recent, .. } = own;
        let asks = if own.is_asked { own.asks.take() } else { Vec::new() };
        match asks.is_empty() {
            true => sampler.drain(&mut |sample| recent.push(sample)),
            false => sampler.drain_fully(&mut |sample| recent.push(sample)),
        }
        let now = clock::monotonic();
        recent.age(now);
        if now >= own.upkeep_due || !asks.is_empty() {
            recent.tallies.note(now, sampler.tally_now());
        }
        for ask in asks {
            let notes = own.notes(ask.from);
            answer(ask, &own.recent, notes);
        }
        self.refusal = own.fit_sampler(now).err();
        if self.refusal.is_some() {
            return NextStep::Break(StopReason::OverheadLimit);
        }
        if now >= own.upkeep_due {
            own.upkeep_due = now + UPKEEP;
            own.account.charge();
            own.sampler
                .set_paused(own.sampler.setup.off_cpu_is_polled && own.setting.screen.is_off());
            self.watch.set_status(own.status());
        }
        NextStep::Continue(Nanos::MAX)
    }

    fn wait(&mut self, signs: &[BorrowedFd], timeout: Nanos) -> bool {
        let own = &mut *self.own;
        own.is_asked = own.sampler.wait(signs.iter().copied().chain([own.asks.as_fd()]), timeout);
        own.is_asked && wait::readable(signs.iter().copied(), 0)
    }

    fn cpu_time(&self) -> Nanos {
        self.own.account.total()
    }
}

fn answer(Ask { from, answer }: Ask, recent: &RecentSamples, mut notes: Vec<String>) {
    if recent.crowded_out_until > from {
        notes.push(format!(
            "A process did so much that its history reaches back only {} ms.",
            clock::monotonic().saturating_sub(recent.crowded_out_until) / MILLISECOND
        ));
    }
    let excerpt = Excerpt { samples: recent.since(from), tally: recent.tallies.since(from), notes };
    // The asker may have stopped waiting.
    let _ = answer.send(excerpt);
}
