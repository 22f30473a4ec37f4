//! What the verbs take. It needs no binder, so any host can check a command line before adb sends it.

mod control;
mod session;
mod viewing;

pub use control::{ConfigureOptions, ControlVerb, HistoryVerb, MarkOptions, WatchedProcess};
pub use session::{CallOptions, RecordOptions, SessionOptions};
pub use viewing::{DoctorOptions, EventsOptions, StatOptions, TopOptions};
