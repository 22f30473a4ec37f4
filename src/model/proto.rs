//! The code generated from `proto/`.

#[cfg(soong)]
pub use profilerd_protos::*;

#[cfg(not(soong))]
include!(concat!(env!("OUT_DIR"), "/proto/mod.rs"));
