//! Samples system_server, to see whether Java stacks work on this device's ART. The caller is told
//! only counts, so shell may ask on a user build too.

use super::{plan_for, Diagnosis, Health};
use crate::image::is_compiled_java;
use crate::model::{Contents, Cut, Error, ErrorKind, Kept, Mapping};
use crate::platform::advice::Advice;
use crate::process::{Choice, ProcessName};
use crate::sampler::Plan;
use crate::service::access::Caller;
use crate::service::lifecycle::Shared;
use crate::session::Probe;
use std::collections::BTreeMap;
use std::time::Duration;

const CHECK: &str = "system_server";
const LENGTH: Duration = Duration::from_millis(1500);
const FEWEST_STACKS: usize = 10;
const ENOUGH_PERCENT: usize = 90;

#[derive(Default)]
struct StackCounts {
    all: usize,
    /// Those that pass through ART or compiled Java.
    in_runtime: usize,
    with_java_names: usize,
    cuts: BTreeMap<Cut, usize>,
}

impl StackCounts {
    fn of(probe: &Probe) -> Self {
        let mut counts = Self::default();
        // A sleep that began before sampling has no stack to judge.
        let has_stack = |kept: &&Kept| kept.stack.cut != Some(Cut::NoSwitchSample);
        for kept in probe.samples.iter().filter(has_stack) {
            let mappings = || kept.stack.user.iter().map(|&at| kept.identity.space.find(at));
            let names = probe.names.stack(kept).skip(kept.stack.kernel.len());
            let mut named = mappings().zip(names).filter(|(_, name)| !name.symbol.is_empty());
            counts.all += 1;
            counts.in_runtime +=
                usize::from(mappings().flatten().any(|it| holds_java(it) || it.file.is_libart()));
            counts.with_java_names +=
                usize::from(named.any(|(mapping, _)| mapping.is_some_and(holds_java)));
            if let Some(cut) = kept.stack.cut {
                *counts.cuts.entry(cut).or_default() += 1;
            }
        }
        counts
    }

    fn whole(&self) -> usize {
        self.all - self.cuts.values().sum::<usize>()
    }
}

fn holds_java(mapping: &Mapping) -> bool {
    matches!(mapping.file.contents, Contents::Bytecode | Contents::Function(_))
        || is_compiled_java(mapping.file.name())
}

fn sample(daemon: &Shared) -> Result<Probe, Error> {
    let target = Choice::of_name(&ProcessName::new(CHECK, None), None)?.targets.swap_remove(0);
    let system = daemon.access.system();
    // It mostly sleeps, so its context switches give far more stacks than its ticks do.
    let plan =
        Plan { off_cpu: true, gate: daemon.access.gate(system), ..plan_for(daemon, &target) };
    plan.check_target(daemon.access.requester(system).uid)?;
    daemon
        .sessions
        .probe(plan, daemon.access.requester(system), || std::thread::sleep(LENGTH))
        .map(|(probe, ())| probe)
}

pub fn stacks(daemon: &Shared, caller: Caller) -> Diagnosis {
    let mut probe = match sample(daemon) {
        Ok(probe) => probe,
        Err(error)
            if matches!(error.kind, ErrorKind::NoSuchTarget | ErrorKind::InvalidArgument) =>
        {
            return Diagnosis::of_message(Health::Skipped, CHECK, &error.message).remedy("")
        }
        Err(error) => return Diagnosis::of_error(CHECK, &error),
    };
    if daemon.access.requester(caller).restricted {
        // They name its files.
        probe.file_notes.clear();
    }
    judge(&StackCounts::of(&probe), &probe.file_notes)
}

fn judge(counts: &StackCounts, file_notes: &[String]) -> Diagnosis {
    let StackCounts { all, in_runtime, with_java_names, .. } = *counts;
    if all < FEWEST_STACKS {
        return Health::Skipped
            .of(CHECK, format!("it gave only {all} call stacks"))
            .remedy("use the device while doctor runs");
    }
    let whole = counts.whole();
    let detail =
        format!("{whole} of {all} call stacks are whole, and {with_java_names} have Java names");
    let commonest_cut = counts.cuts.iter().max_by_key(|&(_, count)| count).map(|(&cut, _)| cut);
    match commonest_cut.filter(|_| 100 * whole < ENOUGH_PERCENT * all) {
        Some(cut) => {
            let health = if 2 * whole < all { Health::Failed } else { Health::Warning };
            let detail = format!("{detail}; most of the others stop at {}", cut.name());
            health.of(CHECK, detail).remedy(remedy_for(cut, file_notes))
        }
        None if with_java_names > 0 => Health::Ok.of(CHECK, detail),
        None if in_runtime >= FEWEST_STACKS => Health::Failed
            .of(CHECK, format!("{detail}, though {in_runtime} pass through ART"))
            .remedy(remedy_for(Cut::UnreadableImage, file_notes)),
        None => Health::Warning
            .of(CHECK, format!("{detail}; it ran too little Java to tell whether that works"))
            .remedy("use the device while doctor runs"),
    }
}

fn remedy_for(cut: Cut, file_notes: &[String]) -> String {
    let advice = Advice::here();
    match (cut, file_notes.first()) {
        (Cut::NoMapping, _) => advice.or_more_rights(
            "reboot, with the daemon on and its `class_start` at post-fs-data in profilerd.rc, or \
             have system_server call lendMappings",
        ),
        (Cut::UnreadableImage, Some(note)) => note.clone(),
        (Cut::UnreadableImage, None) => advice.or_more_rights(
            "keep MiniDebugInfo in its oat and odex files, and have it call lendFile for those \
             that are not world-readable",
        ),
        (Cut::NoTargetMemory, _) => advice.or_more_rights("have it call lendMemory"),
        (Cut::MemoryLimit, _) => "raise limits.memory_mb in the config".into(),
        _ => "see that cause in docs/stacks.md".into(),
    }
}

#[cfg(test)]
#[test]
fn java_is_called_working_or_broken_only_on_evidence() {
    let health = |all, unmapped, in_runtime, with_java_names| {
        let cuts = [(Cut::NoMapping, unmapped)].into();
        judge(&StackCounts { all, in_runtime, with_java_names, cuts }, &[]).health.name()
    };
    assert_eq!(health(9, 9, 0, 0), "skipped");
    assert_eq!(health(100, 5, 60, 55), "ok");
    assert_eq!(health(100, 30, 60, 55), "warning");
    assert_eq!(health(100, 90, 10, 5), "failed");
    assert_eq!(health(100, 0, 60, 0), "failed");
    assert_eq!(health(100, 0, 0, 0), "warning");
}
