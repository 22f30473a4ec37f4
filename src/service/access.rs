//! Who may call, and on a user build, whom they may profile and what they may see.

use crate::config::AccessConfig;
use crate::model::proto::manifest::Manifest;
use crate::model::{Build, ErrorKind, Gate, Result};
use crate::platform::binder::CallerClass;
use crate::platform::packages::{
    self, Package, PackageList, END_OF_SANDBOX_IDS, FIRST_APP_ID, FIRST_ISOLATED_ID,
    FIRST_SANDBOX_ID,
};
use crate::session::Requester;
use crate::sys::procfs;
use std::sync::Arc;

const ROOT: u32 = 0;
const SYSTEM: u32 = 1000;
const SHELL: u32 = 2000;

/// Keystore and logd, whatever their processes are called.
const NEVER_UIDS: [u32; 2] = [1017, 1036];
const NEVER_NAMES: [&str; 10] = [
    "apexd",
    "bpfloader",
    "netbpfload",
    "init",
    "llkd",
    "logd",
    "ueventd",
    "vold",
    "usap32",
    "usap64",
];
const NEVER_NAME_PARTS: [&str; 7] =
    ["configstore", "gatekeeper", "keymaster", "keymint", "keystore", "weaver", "zygote"];

pub struct Access {
    config: AccessConfig,
    own_uid: u32,
    packages: Arc<PackageList>,
}

/// A caller that may use every method.
#[derive(Clone, Copy)]
pub struct Caller {
    uid: u32,
    /// On a user build, anyone but the system is held to what shell may profile.
    restricted: bool,
}

impl Caller {
    /// A CPU's counts cannot leave out the processes that the caller may not profile.
    pub fn may_count_cpus(self) -> Result<()> {
        (!self.restricted).then_some(()).ok_or_else(|| {
            ErrorKind::PermissionDenied.because(format!(
                "uid {} may not count the whole system on a user build; name a profileable app, \
                 or use a userdebug build",
                self.uid
            ))
        })
    }

    pub fn may_see(self, session: &Manifest) -> bool {
        !self.restricted || session.caller_uid == Some(self.uid)
    }
}

impl Access {
    pub fn new(config: AccessConfig) -> Self {
        let packages = Arc::new(PackageList::new(config.packages_list.clone()));
        Self { config, own_uid: nix::unistd::geteuid().as_raw(), packages }
    }

    fn is_user_build(&self) -> bool {
        self.config.build == Some(Build::User)
    }

    /// The daemon itself, for what it does unasked.
    pub fn system(&self) -> Caller {
        Caller { uid: self.own_uid, restricted: false }
    }

    fn system_uids(&self) -> impl Iterator<Item = u32> {
        [ROOT, self.own_uid].into_iter().chain(self.config.build.map(|_| SYSTEM))
    }

    pub fn is_system(&self, uid: u32) -> bool {
        self.system_uids().any(|system| system == uid)
    }

    /// The only uids that are not guests. None off a user build, where nobody is one.
    pub fn hosts(&self) -> Option<Vec<u32>> {
        self.is_user_build().then(|| self.system_uids().collect())
    }

    pub fn is_guest(&self, uid: u32) -> bool {
        self.is_user_build() && !self.is_system(uid)
    }

    /// Whether shell may read what this uid has asked for.
    pub fn is_open_to_shell(&self, uid: u32) -> bool {
        !self.is_user_build() || uid == SHELL
    }

    /// Each class of caller has connections of its own.
    pub fn class_of(&self, uid: u32) -> CallerClass {
        match self.admit_for_itself(uid) {
            _ if self.is_system(uid) => CallerClass::System,
            Ok(()) => CallerClass::Admitted,
            Err(_) => CallerClass::Refused,
        }
    }

    /// Whether it needs no entry in the config.
    pub fn is_platform(&self, uid: u32) -> bool {
        self.is_system(uid) || (self.config.build.is_some() && uid == SHELL)
    }

    pub fn admit(&self, uid: u32) -> Result<Caller> {
        let on_android = self.config.build.is_some();
        if self.is_platform(uid) || self.config.allow_uids.contains(&uid) {
            return Ok(Caller { uid, restricted: self.is_guest(uid) });
        }
        let allowed =
            if on_android { "root, system or shell" } else { "root or the daemon's own user" };
        Err(ErrorKind::PermissionDenied.because(format!(
            "uid {uid} may not use profilerd; call as {allowed}, or add it to access.allow_uid in \
             the config"
        )))
    }

    /// For the methods by which a process speaks of itself.
    pub fn admit_for_itself(&self, uid: u32) -> Result<()> {
        let is_listed = |package: &Package| {
            package.app_id == packages::app_id(uid)
                && self.config.allow_packages.contains(&package.name)
        };
        match self.admit(uid) {
            Err(_)
                if !self.config.allow_packages.is_empty()
                    && self.packages.current().iter().any(is_listed) =>
            {
                Ok(())
            }
            admitted => admitted.map(drop),
        }
    }

    /// Of the app that a process belongs to. Apps that share a uid are told apart by its name.
    pub fn app_version_code(&self, uid: Option<u32>, process: &str) -> Option<i64> {
        let installed = self.config.build.map(|_| self.packages.current())?;
        let has_uid = |it: &&Package| uid.is_none_or(|uid| it.app_id == packages::app_id(uid));
        let owners: Vec<_> = installed.iter().filter(has_uid).collect();
        let named = owners.iter().find(|it| process.split(':').next() == Some(&it.name));
        let is_only =
            |it: &&&Package| uid.is_some() && owners.len() == 1 && it.app_id >= FIRST_APP_ID;
        named.or(owners.first().filter(is_only))?.version_code
    }

    pub fn requester(&self, caller: Caller) -> Requester {
        Requester {
            uid: caller.uid,
            open_to_shell: self.is_open_to_shell(caller.uid),
            hide_kernel: self.is_user_build(),
            restricted: caller.restricted,
        }
    }

    /// None where every process may be profiled.
    pub fn gate(&self, caller: Caller) -> Option<Gate> {
        let rules = self.is_user_build().then(|| Rules {
            never: self.config.never_profile.clone(),
            for_system: !caller.restricted,
        })?;
        let packages = self.packages.clone();
        Some(Arc::new(move |pid| {
            // A kernel thread has no program, and neither has a process that is exiting.
            let program = procfs::command_name(pid).ok().filter(|name| !name.is_empty())?;
            let uid = procfs::uid(pid).ok()?;
            Some(rules.allow(uid, &String::from_utf8_lossy(&program), &packages.current()))
        }))
    }
}

/// Perfetto's rules for a user build.
struct Rules {
    never: Vec<String>,
    for_system: bool,
}

impl Rules {
    fn allow(&self, uid: u32, program: &str, installed: &[Package]) -> bool {
        let consents = |package: &Package| {
            package.debuggable
                || if self.for_system {
                    package.profileable
                } else {
                    package.profileable_from_shell
                }
        };
        // Apps that share a uid share their processes too.
        let app = |app_id| {
            let mut owners = installed.iter().filter(|package| package.app_id == app_id).peekable();
            owners.peek().is_some() && owners.all(consents)
        };
        match packages::app_id(uid) {
            _ if self.never.iter().any(|never| never.rsplit('/').next() == Some(program)) => false,
            id @ 0..FIRST_APP_ID => {
                let holds_secrets = NEVER_UIDS.contains(&id)
                    || NEVER_NAMES.contains(&program)
                    || NEVER_NAME_PARTS.iter().any(|part| program.contains(part));
                self.for_system && !holds_secrets
            }
            id @ FIRST_APP_ID..FIRST_SANDBOX_ID => app(id),
            id @ FIRST_SANDBOX_ID..END_OF_SANDBOX_IDS => app(id - FIRST_SANDBOX_ID + FIRST_APP_ID),
            // An isolated process could be any app's.
            FIRST_ISOLATED_ID.. => {
                let all_consent = !installed.is_empty() && installed.iter().all(consents);
                self.for_system && all_consent && !program.ends_with("_zygote")
            }
            _ => false,
        }
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_user_build_follows_each_apps_consent() {
        let package = |app_id, debuggable, profileable_from_shell, profileable| Package {
            name: String::new(),
            app_id,
            debuggable,
            profileable_from_shell,
            profileable,
            version_code: None,
        };
        let packages = [
            package(10_001, true, false, false),
            package(10_002, false, true, true),
            package(10_003, false, false, true),
            package(10_004, false, false, false),
        ];
        let rules = |for_system| Rules { never: vec!["/bin/secrets".into()], for_system };
        for (uid, program, system, shell) in [
            (10_001, "app", true, true),
            (1_010_002, "app", true, true),
            (20_002, "sandbox", true, true),
            (10_003, "app", true, false),
            (10_004, "app", false, false),
            (10_005, "unlisted", false, false),
            (99_001, "isolated", false, false),
            (1000, "system_server", true, false),
            (1017, "renamed", false, false),
            (0, "vold", false, false),
            (0, "zygote64", false, false),
            (1000, "secrets", false, false),
        ] {
            let allowed =
                [true, false].map(|for_system| rules(for_system).allow(uid, program, &packages));
            assert_eq!(allowed, [system, shell], "{uid} {program}");
        }
    }
}
