//! Finds out, by trying, what the kernel and SELinux let the daemon do. Nothing is cached: init
//! changes the rules during boot.

use crate::image::KernelSymbols;
use crate::model::{Build, Tier};
use crate::platform::advice::Advice;
use crate::platform::{binder, ON_ANDROID};
use crate::pmu::Event;
use crate::sampler::probe;
use crate::sys::procfs;
use std::fs::File;
use std::path::Path;

#[derive(Clone, Copy, PartialEq, Eq)]
pub enum Ability {
    CpuWideEvents,
    PerThreadEvents,
    HardwareCounters,
    KernelFrames,
    KernelSymbols,
    ProcMappings,
    TargetMemory,
    VendorFiles,
}

/// What would give the daemon an ability that it lacks.
pub type Remedy = String;

impl Ability {
    const ALL: [Self; 8] = [
        Self::CpuWideEvents,
        Self::PerThreadEvents,
        Self::HardwareCounters,
        Self::KernelFrames,
        Self::KernelSymbols,
        Self::ProcMappings,
        Self::TargetMemory,
        Self::VendorFiles,
    ];

    /// The spelling in the AIDL and JSON.
    pub fn name(self) -> &'static str {
        match self {
            Self::CpuWideEvents => "cpu_wide_events",
            Self::PerThreadEvents => "per_thread_events",
            Self::HardwareCounters => "hardware_counters",
            Self::KernelFrames => "kernel_frames",
            Self::KernelSymbols => "kernel_symbols",
            Self::ProcMappings => "proc_mappings",
            Self::TargetMemory => "target_memory",
            Self::VendorFiles => "vendor_files",
        }
    }

    pub fn try_out(self, strangers: &Strangers) -> Result<(), Remedy> {
        let own_thread = Some(0);
        let is_available = match self {
            Self::CpuWideEvents => {
                return probe(Event::CPU_CLOCK, None, false).map_err(|error| error.message)
            }
            Self::HardwareCounters => {
                let cpu_wide = probe(Event::CYCLES, None, false);
                let either = cpu_wide.or_else(|_| probe(Event::CYCLES, own_thread, false));
                return either.map_err(|error| error.message);
            }
            Self::PerThreadEvents => {
                strangers.any(|pid| probe(Event::CPU_CLOCK, Some(pid), false).is_ok())
            }
            Self::KernelFrames => probe(Event::CPU_CLOCK, own_thread, true).is_ok(),
            Self::KernelSymbols => KernelSymbols::text_address().is_some(),
            Self::ProcMappings => strangers.any(|pid| procfs::maps(pid).is_ok()),
            Self::TargetMemory => {
                strangers.any(|pid| File::open(format!("/proc/{pid}/mem")).is_ok())
            }
            Self::VendorFiles => reads_vendor_files(),
        };
        is_available.then_some(()).ok_or_else(|| self.remedy(Advice::here()))
    }

    fn remedy(self, advice: Advice) -> Remedy {
        let without_rights = match self {
            Self::KernelFrames => return advice.allow_kernel().into(),
            Self::KernelSymbols if advice.build.is_none() => {
                return "run as root, with the sysctl kernel.kptr_restrict below 2".into()
            }
            Self::VendorFiles if advice.build.is_none() => {
                return "let the daemon read /vendor".into()
            }
            Self::PerThreadEvents if advice.build.is_some() => {
                "opt in to `sys_admin` (docs/selinux.md)"
            }
            Self::PerThreadEvents => "give the daemon CAP_PERFMON",
            Self::ProcMappings => "have a process that is older than the daemon call lendMappings",
            Self::TargetMemory => "have the process call lendMemory",
            Self::VendorFiles => "have a process that can open a file call lendFile",
            _ => "",
        };
        match (advice.tier, advice.build) {
            (Tier::Privileged, Some(_)) if self == Self::KernelSymbols => {
                "check that /proc/sys/kernel/kptr_restrict is 1, and that the policy has \
                 sepolicy/privileged"
                    .into()
            }
            (Tier::Privileged, Some(_)) => "check that the policy has sepolicy/privileged".into(),
            (_, Some(Build::User)) if without_rights.is_empty() => {
                "a user build never shows them".into()
            }
            _ if without_rights.is_empty() => advice.more_rights().unwrap_or_default().into(),
            _ => advice.or_more_rights(without_rights),
        }
    }
}

pub fn find() -> Vec<binder::Ability> {
    let strangers = Strangers::find();
    let parcel = |ability: Ability| {
        let tried = ability.try_out(&strangers);
        binder::Ability {
            name: ability.name().into(),
            available: tried.is_ok(),
            remedy: tried.err().unwrap_or_default(),
        }
    };
    Ability::ALL.map(parcel).into()
}

/// A few processes of other users. Policy closes some domains to every profiler, so one is not
/// enough.
pub struct Strangers(Vec<u32>);

impl Strangers {
    pub fn find() -> Self {
        const ENOUGH: usize = 3;
        let own = nix::unistd::geteuid();
        let is_stranger = |&pid: &u32| {
            (own.is_root() || procfs::uid(pid).is_ok_and(|uid| uid != own.as_raw()))
                && procfs::command_name(pid).is_ok_and(|name| !name.is_empty())
        };
        let newest_first = procfs::pids().unwrap_or_default().into_iter().rev();
        Self(newest_first.filter(is_stranger).take(ENOUGH).collect())
    }

    pub fn is_empty(&self) -> bool {
        self.0.is_empty()
    }

    fn any(&self, reaches: impl Fn(u32) -> bool) -> bool {
        self.0.iter().any(|&pid| reaches(pid))
    }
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

#[cfg(test)]
#[test]
fn a_user_build_is_never_sent_to_the_privileged_tier_or_to_root() {
    let advise = |build| Advice { build: Some(build), tier: Tier::Stock };
    for ability in &Ability::ALL[3..] {
        let remedy = ability.remedy(advise(Build::User));
        let is_unfit = remedy.contains("privileged") || remedy.to_lowercase().contains("root");
        assert!(!remedy.is_empty() && !is_unfit, "{}: {remedy}", ability.name());
    }
    assert!(Ability::TargetMemory.remedy(advise(Build::Debuggable)).contains("privileged"));
}
