//! Turns a thread's marks into stretches of running, sleeping and waiting for a CPU.
//!
//! A kernel may skip a tracepoint and count no loss. So a stretch with a mark at only one end needs
//! other evidence, and without it that time is left out.

use super::log::{Occasion, SchedMark, ThreadLog, Transition};
use crate::model::{Kept, Nanos, SleepState, Span, Waker, WakerKind, MILLISECOND, SECOND};
use crate::perf::tracepoints::Leaving;

/// The most running time that one call stack stands for. The slowest kernels tick every 10 ms.
pub const MAX_TICK: Nanos = 12 * MILLISECOND;

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Phase {
    Running,
    Runnable,
    Asleep(SleepState, Waker),
}

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub struct Stretch {
    pub span: Span,
    pub cpu: u32,
    pub phase: Phase,
}

/// No loss was counted in the window. `whole_since` says, for a time, from when on a skipped record
/// would have been noticed, and none was.
pub fn stretches(
    log: &ThreadLog,
    window: Span,
    whole_since: impl Fn(Nanos) -> Nanos,
) -> Vec<Stretch> {
    let mut marks = log.marks_in(window).peekable();
    let mut stretches = Vec::new();
    let mut last: Option<&SchedMark> = None;
    let mut was_woken_early = false;
    while let Some(mark) = marks.next() {
        let is_next_on = marks.peek().is_none_or(|next| next.transition == Transition::On);
        let mut span = Span { from: last.map_or(window.from, |last| last.time), to: mark.time };
        let phase = match (last.map(|last| last.transition), mark.transition) {
            (Some(Transition::Off(Leaving::Exited)), _) | (_, Transition::Born) => None,
            (Some(Transition::Off(Leaving::Asleep(state))), Transition::Woken(waker)) => {
                Some(Phase::Asleep(state, waker))
            }
            (None, Transition::Woken(waker))
                if sightings(log, span).is_none() && (is_next_on || span.length() > MAX_TICK) =>
            {
                Some(Phase::Asleep(SleepState::Unknown, waker))
            }
            // It was on its way to sleep, and may yet leave its CPU.
            (_, Transition::Woken(_)) => {
                was_woken_early = true;
                continue;
            }
            (Some(Transition::Off(Leaving::Asleep(state))), Transition::On) if !was_woken_early => {
                Some(Phase::Asleep(state, WakerKind::Unknown.into()))
            }
            (Some(Transition::On), Transition::On) => None,
            // It may have slept until a wakeup that was skipped.
            (None, Transition::On) => {
                let last_seen = sightings(log, span).map_or(span.from, |seen| seen.to);
                span.from = last_seen.max(whole_since(mark.time));
                Some(Phase::Runnable)
            }
            (_, Transition::On) => Some(Phase::Runnable),
            (Some(Transition::Off(_)), Transition::Off(_)) => None,
            (Some(Transition::On), Transition::Off(_)) => Some(Phase::Running),
            (_, Transition::Off(_)) => {
                let first_seen = sightings(log, span).map_or(span.to, |seen| seen.from);
                span.from = span.from.max(first_seen.saturating_sub(MAX_TICK));
                Some(Phase::Running)
            }
        };
        stretches.extend(phase.map(|phase| Stretch { span, cpu: mark.cpu, phase }));
        was_woken_early &= matches!(mark.transition, Transition::Off(_));
        last = Some(mark);
    }
    stretches.extend(last_stretch(log, last, window));
    if !log.marks_in(window).any(|mark| mark.transition == Transition::Born) {
        add_first_sleep(log, window.from, &mut stretches);
    }
    stretches
}

/// From the first to the last call stack that shows the thread on a CPU.
fn sightings(log: &ThreadLog, span: Span) -> Option<Span> {
    let shots = log.shots_in(span).filter(|shot| !Occasion::Leaving.is_of(shot));
    shots.map(|shot| Span::ending_at(shot.tick.time, 0)).reduce(Span::joined)
}

fn last_stretch(log: &ThreadLog, last: Option<&SchedMark>, window: Span) -> Option<Stretch> {
    let span = Span { from: last.map_or(window.from, |last| last.time), ..window };
    let cpu = last.map(|last| last.cpu).or_else(|| Some(log.shots_in(span).next()?.tick.cpu))?;
    let stretch = |span, phase| Some(Stretch { span, cpu, phase });
    match (last.map(|last| last.transition), sightings(log, span)) {
        (Some(Transition::Off(Leaving::Exited)), _) | (None, None) => None,
        (Some(Transition::Off(Leaving::Asleep(state))), _) => {
            stretch(span, Phase::Asleep(state, WakerKind::NotYet.into()))
        }
        (Some(Transition::On), seen) => {
            let to = seen.map_or(span.from, |seen| seen.to) + MAX_TICK;
            stretch(span.within(Span { to, ..span }), Phase::Running)
        }
        (_, Some(seen)) => {
            let ran = Span { from: seen.from.saturating_sub(MAX_TICK), to: seen.to + MAX_TICK };
            stretch(span.within(ran), Phase::Running)
        }
        (_, None) => stretch(span, Phase::Runnable),
    }
}

/// A thread that is first seen on its return from a slow call has been in that call all along.
fn add_first_sleep(log: &ThreadLog, from: Nanos, stretches: &mut Vec<Stretch>) {
    let Some(&first) = stretches.first().filter(|first| first.span.from > from) else { return };
    let span = Span { from, to: first.span.from };
    let phase = Phase::Asleep(SleepState::Unknown, WakerKind::Unknown.into());
    stretches.insert(0, Stretch { span, phase, ..first });
    if sightings(log, span).is_some() || shot_on_return(log, stretches).is_none() {
        stretches.remove(0);
    }
}

/// For the sleep that `stretches` start with: the call stack with which its system call returned.
/// Only calls that wait for a timer or a disk are sampled so.
pub fn shot_on_return<'a>(log: &'a ThreadLog, stretches: &[Stretch]) -> Option<&'a Kept> {
    let (sleep, later) = stretches.split_first()?;
    let Phase::Asleep(state, waker) = sleep.phase else { return None };
    let is_disk = state == SleepState::Uninterruptible;
    let may_be_timer =
        matches!(waker.kind, WakerKind::Interrupt | WakerKind::KernelThread | WakerKind::Unknown);
    // One call may wait for the disk many times. After any other sleep, the next is a new call's.
    let is_another_call = |it: &&Stretch| match it.phase {
        Phase::Asleep(next, _) => !is_disk || next != SleepState::Uninterruptible,
        _ => false,
    };
    let next_call = later.iter().take(256).find(is_another_call);
    let to = next_call.map_or(sleep.span.to + SECOND, |next| next.span.from);
    let mut shots = log.shots_in(Span { from: sleep.span.to, to });
    // A thread that has been seen back in its own code has returned from some other call.
    let first = shots.find(|shot| Occasion::Returning.is_of(shot) || shot.stack.kernel.is_empty());
    first.filter(|shot| Occasion::Returning.is_of(shot) && (is_disk || may_be_timer))
}

#[cfg(test)]
mod tests {
    use super::super::log::Logs;
    use super::Phase::{Asleep, Runnable, Running};
    use super::Transition::{Born, Off, On, Woken};
    use super::*;
    use crate::model::{AddressSpace, Sample, Stack, Tick};
    use std::ops::Range;

    const SLEEP: Transition = Off(Leaving::Asleep(SleepState::Interruptible));
    const EXIT: Transition = Off(Leaving::Exited);
    const BY: Waker = Waker { kind: WakerKind::Thread, pid: 7, tid: 8 };
    const TIMER: Waker = Waker { kind: WakerKind::Interrupt, pid: 0, tid: 0 };

    /// One thread's records. Times are milliseconds, in a window that ends at 400.
    #[derive(Default)]
    struct Heard {
        logs: Logs,
        last_skip: u64,
    }

    impl Heard {
        fn marks(marks: &[(u64, Transition)]) -> Self {
            let mut heard = Self::default();
            for &(millis, transition) in marks {
                heard.logs.mark(1, SchedMark { time: millis * MILLISECOND, cpu: 0, transition });
            }
            heard
        }

        fn shot(mut self, millis: u64, occasion: Occasion) -> Self {
            let time = millis * MILLISECOND;
            self.logs.shoot(&Sample {
                tick: Tick { time, tid: 1, event: occasion as u8, ..Tick::default() },
                process_name: b"",
                thread_name: b"",
                space: &AddressSpace::default(),
                stack: &Stack::default(),
            });
            self
        }

        fn ticks(self, millis: Range<u64>) -> Self {
            millis.step_by(4).fold(self, |heard, time| heard.shot(time, Occasion::Timer))
        }

        fn skip_until(self, last_skip: u64) -> Self {
            Self { last_skip, ..self }
        }

        fn phases(self) -> Vec<(Phase, Range<u64>)> {
            let window = Span { from: 0, to: 400 * MILLISECOND };
            let whole_since = |time: Nanos| time.min(self.last_skip * MILLISECOND);
            let found = stretches(&self.logs.threads[&1], window, whole_since);
            let millis = |span: Span| span.from / MILLISECOND..span.to / MILLISECOND;
            found.iter().map(|it| (it.phase, millis(it.span))).collect()
        }
    }

    #[test]
    fn the_first_mark_tells_how_the_thread_stood_before_it() {
        assert_eq!(
            Heard::marks(&[(10, Woken(BY)), (20, On)]).ticks(21..400).phases(),
            [(Asleep(SleepState::Unknown, BY), 0..10), (Runnable, 10..20), (Running, 20..400)]
        );
        assert_eq!(Heard::marks(&[(300, On)]).phases()[0], (Runnable, 0..300));
        assert_eq!(Heard::marks(&[(300, EXIT)]).ticks(2..300).phases(), [(Running, 0..300)]);
        assert_eq!(Heard::default().ticks(2..400).phases(), [(Running, 0..400)]);
    }

    #[test]
    fn a_wakeup_that_overtakes_the_sleep_ends_no_sleep() {
        let unended = Asleep(SleepState::Interruptible, WakerKind::NotYet.into());
        let heard = Heard::marks(&[(90, Woken(BY)), (91, SLEEP), (93, On), (95, SLEEP)]);
        assert_eq!(
            heard.ticks(2..90).phases(),
            [(Running, 0..91), (Runnable, 91..93), (Running, 93..95), (unended, 95..400)]
        );
        assert_eq!(Heard::marks(&[(90, Woken(BY))]).ticks(2..400).phases(), [(Running, 0..400)]);
    }

    #[test]
    fn a_timed_sleep_is_one_whichever_records_of_its_end_are_skipped() {
        let ends: [&[_]; 4] =
            [&[(370, Woken(TIMER)), (371, On)], &[(370, Woken(TIMER))], &[(371, On)], &[]];
        for end in ends {
            let heard = Heard::marks(&[end, &[(373, EXIT)]].concat()).skip_until(370);
            let phases = heard.shot(372, Occasion::Returning).phases();
            let is_sleep = matches!(phases[0], (Asleep(..), Range { start: 0, end: 360.. }));
            assert!(is_sleep, "{end:?}: {phases:?}");
        }
    }

    #[test]
    fn only_a_wait_for_the_disk_takes_its_call_stack_from_beyond_later_waits() {
        const DISK: Transition = Off(Leaving::Asleep(SleepState::Uninterruptible));
        let rest = [(300, Woken(TIMER)), (301, On), (302, DISK), (305, Woken(TIMER)), (306, On)];
        for (start, is_same_call) in [(None, false), (Some(SLEEP), false), (Some(DISK), true)] {
            let marks: Vec<_> = start.map(|it| (0, it)).into_iter().chain(rest).collect();
            let heard = Heard::marks(&marks).shot(307, Occasion::Returning);
            let log = &heard.logs.threads[&1];
            let mut found = stretches(log, Span { from: 0, to: 400 * MILLISECOND }, |_| 0);
            found.retain(|it| it.span.length() > 0);
            assert!(matches!(found[0].phase, Asleep(..)), "{found:?}");
            assert_eq!(shot_on_return(log, &found).is_some(), is_same_call, "{start:?}");
        }
    }

    #[test]
    fn a_thread_is_not_said_to_run_where_no_tick_shows_it() {
        assert_eq!(Heard::marks(&[(300, EXIT)]).phases(), [(Running, 288..300)]);
        assert_eq!(Heard::marks(&[(10, On)]).ticks(12..41).phases()[1], (Running, 10..52));
        assert_eq!(Heard::default().ticks(100..201).phases(), [(Running, 88..212)]);
        let late = Heard::marks(&[(50, Woken(BY)), (300, EXIT)]).ticks(200..300);
        assert_eq!(late.phases()[1..], [(Running, 188..300)]);
    }

    #[test]
    fn a_thread_waits_for_a_cpu_only_since_its_birth_or_the_last_skip() {
        let end = [(300, On), (301, EXIT)];
        let newborn = Heard::marks(&[&[(299, Born)], &end[..]].concat());
        assert_eq!(newborn.phases(), [(Runnable, 299..300), (Running, 300..301)]);
        let after_skip = Heard::marks(&end).skip_until(250);
        assert_eq!(after_skip.phases(), [(Runnable, 250..300), (Running, 300..301)]);
    }
}
