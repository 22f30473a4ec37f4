//! The verbs that read captures.
#![cfg(feature = "host")]

mod desk;
mod diff;
mod exports;
mod handmade;
mod kernel;
mod names;
mod perf_files;
mod reading;
mod reports;
mod stacks;
mod symbols;
