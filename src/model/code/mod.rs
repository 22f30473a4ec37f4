//! Files of code, and where processes have them mapped.

pub mod file;
pub mod space;
