//! Says why the kernel would not open an event or map a ring, and what to change.

use super::channel::OpenFault;
use crate::model::{Error, ErrorKind, KB};
use crate::platform::advice::Advice;
use crate::pmu::Event;
use crate::sys::memory::{raise_limit, Resource};
use crate::sys::{cpu, procfs};
use std::io;

/// For a channel with one event, and a ring of this size, on each CPU.
pub fn of_cpu_channel(fault: OpenFault, ring_bytes: u64) -> Error {
    let cpus = cpu::online().map_or(1, |cpus| cpus.len() as u64);
    // Each ring has an event of its own, which owns it.
    of_channel(fault, 2 * cpus, ring_bytes * cpus)
}

/// For a channel that takes these in all, and needs no hardware counter.
pub fn of_channel(fault: OpenFault, descriptors: u64, locked_bytes: u64) -> Error {
    match fault {
        OpenFault::Event(error) => of_events(error, &[Event::CPU_CLOCK], descriptors),
        OpenFault::Ring(error) => of_rings(error, locked_bytes),
    }
}

/// `descriptors` is how many the events take in all.
pub fn of_events(error: io::Error, events: &[Event], descriptors: u64) -> Error {
    let names = Event::names(events);
    match error.raw_os_error() {
        Some(libc::EACCES | libc::EPERM) => of_permission(None),
        Some(libc::EMFILE | libc::ENFILE) => ErrorKind::Resources.because(format!(
            "the events need {descriptors} descriptors, and the limit for the whole daemon is {}; \
             raise it ({})",
            raise_limit(Resource::Descriptors),
            Advice::here().descriptor_limit()
        )),
        Some(libc::ENOMEM) => Error::exhausted("a perf event", error),
        Some(libc::ENOSYS) => ErrorKind::Unsupported.because(
            "this kernel has no perf_event_open; build it with CONFIG_PERF_EVENTS, or allow the \
             call in the container",
        ),
        _ if events.iter().all(Event::is_timer) => ErrorKind::Unsupported.because(format!(
            "the kernel cannot sample {names}: {error}; Linux 5.4 or later is needed"
        )),
        _ => ErrorKind::Unsupported.because(format!(
            "this machine has no counter that can sample {names}: {error}; use cpu-clock"
        )),
    }
}

pub fn of_rings(error: io::Error, needed: u64) -> Error {
    ErrorKind::Resources.because(format!(
        "cannot lock {} KB for the kernel's rings: {error}; raise the locked-memory limit ({}, \
         now {} KB) or the sysctl kernel.perf_event_mlock_kb (now {} a CPU)",
        needed / KB,
        Advice::here().locked_memory_limit(),
        raise_limit(Resource::LockedMemory) / KB,
        procfs::kernel_setting::<u64>("perf_event_mlock_kb").unwrap_or(0)
    ))
}

/// The kernel gives one error for every kind of refusal, so the settings must tell which.
pub fn of_permission(pid: Option<u32>) -> Error {
    let paranoia = procfs::kernel_setting::<i32>("perf_event_paranoid").unwrap_or(i32::MIN);
    let is_root = nix::unistd::geteuid().is_root();
    let is_own = pid
        .is_some_and(|pid| procfs::uid(pid).is_ok_and(|uid| uid == nix::unistd::getuid().as_raw()));
    let needed = if is_own { 2 } else { 0 };
    let (what, fix) = match (paranoia > needed && !is_root, procfs::selinux_domain()) {
        (true, _) => (
            if is_own { "perf events" } else { "perf events on other users' processes" },
            format!(
                "the sysctl kernel.perf_event_paranoid is {paranoia}; {}",
                Advice::here().lower_paranoia(needed)
            ),
        ),
        (false, Some(domain)) => (
            "perf events",
            format!(
                "check that SELinux policy has `allow {domain} self:perf_event {{ open cpu kernel \
                 read write tracepoint }}`"
            ),
        ),
        (false, None) if is_own && !is_root => (
            "perf events on this process, which may not be dumpable",
            "set the sysctl kernel.perf_event_paranoid to 0 or less, or run as root".into(),
        ),
        (false, None) => (
            "perf events",
            "grant CAP_PERFMON, allow perf_event_open in the container, or lower the sysctl \
             kernel.perf_event_paranoid"
                .into(),
        ),
    };
    ErrorKind::PermissionDenied.because(format!("the kernel refused {what}: {fix}"))
}

#[cfg(test)]
#[test]
fn a_refused_channel_names_what_all_its_cpus_need() {
    let cpus = cpu::online().unwrap().len();
    let error = io::Error::from_raw_os_error;
    let locked = of_cpu_channel(OpenFault::Ring(error(libc::EPERM)), 128 * KB).message;
    assert!(locked.starts_with(&format!("cannot lock {} KB ", 128 * cpus)), "{locked}");
    let opened = of_cpu_channel(OpenFault::Event(error(libc::EMFILE)), 128 * KB).message;
    assert!(opened.contains(&format!(" need {} descriptors", 2 * cpus)), "{opened}");
}
