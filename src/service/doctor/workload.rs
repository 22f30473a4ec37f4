//! Samples a workload whose call stack is known: a thread of the daemon's own.

use super::{plan_for, Diagnosis, Health};
use crate::model::{Build, Kept, Nanos, Result, Stack, MILLISECOND, SECOND};
use crate::platform::advice::Advice;
use crate::pmu::{trial, Event};
use crate::process::Target;
use crate::sampler::Plan;
use crate::service::abilities::{Ability, Strangers};
use crate::service::access::Caller;
use crate::service::lifecycle::Shared;
use crate::session::Probe;
use crate::sys::clock;
use std::hint::black_box;
use std::ops::Range;

/// How often the workload calls itself.
const DEPTH: usize = 12;
const CPU_TIME: Nanos = 200 * MILLISECOND;
/// On a crowded device it makes do with less.
const LONGEST: Nanos = 2 * SECOND;
const ENOUGH_PERCENT: usize = 90;

struct Run {
    probe: Probe,
    cpu_time: Nanos,
    rate_hz: u64,
}

/// Reading the thread's clock is a system call, so some samples are in libc and the kernel.
/// Returns when it was at its full depth.
#[inline(never)]
fn descend(levels: usize, deadline: Nanos) -> Range<Nanos> {
    if levels > 0 {
        // Using the result keeps the call from becoming a jump.
        return black_box(descend(black_box(levels - 1), deadline));
    }
    let began = clock::monotonic();
    while clock::thread_cpu_time() < CPU_TIME && clock::monotonic() < deadline {
        (0..200).for_each(|step| _ = black_box(step));
    }
    began..clock::monotonic()
}

fn sample(daemon: &Shared, event: Event) -> Result<Run> {
    let own = Target::with_pid(std::process::id())?;
    let plan = Plan { events: vec![event], ..plan_for(daemon, &own) };
    let rate_hz = plan.frequency_hz;
    let system = daemon.access.requester(daemon.access.system());
    let (mut probe, (tid, at_depth, cpu_time)) = daemon.sessions.probe(plan, system, || {
        let before = clock::thread_cpu_time();
        let at_depth = descend(black_box(DEPTH), clock::monotonic() + LONGEST);
        let tid = nix::unistd::gettid().as_raw().unsigned_abs();
        (tid, at_depth, clock::thread_cpu_time() - before)
    })?;
    // The thread's start and end have other stacks. On an emulator they are a tenth of its time.
    probe.samples.retain(|kept| kept.tick.tid == tid && at_depth.contains(&kept.tick.time));
    Ok(Run { probe, cpu_time, rate_hz })
}

pub fn sampling(daemon: &Shared, caller: Caller) -> Vec<Diagnosis> {
    const CHECK: &str = "sampling";
    let run = match sample(daemon, Event::CPU_CLOCK) {
        Ok(run) => run,
        Err(error) => return vec![Diagnosis::of_error(CHECK, &error)],
    };
    let Probe { samples, setup, tally, .. } = &run.probe;
    let due = run.cpu_time * run.rate_hz / SECOND;
    let taken = samples.len() as u64;
    let detail = format!("{taken} samples of a known workload, where {due} were due");
    let advice = Advice::here();
    let found = if taken == 0 && due > 2 {
        let remedy = "check that the kernel's timer interrupts work, with `simpleperf` or `perf`";
        return vec![Health::Failed.of(CHECK, detail).remedy(remedy)];
    } else if taken == 0 {
        let remedy = "raise limits.frequency_hz, or try again on a quieter device";
        return vec![Health::Skipped.of(CHECK, detail).remedy(remedy)];
    } else if setup.per_thread {
        let health = if advice.build.is_some() { Health::Failed } else { Health::Warning };
        health.of(CHECK, format!("{detail}, but not CPU-wide")).remedy(advice.allow_cpu_wide())
    } else if run.rate_hz < daemon.config.limits.frequency_hz.default {
        Health::Warning
            .of(CHECK, format!("{detail} at {} Hz, the most that the kernel allows", run.rate_hz))
            .remedy(advice.raise_sample_rate())
    } else if tally.throttles > 0 {
        Health::Warning
            .of(CHECK, format!("{detail}; the kernel throttled"))
            .remedy(advice.raise_sample_rate())
    } else if 2 * taken < due {
        Health::Warning.of(CHECK, detail).remedy("lower the rate, since samples are being lost")
    } else {
        Health::Ok.of(CHECK, detail)
    };
    vec![found, unwinding(&run.probe), kernel_frames(daemon, caller, &run.probe)]
}

/// Where the workload's calls to itself are in the stack, if it has exactly all of them.
fn recursion_in(kept: &Kept) -> Option<usize> {
    let mut depth = kept.stack.kernel.len();
    for run in kept.stack.user.chunk_by(|a, b| a == b) {
        if run.len() == DEPTH {
            return Some(depth);
        }
        depth += run.len();
    }
    None
}

fn unwinding(probe: &Probe) -> Diagnosis {
    const CHECK: &str = "unwinding";
    let whole = probe.samples.iter().filter(|kept| kept.stack.cut.is_none());
    let right: Vec<_> = whole.filter_map(|kept| Some((kept, recursion_in(kept)?))).collect();
    let all = probe.samples.len();
    let detail = format!("{} of its {all} call stacks are whole and right", right.len());
    let is_named = |&(kept, depth): &(&Kept, usize)| {
        probe
            .names
            .stack(kept)
            .nth(depth)
            .is_some_and(|name| String::from_utf8_lossy(name.symbol).contains("descend"))
    };
    if 100 * right.len() < ENOUGH_PERCENT * all {
        let cut = probe.samples.iter().find_map(|kept| kept.stack.cut);
        let cause = cut.map_or("wrong frames", |cut| cut.name());
        let remedy = probe.file_notes.first().map_or("see docs/stacks.md", String::as_str);
        Health::Failed.of(CHECK, format!("{detail} ({cause})")).remedy(remedy)
    } else if right.iter().all(is_named) {
        Health::Ok.of(CHECK, format!("{detail}, with names"))
    } else {
        Health::Warning
            .of(CHECK, format!("{detail}, but have no names"))
            .remedy("keep the daemon's MiniDebugInfo or symbol table when it is stripped")
    }
}

fn kernel_frames(daemon: &Shared, caller: Caller, probe: &Probe) -> Diagnosis {
    const CHECK: &str = "kernel_frames";
    let advice = Advice::here();
    if !probe.setup.with_kernel {
        let health = if advice.build.is_some() { Health::Failed } else { Health::Warning };
        return health.of(CHECK, "time in the kernel is not sampled").remedy(advice.allow_kernel());
    }
    let in_kernel: Vec<_> = probe.samples.iter().filter(|it| !it.stack.kernel.is_empty()).collect();
    let detail = format!("{} of its samples are in the kernel", in_kernel.len());
    let is_named = |kept: &&Kept| {
        let leaf = probe.names.stack(kept).next().map_or(&[][..], |it| it.symbol);
        !leaf.is_empty() && leaf != Stack::UNNAMED_KERNEL.as_bytes()
    };
    if in_kernel.is_empty() {
        return Health::Skipped.of(CHECK, "no sample fell in the kernel");
    } else if daemon.access.requester(caller).hide_kernel {
        return Health::Ok.of(CHECK, format!("{detail}, which a user build shows as [kernel]"));
    }
    match Ability::KernelSymbols.try_out(&Strangers::find()) {
        Ok(()) if in_kernel.iter().any(is_named) => {
            Health::Ok.of(CHECK, format!("{detail}, with names"))
        }
        Ok(()) => Health::Failed
            .of(CHECK, format!("{detail}, and none has a name"))
            .remedy("build the kernel with CONFIG_KALLSYMS"),
        // That is all that the stock tier promises.
        Err(remedy)
            if advice.build == Some(Build::Debuggable) && advice.more_rights().is_some() =>
        {
            Health::Ok.of(CHECK, format!("{detail}, shown as [kernel]; for names, give vmlinux to --symbols, or {remedy}"))
        }
        Err(remedy) => {
            Health::Warning.of(CHECK, format!("{detail}, shown as [kernel]")).remedy(remedy)
        }
    }
}

pub fn pmu(daemon: &Shared) -> Diagnosis {
    const CHECK: &str = "pmu";
    if let Some(fault) = daemon.sessions.counters.warnings().first() {
        return Diagnosis::of_message(Health::Failed, CHECK, fault);
    }
    let stock = trial::scarcest(&daemon.sessions.counters.overview().census);
    if stock.total == 0 {
        return Health::Warning
            .of(CHECK, "no hardware counter can be opened, so sampling uses the timer")
            .remedy(
                "none is needed on a virtual device; on a phone, check the kernel's PMU driver",
            );
    }
    let detail = format!("{} of a core's {} counters are free", stock.free, stock.total);
    match sample(daemon, Event::CYCLES).map(|run| run.probe.samples.len()) {
        Ok(0) => Health::Failed
            .of(CHECK, format!("{detail}, but cpu-cycles gave no sample"))
            .remedy("check the PMU's interrupt, and until then record with -e cpu-clock"),
        Ok(samples) => Health::Ok.of(CHECK, format!("{detail}; cpu-cycles gave {samples} samples")),
        Err(error) => Health::Warning.of(CHECK, detail).remedy(error.message),
    }
}
