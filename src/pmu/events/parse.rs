//! Lists of events, as perf and simpleperf spell them.

use super::catalog::{folded, EventCatalog};
use super::event::{Code, Event};
use super::{arm, generic};
use crate::model::{Error, ErrorKind, Result};
use crate::sys::perf::{flag, TYPE_RAW};

const MAX_EVENTS: usize = 32;
const MAX_LIST_BYTES: usize = 2048;

/// Splits at the commas that are outside `{…}` and `/…/`.
fn split(list: &str) -> Vec<&str> {
    let mut in_braces = false;
    let mut in_slashes = false;
    let is_separator = |c| {
        in_braces = (in_braces || c == '{') && c != '}';
        in_slashes ^= c == '/';
        c == ',' && !in_braces && !in_slashes
    };
    list.split(is_separator).map(str::trim).filter(|item| !item.is_empty()).collect()
}

/// The name, and the `u` and `k` after it.
fn take_modes(item: &str) -> (&str, &str) {
    let name = item.trim_end_matches(['u', 'k']);
    match name.strip_suffix(':') {
        Some(bare) => (bare, &item[name.len()..]),
        None if name.ends_with('/') => item.split_at(name.len()),
        None => (item, ""),
    }
}

impl EventCatalog {
    /// Takes names, `rHEX`, `PMU/TERMS/` and `SYSTEM:TRACEPOINT`, each with `:u` or `:k`, and
    /// groups of them in braces. Letter case does not matter.
    pub fn parse(&self, list: &str) -> Result<Vec<Event>> {
        let too_many =
            || Error::invalid(format!("the list of events is too long; name at most {MAX_EVENTS}"));
        if list.len() > MAX_LIST_BYTES {
            return Err(too_many());
        }
        let mut events: Vec<Event> = Vec::new();
        for item in split(&list.to_ascii_lowercase()) {
            let (body, group_modes) = take_modes(item);
            let group = body.strip_prefix('{').and_then(|rest| rest.strip_suffix('}'));
            if group.unwrap_or(body).contains(['{', '}'])
                || group.is_some_and(|group| split(group).is_empty())
            {
                return Err(Error::invalid(format!(
                    "\"{item:.64}\" is not a group; write one as {{cycles,instructions}}"
                )));
            }
            for (index, member) in split(group.unwrap_or(body)).into_iter().enumerate() {
                let (name, modes) = take_modes(member);
                let modes = if modes.is_empty() { group_modes } else { modes };
                let mut event = Event { follows: index > 0, ..self.find(name)? };
                let (suffix, exclude) = match (modes.contains('u'), modes.contains('k')) {
                    (true, false) => (":u", flag::EXCLUDE_KERNEL),
                    (false, true) => (":k", flag::EXCLUDE_USER),
                    _ => ("", 0),
                };
                event.name = format!("{}{suffix}", event.name).into();
                event.exclude = exclude;
                if events.iter().any(|known| known.name == event.name) {
                    return Err(Error::invalid(format!(
                        "{} is named twice; name each event once",
                        event.name
                    )));
                }
                events.push(event);
            }
        }
        (events.len() <= MAX_EVENTS).then_some(events).ok_or_else(too_many)
    }

    fn find(&self, name: &str) -> Result<Event> {
        if let Some((unit, terms)) = name.strip_suffix('/').and_then(|rest| rest.split_once('/')) {
            return self.find_in_unit(unit, terms);
        }
        let wanted = folded(name);
        let is_wanted = |it: &generic::Generic| {
            folded(&it.event.name) == wanted || it.aliases.contains(&&*wanted)
        };
        let raw = || {
            let digits = wanted.strip_prefix('r')?.trim_start_matches("0x");
            let code = Code::new(TYPE_RAW, u64::from_str_radix(digits, 16).ok()?);
            Some(Event::new(format!("r{digits}"), code, true))
        };
        // simpleperf puts this before a core's own names.
        let own = wanted.strip_prefix("raw-").unwrap_or(&wanted);
        let found = generic::all().into_iter().find(is_wanted).map(|it| it.event).or_else(raw);
        let found = found.or_else(|| match name.split_once(':') {
            Some((system, name)) => self.tracepoint(system, name),
            None => self.core_event(own),
        });
        found.ok_or_else(|| match arm::EVENTS.iter().find(|(name, _)| folded(name) == own) {
            Some((name, _)) => ErrorKind::Unsupported.because(format!(
                "no core of this device implements the Arm event {name}; `profiler events` lists \
                 what there is"
            )),
            None => self.unknown(name, own),
        })
    }

    fn find_in_unit(&self, name: &str, terms: &str) -> Result<Event> {
        let unit = self.units().iter().find(|unit| folded(&unit.name) == folded(name));
        let unit = unit.ok_or_else(|| {
            let known: Vec<_> = self.units().iter().map(|unit| &unit.name).collect();
            Error::invalid(format!(
                "there is no PMU \"{name:.64}\"; those that the daemon can see are {known:?}"
            ))
        })?;
        let named = unit.event_names.iter().find(|name| folded(name) == folded(terms));
        let code = named
            .and_then(|name| unit.named(name))
            .map_or_else(|| unit.encode(terms), Ok)
            .map_err(Error::invalid)?;
        let name = format!("{}/{}/", unit.name, named.map_or(terms, String::as_str));
        let by_cluster = unit.cpus.iter().map(|cpus| (cpus.clone(), code)).collect();
        Ok(Event { by_cluster, ..Event::new(name, code, unit.is_core) })
    }

    fn unknown(&self, name: &str, wanted: &str) -> Error {
        let mut known: Vec<_> =
            self.list(&|_| true).into_iter().map(|listed| listed.name).collect();
        known.extend(generic::all().iter().flat_map(|it| it.aliases).map(|&alias| alias.into()));
        let before_colon = name.split_once(':').map(|(before, _)| before);
        let tracepoints = before_colon.map_or(Vec::new(), |_| self.tracepoints());
        let fix = match before_colon {
            Some(before) if self.find(before).is_ok() => {
                "only :u and :k may follow an event".into()
            }
            Some(_) if tracepoints.is_empty() => "no tracepoint is readable in \
                                                  /sys/kernel/tracing; mount tracefs, and let the \
                                                  daemon read it"
                .into(),
            _ => {
                let nearest = known
                    .iter()
                    .chain(&tracepoints)
                    .min_by_key(|known| distance(&folded(known), wanted));
                format!(
                    "the nearest is {}, and `profiler events` lists them all",
                    nearest.map_or("", String::as_str)
                )
            }
        };
        Error::invalid(format!("unknown event \"{name:.64}\"; {fix}"))
    }
}

/// The fewest letters to add, drop or change. Only the start of a long name counts.
fn distance(known: &str, typed: &str) -> usize {
    let mut row: Vec<_> = (0..=known.len()).collect();
    for (done, letter) in typed.bytes().take(64).enumerate() {
        let mut diagonal = std::mem::replace(&mut row[0], done + 1);
        for (at, other) in known.bytes().enumerate() {
            let best =
                (diagonal + usize::from(letter != other)).min(row[at] + 1).min(row[at + 1] + 1);
            diagonal = std::mem::replace(&mut row[at + 1], best);
        }
    }
    row[known.len()]
}

#[cfg(test)]
mod tests {
    use super::*;
    use crate::model::Arch;

    /// Little and big cores with separate PMUs, as the kernel's arm_pmu driver lays them out.
    fn big_little() -> (tempfile::TempDir, EventCatalog) {
        let sysfs = tempfile::tempdir().unwrap();
        let pmus = "bus/event_source/devices";
        for (path, text) in [
            (format!("{pmus}/armv8_cortex_a55/type"), "8"),
            (format!("{pmus}/armv8_cortex_a55/cpus"), "0-3"),
            (format!("{pmus}/armv8_cortex_a55/format/event"), "config:0-15"),
            (format!("{pmus}/armv8_cortex_a55/events/l1d_cache"), "event=0x0004"),
            (format!("{pmus}/armv8_cortex_x1/type"), "9"),
            (format!("{pmus}/armv8_cortex_x1/cpus"), "4,5"),
            (format!("{pmus}/armv8_cortex_x1/format/event"), "config:0-7,32-35"),
            (format!("{pmus}/armv8_cortex_x1/format/long"), "config1:0"),
            (format!("{pmus}/armv8_cortex_x1/events/l1d_cache"), "event=0x0004"),
            (format!("{pmus}/armv8_cortex_x1/events/stall_slot"), "event=0x003f"),
            ("kernel/tracing/events/sched/sched_switch/id".into(), "301"),
        ] {
            let path = sysfs.path().join(path);
            std::fs::create_dir_all(path.parent().unwrap()).unwrap();
            std::fs::write(path, format!("{text}\n")).unwrap();
        }
        let catalog = EventCatalog::new(sysfs.path().into(), Arch::Arm64);
        (sysfs, catalog)
    }

    #[test]
    fn both_tools_spellings_give_the_kernels_numbers() {
        let (_sysfs, catalog) = big_little();
        for (typed, name, kind, config) in [
            (" CYCLES ", "cpu-cycles", 0, [0, 0, 0]),
            ("branches:U", "branch-instructions:u", 0, [4, 0, 0]),
            ("cs:uk", "context-switches", 1, [3, 0, 0]),
            ("task-clock:k", "task-clock:k", 1, [1, 0, 0]),
            ("dtlb-store-misses", "dTLB-store-misses", 3, [0x1_0103, 0, 0]),
            ("r1A", "r1a", 4, [0x1a, 0, 0]),
            ("raw-l1d-cache", "l1d_cache", 8, [4, 0, 0]),
            ("Sched:Sched_Switch", "sched:sched_switch", 2, [301, 0, 0]),
            (
                "armv8_cortex_x1/event=0x1c2,long/u",
                "armv8_cortex_x1/event=0x1c2,long/:u",
                9,
                [0x1_0000_00c2, 1, 0],
            ),
        ] {
            let events = catalog.parse(typed).unwrap();
            assert_eq!(
                (events.len(), &*events[0].name, events[0].code),
                (1, name, Code { kind, config })
            );
        }
    }

    #[test]
    fn a_group_passes_its_mode_to_its_members() {
        let events = big_little().1.parse("cs,{cycles, instructions:k}:u,faults").unwrap();
        let found: Vec<_> = events.iter().map(|event| (event.follows, event.exclude)).collect();
        assert_eq!(
            found,
            [(false, 0), (false, flag::EXCLUDE_KERNEL), (true, flag::EXCLUDE_USER), (false, 0)]
        );
    }

    #[test]
    fn each_cluster_gets_its_own_pmu_and_only_the_events_that_it_has() {
        let (_sysfs, catalog) = big_little();
        let kinds = |name| {
            [0, 5].map(|cpu| catalog.parse(name).unwrap()[0].attr_on(cpu).map(|attr| attr.kind))
        };
        assert_eq!(kinds("l1d_cache"), [Some(8), Some(9)]);
        assert_eq!(kinds("stall_slot"), [None, Some(9)]);
        let listed: Vec<_> = catalog.list(&|_| false).into_iter().map(|it| it.name).collect();
        assert_eq!(listed, ["l1d_cache", "armv8_cortex_x1/stall_slot/"]);
        assert_eq!(catalog.parse("l3d_cache").unwrap_err().kind, ErrorKind::Unsupported);
    }

    #[test]
    fn arm_events_keep_their_numbers_where_sysfs_is_closed() {
        let catalog = EventCatalog::new("/nonexistent".into(), Arch::Arm64);
        for (name, number) in
            [("inst_retired", 0x08), ("raw-stall-backend", 0x24), ("stall_slot", 0x3f)]
        {
            assert_eq!(catalog.parse(name).unwrap()[0].code, Code::new(TYPE_RAW, number));
        }
    }

    #[test]
    fn a_mistake_gets_its_fix() {
        let (_sysfs, catalog) = big_little();
        for (typed, fix) in [
            ("instrutcions", "nearest is instructions,"),
            ("cylces", "nearest is cycles,"),
            ("raw-l1d-cahce", "nearest is l1d_cache,"),
            ("sched:sched_swich", "nearest is sched:sched_switch,"),
            ("cycles:pp", "only :u and :k"),
            ("{cycles,cs", "not a group"),
            ("{}", "not a group"),
            ("cycles,cpu-cycles", "twice"),
            ("armv8_cortex_x1/event=0x1000/", "fits event"),
            ("armv8_cortex_x1/../type/", "no event or field"),
            ("gpu/busy/", "no PMU"),
        ] {
            let message = catalog.parse(typed).unwrap_err().message;
            assert!(message.contains(fix), "{typed}: {message}");
        }
    }
}
