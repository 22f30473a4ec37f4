//! The PMUs and tracepoints that sysfs describes.

use super::event::Code;
use crate::sys::cpu;
use std::fs;
use std::path::{Path, PathBuf};

/// One PMU.
pub struct Unit {
    pub name: String,
    pub kind: u32,
    /// None for all of them.
    pub cpus: Option<Vec<u32>>,
    /// Whether its counters are the cores' own.
    pub is_core: bool,
    pub event_names: Vec<String>,
    folder: PathBuf,
}

/// A folder's entries, in order. Empty if it is closed to us.
pub fn names_in(folder: &Path) -> Vec<String> {
    let entries = fs::read_dir(folder).into_iter().flatten().flatten();
    let mut names: Vec<_> =
        entries.filter_map(|entry| entry.file_name().into_string().ok()).collect();
    names.sort();
    names
}

fn number(text: &str) -> Option<u64> {
    match text.trim().strip_prefix("0x") {
        Some(digits) => u64::from_str_radix(digits, 16).ok(),
        None => text.trim().parse().ok(),
    }
}

pub fn number_in(file: &Path) -> Option<u64> {
    number(&fs::read_to_string(file).ok()?)
}

impl Unit {
    pub fn all(sysfs: &Path) -> Vec<Self> {
        let devices = sysfs.join("bus/event_source/devices");
        let read = |name: String| {
            let folder = devices.join(&name);
            let kind = number_in(&folder.join("type"))?.try_into().ok()?;
            let own = cpu::read_list(folder.join("cpus")).ok();
            let is_core = own.is_some() || name == "cpu";
            let cpus = own.or_else(|| cpu::read_list(folder.join("cpumask")).ok());
            let mut event_names = names_in(&folder.join("events"));
            // The rest give an event's unit and scale.
            event_names.retain(|name| !name.contains('.'));
            Some(Self { name, kind, cpus, is_core, event_names, folder })
        };
        names_in(&devices).into_iter().filter_map(read).collect()
    }

    /// `name` is one of `event_names`.
    pub fn named(&self, name: &str) -> Option<Code> {
        self.encode(&fs::read_to_string(self.folder.join("events").join(name)).ok()?).ok()
    }

    /// Terms such as `event=0x11,long`, placed as the PMU's `format` files say.
    pub fn encode(&self, terms: &str) -> Result<Code, String> {
        let fields = names_in(&self.folder.join("format"));
        let mut code = Code::new(self.kind, 0);
        for term in terms.split(',') {
            let (field, value) = term.split_once('=').unwrap_or((term, "1"));
            let field = field.trim();
            let format = match field {
                "config" | "config1" | "config2" => Some(format!("{field}:0-63")),
                _ if fields.iter().any(|known| known == field) => {
                    fs::read_to_string(self.folder.join("format").join(field)).ok()
                }
                _ => None,
            };
            let format = format.ok_or_else(|| {
                format!(
                    "{} has no event or field \"{field:.64}\"; its fields are {fields:?}",
                    self.name
                )
            })?;
            number(value).and_then(|value| place(&mut code, &format, value)).ok_or_else(|| {
                format!(
                    "\"{value:.64}\" is not a number that fits {field}, which is {}",
                    format.trim()
                )
            })?;
        }
        Ok(code)
    }
}

/// A format such as `config:0-7,32-35` takes the value's bits from the lowest up.
fn place(code: &mut Code, format: &str, mut value: u64) -> Option<()> {
    let (word, ranges) = format.trim().split_once(':')?;
    let word = ["config", "config1", "config2"].iter().position(|&name| name == word)?;
    for range in ranges.split(',') {
        let (first, last) = range.split_once('-').unwrap_or((range, range));
        for bit in first.parse::<u32>().ok()?..=last.parse::<u32>().ok()?.min(63) {
            code.config[word] |= (value & 1) << bit;
            value >>= 1;
        }
    }
    (value == 0).then_some(())
}
