//! A resident CPU profiler for Android and Linux.
#![allow(dead_code, unused_imports, unused_macros)]

mod capture;
mod model;
mod platform;
mod sys;
