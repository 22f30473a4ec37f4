//! How a verb ends.

use std::io::{self, Write};

/// Why a verb did not do its job.
#[derive(Debug)]
pub enum Failure {
    Refused(String),
    Output(io::Error),
    /// The cause has been given already, and this is the exit code.
    Reported(u8),
}

impl From<io::Error> for Failure {
    fn from(error: io::Error) -> Self {
        Self::Output(error)
    }
}

impl std::fmt::Display for Failure {
    fn fmt(&self, f: &mut std::fmt::Formatter<'_>) -> std::fmt::Result {
        match self {
            Self::Refused(message) => f.write_str(&crate::model::printable(message)),
            Self::Output(error) => write!(f, "cannot write the output: {error}"),
            Self::Reported(code) => write!(f, "it failed with code {code}"),
        }
    }
}

pub type Outcome<T = ()> = Result<T, Failure>;

/// Reports a failure, and returns the exit code.
pub fn exit_code(outcome: Outcome, err: &mut dyn Write) -> u8 {
    match outcome {
        Ok(()) => 0,
        // The reader has all that it wants.
        Err(Failure::Output(error)) if error.kind() == io::ErrorKind::BrokenPipe => 0,
        Err(Failure::Reported(code)) => code,
        Err(failure) => {
            // There is nowhere else to say it.
            let _ = writeln!(err, "profiler: {failure}");
            1
        }
    }
}
