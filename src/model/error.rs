//! The one error type: a kind for programs, and a message for people.

use std::fmt;

/// Each kind is one of the AIDL's `ERROR_` codes.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum ErrorKind {
    InvalidArgument,
    NoSuchTarget,
    PermissionDenied,
    Busy,
    NotFound,
    Unsupported,
    Storage,
    Resources,
}

impl ErrorKind {
    /// The message names the cause, then the fix.
    pub fn because(self, message: impl Into<String>) -> Error {
        Error { kind: self, message: message.into() }
    }
}

#[derive(Clone, Debug, PartialEq, Eq)]
pub struct Error {
    pub kind: ErrorKind,
    pub message: String,
}

impl Error {
    pub fn invalid(message: impl Into<String>) -> Self {
        ErrorKind::InvalidArgument.because(message)
    }

    /// A thread, pipe or the like could not be had.
    pub fn exhausted(what: &str, cause: impl fmt::Display) -> Self {
        let limits = match cfg!(target_os = "android") {
            true => "`rlimit` in profilerd.rc",
            false => "ulimit -n, ulimit -u",
        };
        let message =
            format!("cannot create {what}: {cause}; raise the daemon's limits ({limits})");
        ErrorKind::Resources.because(message)
    }
}

impl fmt::Display for Error {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.write_str(&self.message)
    }
}

impl std::error::Error for Error {}

pub type Result<T> = std::result::Result<T, Error>;
