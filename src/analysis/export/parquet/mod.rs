//! A fleet's captures as two Parquet tables, to which more can be added.

mod folder;
mod rows;
mod table;

pub use folder::TableFolder;
pub use rows::CaptureRows;
