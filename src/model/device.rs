//! What kind of system the daemon runs on, and with which rights.

/// An Android build's type.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Build {
    User,
    /// userdebug or eng.
    Debuggable,
}

/// The daemon's capabilities, as docs/selinux.md groups them.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Tier {
    Stock,
    /// Stock, with per-thread events.
    SysAdmin,
    /// It may look into other users' processes, as root may.
    Privileged,
}

impl Tier {
    pub fn name(self) -> &'static str {
        match self {
            Self::Stock => "stock",
            Self::SysAdmin => "stock with sys_admin",
            Self::Privileged => "privileged",
        }
    }
}
