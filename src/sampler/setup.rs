//! The events that a sampler has opened, as a capture describes them.

use super::Watched;
use crate::capture::format::OFF_CPU_CONFIG;
use crate::capture::{EventInfo, Layout};
use crate::model::{ASLEEP, CALLS, RUNNABLE, SECOND, WAKEUP};
use crate::pmu::Event;
use crate::sys::perf::{Attr, TYPE_SOFTWARE};

/// The places of the events in `Setup::of_history`.
#[derive(Clone, Copy, PartialEq, Eq)]
pub enum HistoryEvent {
    Running,
    Asleep,
    Runnable,
    Wakeup,
    /// What system-wide history samples on in place of the timer. It is added when it is met.
    Counter,
}

#[derive(Clone, Default)]
pub struct Setup {
    /// In the order of `Tick::event`.
    pub events: Vec<(Event, Attr)>,
    pub per_thread: bool,
    /// The target's children on which per-thread events were refused.
    pub closed_children: u64,
    pub with_kernel: bool,
    pub ring_bytes: u64,
    /// Whether a limit made the rings smaller than the rate calls for.
    pub rings_shrunk: bool,
    /// Whether off-CPU time comes from the scheduler's totals, and not from context switches.
    pub off_cpu_is_polled: bool,
}

impl Setup {
    /// The events of every watch.
    pub fn of_history() -> Self {
        let timer = Attr { period_or_frequency: SECOND / Watched::HZ, ..Event::CPU_CLOCK.attr() };
        let mut setup =
            Self { events: vec![(Event::CPU_CLOCK, timer)], with_kernel: true, ..Self::default() };
        setup.add_off_cpu();
        setup.add_derived(WAKEUP, OFF_CPU_CONFIG + 2);
        setup
    }

    /// Two events for one feed: its samples are sorted into them when their threads come back.
    pub(super) fn add_off_cpu(&mut self) {
        self.add_derived(ASLEEP, OFF_CPU_CONFIG);
        self.add_derived(RUNNABLE, OFF_CPU_CONFIG + 1);
    }

    /// Gives its index.
    pub(super) fn add_calls(&mut self) -> u8 {
        self.add_derived(CALLS, OFF_CPU_CONFIG + 3);
        self.events.len() as u8 - 1
    }

    /// An event that the kernel does not have.
    fn add_derived(&mut self, name: &'static str, config: u64) {
        let attr = Attr { kind: TYPE_SOFTWARE, config, period_or_frequency: 1, ..Attr::default() };
        self.events.push((Event { name: name.into(), ..Event::CPU_CLOCK }, attr));
    }

    /// The index of the first of those two.
    pub(super) fn asleep(&self) -> Option<u8> {
        self.events.iter().position(|(event, _)| event.name == ASLEEP).map(|index| index as u8)
    }

    /// That of a capture of these events.
    pub fn layout(&self) -> Layout {
        let describe =
            |(event, attr): &(Event, Attr)| EventInfo { name: event.name.to_string(), attr: *attr };
        Layout { events: self.events.iter().map(describe).collect() }
    }

    pub fn event_names(&self) -> String {
        Event::names(self.events.iter().map(|(event, _)| event))
    }
}
