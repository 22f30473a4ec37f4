//! Why a session ended.

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum StopReason {
    Duration,
    Requested,
    TargetExited,
    SizeLimit,
    OverheadLimit,
    StorageFull,
    Interrupted,
    /// The daemon as a whole was past its budget.
    Shed,
}

impl StopReason {
    /// The spelling in manifests, the AIDL and JSON.
    pub fn name(self) -> &'static str {
        match self {
            Self::Duration => "duration",
            Self::Requested => "requested",
            Self::TargetExited => "target_exited",
            Self::SizeLimit => "size_limit",
            Self::OverheadLimit => "overhead_limit",
            Self::StorageFull => "storage_full",
            Self::Interrupted => "interrupted",
            Self::Shed => "shed",
        }
    }
}
