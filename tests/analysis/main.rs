//! The verbs that read captures.
#![cfg(feature = "host")]

mod desk;
mod diff;
mod exports;
mod handmade;
mod reading;
mod reports;
mod symbols;
