//! Profiles in other tools' formats.

mod firefox;
mod folded;
mod gmon;
pub mod marks;
pub mod parquet;
mod perfetto;
mod pprof;
mod svg;

mod proto {
    include!(concat!(env!("OUT_DIR"), "/export/mod.rs"));
}

pub use firefox::write_firefox;
pub use folded::write_folded;
pub use gmon::Gmon;
pub use perfetto::{check_one_boot, write_perfetto};
pub use pprof::write_pprof;
pub use svg::{write_differential_svg, write_svg};
