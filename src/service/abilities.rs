//! Finds out, by trying, what the kernel and SELinux let the daemon do. Nothing is cached: init
//! changes the rules during boot.

use crate::image::KernelSymbols;
use crate::model::Result;
use crate::platform::binder::Ability;
use crate::platform::ON_ANDROID;
use crate::pmu::Event;
use crate::sampler::probe;
use crate::sys::procfs;
use std::fs::File;
use std::path::Path;

pub fn find() -> Vec<Ability> {
    let privileged = |elsewhere: &str| match ON_ANDROID || procfs::selinux_domain().is_some() {
        true => "use the privileged SELinux tier (docs/selinux.md)".to_owned(),
        false => elsewhere.to_owned(),
    };
    let given = |has: bool, remedy: String| if has { Ok(()) } else { Err(remedy) };
    let refusal = |probed: Result<()>| probed.map_err(|error| error.message);
    let on_self = |event, with_kernel| probe(event, Some(0), with_kernel);
    let strangers = strangers();
    let reaches = |try_on: &dyn Fn(u32) -> bool| strangers.iter().any(|&pid| try_on(pid));
    let abilities = [
        ("cpu_wide_events", refusal(probe(Event::CPU_CLOCK, None, false))),
        (
            "per_thread_events",
            given(
                reaches(&|pid| probe(Event::CPU_CLOCK, Some(pid), false).is_ok()),
                privileged("run as root to reach other users' threads"),
            ),
        ),
        (
            "hardware_counters",
            refusal(probe(Event::CYCLES, None, false).or_else(|_| on_self(Event::CYCLES, false))),
        ),
        (
            "kernel_frames",
            given(
                on_self(Event::CPU_CLOCK, true).is_ok(),
                "set the sysctl kernel.perf_event_paranoid to 1 or less, and allow `perf_event \
                 kernel` in SELinux"
                    .into(),
            ),
        ),
        (
            "kernel_symbols",
            given(
                KernelSymbols::text_address().is_some(),
                privileged("run as root, with the sysctl kernel.kptr_restrict below 2"),
            ),
        ),
        (
            "proc_mappings",
            given(
                reaches(&|pid| procfs::maps(pid).is_ok()),
                privileged("run as root to read other users' mappings"),
            ),
        ),
        (
            "target_memory",
            given(
                reaches(&|pid| File::open(format!("/proc/{pid}/mem")).is_ok()),
                privileged("run as root to read other users' memory"),
            ),
        ),
        ("vendor_files", given(reads_vendor_files(), privileged("let the daemon read /vendor"))),
    ];
    let ability = |(name, found): (&str, std::result::Result<(), String>)| Ability {
        name: name.into(),
        available: found.is_ok(),
        remedy: found.err().unwrap_or_default(),
    };
    abilities.into_iter().map(ability).collect()
}

/// A few processes of other users. Policy closes some domains to every profiler, so one is not
/// enough.
fn strangers() -> Vec<u32> {
    let own = nix::unistd::geteuid();
    let is_stranger = |&pid: &u32| {
        (own.is_root() || procfs::uid(pid).is_ok_and(|uid| uid != own.as_raw()))
            && procfs::command_name(pid).is_ok_and(|name| !name.is_empty())
    };
    procfs::pids().unwrap_or_default().into_iter().rev().filter(is_stranger).take(3).collect()
}

/// Stock policy opens only the few libraries that apps load, and never the vendor's programs.
fn reads_vendor_files() -> bool {
    let Ok(programs) = std::fs::read_dir("/vendor/bin") else {
        return !ON_ANDROID && !Path::new("/vendor").exists();
    };
    let mut files = programs
        .flatten()
        .filter(|entry| entry.file_type().is_ok_and(|kind| kind.is_file()))
        .take(3);
    files.any(|entry| File::open(entry.path()).is_ok())
}
