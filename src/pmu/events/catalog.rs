//! The events that this device has, by name.

use super::event::{Code, Event};
use super::units::{names_in, number_in, Unit};
use super::{arm, generic};
use crate::model::Arch;
use crate::pmu::trial;
use crate::sys::perf::{TYPE_RAW, TYPE_TRACEPOINT};
use std::cell::OnceCell;
use std::path::PathBuf;

/// Reads sysfs only for a name that needs it.
pub struct EventCatalog {
    sysfs: PathBuf,
    arch: Arch,
    units: OnceCell<Vec<Unit>>,
}

pub struct ListedEvent {
    pub name: String,
    pub kind: &'static str,
    pub description: String,
}

/// perf writes `l1d_cache` where simpleperf writes `l1d-cache`.
pub fn folded(name: &str) -> String {
    name.trim().to_ascii_lowercase().replace('_', "-")
}

impl EventCatalog {
    pub fn of_device() -> Self {
        Self::new("/sys".into(), Arch::NATIVE)
    }

    pub fn new(sysfs: PathBuf, arch: Arch) -> Self {
        Self { sysfs, arch, units: OnceCell::new() }
    }

    pub fn units(&self) -> &[Unit] {
        self.units.get_or_init(|| Unit::all(&self.sysfs))
    }

    fn cores(&self) -> impl Iterator<Item = &Unit> {
        self.units().iter().filter(|unit| unit.is_core)
    }

    /// False too where sysfs is closed to us.
    pub fn has_one_core_unit(&self) -> bool {
        self.cores().count() == 1
    }

    /// The name of a CPU's PMU, where sysfs is open to us.
    pub fn unit_of(&self, cpu: u32) -> Option<&str> {
        let has_it = |unit: &&Unit| unit.cpus.as_ref().is_none_or(|cpus| cpus.contains(&cpu));
        self.cores().find(has_it).map(|unit| unit.name.as_str())
    }

    /// A core's own event, on each cluster that has it. `wanted` is folded.
    pub fn core_event(&self, wanted: &str) -> Option<Event> {
        let found = self.cores().filter_map(|unit| {
            let name = unit.event_names.iter().find(|name| folded(name) == wanted)?;
            Some((name, unit.cpus.clone(), unit.named(name)?))
        });
        let found: Vec<_> = found.collect();
        let Some(&(name, _, code)) = found.first() else {
            let (number, (name, _)) =
                self.unconfirmed().find(|(_, (name, _))| folded(name) == wanted)?;
            return Some(Event::named(name, Code::new(TYPE_RAW, number), true));
        };
        let by_cluster = found.iter().filter_map(|(_, cpus, code)| Some((cpus.clone()?, *code)));
        Some(Event { by_cluster: by_cluster.collect(), ..Event::new(name.clone(), code, true) })
    }

    /// Where sysfs is closed, the architecture's numbers still work on cores that implement them.
    fn unconfirmed(&self) -> impl Iterator<Item = (u64, (&'static str, &'static str))> {
        let is_blind = self.arch != Arch::X86_64 && self.units().is_empty();
        (0..).zip(arm::EVENTS).filter(move |_| is_blind)
    }

    fn tracing(&self) -> PathBuf {
        self.sysfs.join("kernel/tracing/events")
    }

    pub fn tracepoint(&self, system: &str, name: &str) -> Option<Event> {
        let find = |folder: PathBuf, wanted: &str| {
            names_in(&folder).into_iter().find(|name| folded(name) == folded(wanted))
        };
        let system = find(self.tracing(), system)?;
        let name = find(self.tracing().join(&system), name)?;
        let id = number_in(&self.tracing().join(&system).join(&name).join("id"))?;
        Some(Event::new(format!("{system}:{name}"), Code::new(TYPE_TRACEPOINT, id), false))
    }

    pub fn tracepoints(&self) -> Vec<String> {
        let of_system = |system: String| {
            let folder = self.tracing().join(&system);
            let readable = names_in(&folder)
                .into_iter()
                .filter(move |name| number_in(&folder.join(name).join("id")).is_some());
            readable.map(move |name| format!("{system}:{name}"))
        };
        names_in(&self.tracing()).into_iter().flat_map(of_system).collect()
    }

    /// Those that the kernel accepts, tracepoints apart.
    pub fn supported(&self) -> Vec<ListedEvent> {
        self.list(&trial::opens)
    }

    pub fn list(&self, opens: &dyn Fn(&Event) -> bool) -> Vec<ListedEvent> {
        let generic = generic::all().into_iter().filter(|generic| opens(&generic.event));
        let mut listed: Vec<_> = generic
            .map(|it| ListedEvent {
                name: it.event.name.into(),
                kind: it.kind,
                description: it.description,
            })
            .collect();
        for unit in self.units() {
            for name in &unit.event_names {
                let common = arm::EVENTS.iter().find(|(common, _)| common == name);
                let common = common.filter(|_| self.arch != Arch::X86_64 && unit.is_core);
                let lacks_it = |unit: &Unit| !unit.event_names.contains(name);
                let everywhere = unit.is_core && !self.cores().any(lacks_it);
                let name = if everywhere { name.clone() } else { format!("{}/{name}/", unit.name) };
                let (kind, description) = match common {
                    Some(&(_, description)) => ("arm", description.into()),
                    None => ("pmu", format!("An event of the PMU {}", unit.name)),
                };
                if listed.iter().all(|known| known.name != name) {
                    listed.push(ListedEvent { name, kind, description });
                }
            }
        }
        let unconfirmed = self.unconfirmed().filter(|_| opens(&Event::CYCLES));
        listed.extend(unconfirmed.map(|(_, (name, description))| ListedEvent {
            name: name.into(),
            kind: "arm-unconfirmed",
            description: description.into(),
        }));
        listed
    }
}
