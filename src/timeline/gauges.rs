//! The gauges that this device has turned out to have.

use crate::model::lock;
use std::sync::Mutex;

const MAX_GAUGES: usize = 512;

#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord)]
pub enum GaugeGroup {
    CpuLoad,
    CpuFrequency,
    GpuLoad,
    GpuFrequency,
    Memory,
    Disk,
    Pressure,
    Temperature,
    Voltage,
    Current,
}

impl GaugeGroup {
    pub fn name_and_unit(self) -> (&'static str, &'static str) {
        match self {
            Self::CpuLoad => ("cpu_load", "%"),
            Self::CpuFrequency => ("cpu_frequency", "MHz"),
            Self::GpuLoad => ("gpu_load", "%"),
            Self::GpuFrequency => ("gpu_frequency", "MHz"),
            Self::Memory => ("memory", "MB"),
            Self::Disk => ("disk", "MB/s"),
            Self::Pressure => ("pressure", "%"),
            Self::Temperature => ("temperature", "C"),
            Self::Voltage => ("voltage", "V"),
            Self::Current => ("current", "mA"),
        }
    }

    /// Whether a value is of the time since the poll before, and not of its own moment.
    pub fn is_rate(self) -> bool {
        matches!(self, Self::CpuLoad | Self::GpuLoad | Self::Disk | Self::Pressure)
    }
}

/// A gauge's place in every poll, for as long as the daemon runs.
#[derive(Clone, Copy)]
pub struct Slot {
    pub index: usize,
    pub group: GaugeGroup,
}

#[derive(Default)]
pub struct Gauges(Mutex<Vec<(GaugeGroup, String)>>);

impl Gauges {
    /// None once there are too many.
    pub fn slot(&self, group: GaugeGroup, name: &str) -> Option<Slot> {
        let mut all = lock(&self.0);
        let index = all.iter().position(|known| known.0 == group && known.1 == name);
        let index = index.or_else(|| {
            (all.len() < MAX_GAUGES).then(|| {
                all.push((group, name.into()));
                all.len() - 1
            })
        })?;
        Some(Slot { index, group })
    }

    pub fn all(&self) -> Vec<(GaugeGroup, String)> {
        lock(&self.0).clone()
    }
}
