//! How the wall clock has stood to the monotonic one. A suspend or a step moves it, and logcat's
//! times with it.

use crate::model::{lock, Nanos, MILLISECOND};
use crate::sys::clock;
use std::collections::VecDeque;
use std::sync::{Mutex, MutexGuard};

const MAX_READINGS: usize = 64;
/// A smaller move cannot be told from the time that a reading takes.
const LEAST_MOVE: Nanos = MILLISECOND;

/// One instant on three clocks.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub struct ClockReading {
    pub monotonic: Nanos,
    pub boottime: Nanos,
    pub realtime: Nanos,
}

impl ClockReading {
    pub fn now() -> Self {
        let read = || {
            let monotonic = clock::monotonic();
            let boottime = clock::boottime();
            let reading = Self { monotonic, boottime, realtime: clock::realtime() };
            (reading, clock::monotonic() - monotonic < LEAST_MOVE / 2)
        };
        // The thread may lose its CPU between two clocks.
        std::iter::repeat_with(read).take(8).find(|&(_, is_tight)| is_tight).unwrap_or_else(read).0
    }

    /// What the clocks would show at another time, if none had moved.
    pub fn at(self, monotonic: Nanos) -> Self {
        let shifted = |time: Nanos| time.saturating_add(monotonic).saturating_sub(self.monotonic);
        Self { monotonic, boottime: shifted(self.boottime), realtime: shifted(self.realtime) }
    }
}

/// The first reading, and the first after each move.
pub struct ClockLog(VecDeque<ClockReading>);

impl ClockLog {
    /// The process's own, brought up to date. Whoever hears of a move should ask at once.
    pub fn current() -> MutexGuard<'static, Self> {
        static LOG: Mutex<ClockLog> = Mutex::new(ClockLog(VecDeque::new()));
        let mut log = lock(&LOG);
        log.note(ClockReading::now());
        log
    }

    fn note(&mut self, now: ClockReading) {
        let has_moved = |last: &ClockReading| {
            last.at(now.monotonic).realtime.abs_diff(now.realtime) >= LEAST_MOVE
        };
        if self.0.back().is_none_or(has_moved) {
            self.0.drain(..self.0.len().saturating_sub(MAX_READINGS - 1));
            self.0.push_back(now);
        }
    }

    /// What the clocks showed then.
    pub fn at(&self, monotonic: Nanos) -> ClockReading {
        let last = self.0.iter().rfind(|it| it.monotonic <= monotonic).or(self.0.front());
        last.copied().unwrap_or_else(ClockReading::now).at(monotonic)
    }

    pub fn moves_after(&self, monotonic: Nanos) -> impl Iterator<Item = ClockReading> + '_ {
        self.0.iter().skip(1).copied().filter(move |it| it.monotonic > monotonic)
    }
}

#[cfg(test)]
mod tests {
    use super::*;
    use crate::model::SECOND;

    #[test]
    fn each_time_is_read_by_the_wall_clock_of_its_own_day() {
        let reading = |[monotonic, boottime, realtime]: [u64; 3]| ClockReading {
            monotonic: monotonic * SECOND,
            boottime: boottime * SECOND,
            realtime: realtime * SECOND,
        };
        let mut log = ClockLog(VecDeque::new());
        let slept = [30, 130, 1130];
        let stepped_back = [40, 140, 540];
        for times in [[10, 10, 1010], [20, 20, 1020], slept, stepped_back, [50, 150, 550]] {
            log.note(reading(times));
        }
        let then = [[5, 5, 1005], [25, 25, 1025], [35, 135, 1135], [60, 160, 560]].map(reading);
        assert_eq!(then.map(|it| log.at(it.monotonic)), then);
        assert_eq!(log.moves_after(0).collect::<Vec<_>>(), [slept, stepped_back].map(reading));
        assert_eq!(log.moves_after(30 * SECOND).count(), 1);
    }
}
