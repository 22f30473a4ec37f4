//! Every difference between libbinder_rs (Soong) and rsbinder (Cargo). Each half has these items:
//!
//! - `aidl` and `dropbox_aidl`, the generated packages;
//! - `Result`, `Status`, `Strong` and `ParcelFileDescriptor`;
//! - `service_error` and `error_message`, to make and read a refusal;
//! - `calling_uid` and `calling_pid`;
//! - `new_callback`, which makes a binder object of a closure, and `keep_callback`, which takes a
//!   caller's;
//! - `implement_interface!(Type)`, which answers `dumpsys` through the type's `Console`;
//! - `has_kernel_binder`, `find_service`, `publish` and `publish_on_socket`.

#[cfg(not(soong))]
#[path = "cargo.rs"]
mod library;
#[cfg(soong)]
#[path = "soong.rs"]
mod library;

pub use library::aidl::{
    Ability::Ability, CaptureInfo::CaptureInfo, IProfilerCallback::IProfilerCallback,
    IProfilerService as codes, IProfilerService::IProfilerService, ServiceStatus::ServiceStatus,
    SessionConfig::SessionConfig, SessionInfo::SessionInfo,
};
pub use library::aidl::{
    Anomaly::Anomaly, Marker::Marker, TriggerCount::TriggerCount, TriggerResult::TriggerResult,
    WatchConfig::WatchConfig, WatchInfo::WatchInfo,
};
pub use library::aidl::{CallCount::CallCount, ICaptureListener::ICaptureListener};
pub use library::aidl::{
    CountConfig::CountConfig, CountReport::CountReport, CountRow::CountRow,
    CounterCluster::CounterCluster, EventInfo::EventInfo, EventList::EventList,
};
pub use library::aidl::{Finding::Finding, LiveFrame::LiveFrame, LiveFunction::LiveFunction};
pub use library::*;

use std::io::Write;

pub const SERVICE_NAME: &str = "profiler";

/// On a socket, no class can take another's connections.
#[derive(Clone, Copy)]
pub enum CallerClass {
    System,
    Admitted,
    Refused,
}

/// A service's text interfaces. Both run on the caller's binder thread, under its identity.
pub trait Console {
    /// `dumpsys profiler`.
    fn dump_text(&self, out: &mut dyn Write) -> std::io::Result<()>;

    /// `cmd profiler ARGUMENTS`; returns the exit code. rsbinder refuses that transaction.
    #[cfg(soong)]
    fn run_command(&self, arguments: &[String], out: &mut dyn Write, err: &mut dyn Write) -> u8;
}
