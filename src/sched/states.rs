//! Turns a thread's marks into stretches of running, sleeping and waiting for a CPU.

use super::log::{SchedMark, Transition};
use crate::model::{SleepState, Span, Waker, WakerKind};
use crate::perf::tracepoints::Leaving;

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

/// `marks` are all that the thread had in the window. With none, nothing is known.
pub fn stretches<'a>(marks: impl Iterator<Item = &'a SchedMark>, window: Span) -> Vec<Stretch> {
    let mut marks = marks.peekable();
    let mut stretches = Vec::new();
    let mut last: Option<&SchedMark> = None;
    let mut was_woken_early = false;
    while let Some(mark) = marks.next() {
        let is_next_on = marks.peek().is_none_or(|next| next.transition == Transition::On);
        let phase = match (last.map(|last| last.transition), mark.transition) {
            (Some(Transition::Off(Leaving::Exited)), _) => None,
            (Some(Transition::Off(Leaving::Asleep(state))), Transition::Woken(waker)) => {
                Some(Phase::Asleep(state, waker))
            }
            (None, Transition::Woken(waker)) if is_next_on => {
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
            (_, Transition::On) => Some(Phase::Runnable),
            (Some(Transition::Off(_)), Transition::Off(_)) => None,
            (_, Transition::Off(_)) => Some(Phase::Running),
        };
        let span = Span { from: last.map_or(window.from, |last| last.time), to: mark.time };
        stretches.extend(phase.map(|phase| Stretch { span, cpu: mark.cpu, phase }));
        was_woken_early &= matches!(mark.transition, Transition::Off(_));
        last = Some(mark);
    }
    stretches.extend(last.and_then(|last| {
        let phase = match last.transition {
            Transition::On => Phase::Running,
            Transition::Woken(_) | Transition::Off(Leaving::Preempted) => Phase::Runnable,
            Transition::Off(Leaving::Asleep(state)) => {
                Phase::Asleep(state, WakerKind::NotYet.into())
            }
            Transition::Off(Leaving::Exited) => return None,
        };
        Some(Stretch { span: Span { from: last.time, to: window.to }, cpu: last.cpu, phase })
    }));
    stretches
}

#[cfg(test)]
mod tests {
    use super::Transition::{Off, On, Woken};
    use super::*;

    const SLEEP: Transition = Off(Leaving::Asleep(SleepState::Interruptible));
    const BY: Waker = Waker { kind: WakerKind::Thread, pid: 7, tid: 8 };

    /// The marks are at 10, 20 and so on, in a window that ends at 100.
    fn ends(transitions: &[Transition]) -> Vec<(Phase, u64)> {
        let mark = |(&transition, n): (_, u64)| SchedMark { time: 10 * n, cpu: 0, transition };
        let marks: Vec<_> = transitions.iter().zip(1..).map(mark).collect();
        let found = stretches(marks.iter(), Span { from: 0, to: 100 });
        found.iter().map(|it| (it.phase, it.span.to)).collect()
    }

    #[test]
    fn the_first_mark_tells_how_the_thread_stood_before_it() {
        let asleep = Phase::Asleep(SleepState::Unknown, BY);
        assert_eq!(
            ends(&[Woken(BY), On]),
            [(asleep, 10), (Phase::Runnable, 20), (Phase::Running, 100)]
        );
        assert_eq!(ends(&[On])[0], (Phase::Runnable, 10));
        assert_eq!(ends(&[Off(Leaving::Exited)]), [(Phase::Running, 10)]);
        assert_eq!(ends(&[]), []);
    }

    #[test]
    fn a_wakeup_that_overtakes_the_sleep_ends_no_sleep() {
        let unended = Phase::Asleep(SleepState::Interruptible, WakerKind::NotYet.into());
        assert_eq!(
            ends(&[Woken(BY), SLEEP, On, SLEEP]),
            [(Phase::Running, 20), (Phase::Runnable, 30), (Phase::Running, 40), (unended, 100)]
        );
    }
}
