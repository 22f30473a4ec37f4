//! From a caller's `SessionConfig` to a request that is within the limits.

use super::targets::{self, Chosen};
use crate::config::Limits;
use crate::model::{
    CallGraph, Error, ErrorKind, Gate, Labels, Nanos, Result, Trigger, KB, MB, MILLISECOND, SECOND,
};
use crate::platform::binder::SessionConfig;
use crate::pmu::{Borrow, Event, EventCatalog};
use crate::process::{Aim, MapSources};
use crate::sampler::{CallPlan, Plan, ProbeSearch};
use crate::session::{Request, Requester};

const MAX_TAG_BYTES: usize = Trigger::MAX_TAG_BYTES;
const USUAL_WAIT_MILLIS: u64 = 60_000;
const MAX_SAMPLED_EVENTS: usize = 8;
const MIN_FILE_KB: u64 = 64;

pub fn labels(texts: &[String]) -> Result<Labels> {
    Labels::parse(texts).map_err(|fault| Error::invalid(format!("the labels {fault}")))
}

pub fn request(
    config: &SessionConfig,
    limits: &Limits,
    requester: Requester,
    gate: Option<Gate>,
    arrived: Nanos,
    sources: &MapSources,
) -> Result<Request> {
    if config.tag.len() > MAX_TAG_BYTES {
        return Err(Error::invalid(format!(
            "the tag has {} bytes; keep it to {MAX_TAG_BYTES}",
            config.tag.len()
        )));
    }
    let durations = limits.duration_seconds.scaled(1000);
    let millis = match config.durationMillis {
        0 if config.untilExit => durations.ceiling,
        asked => durations.grant(asked, "ms", "duration_seconds")?,
    };
    let file_kb = limits.file_kb.grant(config.maxFileKb, "KB", "file_kb")?;
    if file_kb < MIN_FILE_KB {
        return Err(Error::invalid(format!(
            "{file_kb} KB is too small for a capture; allow at least {MIN_FILE_KB} KB"
        )));
    }
    let mut plan = Plan {
        aim: Aim::default(),
        calls: None,
        events: EventCatalog::of_device().parse(&config.event)?,
        period: None,
        off_cpu: config.offCpu,
        switch_tracepoint: None,
        watched: None,
        frequency_hz: match config.frequencyHz {
            0 => default_rate_hz(limits),
            asked => limits.frequency_hz.grant(asked.into(), "Hz", "frequency_hz")?,
        },
        call_graph: call_graph(config)?,
        may_fit_copy: config.stackBytes == 0,
        memory_bytes: limits.memory_mb.grant(config.maxMemoryMb.into(), "MB", "memory_mb")? * MB,
        gate,
    };
    set_period(&mut plan, config, limits)?;
    let borrow = borrow(config)?;
    let max_cpu_percent =
        limits.cpu_percent.grant(config.maxCpuPercent.into(), "percent", "cpu_percent")?;
    let Chosen { targets, aim, note } = targets::choose(config, plan.gate.as_ref())?;
    plan.aim = aim;
    plan.check_target(requester.uid)?;
    plan.calls = call_plan(config, limits, requester, &plan.aim, sources)?;
    let wait_millis = match config.waitMillis {
        0 => USUAL_WAIT_MILLIS.min(durations.ceiling),
        asked => durations.grant(asked, "ms", "duration_seconds")?,
    };
    Ok(Request {
        requester,
        arrived,
        targets: targets.into(),
        notes: note.into_iter().collect(),
        max_wait: wait_millis * MILLISECOND,
        plan,
        borrow,
        duration: millis * MILLISECOND,
        max_file_bytes: file_kb * KB,
        max_cpu_percent,
        urgent: config.urgent,
        tag: config.tag.clone(),
        labels: labels(&config.labels)?,
    })
}

/// A caller of `record(pid, seconds)` has no way to ask for less.
pub fn default_rate_hz(limits: &Limits) -> u64 {
    crate::sampler::opening::allowed_rate_hz(limits.frequency_hz.default)
}

/// Sampling takes fewer events than counting, since each fills the rings.
pub fn check_for_sampling(request: &Request) -> Result<()> {
    match request.plan.events.len() {
        ..=MAX_SAMPLED_EVENTS => Ok(()),
        count => Err(Error::invalid(format!(
            "cannot sample {count} events at once; name at most {MAX_SAMPLED_EVENTS}, or count \
             them with stat"
        ))),
    }
}

fn set_period(plan: &mut Plan, config: &SessionConfig, limits: &Limits) -> Result<()> {
    // The default may turn out to be the timer.
    let has_timer = plan.events.is_empty() || plan.events.iter().any(Event::is_timer);
    let least = if has_timer { SECOND / limits.frequency_hz.ceiling } else { 1 };
    match u64::try_from(config.period) {
        Ok(0) => {}
        _ if config.frequencyHz != 0 => {
            return Err(Error::invalid("give a period or a frequency, not both"))
        }
        Ok(period) if period >= least => {
            plan.period = Some(period);
            // The rings are sized by this.
            plan.frequency_hz = if has_timer { SECOND.div_ceil(period) } else { plan.frequency_hz };
        }
        _ => {
            let unit = if has_timer { ", since a timer's is in nanoseconds" } else { "" };
            return Err(Error::invalid(format!(
                "a period of {} is too short; ask for at least {least}{unit}",
                config.period
            )));
        }
    }
    Ok(())
}

fn borrow(config: &SessionConfig) -> Result<Borrow> {
    match config.borrowCounters.trim().to_ascii_lowercase().as_str() {
        "" | "auto" => Ok(Borrow::Auto),
        "never" => Ok(Borrow::Never),
        "always" => Ok(Borrow::Always),
        other => Err(Error::invalid(format!(
            "unknown way to borrow counters \"{other:.64}\"; use never, auto or always"
        ))),
    }
}

fn call_plan(
    config: &SessionConfig,
    limits: &Limits,
    requester: Requester,
    aim: &Aim,
    sources: &MapSources,
) -> Result<Option<CallPlan>> {
    if config.countedFunctions.is_empty() {
        return Ok(None);
    }
    // Only a user build hides the kernel from every caller.
    if requester.hide_kernel {
        return Err(ErrorKind::PermissionDenied.because(
            "calls cannot be counted on a user build, since each traps; use a userdebug build",
        ));
    }
    let max_per_second = limits.calls_per_second.grant(
        config.maxCallsPerSecond,
        "calls a second",
        "calls_per_second",
    )?;
    let search = ProbeSearch::new(&config.countedFunctions)?;
    let probes = match (aim.first(), &config.countedFiles[..]) {
        _ if aim.awaited.is_some() => Err(Error::invalid(
            "calls cannot be counted while waiting for a process; use -a, with --calls-in",
        )),
        (Some(target), []) if !aim.from_exec => search.in_process(target.pid, sources),
        (_, []) => Err(Error::invalid(
            "there is no process to look for the functions in; name their file with --calls-in",
        )),
        (_, files) => search.in_files(files),
    };
    Ok(Some(CallPlan { probes: probes?, max_per_second }))
}

fn call_graph(config: &SessionConfig) -> Result<CallGraph> {
    const MAX: u32 = CallGraph::MAX_STACK_BYTES;
    match (config.callGraph.trim().to_ascii_lowercase().as_str(), u32::try_from(config.stackBytes))
    {
        ("" | "dwarf", Ok(0)) => Ok(CallGraph::default()),
        ("" | "dwarf", Ok(stack_bytes @ ..=MAX)) if stack_bytes % 8 == 0 => {
            Ok(CallGraph::Dwarf { stack_bytes })
        }
        ("" | "dwarf", _) => Err(Error::invalid(format!(
            "cannot copy {} bytes of stack; ask for a multiple of 8, up to {MAX}",
            config.stackBytes
        ))),
        ("fp", _) => Ok(CallGraph::FramePointers),
        ("none", _) => Ok(CallGraph::None),
        (other, _) => Err(Error::invalid(format!(
            "unknown call graph \"{other:.64}\"; use dwarf, fp or none"
        ))),
    }
}
