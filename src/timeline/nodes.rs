//! Finds the drivers' nodes that are worth polling, and knows their units.

use super::gauges::GaugeGroup;
use super::kernel::MAX_CPUS;
use nix::unistd::{access, AccessFlags};
use std::io::Read;
use std::path::{Path, PathBuf};

/// A phone may have a hundred thermal zones, and as many regulators.
const MAX_OF_A_GROUP: usize = 24;
const MAX_LISTED: usize = 1024;
/// Zones with these in their names come first.
const TELLING_ZONES: [&str; 9] =
    ["skin", "batt", "gpu", "g3d", "soc", "big", "mid", "little", "cpu"];
const GPU_DEVICES: [&str; 4] = ["gpu", "kgsl-3d", "mali", "g3d"];

/// A file that starts with a whole number.
pub struct FoundNodes {
    pub path: PathBuf,
    pub group: GaugeGroup,
    pub name: String,
    /// How many of the file's units make one of the gauge's.
    pub divisor: f64,
    /// It changes slowly, or there are many of its kind, so most polls repeat its last value.
    pub is_slow: bool,
}

#[derive(Default)]
struct List(Vec<FoundNodes>);

impl List {
    /// Asking whether a node may be read does not call its driver.
    fn add(&mut self, path: PathBuf, group: GaugeGroup, name: &str, divisor: f64) -> bool {
        let others = || self.0.iter().filter(|found| found.group == group);
        let has_room = group == GaugeGroup::CpuFrequency || others().count() < MAX_OF_A_GROUP;
        let is_added = has_room && access(&path, AccessFlags::R_OK).is_ok();
        if is_added {
            let numbered = (2..).map(|count| format!("{name} #{count}"));
            let mut names = std::iter::once(name.to_owned()).chain(numbered);
            let name = names.find(|name| others().all(|found| found.name != *name));
            let is_slow = group == GaugeGroup::Temperature || path.ends_with("microvolts");
            self.0.push(FoundNodes {
                path,
                group,
                name: name.unwrap_or_default(),
                divisor,
                is_slow,
            });
        }
        is_added
    }
}

pub fn find(sysfs: &Path) -> Vec<FoundNodes> {
    let mut list = List::default();
    let class = sysfs.join("class");
    let mut cpus = entries(&sysfs.join("devices/system/cpu"));
    cpus.retain(|(name, _)| {
        name.strip_prefix("cpu").and_then(|id| id.parse().ok()).is_some_and(|id: u32| id < MAX_CPUS)
    });
    for (name, cpu) in cpus {
        let path = cpu.join("cpufreq/scaling_cur_freq");
        list.add(path, GaugeGroup::CpuFrequency, &format!("{name} frequency"), 1e3);
    }
    add_gpu(&mut list, &class);

    let mut zones = labelled(&class.join("thermal"), "type");
    zones.sort_by_key(|(name, _)| {
        let name = name.to_ascii_lowercase();
        TELLING_ZONES.iter().position(|word| name.contains(word)).unwrap_or(usize::MAX)
    });
    // Qualcomm also passes off the battery's voltage, current and charge as zones.
    zones.retain(|(name, _)| !["vbat", "ibat", "bcl", "socd"].iter().any(|it| name.contains(it)));
    for (name, zone) in zones {
        list.add(zone.join("temp"), GaugeGroup::Temperature, &format!("{name} temperature"), 1e3);
    }

    for (name, supply) in entries(&class.join("power_supply")) {
        if label(&supply.join("type")).is_some_and(|kind| kind == "Battery") {
            list.add(
                supply.join("voltage_now"),
                GaugeGroup::Voltage,
                &format!("{name} voltage"),
                1e6,
            );
            list.add(
                supply.join("current_now"),
                GaugeGroup::Current,
                &format!("{name} current"),
                1e3,
            );
        }
    }
    add_rails(&mut list, &class);
    // A regulator's `microamps` is its limit, and not what is drawn.
    for (name, regulator) in labelled(&class.join("regulator"), "name") {
        if label(&regulator.join("num_users")).is_none_or(|users| users != "0") {
            list.add(
                regulator.join("microvolts"),
                GaugeGroup::Voltage,
                &format!("{name} voltage"),
                1e6,
            );
        }
    }
    list.0
}

/// The first of each kind that can be read.
fn add_gpu(list: &mut List, class: &Path) {
    let kgsl = class.join("kgsl/kgsl-3d0");
    let mali = class.join("misc/mali0/device");
    let mut devfreq = entries(&class.join("devfreq"));
    // The GPU's bus has devices of its own, such as `gpubw` and `kgsl-busmon`.
    devfreq.retain(|(name, _)| {
        GPU_DEVICES.iter().any(|word| name.contains(word)) && !name.contains("bw")
    });
    let standard = devfreq.iter().map(|(_, device)| (device.join("cur_freq"), 1e6));
    // Pixel's node has devfreq's name, but counts in kHz.
    let mut clocks =
        [(kgsl.join("gpuclk"), 1e6), (mali.join("cur_freq"), 1e3)].into_iter().chain(standard);
    clocks
        .any(|(path, divisor)| list.add(path, GaugeGroup::GpuFrequency, "gpu frequency", divisor));
    let mut loads = [kgsl.join("gpu_busy_percentage"), mali.join("utilization")].into_iter();
    loads.any(|path| list.add(path, GaugeGroup::GpuLoad, "gpu load", 1.0));
}

/// Power monitors, such as the INA series on development boards.
fn add_rails(list: &mut List, class: &Path) {
    for (chip, folder) in labelled(&class.join("hwmon"), "name") {
        // A power supply shows here again.
        if folder.join("device/voltage_now").exists() {
            continue;
        }
        for (file, path) in entries(&folder) {
            let Some(channel) = file.strip_suffix("_input") else { continue };
            let (group, what, divisor) = match channel.trim_end_matches(char::is_numeric) {
                "in" => (GaugeGroup::Voltage, "voltage", 1e3),
                "curr" => (GaugeGroup::Current, "current", 1.0),
                _ => continue,
            };
            let name = label(&folder.join(format!("{channel}_label")));
            let name = name.unwrap_or_else(|| format!("{chip} {channel}"));
            list.add(path, group, &format!("{name} {what}"), divisor);
        }
    }
}

/// In the order of their numbers.
fn entries(folder: &Path) -> Vec<(String, PathBuf)> {
    let listed = std::fs::read_dir(folder).into_iter().flatten().flatten().take(MAX_LISTED);
    let mut entries: Vec<(String, _)> =
        listed.map(|entry| (entry.file_name().to_string_lossy().into(), entry.path())).collect();
    entries.sort_by(|(a, _), (b, _)| (a.len(), a).cmp(&(b.len(), b)));
    entries
}

/// Each entry under the name that its `file` gives, or else its own.
fn labelled(folder: &Path, file: &str) -> Vec<(String, PathBuf)> {
    let named = |(own, path): (String, PathBuf)| (label(&path.join(file)).unwrap_or(own), path);
    entries(folder).into_iter().map(named).collect()
}

fn label(path: &Path) -> Option<String> {
    let mut bytes = Vec::new();
    std::fs::File::open(path).ok()?.take(64).read_to_end(&mut bytes).ok()?;
    Some(String::from_utf8_lossy(&bytes).trim().to_owned()).filter(|it| !it.is_empty())
}
