//! An event, as the kernel knows it on each CPU.

use crate::sys::perf::{
    flag, Attr, SOFTWARE_CPU_CLOCK, SOFTWARE_MIGRATIONS, SOFTWARE_SWITCHES, SOFTWARE_TASK_CLOCK,
    TYPE_HARDWARE, TYPE_SOFTWARE,
};
use std::borrow::Cow;

/// The numbers that select an event.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq)]
pub struct Code {
    pub kind: u32,
    /// `config`, `config1` and `config2`.
    pub config: [u64; 3],
}

impl Code {
    pub const fn new(kind: u32, config: u64) -> Self {
        Self { kind, config: [config, 0, 0] }
    }
}

#[derive(Clone, Debug, PartialEq, Eq)]
pub struct Event {
    pub name: Cow<'static, str>,
    /// Its code on every CPU, unless `by_cluster` has any.
    pub code: Code,
    /// Big and little cores may have separate PMUs, which number an event differently or lack it.
    pub by_cluster: Vec<(Vec<u32>, Code)>,
    /// The `EXCLUDE_` flags for `:u` and `:k`.
    pub exclude: u64,
    /// Whether it takes one of a core's counters.
    pub needs_counter: bool,
    /// Whether it is in a group with the event before it.
    pub follows: bool,
}

impl Event {
    pub const CYCLES: Self = Self::named("cpu-cycles", Code::new(TYPE_HARDWARE, 0), true);
    pub const CPU_CLOCK: Self =
        Self::named("cpu-clock", Code::new(TYPE_SOFTWARE, SOFTWARE_CPU_CLOCK), false);

    pub const fn named(name: &'static str, code: Code, needs_counter: bool) -> Self {
        Self {
            name: Cow::Borrowed(name),
            code,
            by_cluster: Vec::new(),
            exclude: 0,
            needs_counter,
            follows: false,
        }
    }

    pub fn new(name: String, code: Code, needs_counter: bool) -> Self {
        Self { name: name.into(), ..Self::named("", code, needs_counter) }
    }

    /// As a list that could be typed again.
    pub fn names<'a>(events: impl IntoIterator<Item = &'a Self>) -> String {
        events.into_iter().map(|event| &*event.name).collect::<Vec<_>>().join(",")
    }

    /// Whether it would count zero with the kernel left out, as switches and migrations do.
    pub fn is_only_in_kernel(&self) -> bool {
        self.exclude & flag::EXCLUDE_USER != 0
            || self.is_software([SOFTWARE_SWITCHES, SOFTWARE_MIGRATIONS])
    }

    /// A timer's period is in nanoseconds, and fixed.
    pub fn is_timer(&self) -> bool {
        self.is_software([SOFTWARE_CPU_CLOCK, SOFTWARE_TASK_CLOCK])
    }

    fn is_software(&self, one_of: [u64; 2]) -> bool {
        self.code.kind == TYPE_SOFTWARE && one_of.contains(&self.code.config[0])
    }

    /// None where that CPU's PMU lacks it.
    pub fn attr_on(&self, cpu: u32) -> Option<Attr> {
        let own = self.by_cluster.iter().find(|(cpus, _)| cpus.contains(&cpu));
        let code = own.map(|&(_, code)| code).or(self.by_cluster.is_empty().then_some(self.code));
        code.map(|code| self.attr_with(code))
    }

    pub fn attr(&self) -> Attr {
        self.attr_with(self.code)
    }

    fn attr_with(&self, Code { kind, config: [config, more @ ..] }: Code) -> Attr {
        Attr { kind, config, more_config: more, flags: self.exclude, ..Attr::default() }
    }
}
