//! Counts a list of events on one thread, one CPU, or one thread while it is on one CPU.

use super::events::Event;
use crate::model::Nanos;
use crate::sys::clock;
use crate::sys::perf::{flag, Attr, PerfEvent};
use std::io;

#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord)]
pub struct MeterSite {
    pub tid: Option<u32>,
    pub cpu: Option<u32>,
}

#[derive(Clone, Copy, Debug, Default, PartialEq, Eq)]
pub struct Count {
    /// What was counted while the event had a counter.
    pub raw: u64,
    /// How long it wanted one, and how long it had one.
    pub enabled: Nanos,
    pub running: Nanos,
}

impl Count {
    pub fn plus(self, other: Self) -> Self {
        self.each_with(other, u64::saturating_add)
    }

    pub fn since(self, earlier: Self) -> Self {
        self.each_with(earlier, u64::saturating_sub)
    }

    fn each_with(self, other: Self, combine: fn(u64, u64) -> u64) -> Self {
        let running = combine(self.running, other.running);
        Self {
            raw: combine(self.raw, other.raw),
            enabled: combine(self.enabled, other.enabled),
            running,
        }
    }

    /// The sum that they would have reached with a counter all the time. None if none ever ran.
    /// Each is scaled apart, since a busy CPU and an idle one may have had different shares.
    pub fn estimate(parts: &[Self]) -> Option<u64> {
        let scale = |number: u128, to: Nanos, from: Nanos| {
            number.saturating_mul(to.max(from).into()) / u128::from(from)
        };
        let mut sum = 0u128;
        let mut covered = 0u64;
        let mut wanted = 0u64;
        for part in parts {
            wanted = wanted.saturating_add(part.enabled);
            if part.running > 0 {
                sum = sum.saturating_add(scale(part.raw.into(), part.enabled, part.running));
                covered = covered.saturating_add(part.enabled);
            }
        }
        let ran = parts.iter().any(|part| part.running > 0);
        ran.then(|| scale(sum, wanted, covered.max(1)).try_into().unwrap_or(u64::MAX))
    }
}

pub struct Meter {
    pub site: MeterSite,
    /// None for an event that this CPU lacks. Empty once closed.
    events: Vec<Option<PerfEvent>>,
    /// Needs no counter, so it runs for exactly the time that the site was on its CPU.
    stopwatch: Option<PerfEvent>,
    started: Nanos,
    /// What it had counted when it was closed.
    kept: Vec<Count>,
}

impl Meter {
    /// Counting begins at once, or with `flag::ENABLE_ON_EXEC` at the thread's next exec.
    /// A failure comes with the place of its event.
    pub fn open(events: &[Event], site: MeterSite, flags: u64) -> Result<Self, (usize, io::Error)> {
        let mut opened = Vec::<Option<PerfEvent>>::new();
        let mut leaders = Vec::new();
        let mut leader = None;
        for (index, event) in events.iter().enumerate() {
            leader = leader.filter(|_| event.follows);
            let attr = site.cpu.map_or(Some(event.attr()), |cpu| event.attr_on(cpu));
            let attr =
                attr.filter(|_| flags & flag::EXCLUDE_KERNEL == 0 || !event.is_only_in_kernel());
            let open = |attr: Attr| {
                let group = leader.and_then(|at: usize| opened[at].as_ref());
                let flags = attr.flags | flags | if group.is_none() { flag::DISABLED } else { 0 };
                PerfEvent::open_in(group, Attr { flags, ..attr }, site.tid, site.cpu)
            };
            let event = match attr.map(open).transpose() {
                // Another cluster has it, or the caller would have been refused.
                Err(error)
                    if error.raw_os_error() == Some(libc::ENOENT)
                        && site.cpu.is_some()
                        && super::trial::opens(event) =>
                {
                    None
                }
                event => event.map_err(|error| (index, error))?,
            };
            if event.is_some() && leader.is_none() {
                leader = Some(index);
                leaders.push(index);
            }
            opened.push(event);
        }
        let started = clock::monotonic();
        let at_exec = flags & flag::ENABLE_ON_EXEC != 0;
        for index in leaders.into_iter().filter(|_| !at_exec) {
            opened[index].iter().try_for_each(PerfEvent::enable).map_err(|error| (index, error))?;
        }
        let stopwatch = Attr::dummy(flags | if at_exec { flag::DISABLED } else { 0 });
        let stopwatch = site.cpu.map(|_| PerfEvent::open_in(None, stopwatch, site.tid, site.cpu));
        let stopwatch = stopwatch.transpose().map_err(|error| (0, error))?;
        Ok(Self { site, events: opened, stopwatch, started, kept: Vec::new() })
    }

    /// One for each event, since the start.
    pub fn read(&self) -> Vec<Count> {
        if self.is_closed() {
            return self.kept.clone();
        }
        // A thread's event is "enabled" also while the thread is on other CPUs.
        let stopwatch = self.stopwatch.as_ref().filter(|_| self.site.tid.is_some());
        let here = stopwatch.and_then(|stopwatch| stopwatch.read().ok()).map(|read| read.running);
        let count = |event: &Option<PerfEvent>| {
            let read = event.as_ref()?.read().ok()?;
            Some(Count {
                raw: read.count,
                enabled: here.unwrap_or(read.enabled).max(read.running),
                running: read.running,
            })
        };
        self.events.iter().map(|event| count(event).unwrap_or_default()).collect()
    }

    /// When a CPU's events died, which they do for good when it goes offline or the device
    /// suspends.
    pub fn died_at(&self) -> Option<Nanos> {
        self.stopwatch.as_ref().filter(|_| self.site.tid.is_none())?.died_at(self.started)
    }

    /// Frees the descriptors, and keeps the counts.
    pub fn close(&mut self) {
        self.kept = self.read();
        self.events = Vec::new();
        self.stopwatch = None;
    }

    pub fn is_closed(&self) -> bool {
        self.events.is_empty()
    }
}

#[cfg(test)]
mod tests {
    use super::Count;

    #[test]
    fn each_part_is_scaled_by_its_own_share_and_none_is_not_zero() {
        let count = |raw, running| Count { raw, enabled: 100, running };
        assert_eq!(Count::estimate(&[count(1000, 25), count(10, 100)]), Some(4010));
        assert_eq!(Count::estimate(&[count(1000, 50), count(0, 0)]), Some(4000));
        assert_eq!(Count::estimate(&[count(0, 100)]), Some(0));
        assert_eq!(Count::estimate(&[count(0, 0), Count::default()]), None);
    }
}
