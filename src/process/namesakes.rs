//! Finds processes by name.

use super::ProcessName;
use crate::model::{Error, Result};
use crate::platform::packages;
use crate::sys::procfs;

/// One of the processes that a name stands for.
#[derive(Clone, Copy)]
pub struct Namesake {
    pub pid: u32,
    pub uid: u32,
}

impl Namesake {
    /// There are several only where one app runs under several Android users.
    pub fn all_called(name: &ProcessName) -> Result<Vec<Self>> {
        let found: Vec<_> = name.bearers().into_iter().filter_map(Self::with_pid).collect();
        if are_one_app(&found) {
            return Ok(found);
        }
        let examples: Vec<_> = found.iter().take(8).map(|it| it.pid).collect();
        Err(Error::invalid(format!(
            "{} processes are named {name}; give one of their pids, such as {examples:?}",
            found.len()
        )))
    }

    pub fn with_pid(pid: u32) -> Option<Self> {
        Some(Self { pid, uid: procfs::uid(pid).ok()? })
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
