//! Remedies, in the words of the system that the daemon runs on. A phone has no `ulimit` or `sysctl`
//! to offer, and a user build has no privileged tier.

use super::ON_ANDROID;
use crate::model::{Build, Tier};
use std::sync::OnceLock;

/// Where the advice is to be followed.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub struct Advice {
    /// None off Android.
    pub build: Option<Build>,
    pub tier: Tier,
}

/// Like the logger, it is a fact of the process that code on every floor needs.
static CURRENT: OnceLock<Advice> = OnceLock::new();

impl Advice {
    /// Call once, when the config has been read.
    pub fn install(self) {
        CURRENT.get_or_init(|| self);
    }

    pub fn here() -> Self {
        let build = ON_ANDROID.then_some(Build::User);
        CURRENT.get().copied().unwrap_or(Self { build, tier: Tier::Stock })
    }

    /// How to open other users' processes and files to the daemon, if it can still be done here.
    pub fn more_rights(self) -> Option<&'static str> {
        match (self.build, self.tier) {
            (Some(Build::User), _) | (_, Tier::Privileged) => None,
            (Some(Build::Debuggable), _) => Some("use the privileged SELinux tier"),
            (None, _) => Some("run as root"),
        }
    }

    /// The remedy, with more rights as a second choice where there are any to be had.
    pub fn or_more_rights(self, remedy: &str) -> String {
        match self.more_rights() {
            Some(rights) => format!("{remedy}, or {rights}"),
            None => remedy.into(),
        }
    }

    pub fn raise_sample_rate(self) -> &'static str {
        match self.build {
            // init then writes the sysctl again, which the kernel lowers when interrupts are slow.
            Some(_) => "run `setprop security.perf_harden 0`",
            None => "raise the sysctl kernel.perf_event_max_sample_rate",
        }
    }

    /// The setting for the number of open descriptors.
    pub fn descriptor_limit(self) -> &'static str {
        match self.build {
            Some(_) => "`rlimit nofile` in profilerd.rc",
            None => "ulimit -n",
        }
    }

    /// The setting for locked memory.
    pub fn locked_memory_limit(self) -> &'static str {
        match self.build {
            Some(_) => "`rlimit memlock` in profilerd.rc",
            None => "ulimit -l",
        }
    }

    /// How to bring `kernel.perf_event_paranoid` down to `level`.
    pub fn lower_paranoia(self, level: i32) -> String {
        match self.build {
            Some(_) => "profilerd.rc sets it to -1 if the kernel has SELinux's perf hooks; check \
                        that file, and `getprop sys.init.perf_lsm_hooks`"
                .into(),
            None => format!("set it to {level} or less, or run as root"),
        }
    }

    /// How to sample or count in the kernel.
    pub fn allow_kernel(self) -> &'static str {
        match self.build {
            Some(_) => "SELinux policy must allow the daemon `perf_event kernel`",
            None => "Root, or kernel.perf_event_paranoid at 1, allows it",
        }
    }

    /// How to open events that see a whole CPU.
    pub fn allow_cpu_wide(self) -> &'static str {
        match self.build {
            Some(_) => "SELinux policy must allow the daemon `perf_event cpu` for per-CPU events",
            None => "Root, or kernel.perf_event_paranoid at 0, gives per-CPU events",
        }
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn more_rights_are_offered_only_where_they_can_be_had() {
        let advise = |build, tier| Advice { build, tier }.or_more_rights("lend it");
        assert_eq!(advise(Some(Build::User), Tier::Stock), "lend it");
        assert_eq!(advise(Some(Build::Debuggable), Tier::Privileged), "lend it");
        assert_eq!(advise(None, Tier::Privileged), "lend it");
        assert_eq!(advise(None, Tier::Stock), "lend it, or run as root");
        assert_eq!(
            advise(Some(Build::Debuggable), Tier::SysAdmin),
            "lend it, or use the privileged SELinux tier"
        );
    }
}
