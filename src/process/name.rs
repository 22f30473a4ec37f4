//! The name by which a process is asked for.

use crate::platform::packages;
use crate::sys::procfs::{self, COMM_BYTES};
use std::fmt;

/// That of its program, which for an Android app is its process name, or that of its main thread.
#[derive(Clone)]
pub struct ProcessName {
    text: String,
    /// None for any.
    pub android_user: Option<u32>,
}

impl ProcessName {
    pub fn new(name: &str, android_user: Option<u32>) -> Self {
        Self { text: name.trim().rsplit('/').next().unwrap_or_default().into(), android_user }
    }

    pub fn as_bytes(&self) -> &[u8] {
        self.text.as_bytes()
    }

    /// What the kernel may know it as. An exec keeps its start, and Android its end.
    pub fn cuts(&self) -> [&[u8]; 2] {
        let name = self.as_bytes();
        let kept = name.len().min(COMM_BYTES);
        [&name[..kept], &name[name.len() - kept..]]
    }

    pub fn is_borne_by(&self, pid: u32) -> bool {
        // A kernel thread or a zombie has no program.
        let program = procfs::command_name(pid).unwrap_or_default();
        let is_threads = || procfs::thread_name(pid, pid).is_ok_and(|comm| comm == self.as_bytes());
        !program.is_empty() && (program == self.as_bytes() || is_threads())
    }

    /// Whether the process is called NAME:SERVICE, as an app's further processes are.
    pub fn is_package_of(&self, pid: u32) -> bool {
        let program = procfs::command_name(pid).unwrap_or_default();
        program.strip_prefix(self.as_bytes()).is_some_and(|rest| rest.starts_with(b":"))
    }

    pub fn has_user_of(&self, pid: u32) -> bool {
        let is_its = |user| procfs::uid(pid).is_ok_and(|uid| packages::android_user(uid) == user);
        self.android_user.is_none_or(is_its)
    }

    pub fn bearers(&self) -> Vec<u32> {
        let mut pids = procfs::pids().unwrap_or_default();
        pids.retain(|&pid| self.is_borne_by(pid));
        pids
    }
}

/// With the user, for a message.
impl fmt::Display for ProcessName {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        write!(f, "\"{}\"", crate::model::printable(&self.text))?;
        self.android_user.iter().try_for_each(|user| write!(f, " under user {user}"))
    }
}
