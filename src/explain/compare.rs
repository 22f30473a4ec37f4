//! Measures a thread's stall against the rest of its time.

use super::{Explanation, Function, Moment, State};
use crate::model::proto::manifest::Trigger;
use crate::model::{IntMap, Nanos, MILLISECOND, SECOND};
use std::collections::{HashMap, HashSet};
use std::sync::Arc;

/// A callee is part of the cause if it has this much of the excess of the function that has most.
const PATH_SHARE: f64 = 0.7;
/// With no length reported, a stall is this long, and this many times the usual spell.
const MIN_SPELL: Nanos = 24 * MILLISECOND;
const SPELL_FACTOR: u64 = 3;
/// The rates that displays run at, and that the system holds apps to.
const REFRESH_RATES_HZ: [u64; 10] = [24, 30, 40, 48, 60, 90, 120, 144, 165, 240];
/// A span is taken for the stall if what is unusual in it fills more than this share.
const FITTING_SHARE: f64 = 0.5;

#[derive(Clone, Copy, Debug, Default, PartialEq, Eq)]
pub struct Span {
    pub from: Nanos,
    pub to: Nanos,
}

impl Span {
    /// Empty unless the trigger says both when the stall was and how long.
    pub fn of_trigger(trigger: &Trigger) -> Self {
        let length = if trigger.end_is_unknown() { 0 } else { trigger.lasted_ns() };
        Self::ending_at(trigger.ended_monotonic_ns(), length)
    }

    fn ending_at(to: Nanos, length: Nanos) -> Self {
        Self { from: to.saturating_sub(length), to }
    }

    pub fn covering<'a>(moments: impl Iterator<Item = &'a Moment>) -> Self {
        let spans = moments.map(|moment| Self {
            from: moment.time.saturating_sub(moment.length),
            to: moment.time,
        });
        spans
            .reduce(|all, span| Self { from: all.from.min(span.from), to: all.to.max(span.to) })
            .unwrap_or_default()
    }

    pub fn within(self, other: Self) -> Self {
        Self { from: self.from.max(other.from), to: self.to.min(other.to) }
    }

    pub fn length(self) -> Nanos {
        self.to.saturating_sub(self.from)
    }

    /// How much of the `length` up to `time` lies in it.
    pub fn overlap(self, time: Nanos, length: Nanos) -> Nanos {
        self.within(Self { from: time.saturating_sub(length), to: time }).length()
    }
}

/// Of some of a thread's samples.
#[derive(Clone, Copy, Default)]
pub struct Finding {
    /// In the stall.
    pub time: Nanos,
    pub samples: u64,
    pub normal_share: f64,
    /// How much more time that is than the normal share would give.
    pub excess: f64,
}

pub struct Comparison<'a> {
    thread: &'a [&'a Moment],
    stall: Span,
    normal_length: Nanos,
}

impl<'a> Comparison<'a> {
    pub fn new(thread: &'a [&'a Moment], stall: Span, covered: Span) -> Self {
        Self { thread, stall, normal_length: covered.length().saturating_sub(stall.length()) }
    }

    fn add(&self, finding: &mut Finding, moment: &Moment) {
        let inside = self.stall.overlap(moment.time, moment.length);
        let share = (moment.length - inside) as f64 / self.normal_length.max(1) as f64;
        finding.time = finding.time.saturating_add(inside);
        finding.samples += u64::from(inside > 0);
        finding.normal_share += share;
        finding.excess += inside as f64 - share * self.stall.length() as f64;
    }

    pub fn of(&self, wanted: impl Fn(&Moment) -> bool) -> Finding {
        let mut finding = Finding::default();
        self.thread
            .iter()
            .filter(|moment| wanted(moment))
            .for_each(|moment| self.add(&mut finding, moment));
        finding
    }

    pub fn overview(&self) -> Explanation {
        let states = [State::Running, State::Asleep, State::Runnable]
            .map(|state| self.of(|moment| moment.state == state));
        Explanation {
            stall: self.stall,
            in_stall: states.map(|state| state.time),
            normal_shares: states.map(|state| state.normal_share),
            normal_length: self.normal_length,
            samples: states.iter().map(|state| state.samples).sum(),
            ..Explanation::default()
        }
    }

    /// The call path whose time is furthest above its normal. It is found by function and not by
    /// whole stack, so that stacks which were cut at different depths still add up.
    pub fn unusual_path(&self, wanted: impl Fn(&Moment) -> bool) -> (Vec<Function>, Finding) {
        let mut by_stack = IntMap::<*const Function, (&[Function], Finding)>::default();
        for moment in self.thread.iter().filter(|moment| wanted(moment)) {
            self.add(
                &mut by_stack
                    .entry(moment.stack.as_ptr())
                    .or_insert((&moment.stack, Finding::default()))
                    .1,
                moment,
            );
        }
        let mut excesses = HashMap::<&Function, f64>::new();
        for (stack, finding) in by_stack.values() {
            let distinct: HashSet<_> = stack.iter().collect();
            distinct
                .into_iter()
                .for_each(|function| *excesses.entry(function).or_default() += finding.excess);
        }
        let most = excesses.values().copied().fold(0.0, f64::max);
        let is_unusual = |function: &Function| {
            most > 0.0 && excesses.get(function).is_some_and(|&excess| excess >= PATH_SHARE * most)
        };
        let heaviest =
            self.heaviest_stack(|moment| wanted(moment) && moment.stack.iter().any(is_unusual));
        let path =
            &heaviest[..heaviest.iter().rposition(is_unusual).map_or(0, |deepest| deepest + 1)];
        let strongest = path.iter().max_by(|a, b| excesses[a].total_cmp(&excesses[b]));
        (
            path.to_vec(),
            self.of(|moment| {
                wanted(moment) && strongest.is_some_and(|function| moment.stack.contains(function))
            }),
        )
    }

    pub fn heaviest_stack(&self, wanted: impl Fn(&Moment) -> bool) -> &'a [Function] {
        let mut times = HashMap::<&[Function], (Nanos, Nanos)>::new();
        for moment in
            self.thread.iter().filter(|it| self.stall.overlap(it.time, it.length) > 0 && wanted(it))
        {
            let (time, _) = times.entry(&moment.stack).or_insert((0, moment.time));
            *time = time.saturating_add(self.stall.overlap(moment.time, moment.length));
        }
        times.into_iter().max_by_key(|&(_, time)| time).map_or(&[], |(stack, _)| stack)
    }

    /// The process that ran most, in the stall, on the CPUs that the thread waited for.
    pub fn cpu_holder(&self, all: &[Moment]) -> Option<(Arc<str>, u32, f64)> {
        let in_stall = |moment: &&Moment| self.stall.overlap(moment.time, moment.length) > 0;
        let own: Vec<_> = self.thread.iter().copied().filter(in_stall).collect();
        // A span that comes from the scheduler's totals has no stack, and no CPU.
        let waited_for = |cpu| {
            own.iter()
                .any(|it| it.state == State::Runnable && (it.cpu == cpu || it.stack.len() <= 1))
        };
        let tid = own.first()?.tid;
        let mut holders = IntMap::<u32, (Nanos, &Arc<str>)>::default();
        for other in all
            .iter()
            .filter(in_stall)
            .filter(|it| it.state == State::Running && it.tid != tid && waited_for(it.cpu))
        {
            let (time, _) = holders.entry(other.pid).or_insert((0, &other.process_name));
            *time = time.saturating_add(other.length);
        }
        let total: f64 = holders.values().map(|&(time, _)| time as f64).sum();
        let (pid, (time, name)) =
            holders.into_iter().max_by_key(|&(pid, (time, _))| (time, pid))?;
        Some((name.clone(), pid, time as f64 / total))
    }
}

/// For a report in frames. Each rate gives them a length, and the stall is the one that takes in most
/// of what was unusual and least of what was not. It needs no samples off a CPU, unless the thread
/// was blocked.
pub fn span_of_frames(thread: &[&Moment], trigger: &Trigger, covered: Span) -> Option<Span> {
    let frames = Some(u64::from(trigger.skipped_frames())).filter(|&frames| frames > 0)?;
    let fit = |span: Span| {
        let (_, unusual) = Comparison::new(thread, span, covered).unusual_path(|_| true);
        unusual.excess - FITTING_SHARE * span.length() as f64
    };
    let spans = REFRESH_RATES_HZ
        .map(|rate| Span::ending_at(trigger.ended_monotonic_ns(), frames * SECOND / rate));
    let fits = spans.into_iter().map(|span| (span, fit(span))).filter(|&(_, fit)| fit > 0.0);
    let (best, _) = fits.max_by(|(_, a), (_, b)| a.total_cmp(b))?;
    // Where history starts inside the stall, the longest span that it covers would always win.
    let time_before = best.from.saturating_sub(covered.from);
    (time_before >= best.length() / 2).then_some(best)
}

/// For a report that does not say when its stall was, or how long: the spell that is nearest to its
/// length, or else the longest, if that stands out.
pub fn busy_spell(thread: &[&Moment], trigger: &Trigger) -> Option<Span> {
    let mut spells = busy_spells(thread)?;
    spells.sort_by_key(|spell| spell.length());
    let unusual = spells.get(spells.len() / 2)?.length().saturating_mul(SPELL_FACTOR);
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

/// A looper goes back to the same sleep after each piece of work. These are the times in between.
fn busy_spells(thread: &[&Moment]) -> Option<Vec<Span>> {
    let mut sleeps = HashMap::<&[Function], Vec<&Moment>>::new();
    thread
        .iter()
        .filter(|moment| moment.state == State::Asleep)
        .for_each(|moment| sleeps.entry(&moment.stack).or_default().push(moment));
    // By time first: a stall on a disk makes many short sleeps.
    let usual = |sleeps: &Vec<&Moment>| {
        (sleeps.len() > 2, sleeps.iter().map(|sleep| u128::from(sleep.length)).sum::<u128>())
    };
    let idle = sleeps.into_values().max_by_key(usual)?;
    let between = idle
        .windows(2)
        .map(|pair| Span { from: pair[0].time, to: pair[1].time.saturating_sub(pair[1].length) });
    Some(between.collect())
}
