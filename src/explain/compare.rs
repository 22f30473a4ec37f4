//! Measures some of a thread's time against what it does the rest of the time.

use super::evidence::Step;
use super::{Function, State};
use crate::model::{IntMap, Nanos, Span};
use std::collections::{HashMap, HashSet};

/// A callee is part of the cause if it has this much of the excess of the function that has most.
const PATH_SHARE: f64 = 0.7;

/// Spans in time order, none overlapping another.
#[derive(Clone, Default)]
pub struct Times(pub Vec<Span>);

impl Times {
    pub fn length(&self) -> Nanos {
        self.0.iter().fold(0, |sum, span| sum.saturating_add(span.length()))
    }

    /// The parts of a span that lie in them.
    pub fn cut(&self, span: Span) -> impl Iterator<Item = Span> + '_ {
        let first = self.0.partition_point(|it| it.to <= span.from);
        self.0[first..]
            .iter()
            .take_while(move |it| it.from < span.to)
            .map(move |it| it.within(span))
    }

    pub fn overlap(&self, span: Span) -> Nanos {
        self.cut(span).fold(0, |sum, part| sum.saturating_add(part.length()))
    }
}

/// Of some of a thread's samples.
#[derive(Clone, Copy, Default)]
pub struct Measure {
    /// In the stall.
    pub time: Nanos,
    pub samples: u64,
    pub normal_share: f64,
    /// How much more time that is than the normal share would give.
    pub excess: f64,
}

pub struct Comparison<'a> {
    pub thread: &'a [Step],
    pub stall: Times,
    pub stall_length: Nanos,
    normal: Times,
    pub normal_length: Nanos,
}

impl<'a> Comparison<'a> {
    /// With no normal time, all that the thread did in the stall is unusual.
    pub fn new(thread: &'a [Step], stall: Times, normal: Times) -> Self {
        Self { thread, stall_length: stall.length(), normal_length: normal.length(), stall, normal }
    }

    pub fn add(&self, finding: &mut Measure, step: &Step) {
        let inside = self.stall.overlap(step.span());
        let share = self.normal.overlap(step.span()) as f64 / self.normal_length.max(1) as f64;
        finding.time = finding.time.saturating_add(inside);
        finding.samples += u64::from(inside > 0);
        finding.normal_share += share;
        finding.excess += inside as f64 - share * self.stall_length as f64;
    }

    pub fn of(&self, wanted: impl Fn(&Step) -> bool) -> Measure {
        let mut finding = Measure::default();
        self.thread
            .iter()
            .filter(|step| wanted(step))
            .for_each(|step| self.add(&mut finding, step));
        finding
    }

    pub fn of_state(&self, state: State) -> Measure {
        self.of(|step| step.state == state)
    }

    pub fn in_stall(&self) -> impl Iterator<Item = &'a Step> + Clone + '_ {
        self.thread.iter().filter(|step| self.stall.overlap(step.span()) > 0)
    }

    /// The call path whose time is furthest above its normal. It is found by function and not by
    /// whole stack, so that stacks which were cut at different depths still add up.
    pub fn unusual_path(&self, wanted: impl Fn(&Step) -> bool) -> (&'a [Function], Measure) {
        let mut by_stack = IntMap::<*const Function, (&[Function], Measure)>::default();
        for step in self.thread.iter().filter(|step| wanted(step)) {
            let new = (&*step.stack, Measure::default());
            let (_, finding) = by_stack.entry(step.stack.as_ptr()).or_insert(new);
            self.add(finding, step);
        }
        let mut excesses = HashMap::<&Function, f64>::new();
        for (stack, finding) in by_stack.values() {
            for function in stack.iter().filter(|it| !it.is_marker()).collect::<HashSet<_>>() {
                *excesses.entry(function).or_default() += finding.excess;
            }
        }
        let most = excesses.values().copied().fold(0.0, f64::max);
        let excess_of = |function: &Function| excesses.get(function).copied().unwrap_or(0.0);
        let is_heavy = |function: &Function| most > 0.0 && excess_of(function) >= PATH_SHARE * most;
        // The daemon calls all of a file's unnamed frames after the file, so they may be any function.
        let has_names = excesses.keys().any(|function| function.is_named() && is_heavy(function));
        let is_unusual =
            |function: &Function| is_heavy(function) && (function.is_named() || !has_names);
        let depth = |stack: &[Function]| stack.iter().filter(|it| is_unusual(it)).count();
        let deepest = by_stack.values().map(|(stack, _)| depth(stack)).max().unwrap_or(0);
        let heaviest = self.heaviest_stack(|step| wanted(step) && depth(&step.stack) == deepest);
        let path = &heaviest[..heaviest.iter().rposition(is_unusual).map_or(0, |last| last + 1)];
        let strongest = path.iter().max_by(|a, b| excess_of(a).total_cmp(&excess_of(b)));
        let is_on_path =
            |step: &Step| strongest.is_some_and(|function| step.stack.contains(function));
        (path, self.of(|step| wanted(step) && is_on_path(step)))
    }

    pub fn heaviest_stack(&self, wanted: impl Fn(&Step) -> bool) -> &'a [Function] {
        // Of two that are as heavy, the later is taken, whatever the order of the table.
        let mut times = HashMap::<&[Function], (Nanos, Nanos)>::new();
        for step in self.in_stall().filter(|step| wanted(step)) {
            let (time, _) = times.entry(&step.stack).or_insert((0, step.time));
            *time = time.saturating_add(self.stall.overlap(step.span()));
        }
        times.into_iter().max_by_key(|&(_, time)| time).map_or(&[], |(stack, _)| stack)
    }
}
