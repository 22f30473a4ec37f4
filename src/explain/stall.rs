//! Finds when a stall was, from its report and from the thread's usual sleep.

use super::compare::{Comparison, Times};
use super::evidence::Step;
use super::frames::{is_in_looper, waits_for_work};
use super::{Explanation, Function, State, Wait};
use crate::model::proto::manifest::Trigger;
use crate::model::{self, Nanos, SleepState, Span, TriggerSource, MILLISECOND, SECOND};
use std::collections::HashMap;

/// With no length reported, a stall is this long, and this many times the usual spell.
const MIN_SPELL: Nanos = 24 * MILLISECOND;
const SPELL_FACTOR: u64 = 3;
/// The rates that displays run at, and that the system holds apps to.
const REFRESH_RATES_HZ: [u64; 10] = [24, 30, 40, 48, 60, 90, 120, 144, 165, 240];
/// A span is taken for the stall if what is unusual in it fills more than this share.
const FITTING_SHARE: f64 = 0.5;
const MIN_HANG: Nanos = 2 * SECOND;
const MIN_USUAL_SLEEPS: usize = 3;
/// One long wait must not outweigh a loop's many short sleeps.
const MAX_WEIGHT_OF_SLEEP: Nanos = 16 * MILLISECOND;

/// What says that the stall was when it was, and as long.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq)]
pub enum Basis {
    /// Its reporter, or the thread's own sleeps where nothing was reported.
    #[default]
    Measured,
    /// A default timeout, or an assumed refresh rate.
    Assumed,
    /// The thread's history, which fits what little was reported.
    Fitted,
}

/// The trigger that a capture is named for: the first of the gravest. An interaction's frames are
/// reported all at once, so of those it is the longest, and a measured one before any other. Of the
/// stalls that watches saw it is the longest too.
pub fn main_trigger(triggers: &[Trigger]) -> Option<&Trigger> {
    triggers.iter().rev().max_by_key(|trigger| {
        let is_placed = !trigger.end_is_unknown();
        let frame = (!is_placed).then(|| (!trigger.lasted_is_estimate(), trigger.lasted_ns()));
        let seen = is_from_watch(trigger).then(|| trigger.lasted_ns());
        (trigger.priority(), is_placed, frame, seen)
    })
}

fn is_from_watch(trigger: &Trigger) -> bool {
    TriggerSource::named(trigger.source()) == Some(TriggerSource::Watch)
}

/// Whether the stall may have begun long before its report says, and may not be over.
pub fn is_hang(trigger: &Trigger) -> bool {
    model::Trigger::is_grave(trigger.kind())
        || (trigger.lasted_ns() >= MIN_HANG && !model::Trigger::is_about_load(trigger.kind()))
}

/// Empty unless the trigger says both when the stall was and how long.
pub fn reported_span(trigger: &Trigger) -> Span {
    let length = if trigger.end_is_unknown() { 0 } else { trigger.lasted_ns() };
    Span::ending_at(trigger.ended_monotonic_ns(), length)
}

/// Gives a trigger that counted frames the length that the thread's history shows.
pub fn correct_length(triggers: &mut [Trigger], explained: &Trigger, explanation: &Explanation) {
    let is_fitted = explained.skipped_frames() > 0 && explanation.basis == Basis::Fitted;
    if let Some(trigger) = triggers.iter_mut().find(|it| is_fitted && *it == explained) {
        trigger.set_lasted_ns(explanation.stall.length());
    }
}

#[derive(Default)]
struct SleepSite {
    sleeps: usize,
    weight: Nanos,
    longest: Nanos,
}

/// The sleeps in which a thread had nothing to do. A looper goes back to one after each piece of work.
pub fn idle_times(thread: &[Step], reported: Span) -> Times {
    let may_be_idle = |step: &&Step| {
        step.state == State::Asleep
            && step.has_stack()
            && step.sleep.state != SleepState::Uninterruptible
            && ![Wait::Stopped, Wait::Frozen, Wait::PageFault].contains(&step.wait)
    };
    let sleeps = thread.iter().filter(may_be_idle);
    let mut sites = HashMap::<&[Function], SleepSite>::new();
    for step in sleeps.clone().filter(|step| reported.overlap(step.span()) == 0) {
        let site = sites.entry(step.user_stack()).or_default();
        site.sleeps += 1;
        site.weight += step.length.min(MAX_WEIGHT_OF_SLEEP);
        site.longest = site.longest.max(step.length);
    }
    let has_event_loop = sites.keys().any(|stack| waits_for_work(stack));
    let most = sites.values().map(|site| site.weight).max().unwrap_or(0);
    let is_idle = |step: &&Step| match sites.get(step.user_stack()) {
        _ if is_in_looper(&step.stack) => true,
        // A database waits for a lock with the same call as for a client, from another place.
        site if waits_for_work(&step.stack) => site.is_some() || !has_event_loop,
        Some(site) if !has_event_loop => {
            let is_usual = site.sleeps >= MIN_USUAL_SLEEPS && site.weight >= most / 2;
            is_usual && step.length <= site.longest.saturating_mul(4).max(MIN_SPELL)
        }
        _ => false,
    };
    Times(sleeps.filter(is_idle).map(Step::span).collect())
}

/// A thread's history, as far as it tells when stalls were.
pub struct ThreadPast<'a> {
    pub thread: &'a [Step],
    pub covered: Span,
    pub idle: &'a Times,
}

impl ThreadPast<'_> {
    pub fn find_stall(&self, trigger: &Trigger) -> Option<(Span, Basis)> {
        let reported = reported_span(trigger);
        if trigger.end_is_unknown() {
            self.busy_spell(trigger).map(|spell| (spell, Basis::Fitted))
        } else if let Some(hang) = self.hang(trigger) {
            Some((hang, Basis::Measured))
        } else if trigger.lasted_ns() == 0 {
            self.busy_spell(trigger).map(|spell| (spell, Basis::Measured))
        } else if let Some(span) = self.span_of_frames(trigger) {
            Some((span, Basis::Fitted))
        } else if trigger.lasted_is_estimate() {
            Some((reported, Basis::Assumed))
        } else {
            Some((reported, Basis::Measured))
        }
    }

    /// The times between its idle sleeps, and before the first and after the last.
    fn spells(&self) -> Vec<Span> {
        // A sleep with no call stack may have been an idle one.
        let unknown = self.thread.iter().filter(|it| it.state == State::Asleep && !it.has_stack());
        self.covered.without(self.idle.0.iter().copied().chain(unknown.map(Step::span)))
    }

    /// The time away from its usual sleep that most of the stall lies in.
    pub fn spell_around(&self, stall: Span) -> Option<Span> {
        let seen = stall.overlap(self.covered);
        let spell = self.spells().into_iter().find(|spell| spell.overlap(stall) > seen / 2);
        spell.filter(|_| !self.idle.0.is_empty())
    }

    /// An ANR's report comes long after the thread last went idle.
    fn hang(&self, trigger: &Trigger) -> Option<Span> {
        let is_late = is_hang(trigger) && !is_from_watch(trigger) && trigger.skipped_frames() == 0;
        let last_part =
            Span::ending_at(trigger.ended_monotonic_ns(), trigger.lasted_ns().max(SECOND));
        let spell = self.spell_around(last_part).filter(|_| is_late)?;
        let began_earlier = spell.from > self.covered.from && spell.from + SECOND < last_part.from;
        began_earlier.then_some(Span { to: spell.to.min(last_part.to), ..spell })
    }

    /// For a report in frames. Each rate gives them a length, and the stall is the one that takes in
    /// most of what was unusual and least of what was not. It needs no samples off a CPU, unless the
    /// thread was blocked.
    fn span_of_frames(&self, trigger: &Trigger) -> Option<Span> {
        let frames = Some(u64::from(trigger.skipped_frames())).filter(|&frames| frames > 0)?;
        let fit = |span: Span| {
            let normal = Times(self.covered.without([span]));
            let (_, unusual) =
                Comparison::new(self.thread, Times(vec![span]), normal).unusual_path(|_| true);
            unusual.excess - FITTING_SHARE * span.length() as f64
        };
        let spans = REFRESH_RATES_HZ
            .map(|rate| Span::ending_at(trigger.ended_monotonic_ns(), frames * SECOND / rate));
        let fits = spans.into_iter().map(|span| (span, fit(span))).filter(|&(_, fit)| fit > 0.0);
        let (best, _) = fits.max_by(|(_, a), (_, b)| a.total_cmp(b))?;
        // Where history starts inside the stall, the longest span that it covers would always win.
        let time_before = best.from.saturating_sub(self.covered.from);
        (time_before >= best.length() / 2).then_some(best)
    }

    /// For a report that does not say when its stall was, or how long: the spell that is nearest to
    /// its length, or else the longest, if that stands out.
    fn busy_spell(&self, trigger: &Trigger) -> Option<Span> {
        let mut spells = self.spells();
        // How long one that history begins in had been going is not known, nor that it is a stall.
        spells.retain(|spell| spell.from > self.covered.from);
        spells.sort_by_key(|spell| spell.length());
        let usual =
            spells.get(spells.len().saturating_sub(1) / 2).filter(|_| !self.idle.0.is_empty())?;
        let unusual = usual.length().saturating_mul(SPELL_FACTOR).min(MIN_HANG);
        spells.retain(|spell| spell.length() >= unusual);
        if trigger.end_is_unknown() {
            spells.retain(|spell| spell.from < trigger.ended_monotonic_ns());
        }
        match trigger.lasted_ns() {
            0 => spells.pop().filter(|longest| longest.length() >= MIN_SPELL),
            lasted => {
                let error = |spell: &Span| spell.length().abs_diff(lasted);
                spells.into_iter().min_by_key(error).filter(|nearest| error(nearest) <= lasted / 2)
            }
        }
    }
}
