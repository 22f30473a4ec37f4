//! The whole daemon's budget: measures it, and says which work is to be shed.

use super::admission::Class;
use super::overhead::CpuBudget;
use crate::config::DaemonBudget;
use crate::model::{Nanos, MB, SECOND};
use crate::sys::{clock, memory};
use std::fmt;

const CPU_WINDOW: Nanos = 10 * SECOND;
/// What has been shed stays out for this long.
const HOLD: Nanos = 30 * SECOND;

#[derive(Clone, Copy)]
pub struct OwnUsage {
    pub at: Nanos,
    pub cpu_time: Nanos,
    pub memory_bytes: u64,
}

impl OwnUsage {
    pub fn now() -> Self {
        Self {
            at: clock::monotonic(),
            cpu_time: clock::process_cpu_time(),
            memory_bytes: memory::held_bytes(),
        }
    }
}

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Strain {
    Memory { budget_mb: u64 },
    Cpu { budget_percent: u64 },
    DeviceMemory,
}

#[derive(Clone, Copy)]
pub struct Shedding {
    /// And all that is shed before it.
    pub class: Class,
    pub strain: Strain,
    until: Nanos,
}

impl fmt::Display for Shedding {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.write_str(match self.class {
            Class::Alert => "alerts are off",
            Class::SecondsAfter => "alerts and the seconds after triggers are off",
            Class::Watch => "watches and the seconds after triggers are off",
            Class::Session | Class::UrgentSession => {
                "watches are off, and sessions have been ended"
            }
        })?;
        match self.strain {
            Strain::Memory { budget_mb } => write!(
                f,
                ", since the daemon passed its {budget_mb} MB; raise budget.memory_mb in the config"
            ),
            Strain::Cpu { budget_percent } => write!(
                f,
                ", since the daemon passed its {budget_percent}% of a core; raise \
                 budget.cpu_percent in the config"
            ),
            Strain::DeviceMemory => f.write_str(", since the device is short of memory"),
        }
    }
}

/// For `status`.
pub struct BudgetReport {
    pub budget: DaemonBudget,
    pub memory_bytes: u64,
    pub cpu_percent: f64,
    pub shedding: Option<Shedding>,
    pub shed_count: u64,
}

pub struct Governor {
    pub budget: DaemonBudget,
    cpu: CpuBudget,
    /// Half a window apart or more, the earlier first.
    readings: [OwnUsage; 2],
    shedding: Option<Shedding>,
    shed_count: u64,
}

impl Governor {
    pub fn new(budget: DaemonBudget, usage: OwnUsage) -> Self {
        let cpu = CpuBudget::new(budget.cpu_percent, CPU_WINDOW, usage.at, usage.cpu_time);
        Self { budget, cpu, readings: [usage; 2], shedding: None, shed_count: 0 }
    }

    pub fn set_budget(&mut self, budget: DaemonBudget, usage: OwnUsage) {
        if budget != self.budget {
            *self = Self { shed_count: self.shed_count, ..Self::new(budget, usage) };
        }
    }

    pub fn strain(&mut self, usage: OwnUsage) -> Option<Strain> {
        if usage.at >= self.readings[1].at + CPU_WINDOW / 2 {
            self.readings = [self.readings[1], usage];
        }
        let DaemonBudget { memory_bytes, cpu_percent } = self.budget;
        let has_cpu = self.cpu.allows(usage.at, usage.cpu_time);
        match usage.memory_bytes > memory_bytes {
            true => Some(Strain::Memory { budget_mb: memory_bytes / MB }),
            false => (!has_cpu).then_some(Strain::Cpu { budget_percent: cpu_percent }),
        }
    }

    pub fn shedding(&self, now: Nanos) -> Option<Shedding> {
        self.shedding.filter(|shedding| now < shedding.until)
    }

    /// Returns the shedding, if it goes further than before.
    pub fn shed(&mut self, class: Class, strain: Strain, now: Nanos) -> Option<Shedding> {
        let before = self.shedding(now).map(|shedding| shedding.class);
        let is_further = before < Some(class) || class >= Class::Session;
        // The device's shortage holds off only what it sheds itself.
        if before > Some(class) && strain == Strain::DeviceMemory {
            return None;
        }
        let class = before.map_or(class, |before| before.max(class));
        self.shedding = Some(Shedding { class, strain, until: now + HOLD });
        self.shed_count += u64::from(is_further);
        self.shedding.filter(|_| is_further)
    }

    pub fn report(&self, usage: OwnUsage) -> BudgetReport {
        let [earlier, _] = self.readings;
        let spent = usage.cpu_time.saturating_sub(earlier.cpu_time);
        BudgetReport {
            budget: self.budget,
            memory_bytes: usage.memory_bytes,
            cpu_percent: 100.0 * spent as f64 / usage.at.saturating_sub(earlier.at).max(1) as f64,
            shedding: self.shedding(usage.at),
            shed_count: self.shed_count,
        }
    }
}
