//! Finds processes by name.

use crate::model::{printable, Error, Result};
use crate::platform::packages;
use crate::sys::procfs;

/// One of the processes that a name stands for.
#[derive(Clone, Copy)]
pub struct Namesake {
    pub pid: u32,
    pub uid: u32,
}

impl Namesake {
    /// By its program's name, which for an Android app is its process name, or its main thread's.
    /// There are several only where one app runs under several Android users.
    pub fn all_called(name: &str) -> Result<Vec<Self>> {
        let wanted = name.trim().rsplit('/').next().unwrap_or_default().as_bytes();
        let is_named = |&pid: &u32| {
            // A kernel thread or a zombie has no program.
            let program = procfs::command_name(pid).unwrap_or_default();
            !program.is_empty()
                && (program == wanted
                    || procfs::thread_name(pid, pid).is_ok_and(|comm| comm == wanted))
        };
        let pids = procfs::pids().unwrap_or_default().into_iter().filter(is_named);
        let found: Vec<_> =
            pids.filter_map(|pid| Some(Self { pid, uid: procfs::uid(pid).ok()? })).collect();
        if are_one_app(&found) {
            return Ok(found);
        }
        let examples: Vec<_> = found.iter().take(8).map(|it| it.pid).collect();
        Err(Error::invalid(format!(
            "{} processes are named \"{}\"; give one of their pids, such as {examples:?}",
            found.len(),
            printable(name)
        )))
    }

    pub fn android_user(self) -> u32 {
        packages::android_user(self.uid)
    }

    /// Whether another Android user could start a process of the same name.
    pub fn is_app(self) -> bool {
        packages::app_id(self.uid) >= packages::FIRST_APP_ID
    }
}

fn are_one_app(found: &[Namesake]) -> bool {
    let is_other_users = |a: &Namesake, b: &Namesake| {
        a.uid != b.uid && packages::app_id(a.uid) == packages::app_id(b.uid)
    };
    found.iter().enumerate().all(|(at, a)| found[..at].iter().all(|b| is_other_users(a, b)))
}
