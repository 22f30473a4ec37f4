//! The verbs that `cmd profiler` and `profiler` share.

#[cfg(not(analysis_only))]
mod calls;
mod doctor;
mod flags;
mod frames;
mod outcome;

#[cfg(not(analysis_only))]
pub use calls::*;
pub use doctor::Check;
pub use flags::{
    ControlVerb, DoctorOptions, EventsOptions, RecordOptions, StatOptions, TopOptions,
};
#[cfg(feature = "host")]
pub use frames::lines as frame_lines;
pub use outcome::{exit_code, Failure, Outcome};
