//! Many devices' captures together: what each is sliced by, its cause, and the causes' ranking.

mod cause;
mod comparison;
mod origin;
mod ranking;
mod selection;

pub use cause::bare_name;
pub use comparison::{compare_causes, CauseChange, Trend};
pub use origin::{CaptureId, Origin, Slice};
pub use ranking::{distinct, rank, RankedCause};
pub use selection::Selection;
