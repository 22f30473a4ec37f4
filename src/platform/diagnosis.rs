//! What `doctor` has found out about one part of the profiler.

#[cfg(not(analysis_only))]
use super::binder::Finding;
use crate::model::{printable, Error, ErrorKind};

#[derive(Clone, Copy, PartialEq, Eq)]
pub enum Health {
    Ok,
    /// It works, with a limit.
    Warning,
    Failed,
    /// It could not be tried, so nothing is claimed.
    Skipped,
}

impl Health {
    /// The spelling in the AIDL and JSON.
    pub fn name(self) -> &'static str {
        match self {
            Self::Ok => "ok",
            Self::Warning => "warning",
            Self::Failed => "failed",
            Self::Skipped => "skipped",
        }
    }

    pub fn of(self, check: &'static str, detail: impl AsRef<str>) -> Diagnosis {
        Diagnosis { check, health: self, detail: printable(detail.as_ref()), remedy: String::new() }
    }
}

pub struct Diagnosis {
    pub check: &'static str,
    pub health: Health,
    pub detail: String,
    pub remedy: String,
}

impl Diagnosis {
    pub fn remedy(self, remedy: impl AsRef<str>) -> Self {
        Self { remedy: printable(remedy.as_ref()), ..self }
    }

    /// Every message names its cause and then, after a semicolon, its fix.
    pub fn of_message(health: Health, check: &'static str, message: &str) -> Self {
        let (cause, fix) = message.split_once("; ").unwrap_or((message, ""));
        health.of(check, cause).remedy(fix)
    }

    /// A daemon that is busy is not broken.
    pub fn of_error(check: &'static str, error: &Error) -> Self {
        let health = if error.kind == ErrorKind::Busy { Health::Skipped } else { Health::Failed };
        Self::of_message(health, check, &error.message)
    }

    #[cfg(not(analysis_only))]
    pub fn parcel(self) -> Finding {
        Finding {
            check: self.check.into(),
            status: self.health.name().into(),
            detail: self.detail,
            remedy: self.remedy,
        }
    }
}
