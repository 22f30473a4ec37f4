//! The meters of one counting session, kept up as threads and CPUs come and go.

use super::counts::Row;
use super::Breakdown;
use crate::model::{Error, ErrorKind, GapCause, IntSet, Nanos, Result};
use crate::perf::Gap;
use crate::platform::advice::Advice;
use crate::pmu::{trial, Count, Event, EventCatalog, Meter, MeterSite};
use crate::process::Aim;
use crate::sampler::{probe, Plan};
use crate::sys::memory::{raise_limit, Resource};
use crate::sys::perf::flag;
use crate::sys::{clock, cpu, procfs};
use std::collections::BTreeMap;
use std::io;

/// Closed ones included.
const MAX_METERS: usize = 1 << 13;
/// A target that starts threads for ever cannot hold up the start.
const MAX_ATTACHES: usize = 4;
/// A thread takes its name soon after it starts.
const NAME_READS: u8 = 5;

struct MeteredThread {
    pid: u32,
    name: Vec<u8>,
    name_reads: u8,
}

struct MeterEntry {
    meter: Meter,
    at_last_interval: Vec<Count>,
}

pub struct Meters {
    plan: Plan,
    /// The targets, and the children that they had at the start.
    first_pids: Vec<u32>,
    /// The plan's events, which have been regrouped, in the order that they were asked for.
    columns: Vec<usize>,
    breakdown: Breakdown,
    flags: u64,
    /// Where a thread needs a meter: on each CPU, or one for all.
    thread_cpus: Vec<Option<u32>>,
    entries: Vec<MeterEntry>,
    threads: BTreeMap<u32, MeteredThread>,
    live_threads: IntSet<u32>,
    /// The CPUs with no live meter, and since when.
    dark: BTreeMap<u32, Nanos>,
    checked_at: Nanos,
    pub gaps: Vec<Gap>,
    pub late_threads: u64,
    pub missed_threads: u64,
}

/// The index of the event that would not open, and why.
type MeterFault = (usize, io::Error);

fn offline_until_now(cpu: u32, from: Nanos) -> Gap {
    Gap { cause: GapCause::CpuOffline, cpu, from, to: clock::monotonic() }
}

impl Meters {
    /// Counting has begun when this returns.
    pub fn open(plan: Plan, as_asked: &[Event], breakdown: Breakdown) -> Result<Self> {
        let on_self = (plan.aim.first().is_some() || breakdown.per_thread).then_some(0);
        probe(Event::CPU_CLOCK, on_self, false)?;
        let with_kernel = probe(Event::CPU_CLOCK, on_self, true).is_ok();
        // The kernel gives an event that names no CPU to one PMU, and it counts only on that one.
        let by_cpu = breakdown.per_core
            || (plan.events.iter().any(|event| event.needs_counter)
                && !EventCatalog::of_device().has_one_core_unit());
        let present = cpu::present().map_err(|error| Error::exhausted("a list of CPUs", error))?;
        let column = |asked: &Event| plan.events.iter().position(|event| event.name == asked.name);
        let mut meters = Self {
            columns: as_asked.iter().filter_map(column).collect(),
            first_pids: plan.aim.running().iter().map(|it| it.pid).collect(),
            plan,
            breakdown,
            flags: if with_kernel { 0 } else { flag::EXCLUDE_KERNEL },
            thread_cpus: if by_cpu { present.into_iter().map(Some).collect() } else { vec![None] },
            entries: Vec::new(),
            threads: BTreeMap::new(),
            live_threads: IntSet::default(),
            dark: BTreeMap::new(),
            checked_at: clock::monotonic(),
            gaps: Vec::new(),
            late_threads: 0,
            missed_threads: 0,
        };
        match meters.is_cpu_wide() {
            true => meters.attach_to_cpus()?,
            false => meters.attach_to_threads()?,
        }
        Ok(meters)
    }

    fn is_cpu_wide(&self) -> bool {
        self.plan.aim.first().is_none() && !self.breakdown.per_thread
    }

    pub fn counts_kernel(&self) -> bool {
        self.flags & flag::EXCLUDE_KERNEL == 0
    }

    fn add(&mut self, site: MeterSite, flags: u64) -> std::result::Result<(), MeterFault> {
        if self.entries.len() >= MAX_METERS {
            return Err((0, io::Error::from_raw_os_error(libc::EMFILE)));
        }
        let meter = Meter::open(&self.plan.events, site, self.flags | flags)?;
        self.entries.push(MeterEntry {
            meter,
            at_last_interval: vec![Count::default(); self.plan.events.len()],
        });
        Ok(())
    }

    fn attach_to_cpus(&mut self) -> Result<()> {
        for cpu in cpu::online().unwrap_or_default() {
            match self.add(MeterSite { tid: None, cpu: Some(cpu) }, 0) {
                Err((_, error)) if error.raw_os_error() == Some(libc::ENODEV) => {}
                added => added.map_err(|fault| self.explain(fault))?,
            }
        }
        Ok(())
    }

    /// A thread that starts meanwhile may or may not have inherited events, and nothing says
    /// which. So that it is neither missed nor counted twice, the whole attempt is made again.
    fn attach_to_threads(&mut self) -> Result<()> {
        let inherit = if self.breakdown.per_thread { 0 } else { flag::INHERIT };
        let flags = inherit | if self.plan.aim.from_exec { flag::ENABLE_ON_EXEC } else { 0 };
        for _ in 0..MAX_ATTACHES {
            self.entries.clear();
            self.live_threads.clear();
            let mut closed = 0;
            for (pid, tid) in self.list_threads() {
                let Aim { processes, .. } = &self.plan.aim;
                let is_child = !processes.is_empty() && processes.iter().all(|it| it.pid != pid);
                match self.attach(pid, tid, flags) {
                    // It may have become another user's.
                    Err((_, error))
                        if is_child && error.kind() == io::ErrorKind::PermissionDenied =>
                    {
                        closed += 1
                    }
                    attached => attached.map_err(|fault| self.explain(fault))?,
                }
            }
            let is_new = |(_, tid): &(u32, u32)| inherit != 0 && !self.live_threads.contains(tid);
            self.missed_threads =
                closed + self.list_threads().into_iter().filter(is_new).count() as u64;
            if self.missed_threads == closed {
                break;
            }
        }
        Ok(())
    }

    fn attach(&mut self, pid: u32, tid: u32, flags: u64) -> std::result::Result<(), MeterFault> {
        self.live_threads.insert(tid);
        for cpu in self.thread_cpus.clone() {
            match self.add(MeterSite { tid: Some(tid), cpu }, flags) {
                // Whatever the error, a thread that has exited needs no events.
                Err((_, error))
                    if error.raw_os_error() == Some(libc::ESRCH)
                        || !procfs::has_thread(pid, tid) =>
                {
                    break
                }
                added => added?,
            }
            let name = procfs::thread_name(pid, tid).unwrap_or_default();
            self.threads.insert(tid, MeteredThread { pid, name, name_reads: 0 });
        }
        Ok(())
    }

    /// Without inheritance, the children that the target starts must be looked for too.
    fn list_threads(&self) -> Vec<(u32, u32)> {
        let is_system_wide = self.plan.aim.first().is_none();
        let mut pids = if is_system_wide {
            procfs::pids().unwrap_or_default()
        } else {
            self.first_pids.clone()
        };
        let with_children = self.breakdown.per_thread && !is_system_wide;
        let mut threads = Vec::new();
        while let Some(pid) = pids.pop().filter(|_| threads.len() < MAX_METERS) {
            let is_allowed = self.plan.gate.as_ref().is_none_or(|gate| gate(pid) == Some(true));
            for tid in procfs::threads(pid).into_iter().flatten().filter(|_| is_allowed) {
                threads.push((pid, tid));
                pids.extend(
                    with_children.then(|| procfs::children(pid, tid)).into_iter().flatten(),
                );
            }
        }
        threads.sort();
        threads.dedup();
        threads
    }

    fn explain(&self, (index, error): MeterFault) -> Error {
        let event = &self.plan.events[index];
        let name = &event.name;
        match error.raw_os_error() {
            Some(libc::EMFILE | libc::ENFILE) => ErrorKind::Resources.because(format!(
                "each event needs a descriptor for each thread or CPU, and the daemon's limit is \
                 {}; count fewer, or raise it ({})",
                raise_limit(Resource::Descriptors),
                Advice::here().descriptor_limit()
            )),
            Some(libc::ENOMEM) => Error::exhausted("a perf event", error),
            Some(libc::EACCES | libc::EPERM) if !self.is_cpu_wide() && trial::opens(event) => {
                ErrorKind::PermissionDenied.because(format!(
                    "the kernel refused events on another user's threads; {}",
                    Advice::here().or_more_rights("count the whole system with -a")
                ))
            }
            _ => ErrorKind::Unsupported.because(format!(
                "this machine has no counter that can count {name} like this: {error}; `profiler \
                 events` lists what there is"
            )),
        }
    }

    /// Catches up with threads that have started or exited, and CPUs that have left or returned.
    pub fn keep_up(&mut self) {
        if self.is_cpu_wide() {
            self.follow_cpus();
        } else if self.breakdown.per_thread {
            self.follow_threads();
        }
    }

    fn follow_threads(&mut self) {
        let listed = self.list_threads();
        let alive: IntSet<_> = listed.iter().map(|&(_, tid)| tid).collect();
        // A child that has lost its parent is no longer listed, and goes on being counted.
        let threads = &self.threads;
        let exists = |tid: &u32| {
            threads.get(tid).is_some_and(|thread| procfs::thread_name(thread.pid, *tid).is_ok())
        };
        self.live_threads.retain(|tid| alive.contains(tid) || exists(tid));
        for MeterEntry { meter, .. } in
            self.entries.iter_mut().filter(|entry| !entry.meter.is_closed())
        {
            if meter.site.tid.is_some_and(|tid| !self.live_threads.contains(&tid)) {
                meter.close();
            }
        }
        self.read_names(NAME_READS);
        for (pid, tid) in listed {
            if !self.live_threads.contains(&tid) {
                match self.attach(pid, tid, 0) {
                    Ok(()) => self.late_threads += 1,
                    Err(_) => self.missed_threads += 1,
                }
            }
        }
    }

    fn read_names(&mut self, most_reads: u8) {
        for (&tid, thread) in &mut self.threads {
            if thread.name_reads <= most_reads && self.live_threads.contains(&tid) {
                thread.name_reads = thread.name_reads.saturating_add(1);
                if let Ok(name) = procfs::thread_name(thread.pid, tid) {
                    thread.name = name;
                }
            }
        }
    }

    fn follow_cpus(&mut self) {
        let last_check = std::mem::replace(&mut self.checked_at, clock::monotonic());
        let mut lit = IntSet::default();
        for MeterEntry { meter, .. } in
            self.entries.iter_mut().filter(|entry| !entry.meter.is_closed())
        {
            match (meter.site.cpu, meter.died_at()) {
                (Some(cpu), Some(died)) => {
                    self.dark.insert(cpu, died);
                    meter.close();
                }
                (cpu, _) => lit.extend(cpu),
            }
        }
        for cpu in cpu::online().unwrap_or_default().into_iter().filter(|cpu| !lit.contains(cpu)) {
            let from = *self.dark.entry(cpu).or_insert(last_check);
            if self.add(MeterSite { tid: None, cpu: Some(cpu) }, 0).is_ok() {
                self.dark.remove(&cpu);
                self.gaps.push(offline_until_now(cpu, from));
            }
        }
    }

    /// Stops counting, so that the last interval and the totals agree.
    pub fn close(&mut self) {
        if self.is_cpu_wide() {
            self.follow_cpus();
        }
        self.entries.iter_mut().for_each(|entry| entry.meter.close());
        let dark = std::mem::take(&mut self.dark);
        self.gaps.extend(dark.into_iter().map(|(cpu, from)| offline_until_now(cpu, from)));
    }

    /// The totals, then each place where anything ran: since the last interval, or else in all.
    pub fn rows(&mut self, interval_end: Option<Nanos>) -> Vec<Row> {
        let Breakdown { per_thread, per_core, .. } = self.breakdown;
        let everywhere = MeterSite { tid: None, cpu: None };
        let mut places = BTreeMap::from([(everywhere, Vec::new())]);
        for MeterEntry { meter, at_last_interval } in &mut self.entries {
            let mut counts = meter.read();
            if interval_end.is_some() {
                let before = std::mem::replace(at_last_interval, counts.clone());
                counts
                    .iter_mut()
                    .zip(before)
                    .for_each(|(count, before)| *count = count.since(before));
            }
            let place = MeterSite {
                tid: meter.site.tid.filter(|_| per_thread),
                cpu: meter.site.cpu.filter(|_| per_core),
            };
            if place != everywhere && counts.iter().any(|count| count.enabled > 0) {
                places.entry(place).or_default().push(counts.clone());
            }
            places.entry(everywhere).or_default().push(counts);
        }
        if per_thread {
            self.read_names(u8::MAX);
        }
        let row = |(site, parts): (MeterSite, Vec<Vec<Count>>)| {
            let total = |event: usize| {
                let parts: Vec<_> = parts.iter().map(|counts| counts[event]).collect();
                (parts.iter().copied().fold(Count::default(), Count::plus), Count::estimate(&parts))
            };
            let thread = site.tid.and_then(|tid| self.threads.get(&tid));
            let (pid, name) =
                thread.map(|thread| (thread.pid, thread.name.clone())).unwrap_or_default();
            Row {
                interval_end,
                site,
                pid,
                name,
                counts: self.columns.iter().copied().map(total).collect(),
            }
        };
        places.into_iter().map(row).collect()
    }
}
