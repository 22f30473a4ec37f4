//! A request that has been checked against the limits.

use crate::model::{Gate, Labels, Nanos};
use crate::pmu::Borrow;
use crate::process::Target;
use crate::sampler::Plan;
use crate::store::DraftOwner;
use crate::timeline::Audience;
use std::sync::Arc;

/// Who asked, and what follows from that.
#[derive(Clone, Copy)]
pub struct Requester {
    pub uid: u32,
    /// Whether shell may read the capture, and learn from the log what it is of.
    pub open_to_shell: bool,
    /// Kernel addresses would give away the kernel's random offset.
    pub hide_kernel: bool,
    /// Held to what shell may profile and see on a user build.
    pub restricted: bool,
}

impl Requester {
    pub fn may_see(self, owner: Self) -> bool {
        !self.restricted || self.uid == owner.uid
    }

    pub fn as_owner(self) -> DraftOwner {
        DraftOwner { uid: self.uid, is_for_group: self.open_to_shell }
    }

    /// For a capture of this target, or with none, of the whole system.
    pub fn audience(self, target: Option<&Target>, gate: Option<Gate>) -> Audience {
        let subject_uid = target.map(|target| target.uid.unwrap_or(self.uid));
        Audience { uid: self.uid, restricted: self.restricted, subject_uid, gate }
    }
}

pub struct Request {
    pub requester: Requester,
    /// When the call came.
    pub arrived: Nanos,
    /// Empty for the whole system, and while one is awaited.
    pub targets: Arc<[Target]>,
    /// On how they were chosen.
    pub notes: Vec<String>,
    /// For a process that is awaited.
    pub max_wait: Nanos,
    pub plan: Plan,
    pub borrow: Borrow,
    pub duration: Nanos,
    pub max_file_bytes: u64,
    pub max_cpu_percent: u64,
    pub urgent: bool,
    pub tag: String,
    pub labels: Labels,
}
