//! Checks what the rc file, the policy and the config give the daemon.

use super::{Diagnosis, Health};
use crate::model::{printable_path, Build, Tier, MB};
use crate::platform::{packages, ON_ANDROID};
use crate::service::abilities::{Ability, Strangers};
use crate::service::lifecycle::Shared;
use crate::sys::procfs;
use nix::unistd::{getegid, geteuid, getgroups, Gid};
use std::os::unix::fs::MetadataExt;

const OWN_DOMAIN: &str = "profilerd";
const SHELL_GID: u32 = 2000;

/// One of Android's groups, which the rc file gives the daemon.
pub struct Group {
    name: &'static str,
    gid: u32,
}

impl Group {
    const READPROC: Self = Self { name: "readproc", gid: 3009 };
    const PACKAGE_INFO: Self = Self { name: "package_info", gid: 1032 };
    pub const LOG: Self = Self { name: "log", gid: 1007 };

    /// For a refusal that either the lack of this group, or of this policy, would explain.
    pub fn or_policy(&self, rule: &str) -> String {
        let gid = Gid::from_raw(self.gid);
        let is_member = getegid() == gid || getgroups().is_ok_and(|groups| groups.contains(&gid));
        match is_member || geteuid().is_root() {
            true => format!("check that the policy has `{rule}`"),
            false => format!("add `{}` to the `group` line of profilerd.rc", self.name),
        }
    }
}

pub fn domain(daemon: &Shared) -> Diagnosis {
    const CHECK: &str = "domain";
    let tier = procfs::own_tier();
    let uid = geteuid();
    let Some(build) = daemon.config.access.build else {
        return Health::Ok.of(CHECK, format!("Linux, as uid {uid}"));
    };
    let domain = procfs::selinux_domain();
    let detail = format!(
        "SELinux domain {}, uid {uid}, {} tier, {} build",
        domain.as_deref().unwrap_or("none"),
        tier.name(),
        if build == Build::User { "user" } else { "debuggable" }
    );
    if domain.as_deref().map_or(ON_ANDROID, |domain| domain != OWN_DOMAIN) {
        return Health::Failed.of(CHECK, detail).remedy(
            "have init start it, with no `seclabel` in profilerd.rc and with \
             sepolicy/stock/file_contexts in the build",
        );
    } else if ON_ANDROID && uid.is_root() {
        return Health::Failed.of(CHECK, detail).remedy("restore the `user` line of profilerd.rc");
    }
    let promised: &[_] = match tier {
        // Off a device, root has the capabilities of a tier that nobody chose.
        _ if domain.is_none() => &[],
        Tier::Stock => &[],
        Tier::SysAdmin => &[Ability::PerThreadEvents],
        Tier::Privileged => &[Ability::ProcMappings, Ability::TargetMemory, Ability::KernelSymbols],
    };
    let strangers = Strangers::find();
    let refused = |ability: &Ability| Some((*ability, ability.try_out(&strangers).err()?));
    match promised.iter().find_map(refused) {
        Some((ability, remedy)) => {
            Health::Failed.of(CHECK, format!("{detail}, but no {}", ability.name())).remedy(remedy)
        }
        None => Health::Ok.of(CHECK, detail),
    }
}

pub fn config(daemon: &Shared) -> Diagnosis {
    match daemon.warnings.first() {
        Some(warning) => Health::Failed.of("config", warning).remedy("mend profilerd.textproto"),
        None => Health::Ok.of("config", "no errors"),
    }
}

pub fn processes(daemon: &Shared) -> Diagnosis {
    const CHECK: &str = "processes";
    const HIDDEN: &str = "/proc hides other users' processes";
    match (Strangers::find().is_empty(), daemon.config.access.build) {
        (false, _) => Health::Ok.of(CHECK, "other users' processes can be seen"),
        (true, None) => Health::Warning.of(CHECK, HIDDEN).remedy("run as root to profile them"),
        (true, Some(_)) => Health::Failed
            .of(CHECK, HIDDEN)
            .remedy(Group::READPROC.or_policy("r_dir_file(profilerd, domain)")),
    }
}

pub fn packages(daemon: &Shared) -> Diagnosis {
    const CHECK: &str = "packages";
    let access = &daemon.config.access;
    if access.build.is_none() {
        return Health::Skipped.of(CHECK, "only Android has a list of apps");
    }
    match packages::read(&access.packages_list) {
        Ok(apps) => {
            let open = apps.iter().filter(|app| app.debuggable || app.profileable_from_shell);
            let detail = format!("{} apps, {} profileable from shell", apps.len(), open.count());
            Health::Ok.of(CHECK, detail)
        }
        Err(error) => {
            let remedy = match error.kind() {
                std::io::ErrorKind::PermissionDenied => Group::PACKAGE_INFO
                    .or_policy("allow profilerd packages_list_file:file r_file_perms"),
                _ => "wait for the boot to end, or check access.packages_list".into(),
            };
            let path = printable_path(&access.packages_list);
            Health::Failed.of(CHECK, format!("cannot read {path}: {error}")).remedy(remedy)
        }
    }
}

pub fn store(daemon: &Shared) -> Diagnosis {
    const CHECK: &str = "store";
    let store = &daemon.sessions.store;
    if let Err(error) = store.try_writing() {
        return Diagnosis::of_message(Health::Failed, CHECK, &error.message);
    }
    let folder = store.captures_dir();
    let usage = store.usage();
    let detail = format!(
        "{} can be written, and holds {} MB of a {} MB quota",
        printable_path(&folder),
        usage.bytes / MB,
        usage.quota_bytes / MB
    );
    let gives_files_to_shell =
        folder.metadata().is_ok_and(|it| it.gid() == SHELL_GID && it.mode() & 0o2050 == 0o2050);
    match ON_ANDROID && !gives_files_to_shell {
        true => Health::Warning
            .of(CHECK, format!("{detail}, but `adb pull` cannot read it"))
            .remedy("give it the group and mode of the `mkdir` line in profilerd.rc"),
        false => Health::Ok.of(CHECK, detail),
    }
}

pub fn mappings(daemon: &Shared) -> Diagnosis {
    const CHECK: &str = "mappings";
    let Some(follower) = &daemon.sessions.sources.follower else {
        return match Ability::ProcMappings.try_out(&Strangers::find()) {
            Ok(()) => Health::Ok.of(CHECK, "read from /proc"),
            Err(_) => Health::Warning
                .of(CHECK, "other users' mappings can be neither read nor followed")
                .remedy("set follow.enabled in the config"),
        };
    };
    let status = follower.status();
    if let Some(fault) = status.fault {
        return Diagnosis::of_error(CHECK, &fault);
    }
    match follower.save(std::time::Duration::from_secs(5)) {
        Ok(()) => Health::Ok.of(CHECK, format!("following {} processes", status.processes)),
        Err(error) => Diagnosis::of_error(CHECK, &error),
    }
}
