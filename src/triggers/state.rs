//! Which sources of triggers there are, and how each may be doing.

use crate::config::{Extent, Resource};
use crate::model::{printable_path, Nanos, SECOND};
use std::fmt;
use std::path::PathBuf;

#[derive(Clone, Copy, PartialEq, Eq, PartialOrd, Ord)]
pub enum SourceName {
    CpuShare,
    Logd,
    Pressure(Resource, Extent),
}

impl fmt::Display for SourceName {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        match self {
            Self::CpuShare => f.write_str("cpu_share"),
            Self::Logd => f.write_str("logd"),
            Self::Pressure(resource, extent) => write!(f, "psi {resource} {extent}"),
        }
    }
}

#[derive(Clone, PartialEq, Eq)]
pub enum SourceState {
    Connected,
    Reconnecting { socket: PathBuf, cause: &'static str },
    Listening,
    Polling { refusal: String },
    NoPressureFile { path: String, cause: String },
    LookingForHogs { percent: u64, span: Nanos },
}

impl fmt::Display for SourceState {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        match self {
            Self::Connected => f.write_str("connected"),
            Self::Reconnecting { socket, cause } => {
                write!(f, "reconnecting to {} ({cause})", printable_path(socket))
            }
            Self::Listening => f.write_str("listening to the kernel's trigger"),
            Self::Polling { refusal } => {
                write!(f, "polling, since the kernel refused an exact trigger: {refusal}")
            }
            Self::NoPressureFile { path, cause } => {
                write!(f, "cannot read {path}: {cause}; the kernel needs CONFIG_PSI")
            }
            Self::LookingForHogs { percent, span } => {
                write!(f, "looking for {percent}% of a core over {} s", span / SECOND)
            }
        }
    }
}
